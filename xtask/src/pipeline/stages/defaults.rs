//! Decides each device's default variant, for a release and for the commands that take a bundle.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use modelcut_fleet::rules::Rules;
use modelcut_fleet::{Decision, Inputs, Model, Traits, decide};
use modelcut_formats::gguf::Header;
use modelcut_formats::litert::read as litert;
use modelcut_formats::pte::read::Summary;
use modelcut_manifests::Format;
use modelcut_manifests::fleet::{Engine, Facts, Table, fact, table};
use modelcut_manifests::release::{Release, VariantRecord};
use modelcut_runtime::llama;

use crate::pipeline::{Plan, Run};

/// Writes `defaults.json` and its schema. No time or date goes in, so a rebuilt bundle gives the same bytes.
pub fn add(run: &mut Run, release: &Release) -> Result<Decision> {
    let Plan { manifest, results, rules, .. } = run.plan;
    let (band, models) = (manifest.defaults.band, Some(offered(release, run.draft.root())?));
    let decision = decide(Inputs { results, rules, band, baseline: None, models, audits: release.shipped_audits() })?;
    run.draft.write(table::FILE_NAME, decision.table.to_json())?;
    run.draft.write(table::SCHEMA_FILE_NAME, Table::schema())?;
    run.outcome.warnings.extend(results.notes.iter().cloned().chain(warnings(&decision, rules)));
    Ok(decision)
}

/// Results and rules that were given in vain, and models that an app may be unable to load.
fn warnings(decision: &Decision, rules: &Rules) -> Vec<String> {
    let (models, mut warnings) = (&decision.table.models, Vec::new());
    if let Some(first) = decision.set_aside.first() {
        let (count, origin, why) = (decision.set_aside.len(), &first.origin, &first.why);
        warnings.push(format!("results set aside: {count}, which report.html lists; the first is {origin}: {why}"));
    }
    warnings.extend(decision.doubts.iter().cloned());
    for rule in rules.rules.iter().filter(|rule| rule.origin.is_some() && rule.effect != Default::default()) {
        let is_named = |it: &table::Variant| {
            it.backend.parse().is_ok_and(|it: Engine| Some(it.runtime) == rule.instead.as_deref())
        };
        let limits = |model: &table::Model| model.limits.iter().any(|limit| limit.rule == rule.id);
        if !models.iter().any(|model| limits(model) || model.variants.iter().any(is_named)) {
            warnings.push(format!("the rule {} concerns no variant of this release", rule.id));
        }
    }
    for model in models.iter().filter(|model| model.general_choice().is_none()) {
        let lack = "has no tested CPU variant that the rules allow, so an unmeasured device gets no default";
        warnings.push(format!("{} {lack}", model.name));
    }
    warnings
}

/// The release's models, whose files lie under `root`.
pub fn offered(release: &Release, root: &Path) -> Result<Vec<Model>> {
    let models = release.models.iter().map(|model| {
        let traits = model.variants.iter().map(|variant| traits(variant, &root.join(&variant.file)));
        Ok(Model::released(model, &release.files, &traits.collect::<Result<Vec<_>>>()?))
    });
    models.collect()
}

pub fn traits(variant: &VariantRecord, file: &Path) -> Result<Traits> {
    let mut summary = match variant.backend.format() {
        Format::Pte => Summary::read(file)?,
        Format::Litertlm => return litert_traits(variant, file),
        Format::Gguf => {
            let header = Header::read(file)?;
            let context = variant.export.interface.max_tokens().unwrap_or(llama::CONTEXT);
            let working_bytes = llama::cache_bytes(&header, context);
            let architecture = header.architecture().map(str::to_owned);
            return Ok(Traits { architecture, working_bytes, ..Traits::default() });
        }
    };
    for (name, path) in variant.export.interface.parts(Format::Pte, file) {
        summary.join(name, Summary::read(&path)?);
    }
    let planned: u64 = summary.methods.iter().map(|method| method.planned_bytes).sum();
    // The GPU's share counts the weights, which the file's size counts already.
    let on_gpu = summary.gpu().map_or(0, |needs| needs.memory.total().saturating_sub(summary.file_bytes));
    let architecture = Some(variant.export.architecture.clone()).filter(|name| !name.is_empty());
    let working_bytes = planned.saturating_add(on_gpu);
    Ok(Traits { architecture, working_bytes, graph: graph_facts(&summary), barred: Vec::new() })
}

fn litert_traits(variant: &VariantRecord, file: &Path) -> Result<Traits> {
    let file = litert::Summary::read(file)?;
    Ok(Traits {
        // A file of ours calls itself generic, so that the runtime leaves its prompts alone.
        architecture: Some(file.architecture().unwrap_or(&variant.export.architecture).to_owned()),
        // A call reads one copy of the cache and may write another.
        working_bytes: file.decoder().map_or(0, |decoder| decoder.cache_bytes().saturating_mul(2)),
        graph: Facts::new(),
        barred: ["cpu", "gpu"].into_iter().filter(|processor| !file.allows(processor)).collect(),
    })
}

fn graph_facts(summary: &Summary) -> Facts {
    let Some(needs) = summary.gpu() else { return Facts::new() };
    let on_gpu = summary.delegates().filter(|delegate| delegate.gpu.is_some());
    let operators =
        BTreeSet::from_iter(on_gpu.flat_map(|delegate| delegate.operators.iter().flatten()).map(|(name, _)| &**name));
    let facts =
        [(fact::OPERATORS, Vec::from_iter(operators).join(",")), (fact::LINEAR_ROWS, needs.linear_rows.to_string())];
    facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}
