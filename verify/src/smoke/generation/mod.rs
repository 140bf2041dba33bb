//! The smoke test of a decoder.

mod cases;
mod checks;
mod prediction;
mod reply;

use modelcut_manifests::smoke::GenerationCases;

pub use self::cases::prepare;
pub use self::checks::Test;

/// Lowers a ceiling on the KL divergence for a model so undecided that any weights at all would stay under it.
/// An artifact must then be twice as close to the reference as blind guessing is.
pub fn fitting_ceiling(cases: &GenerationCases, ceiling: f64) -> f64 {
    let blind = vec![0.0; cases.vocabulary];
    let scored: Vec<f64> =
        cases.predictions.range(..=cases.scored).map(|(_, p)| prediction::divergence(p, &blind)).collect();
    ceiling.min(prediction::mean(&scored) / 2.0)
}
