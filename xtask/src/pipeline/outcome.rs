//! What a release came to, and why.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::Audit;
use modelcut_manifests::audit::WaiverState;
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::lock::{Lock, Move};
use modelcut_manifests::release::{BuildRecord, ModelRecord, ShippedRecord};
use schemars::JsonSchema;
use serde::Serialize;

use super::plan::Destination;
use super::{Plan, preflight};
use crate::status::Status;
use crate::summary;

#[derive(Serialize, JsonSchema)]
pub struct Outcome {
    pub status: Status,
    pub decision: Decision,
    #[serde(flatten)]
    pub destination: Destination,
    /// The folder that a share was saved in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<PathBuf>,
    /// The id of the key that the tag is signed with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed_by: Option<Digest>,
    /// Each reason for a refusal.
    pub objections: Vec<String>,
    pub warnings: Vec<String>,
    /// The digest of the program that makes the artifacts.
    #[serde(skip)]
    pub program: Digest,
    /// Empty until the inputs are settled.
    #[serde(skip)]
    pub lock: Lock,
    /// The inputs that are not those of the lock beside the manifest.
    pub moved: Vec<Move>,
    /// The files that were not run, at the manifest's word.
    pub untested: Vec<String>,
    /// Empty if the release was refused before anything was exported.
    pub models: Vec<ModelRecord>,
    /// The runtimes in the packages that ship, each hosted or not.
    pub shipped: Vec<ShippedRecord>,
    pub audits: Vec<Audit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<BuildRecord>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Tagged,
    /// The tag was there already, with these very artifacts, and they passed again.
    Kept,
    /// One share passed, and waits for `merge`.
    Shared,
    Refused,
}

/// Carries a refusal out through the stages, as `?` carries an error. Its reasons are in the outcome.
#[derive(Debug, thiserror::Error)]
#[error("a gate refused the release")]
struct Refusal;

impl Outcome {
    pub(super) fn new(plan: &Plan, program: Digest) -> Self {
        Self {
            status: Status::Pass,
            decision: Decision::Refused,
            destination: plan.destination.clone(),
            share: None,
            signed_by: None,
            objections: Vec::new(),
            warnings: preflight::stale_versions(&plan.manifest, &plan.ships),
            program,
            lock: Lock::default(),
            moved: Vec::new(),
            untested: Vec::new(),
            models: Vec::new(),
            shipped: Vec::new(),
            audits: Vec::new(),
            builds: Vec::new(),
        }
    }

    /// Those of the runtime and of what ships, and then those of the builds that are neither.
    pub fn all_audits(&self) -> impl Iterator<Item = &Audit> + Clone {
        let is_other = |own: &&Audit| self.audits.iter().all(|audit| audit.target.name != own.target.name);
        self.audits.iter().chain(self.builds.iter().map(|build| &build.audit).filter(is_other))
    }

    /// A gate: ends the release if there is any objection.
    pub(super) fn admit(&mut self, objections: Vec<String>) -> Result<()> {
        self.admit_as(if objections.is_empty() { Status::Pass } else { Status::Fail }, objections)
    }

    /// The same for a gate that may be undecided.
    pub(super) fn admit_as(&mut self, status: Status, objections: Vec<String>) -> Result<()> {
        self.status = self.status.max(status);
        self.objections.extend(objections);
        ensure!(self.status == Status::Pass, Refusal);
        Ok(())
    }

    /// A gate: records the audits in place of any earlier ones, and ends the release unless all passed.
    pub(super) fn admit_audits(&mut self, audits: Vec<Audit>) -> Result<()> {
        for audit in &audits {
            self.status = self.status.max(audit.status);
            self.objections.extend(audit.objections.iter().map(|reason| format!("{}: {reason}", audit.target.name)));
        }
        self.audits = audits;
        self.admit(Vec::new())
    }

    /// Takes how the stages ended, and tells a refusal, which gives `None`, from an error.
    pub(super) fn conclude<T>(&mut self, ending: Result<T>) -> Result<Option<T>> {
        self.warnings.extend(idle_waivers(self.all_audits()));
        self.untested = summary::untested(&self.models);
        match ending {
            Err(error) if error.is::<Refusal>() => Ok(None),
            ending => ending.map(Some),
        }
    }
}

/// A waiver that excuses nothing in any package is stale, or misses what it was written for.
fn idle_waivers<'a>(audits: impl Iterator<Item = &'a Audit> + Clone) -> Vec<String> {
    let records = || audits.clone().flat_map(|audit| &audit.waivers);
    let is_used =
        |waiver: &Waiver| records().any(|record| record.waiver == *waiver && record.state == WaiverState::Used);
    let idle = records().filter(|record| !is_used(&record.waiver));
    let lines = idle.map(|record| format!("the waiver of {} is {}", record.waiver.fix, record.state));
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}
