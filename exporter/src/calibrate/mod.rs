//! Chooses 4-bit weights by what they do to text that runs through the model.
//!
//! First the model is rewritten into an equal one that is easier to round (`rotate`, `balance`).
//! Then `fit` rounds it layer by layer, each making up for the errors of those before.

mod balance;
mod fit;
mod rotate;
mod sample;
mod text;

use modelcut_artifacts::progress::Progress;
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
        rotate::rotate_residual_stream(graph, &mut model.weights, plan);
        // A channel's energy shows in far fewer tokens than its correlations do.
        let few: Vec<_> = texts.iter().step_by(5).cloned().collect();
        balance::balance_channels(graph, &mut model.weights, &Batch::new(&few, 0), progress)?;
        rounded.extend(fit::round_layers(graph, &model.weights, plan, &batch, progress)?);
    }
    Ok(CalibrationRecord { text, tokens: batch.len(), cpu: cpu() })
}

/// Matrix products are summed in an order that depends on the CPU's vectors and caches.
fn cpu() -> String {
    let vectors = format!("{:?}", pulp::Arch::new());
    format!("{} {}", std::env::consts::ARCH, vectors.split('(').next().unwrap_or_default().to_lowercase())
}
