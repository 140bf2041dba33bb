//! Where a release goes, and the rule that a tag once made is never changed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use modelcut_bundle::{Bundle, Draft};
use modelcut_io::side_by_side;
use modelcut_manifests::fleet::table;
use modelcut_manifests::lock::{self, differing};
use modelcut_manifests::release::{self, FileRecord, Release};
use modelcut_manifests::runtime::RuntimeRecord;

use crate::pipeline::plan::Destination;
use crate::pipeline::{Decision, Outcome, Plan, Run};
use crate::terminal::Terminal;

/// The forms of a tag that are on disk: the folder, the zip, or both.
pub struct Existing {
    forms: Vec<(PathBuf, Bundle)>,
}

/// Gives the tag of this name if there is one, and refuses if it holds other artifacts.
pub fn compare(run: &mut Run) -> Result<Option<Existing>> {
    // A share has too little to compare.
    let existing = if run.plan.share.is_some() { None } else { Existing::find(&run.plan.destination, run.terminal)? };
    if let Some(existing) = &existing {
        existing.require_same(run.draft.files(), run.outcome)?;
    }
    Ok(existing)
}

/// The release as it stands, for the files that give an account of it.
pub fn record(run: &Run, runtime: RuntimeRecord) -> Result<Release> {
    Ok(Release {
        version: release::VERSION,
        tag: run.plan.destination.tag.to_string(),
        tool: run.outcome.lock.tool.clone(),
        program: Some(run.outcome.program),
        created: Timestamp::from_second(Timestamp::now().as_second())?,
        manifest: run.plan.manifest.digest(),
        runtime,
        shipped: run.outcome.shipped.clone(),
        models: run.outcome.models.clone(),
        audits: run.outcome.audits.clone(),
        builds: run.outcome.builds.clone(),
        files: run.draft.files().clone(),
    })
}

/// Seals the draft and gives it the tag's name.
pub fn create(run: Run, release: Release) -> Result<Decision> {
    let Run { plan, draft, outcome, terminal, .. } = run;
    let (files, key) = (draft.files().clone(), plan.options.key.as_ref());
    let sealed = draft.seal(&release, key, terminal)?;
    // The folder's rename makes the tag, and changes nothing if another release got there first.
    if !plan.destination.is_taken() && sealed.place_folder(&plan.destination.folder)? {
        // If the name is taken, a rerun has just packed this same folder.
        sealed.place_zip(&plan.destination.zip)?;
        outcome.signed_by = key.map(|key| key.public().id());
        return Ok(Decision::Tagged);
    }
    let rival = Existing::find(&plan.destination, terminal)?;
    let rival = rival.context("the tag appeared and vanished during this run\nhint: run again")?;
    rival.keep(plan, &files, outcome, terminal)
}

impl Existing {
    /// Fails if the name is taken by anything but an intact bundle.
    fn find(destination: &Destination, terminal: &Terminal) -> Result<Option<Self>> {
        let refusal = || format!("the tag {} is taken, and a tag is never overwritten", destination.tag);
        let open = |path: &PathBuf| Bundle::open(path, terminal).map(|it| (path.clone(), it)).with_context(refusal);
        let forms = side_by_side([&destination.folder, &destination.zip].into_iter().filter(|it| it.exists()), open)?;
        Ok((!forms.is_empty()).then_some(Self { forms }))
    }

    fn require_same(&self, files: &BTreeMap<String, FileRecord>, outcome: &mut Outcome) -> Result<()> {
        let mut differences = BTreeMap::new();
        for (path, bundle) in &self.forms {
            if bundle.release().tag != outcome.destination.tag.to_string() {
                differences
                    .insert(release::FILE_NAME, format!("{} is the tag {}", path.display(), bundle.release().tag));
            }
            // Defaults are decided last.
            let has_defaults = files.contains_key(table::FILE_NAME);
            let is_binding = |name: &str| release::is_payload(name) || has_defaults && name == table::FILE_NAME;
            let changes = differing(&bundle.release().files, files).filter(|(name, ..)| is_binding(name));
            for (name, tagged, ours) in changes {
                let change = match (tagged, ours) {
                    (None, _) => "lacks",
                    (_, None) => "also holds",
                    _ => "holds other bytes for",
                };
                differences.entry(name).or_insert_with(|| format!("{} {change} {name}", path.display()));
            }
        }
        let tag = &outcome.destination.tag;
        let rule = format!("{tag} is taken, and a tag is never overwritten; choose another with --tag");
        let rule = (!differences.is_empty()).then_some(rule);
        outcome.admit(differences.into_values().chain(rule).collect())
    }

    /// Leaves a tag with the same artifacts and defaults as it is, and refuses any other.
    pub fn keep(
        &self,
        plan: &Plan,
        files: &BTreeMap<String, FileRecord>,
        outcome: &mut Outcome,
        terminal: &Terminal,
    ) -> Result<Decision> {
        self.require_same(files, outcome)?;
        if let Some(key) = plan.options.key.as_ref().map(|key| key.public()) {
            let advice = "and a tag is never changed; choose another with --tag or, if it was never published, delete its folder and its zip";
            let unsigned = self.forms.iter().find(|(_, bundle)| !bundle.is_signed_by(key));
            let objection =
                unsigned.map(|(path, _)| format!("{} is not signed with this key, {advice}", path.display()));
            outcome.admit(Vec::from_iter(objection))?;
            outcome.signed_by = Some(key.id());
        }
        // After a kill between the two renames, the form that is absent is made from the one that is there.
        if let [(_, bundle)] = self.forms.as_slice() {
            let sealed = Draft::reseal(bundle, &plan.destination.out, terminal)?;
            sealed.place_folder(&plan.destination.folder)?;
            sealed.place_zip(&plan.destination.zip)?;
        }
        let mut releases = self.forms.iter().map(|(_, bundle)| bundle.release());
        let warning = if releases.clone().any(|release| release.manifest != plan.manifest.digest()) {
            Some("the tag was cut from another manifest, and its release.json records that one's gates")
        } else if releases.any(|release| release.files.get(lock::FILE_NAME) != files.get(lock::FILE_NAME)) {
            Some("the tag was cut from other inputs, and its records and reports are of those")
        } else {
            None
        };
        outcome.warnings.extend(warning.map(str::to_owned));
        Ok(Decision::Kept)
    }
}
