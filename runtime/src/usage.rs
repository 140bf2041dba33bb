//! What an app chooses when it loads a file, where the file leaves that to it.

use modelcut_manifests::export::Interface;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    #[default]
    Cpu,
    /// The GPU that the runtime chooses.
    Vulkan,
    /// The same or, if there is none, a software driver.
    AnyVulkan,
}

/// Whatever is unset follows the file.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// A `.pte` file has chosen its own.
    pub device: Device,
    /// A decoder's context, or an embedder's longest input.
    pub context: Option<usize>,
    /// The most tokens that a decoder reads at once. An embedder always reads its whole input.
    pub batch: Option<usize>,
    /// The tokens at which a reply should end. It ends at those of them at which llama.cpp would end it.
    pub stop_tokens: Vec<u32>,
    /// Whether to load the image projector that lies beside the file. It always runs on the CPU.
    pub sees: bool,
}

impl Usage {
    pub fn of(interface: &Interface) -> Self {
        Self {
            device: Device::Cpu,
            context: interface.max_tokens(),
            batch: interface.prefill_chunk(),
            stop_tokens: interface.stop_tokens().unwrap_or_default().to_vec(),
            sees: interface.image().is_some(),
        }
    }
}
