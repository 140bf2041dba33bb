//! The result of comparing two tags.

use modelcut_manifests::fleet::Band;
use modelcut_manifests::smoke::{Cost, Quality};
use schemars::JsonSchema;
use serde::Serialize;

use crate::diff::Change;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Aspect {
    Size,
    Quality,
    Speed,
    Interface,
    Fixes,
}

#[derive(Clone, Copy)]
pub struct Tolerances {
    /// As shares of the old value.
    pub growth: f64,
    pub error_growth: f64,
    pub slowdown: Band,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct TagDiff {
    pub tags: Change<String>,
    /// Those of the old tag in its order, and then the new ones.
    pub variants: Vec<VariantDiff>,
    /// Empty without a bench of each tag.
    pub timings: Vec<Timing>,
    /// What differs and is no regression.
    pub changes: Vec<String>,
    pub regressions: Vec<Finding>,
    /// What may have regressed, for all that the records show.
    pub unproved: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Finding {
    pub aspect: Aspect,
    pub detail: String,
}

/// A side is `None` where the tag lacks the variant, or did not measure it.
#[derive(Serialize, JsonSchema)]
pub struct VariantDiff {
    pub name: String,
    pub same_bytes: bool,
    pub bytes: Change<Option<u64>>,
    pub quality: Change<Option<Quality>>,
    /// From the smoke tests, which may have run on different machines.
    pub cost: Change<Option<Cost>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Timing {
    pub name: String,
    pub length: Option<u64>,
    pub median_ms: Change<f64>,
}

impl TagDiff {
    pub(super) fn regress(&mut self, aspect: Aspect, detail: String) {
        self.regressions.push(Finding { aspect, detail });
    }

    pub(super) fn doubt(&mut self, aspect: Aspect, detail: String) {
        self.unproved.push(Finding { aspect, detail });
    }
}
