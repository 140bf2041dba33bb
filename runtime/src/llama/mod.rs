//! llama.cpp as a runtime. Its runner gives a GGUF file the methods of a `.pte`, so one [`Session`] drives both.

mod build;
mod text;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_formats::gguf::{Entry, Header, keys, projector_path};
use modelcut_manifests::Target;
use modelcut_manifests::export::Interface;
use modelcut_manifests::smoke::Limits;

pub use self::text::FileTokenizer;
use crate::driver::bounds::{SOFTWARE_SLOWDOWN, stretched};
use crate::driver::threads;
use crate::{Device, Executor, Failure, Session, Usage};

/// Where ggml looks for the Vulkan devices to use. Without it, it passes over software drivers.
const VISIBLE_DEVICES: &str = "GGML_VK_VISIBLE_DEVICES";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

// For a file that comes with no record of how it is used.
pub const CONTEXT: usize = 2048;
const BATCH: usize = 128;

/// A runner that is ready to load GGUF files. Its folder is named by a digest of the libraries that it runs.
#[derive(Clone, Debug)]
pub struct Llama {
    pub runner: PathBuf,
}

impl Executor for Llama {
    fn name(&self, backend: Target) -> String {
        backend.runtime().title().to_owned()
    }

    /// It has no version to pin.
    fn exact_name(&self, backend: Target) -> String {
        let folder = self.runner.parent().and_then(Path::file_name).unwrap_or_default();
        format!("{}, build {:.12}", self.name(backend), folder.to_string_lossy())
    }

    fn open(&self, file: &Path, backend: Target, interface: &Interface, limits: &Limits) -> Result<Session, Failure> {
        // ggml's threads spin until all have finished each operation, so one that has no core stalls the rest.
        let limits = Limits { threads: limits.threads.or_else(|| Some(threads::on_free_cores())), ..*limits };
        self.open_as(file, backend, &Usage::of(interface), &limits)
    }

    fn open_as(&self, file: &Path, _: Target, usage: &Usage, limits: &Limits) -> Result<Session, Failure> {
        let (header, device) =
            (Header::read(file).map_err(|error| Failure::Contract(error.to_string()))?, usage.device);
        let context =
            usage.context.unwrap_or(header.size("context_length").map_or(CONTEXT, |own| CONTEXT.min(own as usize)));
        let (task, batch) = match header.entry(keys::NORMALIZE) {
            _ if !header.is_embedder() => ("decoder", usage.batch.unwrap_or(BATCH).min(context)),
            Some(Entry::Bool(true)) => ("normalized", context),
            _ => ("embedder", context),
        };
        let start = |limits: &Limits, variable: Option<(&str, &str)>| {
            Session::start(isolated(&self.runner), file, cache_bytes(&header, context), limits, |command| {
                command.args([if device == Device::Cpu { "cpu" } else { "vulkan" }, task]).envs(variable);
                command.args([context, batch].map(|length| length.to_string()));
                command.arg(if usage.sees { projector_path(file) } else { PathBuf::new() });
                command.args(usage.stop_tokens.iter().map(u32::to_string))
            })
        };
        if device == Device::Cpu {
            return start(limits, Some(("GGML_DISABLE_VULKAN", "1")));
        }
        // Whoever names a device may have named a software driver.
        if env::var_os(VISIBLE_DEVICES).is_some() {
            return start(&stretched(limits, file, SOFTWARE_SLOWDOWN), None);
        }
        match start(limits, None) {
            Err(Failure::NoDevice) if device == Device::AnyVulkan => {
                start(&stretched(limits, file, SOFTWARE_SLOWDOWN), Some((VISIBLE_DEVICES, "0")))
            }
            session => session,
        }
    }
}

/// Keeps the environment from swapping in backends that were not audited, or other kernels than an app gets.
fn isolated(runner: &Path) -> Command {
    // libggml's own search path yields to this one, which the user's driver may need.
    let mut folders = runner.with_file_name("lib").into_os_string();
    if let Some(others) = env::var_os(LIBRARY_PATH).filter(|others| !others.is_empty()) {
        folders.extend([":".as_ref(), others.as_os_str()]);
    }
    let mut command = Command::new(runner);
    command.env(LIBRARY_PATH, folders);
    for (name, _) in env::vars_os() {
        if name != VISIBLE_DEVICES && name.as_encoded_bytes().starts_with(b"GGML_") {
            command.env_remove(name);
        }
    }
    command
}

/// About what a decoder's keys and values take, in fp16.
pub fn cache_bytes(header: &Header, context: usize) -> u64 {
    let size = |key| header.size(key).unwrap_or(0);
    let heads_wide = size("attention.head_count_kv").saturating_mul(size("attention.key_length"));
    let width = if heads_wide > 0 { heads_wide } else { size("embedding_length") };
    [size("block_count"), width, context as u64].into_iter().fold(2 * 2, u64::saturating_mul)
}
