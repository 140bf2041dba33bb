//! What an artifact asks of a GPU, and which one it ran on.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gpu::GpuBudget;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuResult {
    pub budget: GpuBudget,
    /// Estimated from the file, at its upper bounds.
    pub memory_bytes: u64,
    pub submission_flop: u64,
    /// Absent if the artifact was not loaded, or its backend went round the Vulkan loader.
    pub device: Option<GpuDevice>,
}

/// A Vulkan device, as its driver describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GpuDevice {
    pub name: String,
    /// Whether it is the CPU in disguise.
    pub software: bool,
    pub vendor_id: u32,
    pub device_id: u32,
    /// The driver's name and release; empty for one that is too old to say.
    pub driver: String,
    /// Each vendor packs this number in a way of its own.
    pub driver_version: u32,
    pub subgroup_size: u32,
}

impl fmt::Display for GpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, driver, driver_version, subgroup_size, .. } = self;
        let kind = if self.software { "software driver" } else { "driver" };
        let driver = if driver.is_empty() { &format!("{driver_version:#x}") } else { driver };
        write!(f, "{name}, {kind} {driver}, subgroup size {subgroup_size}")
    }
}
