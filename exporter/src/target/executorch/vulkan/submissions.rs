//! When a delegate ends, so that each submission to the GPU stays within its budget.

use modelcut_manifests::gpu::GpuBudget;

/// A cut is the better end to a submission, since the GPU falls idle there. But each delegate has activations of its own.
#[derive(Clone, Copy)]
pub struct CutPolicy {
    pub submission_flop: u64,
    /// A delegate with more work than this ends at its next full submission.
    pub delegate_flop: u64,
}

impl CutPolicy {
    pub fn always_cutting(budget: &GpuBudget) -> Self {
        Self { submission_flop: budget.submission_flop(), delegate_flop: 0 }
    }

    pub fn never_cutting(budget: &GpuBudget) -> Self {
        Self { submission_flop: budget.submission_flop(), delegate_flop: u64::MAX }
    }

    /// With ever fewer cuts, up to but not including none.
    pub fn with_cuts(budget: &GpuBudget) -> [Self; 5] {
        let submission_flop = budget.submission_flop();
        [0, 2, 4, 8, 16].map(|full| Self { submission_flop, delegate_flop: submission_flop.saturating_mul(full) })
    }
}
