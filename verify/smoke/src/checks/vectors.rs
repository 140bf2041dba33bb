//! How close the vectors that an artifact gives are to the reference's.

use std::collections::BTreeMap;

use modelcut_manifests::smoke::{Floors, Quality};

use super::finding::{Finding, Halt};
use super::predictions::mean;

/// Halfway between outputs that ignore their input and outputs that are exact.
const MIN_CONTRAST: f64 = 0.5;
/// Outputs that differ by less than this share of their length are one vector, but for rounding.
const MIN_SPREAD: f64 = 1e-3;

/// What one input gave.
pub struct Pair {
    pub name: String,
    pub found: Vec<f32>,
    pub expected: Vec<f32>,
}

/// The outputs of one test, and the checks that every model with a vector for its output takes.
pub struct Comparison {
    pub pairs: Vec<Pair>,
    pub floors: Floors,
    /// Known once `cosine` has run.
    pub quality: Option<Quality>,
    /// Where direction and length are judged on all the outputs end to end, what those are called.
    pub joined_as: Option<&'static str>,
}

impl Comparison {
    pub fn new(floors: Floors, joined_as: Option<&'static str>) -> Self {
        Self { pairs: Vec::new(), floors, quality: None, joined_as }
    }

    pub fn add(&mut self, name: &str, found: Vec<f32>, expected: &[f32]) -> Result<(), Halt> {
        if found.len() != expected.len() {
            let cause = format!("the output has {} values, and the reference's {}", found.len(), expected.len());
            return Err(Halt::on(name, cause));
        }
        self.pairs.push(Pair { name: name.to_owned(), found, expected: expected.to_vec() });
        Ok(())
    }

    pub fn cosine(&mut self) -> Result<Finding, Halt> {
        let (finding, quality) = judge_cosines(&self.measure(cosine), self.floors)?;
        self.quality = Some(quality);
        Ok(finding)
    }

    /// Some models put every input in a narrow cone, where even a constant output meets the floors.
    /// What tells inputs apart is each output less the mean of them all.
    pub fn contrast(&self) -> Finding {
        let found = centred(self.pairs.iter().map(|pair| &pair.found[..]).collect());
        let expected = centred(self.pairs.iter().map(|pair| &pair.expected[..]).collect());
        // An export can be true to a checkpoint that is itself broken.
        let whole = Vec::from_iter(self.pairs.iter().flat_map(|pair| &pair.expected).copied());
        if length(&expected) <= MIN_SPREAD * length(&whole) {
            return Finding::fail("the checkpoint gives one and the same vector for every input; check its weights");
        }
        let agreement = cosine(&found, &expected);
        let detail = format!("cosine {agreement:.4} (floor {MIN_CONTRAST}) in what tells the inputs apart");
        Finding::judge(agreement >= MIN_CONTRAST, detail)
    }

    /// A cosine cannot see a missing normalisation, or a mean over the wrong count.
    pub fn magnitude(&self) -> Result<Finding, Halt> {
        let errors = self.measure(|found, expected| (length(found) / length(expected) - 1.0).abs());
        let (error, worst) = errors.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
        let limit = tolerance(self.floors);
        let detail = format!("off by at most {:.2}% (limit {:.2}%), on {worst}", error * 100.0, limit * 100.0);
        Ok(Finding::judge(error <= limit, detail))
    }

    /// How far `found` is from `other`, as a share of its length, or of the usual length where outputs are joined.
    pub fn distance(&self, found: &[f32], other: &[f32]) -> f64 {
        let usual = || mean(&Vec::from_iter(self.pairs.iter().map(|pair| length(&pair.found))));
        let gap = length(&Vec::from_iter(found.iter().zip(other).map(|(a, b)| a - b)));
        gap / if self.joined_as.is_some() { usual() } else { length(other) }
    }

