//! Models and their test results, in words for people.

use modelcut_manifests::export::Interface;
use modelcut_manifests::release::ModelRecord;
use modelcut_manifests::smoke::Outcome;

use crate::terminal::{Table, bytes};

/// One row a variant, then each check that failed or was not run.
pub fn variants(models: &[ModelRecord]) -> String {
    let mut table = Table::new(["model", "variant", "size", "quality", "latency", "verdict"]).right([2, 4]);
    let mut remarks = String::new();
    for model in models {
        for variant in &model.variants {
            let label = format!("{} {}", variant.backend, variant.precision);
            let smoke = variant.smoke.as_ref();
            let cell = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
            table.row([
                model.name.clone(),
                label.clone(),
                bytes(variant.bytes),
                cell(smoke.and_then(|smoke| smoke.quality).map(|quality| quality.to_string())),
                cell(smoke.and_then(|smoke| smoke.cost).map(|cost| cost.to_string())),
                smoke.map_or("not run", |smoke| if smoke.passed() { "pass" } else { "FAIL" }).to_owned(),
            ]);
            for (outcome, word) in [(Outcome::Fail, "failed"), (Outcome::NotRun, "not run")] {
                for check in smoke.iter().flat_map(|smoke| smoke.with(outcome)) {
                    remarks += &format!("\n{} {label}, {word}: {check}", model.name);
                }
            }
        }
    }
    format!("{table}{remarks}").trim_end().to_owned()
}

pub fn interface(interface: &Interface) -> String {
    match interface {
        Interface::TextEmbedding { max_tokens, width } => {
            format!("an embedder of up to {max_tokens} tokens, into {width} values")
        }
        Interface::TextGeneration { context, prefill_chunk, .. } => {
            format!("a decoder with a context of {context} tokens, taking up to {prefill_chunk} a call")
        }
    }
}
