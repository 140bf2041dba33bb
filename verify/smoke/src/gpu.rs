//! What is asked of an artifact for the GPU, beyond what is asked of every one.

use std::num::NonZeroU32;

use modelcut_formats::pte::gpu::{Needs, gflop};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::smoke::{GpuDevice, GpuResult};

use super::steps::Finding;

/// A phone shows nothing else while its GPU works through a prompt.
pub const FIRST_TOKEN_SECONDS: Option<NonZeroU32> = NonZeroU32::new(120);

/// Enough to show, nine times in ten, a race that spoils one run in twenty.
const REPEATS_ON_A_GPU: usize = 50;
/// A software driver takes seconds for a run, and has none of a GPU's races.
const REPEATS_ON_A_CPU: usize = 2;

/// Judges the file itself, whatever its exporter meant it to need.
pub fn budget(needs: &Needs, budget: GpuBudget) -> (Finding, GpuResult) {
    let (memory_bytes, submission_flop) = (needs.memory.total(), needs.submission_flop);
    let finding = match needs.objections(&budget).as_slice() {
        [] => Finding::pass(format!(
            "{} of {} MB, and {} of {} in one submission",
            memory_bytes.div_ceil(1_000_000),
            budget.memory_mb,
            gflop(submission_flop),
            budget.submission_gflop
        )),
        objections => Finding::fail(objections.join("; ")),
    };
    (finding, GpuResult { budget, memory_bytes, submission_flop, device: None })
}

pub fn device(device: Option<&GpuDevice>) -> Finding {
    let unseen = || Finding::not_run("the backend created no device through the Vulkan loader, so its GPU is unknown");
    device.map_or_else(unseen, |device| Finding::pass(device.to_string()))
}

/// How often to run the largest input again, unless the manifest says.
pub fn repeats(gpu: Option<&GpuResult>) -> usize {
    gpu.map_or(REPEATS_ON_A_CPU, |gpu| repeats_on(gpu.device.as_ref()))
}

/// The same for a Vulkan device, which is taken for a GPU if it is unknown.
pub fn repeats_on(device: Option<&GpuDevice>) -> usize {
    if device.is_some_and(|device| device.software) { REPEATS_ON_A_CPU } else { REPEATS_ON_A_GPU }
}
