//! Puts the files that were exported elsewhere in the draft, and refuses at once what their bytes alone show.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use modelcut_io::AtPath;
use modelcut_io::disk::Scratch;
use modelcut_manifests::Location;
use modelcut_manifests::export::{ExportRecord, Interface};
use modelcut_manifests::manifest::{Manifest, Model, Prebuilt, PrebuiltFile, Source, Variant};
use modelcut_manifests::release::{ModelRecord, Origin, SMOKE_CASES, SourceRecord, VariantRecord};
use modelcut_manifests::smoke::{Cases, Outcome};
use modelcut_smoke::{self as smoke, Subject, tasks};

use crate::pipeline::Run;

/// Prebuilt models come first in a manifest's list, and so in a release's.
pub fn variants(run: &mut Run) -> Result<()> {
    let (plan, mut objections) = (run.plan, Vec::new());
    for (_, model, variants) in plan.models() {
        let Source::Prebuilt(prebuilt) = &model.source else { continue };
        run.terminal.note(format!("Bringing in {}", model.name));
        let mut files = BTreeMap::new();
        for (name, path) in &prebuilt.companions {
            files.insert(name.clone(), run.draft.copy(&format!("{}/{name}", model.name), path)?);
        }
        let (cases, mut records) = (cases(prebuilt), Vec::new());
        run.draft.write(&format!("{}/{SMOKE_CASES}", model.name), serde_json::to_vec(&cases)?)?;
        for (variant, file) in variants.iter().filter_map(|variant| Some((variant, variant.prebuilt.as_ref()?))) {
            let record = add(run, model, variant, file)?;
            let (file, folder) = (run.draft.root().join(&record.file), run.draft.root().join(&model.name));
            objections.extend(faults(&plan.manifest, model, variant, (&file, &folder), &record.export, &cases));
            records.push(record);
        }
        run.outcome.models.push(ModelRecord {
            name: model.name.clone(),
            source: SourceRecord { origin: Origin::Prebuilt, files, base: None },
            license: model.license.clone(),
            embedding_space: prebuilt.cases.embedding_space(),
            variants: records,
        });
    }
    run.outcome.admit(objections)
}

/// The same objections, to the files that are on this machine.
pub fn objections_at_hand(manifest: &Manifest) -> Result<Vec<String>> {
    let mut objections = Vec::new();
    for model in &manifest.models {
        let Source::Prebuilt(prebuilt) = &model.source else { continue };
        // The checks find a model's files by the names that they have in a bundle.
        let folder = Scratch::within(&std::env::temp_dir())?;
        for (name, path) in &prebuilt.companions {
            std::path::absolute(path)
                .and_then(|it| std::os::unix::fs::symlink(it, folder.path().join(name)))
                .at(path)?;
        }
        for variant in &model.variants {
            let Some(PrebuiltFile { source: Location::Path(file), mixed, .. }) = &variant.prebuilt else { continue };
            let export = tasks::prebuilt::describe(file, variant.options.backend, mixed.clone())
                .map_err(|error| manifest.locate(&variant.span, error))?;
            objections.extend(faults(manifest, model, variant, (file, folder.path()), &export, &cases(prebuilt)));
        }
    }
    Ok(objections)
}

fn cases(prebuilt: &Prebuilt) -> Cases {
    let (reference, interface) =
        (format!("brought with the file: {}", prebuilt.reference), Interface::Prebuilt { methods: Vec::new() });
    Cases::new(reference, &interface, serde_json::json!(prebuilt.cases))
}

fn add(run: &mut Run, model: &Model, variant: &Variant, prebuilt: &PrebuiltFile) -> Result<VariantRecord> {
    let source = match &prebuilt.source {
        Location::Path(path) => path.clone(),
        Location::Url(url) => run.fetcher.url(url, prebuilt.sha256)?.path,
    };
    let file = model.artifact_path(variant);
    let contents = run.draft.copy(&file, &source)?;
    prebuilt.source.check_pin(contents.sha256, prebuilt.sha256)?;
    // The copy is what is judged, and its source is what people know.
    let copy = run.draft.root().join(&file);
    let export = tasks::prebuilt::describe(&copy, variant.options.backend, prebuilt.mixed.clone())
        .map_err(|error| run.plan.manifest.locate(&variant.span, error.calling(&copy, &prebuilt.source)))?;
    Ok(variant.record(file, contents, export))
}

fn faults(
    manifest: &Manifest,
    model: &Model,
    variant: &Variant,
    (file, folder): (&Path, &Path),
    export: &ExportRecord,
    cases: &Cases,
) -> Vec<String> {
    let (backend, precision, floors) = (variant.options.backend, variant.options.precision, variant.floors);
    let (file, folder, limits, gpu) = (file.to_owned(), folder.to_owned(), manifest.limits, manifest.gpu);
    let result = smoke::examine(&Subject { file, folder, backend, precision, export, cases, floors, limits, gpu });
    result.with(Outcome::Fail).map(|check| format!("{}, {check}", model.label(variant))).collect()
}
