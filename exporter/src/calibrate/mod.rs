//! Chooses 4-bit weights by what they do to text that runs through the model.
//!
//! First `rotate` rewrites the model into an equal one that is easier to round.
//! Then `fit` rounds it layer by layer, each making up for the errors of those before.

mod fit;
mod rotate;
mod sample;
mod text;

use modelcut_artifacts::progress::Progress;
use modelcut_manifests::Precision;
use modelcut_manifests::export::CalibrationRecord;

pub use text::Source;

use crate::error::Result;
use crate::eval::Batch;
use crate::lower::Quantized;

pub fn calibrate(quantized: &mut Quantized, source: Source, progress: &dyn Progress) -> Result<CalibrationRecord> {
    let Quantized { model, plan, rounded } = quantized;
    let (texts, text) = source.texts(model, progress)?;
    let batch = Batch::new(&texts, 0);
    for graph in &mut model.methods {
        // The ends of a rotation are matrices of their own, for which a GGUF file has no place.
        if plan.uses(Precision::Int4) {
            rotate::rotate_residual_stream(graph, &mut model.weights, plan);
        }
        rounded.extend(fit::round_layers(graph, &model.weights, plan, &batch, progress)?);
    }
    Ok(CalibrationRecord { text, tokens: batch.len(), cpu: cpu() })
}

/// Matrix products are summed in an order that depends on the CPU's vectors and caches.
fn cpu() -> String {
    let vectors = format!("{:?}", pulp::Arch::new());
    let vectors = vectors.split('(').next().unwrap_or_default().to_lowercase();
    // Only Linux has this file.
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let (_, value) = info.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
        Some(format!(", {name} {}", value.trim()))
    };
    let model: String = ["model name", "cpu family", "model", "CPU part"].into_iter().filter_map(field).collect();
    format!("{} {vectors}{model}", std::env::consts::ARCH)
}
