//! The order of a release's steps: fetch, audit, export, pack, check, smoke-test, tag.
//!
//! Whatever can fail in a moment runs before whatever takes minutes, and nothing is compiled against a runtime, or
//! run on it, before its audit has passed.

mod audit;
pub mod libraries;
mod outcome;
mod plan;
mod smoke;
mod steps;
mod tag;

use anyhow::{Context, Result};
use jiff::Timestamp;
use modelcut_artifacts::bundle::Draft;
use modelcut_artifacts::fetch::{Cache, Checkpoint, Fetcher, Freshness};
use modelcut_manifests::export::Interface;
use modelcut_manifests::manifest::{Complaints, LibraryPin, Model, Variant};
use modelcut_manifests::release::{self, FileRecord, ModelRecord, Release, VariantRecord};
use modelcut_manifests::runtime::Platform;
use modelcut_runtime::{Runtime, Sdk};

use self::audit::Natives;
use self::libraries::Library;
pub use self::outcome::{Decision, Outcome};
pub use self::plan::Plan;
pub use self::smoke::{Terms, smoke_test};
use self::steps::{Input, Steps};
use self::tag::Existing;
use crate::summary;
use crate::terminal::Terminal;

/// Runs a release. A gate that fails is an `Outcome`; an error means that the release could not run.
pub fn release(plan: &Plan, cache: &Cache, terminal: &Terminal) -> Result<Outcome> {
    let mut run = Run { plan, fetcher: Fetcher::new(cache, terminal), terminal, outcome: Outcome::new(plan) };
    run.outcome.decision = run.decide()?;
    run.outcome.untested = summary::untested(&run.outcome.models);
    Ok(run.outcome)
}

struct Run<'a> {
    plan: &'a Plan,
    fetcher: Fetcher<'a>,
    terminal: &'a Terminal,
    outcome: Outcome,
}

