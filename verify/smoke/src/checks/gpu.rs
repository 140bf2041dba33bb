//! What is asked of an artifact for the GPU, beyond what is asked of every one.

use std::num::NonZeroU32;

use modelcut_formats::pte::gpu::{Needs, gflop};
use modelcut_manifests::check::CheckName;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::smoke::{GpuDevice, GpuResult, Limits};

use super::finding::{Finding, Halt, repeat};

/// A phone shows nothing else while its GPU works through a prompt.
pub const FIRST_TOKEN_SECONDS: Option<NonZeroU32> = NonZeroU32::new(120);

pub const VULKAN_REPEATABLE: CheckName = CheckName::new("vulkan-repeatable");

/// Enough to show, nine times in ten, a race that spoils one run in twenty.
const REPEATS_ON_A_GPU: usize = 50;
/// A software driver takes seconds for a run, and has none of a GPU's races.
const REPEATS_ON_A_CPU: usize = 2;

/// llama.cpp's Vulkan backend picks a kernel by the number of tokens in a call, and one has been wrong on some GPUs for
/// more than 32. So the lengths that are compared with the CPU lie on both sides of that, and each is read in one call.
pub const PAST_32: usize = 33;
pub const LONGEST_ON_VULKAN: usize = 64;

/// Those of the lengths that fit, or else the longest that does.
pub fn vulkan_lengths(longest: usize) -> Vec<usize> {
    let mut lengths = [32, PAST_32, LONGEST_ON_VULKAN].map(|length| length.min(longest)).to_vec();
    lengths.dedup();
    lengths
}

/// That fault varies from run to run, and so may spare the one that was compared.
pub fn vulkan_repeats(
    longest: usize,
    repeats: usize,
    mut run: impl FnMut(usize) -> Result<Vec<f32>, Halt>,
) -> Result<Finding, Halt> {
    let length = PAST_32.min(longest);
    repeat(&format!("{length} tokens"), &run(length)?, repeats, &[], || run(length))
}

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

/// How often to run the largest input again, unless the manifest says. A Vulkan `device` that is unknown counts as a GPU.
pub fn repeats(limits: &Limits, on_vulkan: bool, device: Option<&GpuDevice>) -> usize {
    let is_gpu = on_vulkan && device.is_none_or(|device| !device.software);
    limits.repeats.map_or(if is_gpu { REPEATS_ON_A_GPU } else { REPEATS_ON_A_CPU }, usize::from)
}
