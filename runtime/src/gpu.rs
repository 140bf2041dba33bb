//! Learns which GPU a backend runs on, through the Vulkan layer in `runner/gpu_probe.cpp`.

use std::env::consts::DLL_SUFFIX;
use std::path::Path;
use std::process::Command;

use modelcut_manifests::smoke::GpuDevice;
use serde_json::json;

pub const PROBE: &str = "gpu_probe";
pub const PROBE_SOURCE: &str = include_str!("../runner/gpu_probe.cpp");

/// With this in its environment, a runner that opens a software driver ends as if it had found no device.
pub const NO_SOFTWARE: &str = "MODELCUT_NO_SOFTWARE_GPU";

const LAYER: &str = "VK_LAYER_MODELCUT_gpu_probe";
/// `VK_PHYSICAL_DEVICE_TYPE_CPU`
const SOFTWARE: u32 = 4;

/// The file by which the Vulkan loader finds the probe, which lies beside it.
pub fn layer_manifest() -> String {
    let layer = json!({
        "name": LAYER,
        "type": "GLOBAL",
        "library_path": format!("./lib{PROBE}{DLL_SUFFIX}"),
        "api_version": "1.3.0",
        "implementation_version": "1",
        "description": "Notes on which GPU a device is created",
    });
    json!({ "file_format_version": "1.1.0", "layer": layer }).to_string()
}

/// Switches on the probe beside the runner, in place of any layer that the environment asks for.
pub fn watch(runner: &mut Command) {
    let folder = Path::new(runner.get_program()).parent().unwrap_or(Path::new("")).to_owned();
    runner.env("VK_LAYER_PATH", folder).env("VK_INSTANCE_LAYERS", LAYER);
}

/// Reads the probe's three lines: some numbers, the GPU's name and its driver's.
pub fn device(description: &str) -> Option<GpuDevice> {
    let mut lines = description.splitn(3, '\n');
    let numbers: Option<Vec<u32>> = lines.next()?.split(' ').map(|number| number.parse().ok()).collect();
    let [kind, vendor_id, device_id, driver_version, subgroup_size] = numbers?[..] else { return None };
    let (name, driver) = (lines.next()?.to_owned(), lines.next()?.trim().to_owned());
    Some(GpuDevice { name, software: kind == SOFTWARE, vendor_id, device_id, driver, driver_version, subgroup_size })
}
