//! What a file is made for: a runtime, a format and an accelerator. Code asks a target what it can do, not which it is.

use super::variant::Precision;
use crate::Invalid;
use crate::reading::vocabulary::vocabulary;

vocabulary! {
    /// What executes the model on the device.
    Target, "backend" {
        Xnnpack = "xnnpack",
        Vulkan = "vulkan",
        Gguf = "gguf" | "llama.cpp" | "llama-cpp" | "ggml",
    }
}

vocabulary! {
    /// A library that loads model files.
    RuntimeKind, "runtime" {
        Executorch = "executorch",
        LlamaCpp = "llama.cpp" | "ggml" | "gguf",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A graph with its weights, whose methods are called by name.
    Pte,
    /// Weights and a tokenizer, for a graph that the runtime has.
    Gguf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Cpu,
    /// That of an Android phone.
    Gpu,
    /// Whichever the app gives the runtime when it loads the file.
    Any,
}

impl Target {
    fn parts(self) -> (RuntimeKind, Format, Accelerator) {
        match self {
            Self::Xnnpack => (RuntimeKind::Executorch, Format::Pte, Accelerator::Cpu),
            Self::Vulkan => (RuntimeKind::Executorch, Format::Pte, Accelerator::Gpu),
            Self::Gguf => (RuntimeKind::LlamaCpp, Format::Gguf, Accelerator::Any),
        }
    }

    pub fn runtime(self) -> RuntimeKind {
        self.parts().0
    }

    pub fn format(self) -> Format {
        self.parts().1
    }

    pub fn accelerator(self) -> Accelerator {
        self.parts().2
    }

    /// Its files cannot run without one, and must fit its memory.
    pub fn needs_gpu(self) -> bool {
        self.accelerator() == Accelerator::Gpu
    }

    /// Whether a build of its runtime may lack it, as the SDK lacks every GPU delegate.
    pub fn is_add_on(self) -> bool {
        self.needs_gpu()
    }

    /// Whether the pinned SDK runs its files, so that they can be tested on any machine.
    pub fn is_in_sdk(self) -> bool {
        self.is_on(RuntimeKind::Executorch) && !self.is_add_on()
    }

    pub fn is_on(self, runtime: RuntimeKind) -> bool {
        self.runtime() == runtime
    }

    /// Those that its variants can have, from the widest to the narrowest, with one form of each.
    pub fn precisions(self) -> &'static [Precision] {
        match self.format() {
            Format::Pte => &[Precision::Fp32, Precision::Fp16, Precision::Int8, Precision::Int4],
            Format::Gguf => &[Precision::Fp16, Precision::Q8_0, Precision::Q4_0],
        }
    }

    pub fn accepts(self, precision: Precision) -> Result<(), Invalid> {
        if self.precisions().contains(&precision.family()) {
            return Ok(());
        }
        let names: Vec<&str> = self.precisions().iter().map(|other| other.name()).collect();
        Err((format!("the {self} backend has no {precision}"), format!("use one of {}", names.join(", "))).into())
    }

    /// Other tools write kinds of GGUF that modelcut does not.
    pub fn accepts_prebuilt(self, precision: Precision) -> Result<(), Invalid> {
        let is_others = matches!(precision, Precision::Fp32 | Precision::Q6K | Precision::Q5K | Precision::Q4K);
        if self.format() == Format::Gguf && is_others { Ok(()) } else { self.accepts(precision) }
    }

    /// A single layer can always stay in fp32.
    pub fn accepts_for_a_layer(self, precision: Precision) -> Result<(), Invalid> {
        if precision == Precision::Fp32 { Ok(()) } else { self.accepts(precision) }
    }
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Pte => "pte",
            Self::Gguf => "gguf",
        }
    }

    pub fn has_methods(self) -> bool {
        self == Self::Pte
    }

    /// If not, the app loads `tokenizer.json` beside the file.
    pub fn holds_tokenizer(self) -> bool {
        self == Self::Gguf
    }

    /// Whether an image encoder goes in a file of its own.
    pub fn has_projector(self) -> bool {
        self == Self::Gguf
    }
}

impl RuntimeKind {
    /// As its makers write it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Executorch => "ExecuTorch",
            Self::LlamaCpp => "llama.cpp",
        }
    }

    /// Its name in the ledger.
    pub fn component(self) -> &'static str {
        match self {
            Self::Executorch => "executorch",
            Self::LlamaCpp => "ggml",
        }
    }
}
