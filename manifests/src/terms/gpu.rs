//! What a Vulkan artifact may ask of a phone's GPU.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The defaults suit a mid-range phone; `docs/reference/vulkan.md` says where they come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GpuBudget {
    /// What the loaded file keeps on the GPU.
    pub memory_mb: NonZeroU32,
    /// The arithmetic in one submission, which holds the GPU, and with it the display, until it is done.
    pub submission_gflop: NonZeroU32,
}

impl GpuBudget {
    pub const PHONE: Self =
        Self { memory_mb: NonZeroU32::new(1200).unwrap(), submission_gflop: NonZeroU32::new(20).unwrap() };

    pub fn memory_bytes(&self) -> u64 {
        u64::from(self.memory_mb.get()) * 1_000_000
    }

    pub fn submission_flop(&self) -> u64 {
        u64::from(self.submission_gflop.get()) * 1_000_000_000
    }
}

impl Default for GpuBudget {
    fn default() -> Self {
        Self::PHONE
    }
}
