//! Saves one share of a release, and puts all the shares together again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use modelcut_bundle::checksum;
use modelcut_io::{AtPath, disk};
use modelcut_manifests::document::Document;
use modelcut_manifests::lock::{self, Lock};
use modelcut_manifests::receipt::Receipt;
use modelcut_manifests::release::{FileRecord, ModelRecord, SMOKE_CASES, VariantRecord};
use modelcut_manifests::runtime::{Platform, RuntimeRecord};
use modelcut_manifests::share::{self, Share, ShareRecord};
use walkdir::WalkDir;

use super::smoke;
use crate::pipeline::{Decision, Outcome, Run};

/// A CI system puts each job's files in a folder of their own, and those in one that the user names.
const MAX_DEPTH: usize = 4;

/// Gives the draft the share's name, by one rename. It replaces an older share, which is no tag.
pub fn save(run: &mut Run, share: Share, runtime: RuntimeRecord) -> Result<Decision> {
    let destination = &run.plan.destination;
    let record = ShareRecord {
        version: share::VERSION,
        tag: destination.tag.to_string(),
        share,
        program: run.outcome.program,
        runtime,
        shipped: run.outcome.shipped.clone(),
        receipts: run.outcome.builds.iter().map(|build| build.receipt.clone()).collect(),
        models: run.outcome.models.clone(),
        files: run.draft.files().clone(),
    };
    run.draft.write(share::FILE_NAME, checksum::text(&record)?)?;

    let folder = destination.out.join(format!("{}.{}", destination.tag, share.name()));
    if folder.join(share::FILE_NAME).is_file() {
        fs::rename(&folder, run.draft.root().with_file_name("older")).at(&folder)?;
    }
    fs::rename(run.draft.root(), &folder).at(&folder)?;
    run.outcome.share = Some(folder);
    Ok(Decision::Shared)
}

/// The shares of one tag, in their order; there is at least one.
pub struct Shares(Vec<Saved>);

struct Saved {
    folder: PathBuf,
    record: ShareRecord,
    lock: Lock,
    was_edited: bool,
}

impl Shares {
    /// Looks in and below `folders`, and refuses unless each share is there once.
    pub fn find(run: &mut Run, folders: &[PathBuf]) -> Result<Self> {
        let tag = run.plan.destination.tag.to_string();
        let mut shares = Vec::new();
        for folder in folders {
            let walk = WalkDir::new(folder).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
            let is_hidden = |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
            for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry)) {
                let path = entry.map_err(Into::into).at(folder)?.into_path();
                if path.is_dir() && path.join(share::FILE_NAME).is_file() {
                    shares.push(Saved::open(path)?);
                }
            }
        }
        shares.retain(|share| share.record.tag == tag);
        shares.sort_by_key(|share| (share.record.share.count(), share.record.share));
        let places = folders.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(", ");
        let first = shares.first().with_context(|| {
            format!("{places}: holds no share of {tag}\nhint: name the folder that has them with --shares")
        })?;

        let (count, mut objections) = (first.record.share.count(), Vec::new());
        for older in shares.iter().filter(|share| share.record.share.count() != count) {
            objections.push(format!("{} is not one of {count} shares; remove the older ones", older.folder.display()));
        }
        for wanted in Share::all(count) {
            match shares.iter().filter(|share| share.record.share == wanted).count() {
                0 => objections.push(format!("share {wanted} is missing from {places}")),
                1 => {}
                copies => objections.push(format!("share {wanted} is there {copies} times; keep one")),
            }
        }
        run.outcome.admit(objections)?;
        Ok(Self(shares))
    }

    pub fn lock(&self) -> Option<&Lock> {
        self.0.first().map(|share| &share.lock)
    }

    /// Refuses any share that was built from other inputs than those `found` here.
    pub fn require_lock(&self, run: &mut Run, found: &Lock) -> Result<()> {
        let mut objections = Vec::new();
        for Saved { record, lock, .. } in &self.0 {
            let moves = lock.moves_to(found).into_iter();
            objections.extend(moves.map(|moved| format!("share {} is of another lock: {moved}", record.share)));
        }
        run.outcome.admit(objections)
    }

    /// Copies the shares into the draft, and refuses unless the very files that they tested arrive there.
    pub fn unite(&self, run: &mut Run) -> Result<RuntimeRecord> {
        let first = &self.0.first().context("there is no share")?.record;
        run.outcome.program = first.program;
        run.outcome.shipped.clone_from(&first.shipped);
        let mut objections = Vec::new();
        for share in &self.0 {
            let number = share.record.share;
            run.terminal.note(format!("Merging share {number}"));
            if !share.ran_on_what_was_audited(&first.runtime, run.outcome) {
                objections
                    .push(format!("share {number} was tested on another runtime or platform than this merge audits"));
            }
            if share.record.shipped != first.shipped {
                objections.push(format!("share {number} was run on other shipped libraries than the first share"));
            }
            if share.record.program != first.program || share.record.runtime.compiler != first.runtime.compiler {
                let warning = "was made with another build of modelcut, or another compiler, than release.json records";
                run.outcome.warnings.push(format!("share {number} {warning}"));
            }
            objections.extend(share.copy(run)?.into_iter().map(|fault| format!("share {number}: {fault}")));
            share.record.models.iter().for_each(|model| add(&mut run.outcome.models, model));
        }
        objections.extend(smoke::objections(&run.outcome.models));
        run.outcome.admit(objections)?;
        Ok(first.runtime.clone())
    }
}

