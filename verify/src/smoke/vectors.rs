//! How close the vectors that an artifact gives are to the reference's.

use modelcut_manifests::smoke::{Floors, Quality};
use modelcut_runtime::{cosine, length};

use super::steps::{Finding, Halt};

/// Halfway between outputs that ignore their input and outputs that are exact.
const MIN_CONTRAST: f64 = 0.5;

/// What one input gave.
#[derive(Clone)]
pub struct Pair {
    pub name: String,
    pub found: Vec<f32>,
    pub expected: Vec<f32>,
}

impl Pair {
    pub fn new(name: &str, found: Vec<f32>, expected: &[f32]) -> Result<Self, Halt> {
        if found.len() != expected.len() {
            let cause = format!("the output has {} values, and the reference's {}", found.len(), expected.len());
            return Err(Halt::on(name, cause));
        }
        Ok(Self { name: name.to_owned(), found, expected: expected.to_vec() })
    }
}

pub fn cosines(pairs: &[Pair], floors: Floors) -> Result<(Finding, Quality), Halt> {
    let cosines = || pairs.iter().map(|pair| (cosine(&pair.found, &pair.expected), &pair.name));
    let (min, worst) = cosines().min_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
    let mean = cosines().map(|(cosine, _)| cosine).sum::<f64>() / pairs.len() as f64;

    let meets = |value, floor: Option<f64>| floor.is_none_or(|floor| value >= floor);
    let floor = |floor: Option<f64>| floor.map(|floor| format!(" (floor {floor})")).unwrap_or_default();
    let Floors { min_cosine, mean_cosine, .. } = floors;
    let finding = Finding::judge(
        meets(min, min_cosine) && meets(mean, mean_cosine),
        format!("mean {mean:.6}{}, minimum {min:.6}{} on {worst}", floor(mean_cosine), floor(min_cosine)),
    );
    Ok((finding, Quality::Cosine { mean, min }))
}

/// Some models put every input in a narrow cone, where even a constant output meets the floors.
/// What tells inputs apart is each output less the mean of them all.
pub fn contrast(pairs: &[Pair]) -> Finding {
    let found = centred(pairs.iter().map(|pair| &pair.found[..]).collect());
    let expected = centred(pairs.iter().map(|pair| &pair.expected[..]).collect());
    let agreement = cosine(&found, &expected);
    let detail = format!("cosine {agreement:.4} (floor {MIN_CONTRAST}) in what tells the inputs apart");
    Finding::judge(agreement >= MIN_CONTRAST, detail)
}

/// A cosine cannot see a missing normalisation, or a mean over the wrong count.
pub fn magnitude(pairs: &[Pair], floors: Floors) -> Result<Finding, Halt> {
    let errors = pairs.iter().map(|pair| ((length(&pair.found) / length(&pair.expected) - 1.0).abs(), &pair.name));
    let (error, worst) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
    let limit = tolerance(floors);
    let detail = format!("off by at most {:.2}% (limit {:.2}%), on {worst}", error * 100.0, limit * 100.0);
    Ok(Finding::judge(error <= limit, detail))
}

/// The relative distance between two equally long vectors whose cosine is at the floor.
pub fn tolerance(floors: Floors) -> f64 {
    (2.0 * (1.0 - floors.min_cosine.unwrap_or(0.0))).sqrt()
}

/// The vectors end to end, each less their mean.
fn centred(vectors: Vec<&[f32]>) -> Vec<f32> {
    let mut mean = vec![0.0; vectors.first().map_or(0, |vector| vector.len())];
    for vector in &vectors {
        mean.iter_mut().zip(*vector).for_each(|(mean, value)| *mean += value / vectors.len() as f32);
    }
    vectors.iter().flat_map(|vector| vector.iter().zip(&mean).map(|(value, mean)| value - mean)).collect()
}
