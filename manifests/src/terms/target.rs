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
        Litert = "litert" | "litert-lm" | "litertlm",
    }
}

vocabulary! {
    /// A library that loads model files.
    RuntimeKind, "runtime" {
        Executorch = "executorch",
        LlamaCpp = "llama.cpp" | "ggml" | "gguf",
        LitertLm = "litert-lm" | "litertlm" | "litert",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A graph with its weights, whose methods are called by name.
    Pte,
    /// Weights and a tokenizer, for a graph that the runtime has.
    Gguf,
    /// A decoder's graph, its tokenizer and its chat template, for a runtime that does all the rest.
    Litertlm,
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
            Self::Litert => (RuntimeKind::LitertLm, Format::Litertlm, Accelerator::Any),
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
        use Precision::*;
        match self.format() {
            Format::Pte | Format::Litertlm => &[Fp32, Fp16, Int8, Int4],
            Format::Gguf => &[Fp16, Q8_0, Q6K, Q5KM, Q4KM, Iq4Nl, Q4_0],
        }
    }

    /// The same for a single matrix, which can always stay in fp32.
    pub fn layer_precisions(self) -> &'static [Precision] {
        use Precision::*;
        match self.format() {
            Format::Pte | Format::Litertlm => self.precisions(),
            Format::Gguf => &[Fp32, Fp16, Q8_0, Q6K, Q5_1, Q5K, Q5_0, Q4K, Iq4Nl, Q4_0],
        }
    }

    pub fn accepts(self, precision: Precision) -> Result<(), Invalid> {
        self.require(self.precisions(), precision, "")
    }

    /// Other tools also label a file by the one type of its layers.
    pub fn accepts_prebuilt(self, precision: Precision) -> Result<(), Invalid> {
        self.accepts_for_a_layer(precision).or_else(|_| self.accepts(precision))
    }

    pub fn accepts_for_a_layer(self, precision: Precision) -> Result<(), Invalid> {
        let scope = if self.precisions().contains(&precision) { " for a single layer" } else { "" };
        self.require(self.layer_precisions(), precision, scope)
    }

    fn require(self, known: &[Precision], precision: Precision, scope: &str) -> Result<(), Invalid> {
        if known.contains(&precision.family()) {
            return Ok(());
        }
        let names = Vec::from_iter(known.iter().map(|other| other.name())).join(", ");
        Err((format!("the {self} backend has no {precision}{scope}"), format!("use one of {names}")).into())
    }
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Pte => "pte",
            Self::Gguf => "gguf",
            Self::Litertlm => "litertlm",
        }
    }

    /// If not, its runtime has a graph for each architecture.
    pub fn holds_graph(self) -> bool {
        self != Self::Gguf
    }

    pub fn has_methods(self) -> bool {
        self == Self::Pte
    }

    /// If not, the app loads `tokenizer.json` beside the file.
    pub fn holds_tokenizer(self) -> bool {
        self != Self::Pte
    }

    /// If not, its runtime takes texts, and gives only their scores and its replies.
    pub fn gives_logits(self) -> bool {
        self != Self::Litertlm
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
            Self::LitertLm => "LiteRT-LM",
        }
    }

    /// Its name in the ledger.
    pub fn component(self) -> &'static str {
        match self {
            Self::Executorch => "executorch",
            Self::LlamaCpp => "ggml",
            Self::LitertLm => "litert-lm",
        }
    }
}