    /// Each figure, with the name of its input.
    fn measure(&self, measure: fn(&[f32], &[f32]) -> f64) -> Vec<(f64, &str)> {
        let Some(name) = self.joined_as else {
            return self.pairs.iter().map(|pair| (measure(&pair.found, &pair.expected), &*pair.name)).collect();
        };
        let found = Vec::from_iter(self.pairs.iter().flat_map(|pair| &pair.found).copied());
        let expected = Vec::from_iter(self.pairs.iter().flat_map(|pair| &pair.expected).copied());
        vec![(measure(&found, &expected), name)]
    }
}

/// Holds cosines, each with the name of its input, to both floors.
pub fn judge_cosines(cosines: &[(f64, &str)], floors: Floors) -> Result<(Finding, Quality), Halt> {
    let &(min, worst) = cosines.iter().min_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
    let mean = cosines.iter().map(|(cosine, _)| cosine).sum::<f64>() / cosines.len() as f64;

    let meets = |value, floor: Option<f64>| floor.is_none_or(|floor| value >= floor);
    let floor = |floor: Option<f64>| floor.map(|floor| format!(" (floor {floor})")).unwrap_or_default();
    let Floors { min_cosine, mean_cosine, .. } = floors;
    let detail = format!("mean {mean:.6}{}, minimum {min:.6}{} on {worst}", floor(mean_cosine), floor(min_cosine));
    Ok((Finding::judge(meets(min, min_cosine) && meets(mean, mean_cosine), detail), Quality::Cosine { mean, min }))
}

/// The cosine of the angle between two vectors; zero if either is.
pub fn cosine(a: &[f32], b: &[f32]) -> f64 {
    dot(a, b) / (length(a) * length(b))
}

/// A vector's Euclidean length, kept above zero so that it can divide.
pub fn length(vector: &[f32]) -> f64 {
    dot(vector, vector).sqrt().max(f32::MIN_POSITIVE.into())
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

pub fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// The relative distance between two equally long vectors whose cosine is at the floor.
pub fn tolerance(floors: Floors) -> f64 {
    (2.0 * (1.0 - floors.min_cosine.unwrap_or(1.0))).sqrt().max(f32::EPSILON.into())
}

/// The vectors end to end, each less their mean. Outputs of unequal lengths hold a vector for each token.
fn centred(outputs: Vec<&[f32]>) -> Vec<f32> {
    let shortest = outputs.iter().map(|output| output.len()).min().unwrap_or(1);
    let width = (1..=shortest).rfind(|&width| outputs.iter().all(|output| output.len() % width == 0)).unwrap_or(1);
    let (vectors, mut mean) = (Vec::from_iter(outputs.iter().flat_map(|it| it.chunks(width))), vec![0.0; width]);
    for vector in &vectors {
        mean.iter_mut().zip(*vector).for_each(|(mean, value)| *mean += value / vectors.len() as f32);
    }
    vectors.iter().flat_map(|vector| vector.iter().zip(&mean).map(|(value, mean)| value - mean)).collect()
}

/// Whether what was given is twice as close to what was wanted as the best constant is, among cases of each size.
///
/// Outputs with a large offset in common, as images and logits have, meet a cosine floor whatever the input.
pub fn tells_apart(pairs: &[[Vec<f64>; 2]]) -> bool {
    let gap = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let mut groups = BTreeMap::<usize, Vec<_>>::new();
    pairs.iter().for_each(|pair| groups.entry(pair[1].len()).or_default().push(pair));
    groups.into_iter().all(|(size, group)| {
        let centre = |at| group.iter().filter_map(|[_, wanted]| wanted.get(at)).sum::<f64>() / group.len() as f64;
        let centre: Vec<f64> = (0..size).map(centre).collect();
        let error: f64 = group.iter().map(|[given, wanted]| gap(given, wanted)).sum();
        let spread: f64 = group.iter().map(|[_, wanted]| gap(wanted, &centre)).sum();
        group.windows(2).all(|it| it[0][1] == it[1][1]) || 4.0 * error <= spread
    })
}
