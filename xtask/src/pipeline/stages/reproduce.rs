//! Whether a bundle's files came out the same when they were made again, and if not, what that proves.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use modelcut_bundle::Bundle;
use modelcut_manifests::lock::{self as lock_file, Lock, Move};
use modelcut_manifests::receipt::Receipt;
use modelcut_manifests::release::{FileRecord, ModelRecord, Release, TOKENIZER, is_payload};
use modelcut_text::bundled::Reader;
use schemars::JsonSchema;
use serde::Serialize;

use super::builds::NATIVE;
use super::lock;
use crate::pipeline::Outcome;
use crate::status::Status;

#[derive(Serialize, JsonSchema)]
pub struct Reproduction {
    pub status: Status,
    pub tag: String,
    /// Each file that must come out the same, by its path in the bundle.
    pub files: BTreeMap<String, Likeness>,
    /// The inputs that are no longer those of the bundle's lock.
    pub moved: Vec<Move>,
    /// Why files that differ prove nothing against the bundle.
    pub doubts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Likeness {
    Same,
    Differs,
    OnlyInBundle,
    OnlyInRebuild,
}

/// `None` for a bundle from before there were locks.
pub fn lock_of(bundle: &Bundle) -> Result<Option<Lock>> {
    Ok(Lock::read(&bundle.root().join(lock_file::FILE_NAME))?)
}

/// What the bundle's tokenizers were written for, since the packages that decided it are not fetched again.
pub fn reader_of(bundle: &Bundle) -> Reader {
    let has_table = |model: &ModelRecord| {
        fs::read_to_string(bundle.root().join(model.file(TOKENIZER)))
            .is_ok_and(|it| it.contains("precompiled_charsmap"))
    };
    if bundle.release().models.iter().any(has_table) { Reader::App } else { Reader::OlderApp }
}

/// Why nothing could be compared.
pub fn refusal(outcome: &Outcome) -> String {
    let objections = outcome.objections.join("\n  ");
    format!("the files could not be made again:\n  {objections}\nhint: use the manifest that the bundle was cut from")
}

impl Reproduction {
    /// Compares a release and its lock with the `files` that a `rebuild` made.
    pub fn of(release: &Release, held: Option<&Lock>, files: &BTreeMap<String, FileRecord>, rebuild: &Outcome) -> Self {
        let likeness = |name: &String| match (release.files.get(name), files.get(name)) {
            (Some(theirs), Some(ours)) if theirs == ours => Likeness::Same,
            (Some(_), Some(_)) => Likeness::Differs,
            (Some(_), None) => Likeness::OnlyInBundle,
            (None, _) => Likeness::OnlyInRebuild,
        };
        let names = release.files.keys().chain(files.keys()).filter(|name| is_payload(name));
        let files: BTreeMap<_, _> = names.map(|name| (name.clone(), likeness(name))).collect();
        let unlike: Vec<&String> =
            files.iter().filter(|(_, it)| **it != Likeness::Same).map(|(name, _)| name).collect();

        let mut moved = held.map(|held| held.moves_to(&rebuild.lock)).unwrap_or_default();
        // Packages were not fetched.
        moved.retain(|moved| !lock::is_package(moved));
        let mut doubts: Vec<String> =
            moved.iter().filter(|it| lock::may_change_files(it)).map(Move::to_string).collect();
        doubts.extend(held.is_none().then(|| "the bundle holds no lock, so its inputs are not all known".to_owned()));
        let is_other_build = release.program != Some(rebuild.program);
        doubts.extend(is_other_build.then(|| "another build of modelcut made the bundle".to_owned()));
        let excuse =
            |name: &&String| other_cpu(release, rebuild, name).or_else(|| other_toolchain(release, rebuild, name));
        // Another CPU or compiler excuses only the files that it made.
        doubts.extend(unlike.iter().map(excuse).collect::<Option<Vec<_>>>().unwrap_or_default());
        let (status, doubts) = match (unlike.is_empty(), doubts.is_empty()) {
            (true, _) => (Status::Pass, Vec::new()),
            (false, true) => (Status::Fail, doubts),
            (false, false) => (Status::Undecided, doubts),
        };
        Self { status, tag: release.tag.clone(), files, moved, doubts }
    }
}

fn other_cpu(release: &Release, rebuild: &Outcome, file: &str) -> Option<String> {
    let (theirs, ours) = (calibrated_on(&release.models, file)?, calibrated_on(&rebuild.models, file)?);
    (theirs != ours).then(|| format!("{file} was calibrated on {theirs}, and this CPU is {ours}"))
}

fn other_toolchain(release: &Release, rebuild: &Outcome, file: &str) -> Option<String> {
    let receipts = release.builds.iter().map(|build| &build.receipt);
    let mut theirs = receipts.filter(|receipt| file.starts_with(&format!("{NATIVE}/{}/", receipt.name)));
    let differs = |theirs: &Receipt| {
        let mut ours = rebuild.builds.iter().map(|build| &build.receipt);
        ours.any(|ours| ours.label() == theirs.label() && ours.toolchain != theirs.toolchain)
    };
    theirs.any(differs).then(|| format!("{file} was compiled by another toolchain, which its receipt names"))
}

fn calibrated_on<'a>(models: &'a [ModelRecord], file: &str) -> Option<&'a str> {
    let variant = models.iter().flat_map(|model| &model.variants).find(|variant| variant.file == file)?;
    Some(&variant.export.calibration.as_ref()?.cpu)
}
