//! Keeps each submission within its budget, by ending the delegate or by spacing its calls out.

use modelcut_formats::pte::gpu::SUBMISSION_CALLS;
use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_manifests::gpu::GpuBudget;

use super::Emitter;
use super::calls::{NULL, Planned, arguments};
use super::delegate::Kind;

/// A cut is the better end to a submission, since the GPU falls idle there. But each delegate has activations of its own.
#[derive(Clone, Copy)]
pub struct CutPolicy {
    submission_flop: u64,
    /// A delegate with more work than this ends at its next full submission.
    delegate_flop: u64,
}

impl CutPolicy {
    pub fn always_cutting(budget: &GpuBudget) -> Self {
        Self { submission_flop: budget.submission_flop(), delegate_flop: 0 }
    }

    pub fn never_cutting(budget: &GpuBudget) -> Self {
        Self { submission_flop: budget.submission_flop(), delegate_flop: u64::MAX }
    }

    /// With ever fewer cuts, up to but not including none.
    pub fn with_cuts(budget: &GpuBudget) -> impl Iterator<Item = Self> {
        let submission_flop = budget.submission_flop();
        [0, 2, 4, 8, 16]
            .into_iter()
            .map(move |full| Self { submission_flop, delegate_flop: submission_flop.saturating_mul(full) })
    }
}

impl Emitter<'_, '_> {
    /// Sees to it that `work` cannot share a submission with more than the budget allows.
    pub fn make_room(&mut self, work: u64) {
        let CutPolicy { submission_flop, delegate_flop } = self.backend.policy;
        let earlier = || self.open_nodes().iter().rev().map(|call| call.work);
        let mut together = work;
        let too_far_back = earlier().take(SUBMISSION_CALLS - 1).position(|earlier| {
            together += earlier;
            earlier > 0 && together > submission_flop
        });
        let Some(distance) = too_far_back else { return };
        if earlier().sum::<u64>() + work > delegate_flop {
            return self.close();
        }
        // The backend submits by the number of calls, so calls that write one texel push that one out of reach.
        for _ in distance..SUBMISSION_CALLS - 1 {
            let arguments = arguments![vec![1], NULL, NULL, NULL, NULL];
            self.emit(Planned::new("aten.zeros.default", arguments, Kind::Texture, &[Fixed(1)]));
        }
    }
}
