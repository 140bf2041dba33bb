//! A release as the jobs of a GitHub Actions matrix.

use std::num::NonZeroU16;

use modelcut_manifests::share::Share;
use serde::Serialize;

use crate::pipeline::Plan;

/// GitHub's limit for one matrix.
const MAX_JOBS: u16 = 256;

/// What `strategy.matrix` takes from `fromJSON`.
#[derive(Serialize)]
pub struct Matrix {
    include: Vec<Job>,
}

#[derive(Serialize)]
struct Job {
    /// For `release --share`.
    share: Share,
    /// For the job's uploaded files.
    name: String,
    /// For the job's title.
    variants: String,
}

impl Matrix {
    pub fn of(plan: &Plan, most: Option<NonZeroU16>) -> Self {
        let variants = u16::try_from(plan.variants(None).count()).unwrap_or(MAX_JOBS);
        let count = most.map_or(variants, u16::from).min(variants).min(MAX_JOBS);
        let job = |share: Share| {
            let labels = plan.variants(Some(share)).map(|(_, model, variant)| model.label(variant));
            Job { share, name: share.name(), variants: labels.collect::<Vec<_>>().join(", ") }
        };
        Self { include: Share::all(count).map(job).collect() }
    }
}
