//! What people wrote for themselves, and how a release reads without it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fmt, io, mem};

use modelcut_fleet::rules::Rules;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::audit::Rule;
use modelcut_manifests::check::{self, CheckName};
use modelcut_manifests::export::Interface;
use modelcut_manifests::fleet::table::{FAILED_RUN, NOT_SHIPPED, UNTESTED};
use modelcut_manifests::fleet::{Table, table};
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::lock::{self, Lock, Pin};
use modelcut_manifests::release::{Origin, Release, SMOKE_CASES, VariantRecord};
use modelcut_manifests::smoke::{Cases, STORED_TENSORS};
use modelcut_text::read_json;
use schemars::JsonSchema;
use serde::Serialize;

use crate::files::read_defaults;

/// What stands in the place of private text.
const WITHHELD: &str = "(withheld)";

/// The checks of a prebuilt file that tell only of the file and the machine. Any other may quote a case.
const WITHOUT_CASES: [CheckName; 5] = [check::INTERFACE, check::LABEL, check::GPU, check::GPU_BUDGET, check::VULKAN];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Private {
    /// The manifest's own smoke cases and a prebuilt model's, with what the checks quote of them.
    Cases,
    /// Why a fix is waived, a variant is untested or a file is of mixed precision.
    Reasons,
    /// What the manifest's own device rules say of themselves, and the errors of failed runs.
    DeviceNotes,
    /// What the project's own entries in the ledger say of a fault.
    LedgerNotes,
    /// The names of the project's own files, and the benchmark results in those.
    OwnFiles,
}

/// A release without its private text. Withholding a second time changes nothing.
pub struct Redaction {
    pub withheld: BTreeSet<Private>,
    /// Its `files` lack those that are private as a whole.
    pub(super) release: Release,
    pub(super) table: Table,
    /// The new text of each other file that had some.
    pub(super) texts: BTreeMap<String, String>,
}

impl Redaction {
    /// Of the release whose files lie under `root`.
    pub(super) fn of(release: &Release, root: &Path) -> Result<Self, Error> {
        let table = read_defaults(root)?;
        let mut this = Self { withheld: BTreeSet::new(), release: release.clone(), table, texts: BTreeMap::new() };
        this.withhold_in_record(&Ledger::load(&[])?);
        for model in &release.models {
            if model.source.origin == Origin::Prebuilt {
                let removed = [SMOKE_CASES, STORED_TENSORS].map(|name| this.release.files.remove(&model.file(name)));
                this.withheld.extend(removed.iter().flatten().map(|_| Private::Cases));
            } else if release.files.contains_key(&model.file(SMOKE_CASES)) {
                this.withhold_own_cases(root, model.file(SMOKE_CASES))?;
            }
        }
        for kind in withhold_notes(&mut this.table)? {
            this.replace(kind, table::FILE_NAME, this.table.to_json());
        }
        Lock::read(&root.join(lock::FILE_NAME))?.into_iter().for_each(|lock| this.withhold_own_files(lock));
        Ok(this)
    }

    fn withhold_in_record(&mut self, built_in: &Ledger) {
        let Release { models, audits, builds, .. } = &mut self.release;
        let mut withhold = |kind, text: &mut String| {
            if mem::replace(text, WITHHELD.to_owned()) != WITHHELD {
                self.withheld.insert(kind);
            }
        };
        for audit in audits.iter_mut().chain(builds.iter_mut().map(|build| &mut build.audit)) {
            audit.waivers.iter_mut().for_each(|record| withhold(Private::Reasons, &mut record.waiver.reason));
            // The checks that are no entry of a ledger have no link.
            let is_own = |id: &str, rule: &Rule| rule.upstream.is_some() && built_in.fix(id).is_err();
            for (_, rule) in audit.rules.iter_mut().filter(|(id, rule)| is_own(id, rule)) {
                let texts = [&mut rule.title, &mut rule.symptom].into_iter().chain(&mut rule.upstream);
                texts.chain(&mut rule.devices).for_each(|text| withhold(Private::LedgerNotes, text));
            }
        }
        for variant in models.iter_mut().flat_map(|model| &mut model.variants) {
            let VariantRecord { export, untested, smoke, runs, .. } = variant;
            untested.iter_mut().chain(&mut export.mixed).for_each(|reason| withhold(Private::Reasons, reason));
            let is_prebuilt = matches!(export.interface, Interface::Prebuilt { .. });
            for result in smoke.iter_mut().chain(runs.iter_mut().flat_map(|run| &mut run.smoke)) {
                let quotes = |name: &CheckName| name.is_of_user_case() || is_prebuilt && !WITHOUT_CASES.contains(name);
                let details = result.checks.iter_mut().filter(|check| quotes(&check.name)).map(|it| &mut it.detail);
                details.chain(is_prebuilt.then_some(&mut result.reference)).for_each(|it| withhold(Private::Cases, it));
            }
        }
    }

    /// The built-in cases stay, so that anyone can repeat the test.
    fn withhold_own_cases(&mut self, root: &Path, name: String) -> Result<(), Error> {
        let mut cases: Cases = read_json(&root.join(&name))?;
        if cases.withhold_own() {
            let text = serde_json::to_string(&cases).map_err(io::Error::from).at(&name)?;
            self.replace(Private::Cases, &name, text);
        }
        Ok(())
    }

    fn withhold_own_files(&mut self, mut lock: Lock) {
        let is_own = |name: &String| ["file ", "folder "].iter().any(|kind| name.starts_with(kind));
        let own = Vec::from_iter(lock.inputs.extract_if(.., |name, _| is_own(name)));
        if !own.is_empty() {
            let all = Pin::of_parts(own.into_iter().map(|(name, pin)| (name, pin.sha256)));
            lock.add(WITHHELD.to_owned(), Pin::of(all.sha256));
            self.replace(Private::OwnFiles, lock::FILE_NAME, lock.to_string());
        }
    }

    fn replace(&mut self, kind: Private, name: &str, text: String) {
        self.withheld.insert(kind);
        self.texts.insert(name.to_owned(), text);
    }
}

/// Returns the kinds of private text that `table` had. An app follows the rows, and needs none of their prose.
pub fn withhold_notes(table: &mut Table) -> Result<BTreeSet<Private>, Error> {
    let (built_in, mut withheld) = (Rules::load(&[], &Ledger::load(&[])?)?.rules, BTreeSet::new());
    for limit in table.models.iter_mut().flat_map(|model| &mut model.limits) {
        let (kind, why) = match limit.rule.as_str() {
            id if built_in.iter().any(|rule| rule.id == id) => continue,
            NOT_SHIPPED => continue,
            UNTESTED => (Private::Reasons, "it was released untested"),
            FAILED_RUN => (Private::DeviceNotes, "it failed on this device"),
            _ => (Private::DeviceNotes, "a rule of the publisher's says so"),
        };
        if limit.why != why || limit.source.is_some() {
            (limit.why, limit.source) = (why.to_owned(), None);
            withheld.insert(kind);
        }
    }
    Ok(withheld)
}

impl fmt::Display for Private {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cases => "your smoke cases",
            Self::Reasons => "your reasons for waivers and exceptions",
            Self::DeviceNotes => "your notes on devices",
            Self::LedgerNotes => "the text of your ledger entries",
            Self::OwnFiles => "the names of your files",
        })
    }
}
