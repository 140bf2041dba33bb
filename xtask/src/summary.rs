//! Models and their test results, in words for people.

use std::collections::BTreeSet;
use std::path::Path;

use modelcut_artifacts::media::SAMPLE_RATE;
use modelcut_manifests::export::{ExportRecord, Interface};
use modelcut_manifests::release::{ModelRecord, Standing};
use modelcut_manifests::smoke::Outcome;

use crate::terminal::{Table, bytes, paragraphs};

/// A table for each model, then each check that failed or was not run, each reason for not testing, and the GPU.
pub fn variants(models: &[ModelRecord]) -> String {
    let (mut sections, mut remarks, mut gpus) = (Vec::new(), String::new(), BTreeSet::new());
    for model in models {
        // With the model's name above it, the table fits in 80 columns.
        let mut table = Table::new(["variant", "size", "quality", "latency", "result"]).right([1, 3]);
        for variant in &model.variants {
            let label = format!("{} {}", variant.backend, variant.precision);
            let smoke = variant.smoke.as_ref();
            let cell = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
            table.row([
                label.clone(),
                bytes(variant.bytes),
                cell(smoke.and_then(|smoke| smoke.quality).map(|quality| quality.to_string())),
                cell(smoke.and_then(|smoke| smoke.cost).map(|cost| cost.to_string())),
                verdict(variant.standing()).to_owned(),
            ]);
            if let Some(reason) = &variant.untested {
                remarks += &format!("\n{} {label}, released UNTESTED: {reason:?}", model.name);
            }
            gpus.extend(smoke.and_then(|smoke| smoke.gpu.as_ref()?.device.as_ref()).map(ToString::to_string));
            for (outcome, word) in [(Outcome::Fail, "failed"), (Outcome::NotRun, "not run")] {
                for check in smoke.iter().flat_map(|smoke| smoke.with(outcome)) {
                    remarks += &format!("\n{} {label}, {word}: {check}", model.name);
                }
            }
        }
        sections.push(format!("{}\n{table}", model.name));
    }
    remarks.extend(gpus.iter().map(|gpu| format!("\nVulkan ran on {gpu}")));
    format!("{}\n{remarks}", paragraphs(&sections)).trim_end().to_owned()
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

/// A note on an embedder whose checkpoint does not say how it pools. Its reference assumes the same, so no test can tell.
pub fn assumed_pooling(name: &str, checkpoint: &Path, export: &ExportRecord) -> Option<String> {
    let is_pooled =
        matches!(export.interface, Interface::TextEmbedding { .. }) && !export.architecture.starts_with("clip");
    (is_pooled && !checkpoint.join("modules.json").exists()).then(|| {
        format!(
            "note: {name} has no modules.json, so its tokens are pooled by mean and not normalized\n\
             hint: if it was trained otherwise, save it with SentenceTransformer"
        )
    })
}

pub fn interface(interface: &Interface) -> String {
    match interface {
        Interface::TextEmbedding { max_tokens, width } => {
            format!("an embedder of up to {max_tokens} tokens, into {width} values")
        }
        Interface::TextGeneration { context, prefill_chunk, .. } => {
            format!("a decoder with a context of {context} tokens, taking up to {prefill_chunk} a call")
        }
        Interface::ImageClassification { image, classes } => {
            format!("a classifier of {image} images, into {classes} classes")
        }
        Interface::Brought { methods } => format!("a brought file with {}", methods.join("; ")),
        Interface::ImageEmbedding { image, width } => format!("an embedder of {image} images, into {width} values"),
        Interface::SpeechToText { max_samples, context, .. } => {
            let seconds = *max_samples as f64 / SAMPLE_RATE as f64;
            format!("a transcriber of up to {seconds} s of speech, into up to {context} tokens")
        }
        Interface::VisionLanguage { image, image_tokens, context, .. } => {
            format!("a decoder with a context of {context} tokens, which sees a {image} image as {image_tokens}")
        }
    }
}
