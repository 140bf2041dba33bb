//! Models and their test results, in words for people.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use modelcut_manifests::Precision;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::{ModelRecord, ShippedRecord, Standing, VariantRecord};
use modelcut_manifests::smoke::{Outcome, SmokeResult};
use modelcut_manifests::tuning::{Timed, Tuning};

use crate::terminal::{Table, bytes, paragraphs};

/// A table for each model and runtime, then each check that failed or was not run, each reason for not testing, and the GPU.
pub fn variants(models: &[ModelRecord]) -> String {
    let (mut sections, mut remarks, mut gpus) = (Vec::new(), String::new(), BTreeSet::new());
    for model in models {
        let mut tables: Vec<(String, Table<5>)> = Vec::new();
        for variant in &model.variants {
            for (runtime, smoke, standing) in rows(variant) {
                let title =
                    runtime.map_or_else(|| model.name.clone(), |runtime| format!("{} on {runtime}", model.name));
                let index = tables.iter().position(|table| table.0 == title).unwrap_or_else(|| {
                    // With the model's name above it, the table fits in 80 columns.
                    tables.push((title, Table::new(["variant", "size", "quality", "latency", "result"]).right([1, 3])));
                    tables.len() - 1
                });
                let cell = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
                tables[index].1.row([
                    format!("{} {}", variant.backend, variant.precision),
                    bytes(variant.bytes),
                    cell(smoke.and_then(|smoke| smoke.quality).map(|quality| quality.to_string())),
                    cell(smoke.and_then(|smoke| smoke.cost).map(|cost| cost.to_string())),
                    verdict(standing).to_owned(),
                ]);
            }
            for (runtime, reason) in variant.runs.iter().filter_map(|run| Some((&run.runtime, run.not_run.as_ref()?))) {
                remarks += &format!("\n{}, not run on {runtime}: {reason}", model.label(variant));
            }
            if let Some(reason) = &variant.untested {
                remarks += &format!("\n{}, released UNTESTED: {reason:?}", model.label(variant));
            }
        }
        sections.extend(tables.iter().map(|(title, table)| format!("{title}\n{table}")));
        for (label, smoke) in results(model) {
            gpus.extend(smoke.gpu.as_ref().and_then(|gpu| gpu.device.as_ref()).map(ToString::to_string));
            for (outcome, word) in [(Outcome::Fail, "failed"), (Outcome::NotRun, "not run")] {
                remarks.extend(smoke.with(outcome).map(|check| format!("\n{label}, {word}: {check}")));
            }
        }
    }
    remarks.extend(gpus.iter().map(|gpu| format!("\nVulkan ran on {gpu}")));
    format!("{}\n{remarks}", paragraphs(&sections)).trim_end().to_owned()
}

/// Each result of a model, under the name of its variant, and of its runtime if there are several.
pub fn results(model: &ModelRecord) -> impl Iterator<Item = (String, &SmokeResult)> {
    model.variants.iter().flat_map(move |variant| {
        rows(variant).into_iter().filter_map(move |(runtime, smoke, _)| {
            let place = runtime.map(|runtime| format!(" on {runtime}")).unwrap_or_default();
            Some((model.label(variant) + &place, smoke?))
        })
    })
}

/// What a variant came to on each runtime that ran it. A runtime is named only if there are several.
fn rows(variant: &VariantRecord) -> Vec<(Option<&str>, Option<&SmokeResult>, Standing)> {
    let made = Vec::from_iter(variant.runs.iter().filter(|run| run.smoke.is_some()));
    if variant.runs.len() < 2 || made.is_empty() {
        return vec![(None, variant.smoke.as_ref(), variant.standing())];
    }
    made.into_iter().map(|run| (Some(&*run.runtime), run.smoke.as_ref(), run.standing())).collect()
}

/// A line for each package and reason for which files were not run on its libraries.
pub fn not_hosted(shipped: &[ShippedRecord]) -> String {
    let line = |runtimes: &[ShippedRecord]| {
        let (package, reason) = (&runtimes[0].package, runtimes[0].not_hosted.as_ref()?);
        let abis = Vec::from_iter(runtimes.iter().filter_map(|it| it.abi.as_deref())).join(", ");
        Some(format!("Not run on {}: {reason}", format!("{package} {abis}").trim_end()))
    };
    let alike = shipped.chunk_by(|a, b| (&a.package, &a.not_hosted) == (&b.package, &b.not_hosted));
    let stand_ins = shipped.iter().filter(|it| it.not_hosted.is_none() && !it.own_tokenizer);
    let stand_ins =
        stand_ins.map(|it| format!("Not run on {}: the app's tokenizer, which that library lacks", it.name));
    Vec::from_iter(alike.filter_map(line).chain(stand_ins)).join("\n")
}

fn verdict(standing: Standing) -> &'static str {
    match standing {
        Standing::Passed => "pass",
        Standing::Untested => "UNTESTED",
        Standing::NotReached => "not run",
        Standing::Failed => "FAIL",
    }
}

/// The files of the variants that stand untested.
pub fn untested(models: &[ModelRecord]) -> Vec<String> {
    let variants = models.iter().flat_map(|model| &model.variants);
    variants.filter(|variant| variant.standing() == Standing::Untested).map(|variant| variant.file.clone()).collect()
}

/// Ends a verdict, so that the last line of a report never hides an untested variant.
pub fn caveat(models: &[ModelRecord]) -> String {
    match untested(models).len() {
        0 => String::new(),
        1 => ", with 1 variant UNTESTED".to_owned(),
        count => format!(", with {count} variants UNTESTED"),
    }
}

pub fn interface(interface: &Interface) -> String {
    modelcut_smoke::tasks::of(interface).spec().summary
}

/// Of a model file, against the length that its header implies.
pub fn size(file_bytes: u64, expected_bytes: u64) -> String {
    if file_bytes < expected_bytes {
        format!("TRUNCATED: it has {file_bytes} of {expected_bytes} bytes")
    } else {
        format!("{}, whole", bytes(file_bytes))
    }
}

/// How a tuning's figures came about.
pub fn tuning_method(tuning: &Tuning) -> [String; 2] {
    let time = match &tuning.timed {
        None => "No kernel was timed: a layer is taken to cost as much as its bytes.".to_owned(),
        Some(Timed { cpu, input_tokens, reply_tokens }) => {
            let reply = if *reply_tokens > 0 { format!(" and a reply of {reply_tokens}") } else { String::new() };
            format!("Times are of the linear layers alone, for {input_tokens} tokens{reply}, on one thread of: {cpu}.")
        }
    };
    let least = tuning.min_cosine.map(|cosine| format!(", least cosine {cosine:.4}"));
    let others =
        String::from_iter(least.into_iter().chain(tuning.top1.map(|top| format!(", top-1 {:.0}%", 100.0 * top))));
    let mean = format!("{} {}", tuning.measure.title(), tuning.measure.figure(tuning.chosen.loss));
    [
        format!(
            "The chosen file is measured on text that nothing was fitted to: {mean}{others}. The others are predicted."
        ),
        time,
    ]
}

/// The names of the matrices that have each form.
pub fn by_form(tuning: &Tuning) -> BTreeMap<Precision, Vec<&str>> {
    let mut forms: BTreeMap<_, Vec<_>> = BTreeMap::new();
    tuning.forms.iter().for_each(|(name, &form)| forms.entry(form).or_default().push(name.as_str()));
    forms
}
