//! A runtime on a processor: what results and rules call a backend.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fold;
use crate::Target;
use crate::document::suggest;

/// Unlike a [`Target`], it need not be one that modelcut exports for, and one GGUF file has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Engine {
    /// Any accelerator counts. It comes first, so that the CPU sorts first.
    pub is_gpu: bool,
    pub name: &'static str,
    /// As the audit names it.
    pub runtime: &'static str,
}

impl Engine {
    pub const XNNPACK: Self = Self::cpu("xnnpack", "executorch");
    pub const VULKAN: Self = Self::gpu("vulkan", "executorch");
    pub const GGUF: Self = Self::cpu("gguf", "ggml");
    pub const GGUF_VULKAN: Self = Self::gpu("gguf-vulkan", "ggml");
    pub const LITERT_CPU: Self = Self::cpu("litert-lm-cpu", "litert-lm");
    pub const LITERT_GPU: Self = Self::gpu("litert-lm-gpu", "litert-lm");

    pub const ALL: &[Self] = &[
        Self::XNNPACK,
        Self::VULKAN,
        Self::gpu("coreml", "executorch"),
        Self::gpu("mlx", "executorch"),
        Self::GGUF,
        Self::GGUF_VULKAN,
        Self::cpu("mediapipe-cpu", "mediapipe"),
        Self::gpu("mediapipe-gpu", "mediapipe"),
        Self::LITERT_CPU,
        Self::LITERT_GPU,
    ];

    const fn cpu(name: &'static str, runtime: &'static str) -> Self {
        Self { is_gpu: false, name, runtime }
    }

    const fn gpu(name: &'static str, runtime: &'static str) -> Self {
        Self { is_gpu: true, name, runtime }
    }

    /// Those that run a release's files for `backend`.
    pub fn of(backend: Target) -> impl Iterator<Item = Self> {
        let engines: &[Self] = match backend {
            Target::Xnnpack => &[Self::XNNPACK],
            Target::Vulkan => &[Self::VULKAN],
            Target::Gguf => &[Self::GGUF, Self::GGUF_VULKAN],
            Target::Litert => &[Self::LITERT_CPU, Self::LITERT_GPU],
        };
        engines.iter().copied()
    }

    pub fn processor(self) -> &'static str {
        if self.is_gpu { "gpu" } else { "cpu" }
    }
}

impl FromStr for Engine {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let (folded, names) = (fold(word), Self::ALL.iter().map(|engine| engine.name));
        let found = Self::ALL.iter().find(|engine| fold(engine.name) == folded);
        found.copied().ok_or_else(|| format!("unknown backend `{word}`; {}", suggest(word, names)))
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl Serialize for Engine {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for Engine {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}
