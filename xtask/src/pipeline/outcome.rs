//! What a release came to, and why.

use modelcut_manifests::audit::Audit;
use modelcut_manifests::release::{ModelRecord, Standing, VariantRecord};
use serde::Serialize;

use super::tag::Destination;
use super::{Plan, audit};
use crate::status::Status;

#[derive(Serialize)]
pub struct Outcome {
    pub status: Status,
    pub decision: Decision,
    #[serde(flatten)]
    pub destination: Destination,
    /// Each reason for a refusal.
    pub objections: Vec<String>,
    pub warnings: Vec<String>,
    /// The files that were not run, at the manifest's word.
    pub untested: Vec<String>,
    /// Empty if the release was refused before anything was exported.
    pub models: Vec<ModelRecord>,
    pub audits: Vec<Audit>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Tagged,
    /// The tag was there already, with these very artifacts, and they passed again.
    Kept,
    Refused,
}

/// Each `admits_` method is a gate: it records what it is shown, and says whether the release may go on.
impl Outcome {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            status: Status::Passed,
            decision: Decision::Refused,
            destination: plan.destination.clone(),
            objections: Vec::new(),
            warnings: Vec::new(),
            untested: Vec::new(),
            models: Vec::new(),
            audits: Vec::new(),
        }
    }

    pub(super) fn admits_audits(&mut self, audits: Vec<Audit>) -> bool {
        for audit in &audits {
            self.status = self.status.max(audit.status.into());
            self.objections.extend(audit.objections.iter().map(|reason| format!("{}: {reason}", audit.target.name)));
        }
        self.warnings = audit::idle_waivers(&audits);
        self.audits = audits;
        self.status == Status::Passed
    }

    /// Takes the ways in which an existing tag differs from this release.
    pub(super) fn admits_changes(&mut self, differences: Vec<String>) -> bool {
        let rule =
            format!("{} is taken, and a tag is never overwritten; choose another with --tag", self.destination.tag);
        let rule = (!differences.is_empty()).then_some(rule);
        self.admits(differences.into_iter().chain(rule).collect())
    }

    pub(super) fn admits_variants(&mut self) -> bool {
        let mut objections = Vec::new();
        for model in &self.models {
            let label = |variant: &VariantRecord| format!("{} {} {}", model.name, variant.backend, variant.precision);
            for (index, variant) in model.variants.iter().enumerate() {
                if variant.standing() > Standing::Untested {
                    objections.push(format!("{} failed its smoke test", label(variant)));
                }
                if let Some(twin) = model.variants[..index].iter().find(|twin| twin.sha256 == variant.sha256) {
                    objections.push(format!("{} has the same bytes as {}", label(variant), label(twin)));
                }
            }
        }
        self.admits(objections)
    }

    pub(super) fn admits(&mut self, objections: Vec<String>) -> bool {
        if !objections.is_empty() {
            self.status = Status::Failed;
        }
        self.objections.extend(objections);
        self.status == Status::Passed
    }
}