impl Run<'_> {
    fn decide(&mut self) -> Result<Decision> {
        let Plan { manifest, destination, .. } = self.plan;
        let platform =
            Platform::host().context("ExecuTorch has no SDK for this machine\nhint: release on Linux or macOS")?;
        let mut draft = Draft::within(&destination.out)?;
        let inputs = self.fetch()?;
        let fetch = |pin: &LibraryPin| Library::fetch(&pin.source, Some(pin.sha256), &manifest.ledger, &self.fetcher);
        let (libraries, scans): (Vec<_>, Vec<_>) =
            manifest.backend_libraries.iter().map(fetch).collect::<Result<_>>()?;
        if !self.outcome.admits(self.plan.unrunnable(|backend| libraries::can_run(backend, &libraries))) {
            return Ok(Decision::Refused);
        }

        self.terminal.note(format!("Auditing ExecuTorch {}", manifest.runtime.version));
        let sdk = Sdk::fetch(&manifest.runtime, platform, &self.fetcher)?;
        let natives = Natives::scan(self.plan, &sdk, scans, &self.fetcher)?;
        if !self.outcome.admits_audits(natives.judge(&[], draft.root())?) {
            return Ok(Decision::Refused);
        }
        let mut runtime = Runtime::build(&manifest.runtime, &self.fetcher)?;
        libraries.iter().for_each(|library| library.add_to(&mut runtime));

        let steps = Steps::new(self.fetcher.cache, self.terminal)?;
        for (model, input) in manifest.models.iter().zip(inputs) {
            let record = self.export(model, input, &steps, &mut draft)?;
            self.outcome.models.push(record);
        }
        let existing = destination.existing(self.terminal)?;
        if existing.as_ref().is_some_and(|tag| !self.outcome.admits_changes(tag.differences(draft.files()))) {
            return Ok(Decision::Refused);
        }

        if !self.outcome.admits_audits(natives.judge(&self.outcome.models, draft.root())?) {
            return Ok(Decision::Refused);
        }
        for (model, record) in manifest.models.iter().zip(&mut self.outcome.models) {
            let (limits, gpu) = (manifest.limits, manifest.gpu);
            let terms =
                |variant: &Variant| Terms { floors: variant.floors, limits, gpu, is_run: variant.untested.is_none() };
            smoke_test(
                draft.root(),
                record,
                &Vec::from_iter(model.variants.iter().map(terms)),
                &runtime,
                self.terminal,
            )?;
        }
        if !self.outcome.admits_variants() {
            return Ok(Decision::Refused);
        }
        match existing {
            Some(existing) => self.keep(&existing),
            None => self.tag(draft, &runtime),
        }
    }

    fn fetch(&self) -> Result<Vec<(Input, Vec<Interface>)>> {
        let models = &self.plan.manifest.models;
        let mut checkpoints = Vec::new();
        for model in models {
            self.terminal.note(format!("Fetching {}", model.source));
            let checkpoint = Checkpoint::fetch(&model.source, Freshness::Current, self.terminal)?;
            checkpoint.caveat.iter().for_each(|caveat| self.terminal.note(format!("note: {caveat}")));
            checkpoints.push(checkpoint);
        }
        let checks = models.iter().zip(&checkpoints).map(|(model, checkpoint)| self.plan.check(model, &checkpoint.dir));
        let interfaces = Complaints::gather(checks)?;
        let inputs = checkpoints.into_iter().map(|checkpoint| Input::hash(checkpoint, self.terminal));
        inputs.zip(interfaces).map(|(input, interfaces)| Ok((input?, interfaces))).collect()
    }

    /// Fills one model's folder of the bundle.
    fn export(
        &self,
        model: &Model,
        (input, interfaces): (Input, Vec<Interface>),
        steps: &Steps,
        draft: &mut Draft,
    ) -> Result<ModelRecord> {
        let mut record = ModelRecord { name: model.name.clone(), source: input.source.clone(), variants: Vec::new() };
        for Variant { options, untested, .. } in &model.variants {
            let (backend, precision) = (options.backend, options.precision);
            let export = steps.export(&format!("{} {backend} {precision}", model.name), &input, options)?;
            let file = release::artifact_path(&model.name, backend, precision);
            let FileRecord { sha256, bytes } = draft.copy(&file, &export.file)?;
            let (export, untested) = (export.record, untested.clone());
            record.variants.push(VariantRecord {
                backend,
                precision,
                file,
                sha256,
                bytes,
                export,
                untested,
                smoke: None,
            });
        }
        draft.add_tokenizer(&model.name, &input.checkpoint.dir)?;
        input.ensure_unchanged()?;
        let cases = steps.smoke_cases(&model.name, &input, &interfaces)?;
        draft.copy(&record.file(release::SMOKE_CASES), &cases.file)?;
        Ok(record)
    }

    fn tag(&mut self, draft: Draft, runtime: &Runtime) -> Result<Decision> {
        let Plan { manifest, destination, .. } = self.plan;
        let release = Release {
            version: release::VERSION,
            tag: destination.tag.to_string(),
            tool: concat!("modelcut ", env!("CARGO_PKG_VERSION")).to_owned(),
            created: Timestamp::from_second(Timestamp::now().as_second())?,
            manifest: manifest.digest(),
            runtime: runtime.record.clone(),
            models: self.outcome.models.clone(),
            audits: self.outcome.audits.clone(),
            files: draft.files().clone(),
        };
        if destination.create(&draft.seal(&release, self.terminal)?)? {
            return Ok(Decision::Tagged);
        }
        let rival = destination.existing(self.terminal)?;
        let rival = rival.context("the tag appeared and vanished during this run\nhint: run again")?;
        if self.outcome.admits_changes(rival.differences(&release.files)) {
            self.keep(&rival)
        } else {
            Ok(Decision::Refused)
        }
    }

    fn keep(&mut self, existing: &Existing) -> Result<Decision> {
        self.plan.destination.complete(existing, self.terminal)?;
        if !existing.was_cut_from(self.plan.manifest.digest()) {
            let warning = "the tag was cut from another manifest, and its release.json records that one's gates";
            self.outcome.warnings.push(warning.to_owned());
        }
        Ok(Decision::Kept)
    }
}