/// Neighbouring shares may each hold some variants of a model.
fn add(models: &mut Vec<ModelRecord>, model: &ModelRecord) {
    match models.last_mut().filter(|last| last.name == model.name) {
        Some(last) => last.variants.extend(model.variants.iter().cloned()),
        None => models.push(model.clone()),
    }
}

impl Saved {
    fn open(folder: PathBuf) -> Result<Self> {
        let (document, hint) =
            (Document::read(&folder.join(share::FILE_NAME))?, "build the share again, with this modelcut");
        let record: ShareRecord = document.parse_versioned_json(share::VERSION, hint)?;
        let refuse = |cause: &str| document.refusal(cause, hint);
        ensure!(record.files.keys().all(|name| disk::stays_inside(name)), refuse("names a path outside the share"));
        let lock = Lock::read(&folder.join(lock::FILE_NAME))?.ok_or_else(|| refuse("has no lock beside it"))?;
        Ok(Self { folder, record, lock, was_edited: checksum::holds(document.text()) == Some(false) })
    }

    /// The tag records the audits of this machine's SDK and source builds, beside the runtime of the `first` share.
    fn ran_on_what_was_audited(&self, first: &RuntimeRecord, outcome: &Outcome) -> bool {
        let ShareRecord { runtime, receipts, .. } = &self.record;
        let is_built = |theirs: &Receipt| outcome.builds.iter().any(|ours| ours.receipt.outputs == theirs.outputs);
        Some(runtime.platform) == Platform::host()
            && RuntimeRecord { compiler: first.compiler.clone(), ..runtime.clone() } == *first
            && receipts.iter().all(is_built)
    }

    /// Returns what is wrong with the share.
    fn copy(&self, run: &mut Run) -> Result<Vec<String>> {
        let mut faults =
            Vec::from_iter(self.was_edited.then(|| format!("{} was changed after it was written", share::FILE_NAME)));
        for (name, listed) in &self.record.files {
            let source = self.folder.join(name);
            let found = match run.draft.files().get(name) {
                // Expected outputs are sums of floats, which each share's CPU may round in its own way.
                Some(_) if Path::new(name).ends_with(SMOKE_CASES) => continue,
                Some(earlier) => Some(*earlier),
                None => source.is_file().then(|| run.draft.copy(name, &source)).transpose()?,
            };
            faults.extend(match found {
                None => Some(format!("{name} is missing")),
                Some(found) => (found != *listed).then(|| format!("{name} is not the file that was tested")),
            });
        }

        let variants = || self.record.models.iter().flat_map(|model| &model.variants);
        let is_listed = |it: &VariantRecord| {
            self.record.files.get(&it.file) == Some(&FileRecord { sha256: it.sha256, bytes: it.bytes })
        };
        let planned = run.plan.variants(Some(self.record.share));
        let planned = planned.map(|(_, model, variant)| (model.artifact_path(variant), variant.untested.clone()));
        if !variants().all(is_listed) || !planned.eq(variants().map(|it| (it.file.clone(), it.untested.clone()))) {
            faults.push("its variants are not those that the manifest gives it".to_owned());
        }
        Ok(faults)
    }
}
