//! How much of what its floors allow a method loses.

use modelcut_manifests::export::{Contract, OutputKind};
use modelcut_manifests::smoke::Floors;
use modelcut_manifests::{Precision, check};

use crate::ir::{Array, DType, Graph, Op, TensorOp, Value};
use crate::math;

/// With fewer values a result has no direction, and is measured by what it reaches on all samples.
const FEWEST_VALUES: usize = 32;
/// Beyond this a value stands for "never", as a masked logit does.
const HUGE: f32 = 1e30;

/// The most of each measure that a result may lose.
#[derive(Clone, Copy)]
pub struct Allowance {
    cosine: f64,
    kl: Option<f64>,
    error: Option<f64>,
}

impl Allowance {
    /// A floor on what only the task can measure, such as boxes, widens or narrows the others as it does its own.
    pub fn new(own: Floors, precision: Precision, contract: &Contract) -> Self {
        let standard = Floors::standard(precision, true);
        let slack = |it: Floors| {
            let [top, overlap, boxes] = [it.min_top1, it.min_iou, it.min_box_f1].map(|floor| floor.map(|it| 1.0 - it));
            [top, overlap, boxes, it.max_cer]
        };
        let ratios = slack(own).into_iter().zip(slack(standard)).filter_map(|(own, usual)| Some(own? / usual?));
        let (leeway, floors) = (ratios.reduce(f64::min).unwrap_or(1.0), own.or(standard));
        let is_checked = |check| contract.required_checks.contains(&check);
        let gives_scores = is_checked(check::DIVERGENCE) || matches!(contract.output, OutputKind::Logits { .. });
        Self {
            cosine: leeway * (1.0 - floors.min_cosine.into_iter().chain(floors.mean_cosine).fold(0.0, f64::max)),
            kl: floors.max_kl.filter(|_| gives_scores).map(|kl| leeway * kl),
            error: floors.max_error.filter(|_| is_checked(check::PARITY)),
        }
    }
}

/// A method's results or, where it ends by picking the best of something, what it picks from.
/// A pick jumps with the slightest change, and so says little of how large that was.
pub fn watched(graph: &Graph) -> Vec<Value> {
    let is_layer = |value: Value| matches!(graph[value].op, Op::Linear { .. } | Op::Conv { .. });
    let (readers, mut precedes_a_layer) = (graph.readers(), vec![false; graph.nodes.len()]);
    for value in graph.values().rev() {
        precedes_a_layer[value.0] = is_layer(value) || readers[value.0].iter().any(|it| precedes_a_layer[it.0]);
    }
    let (mut follows_a_layer, mut is_picked) = (Vec::new(), Vec::new());
    for (value, node) in graph.values().zip(&graph.nodes) {
        follows_a_layer.push(is_layer(value) || node.inputs.iter().any(|input| follows_a_layer[input.0]));
        let picks = node.ty.dtype != DType::F32 && follows_a_layer[value.0] && !precedes_a_layer[value.0];
        is_picked.push(picks || node.inputs.iter().any(|input| is_picked[input.0]));
    }
    let ends = |reader: &Value| is_picked[reader.0] || matches!(graph[*reader].op, Op::Output);
    graph.values().filter(|it| follows_a_layer[it.0] && !is_picked[it.0] && readers[it.0].iter().any(ends)).collect()
}

/// One watched value, as the exact method gives it.
pub struct Expected {
    samples: Vec<Array<f32>>,
    /// Along the last axis. Otherwise any scores are logits, along the second.
    is_probability: bool,
    /// Over all samples.
    mean: f64,
    variance: f64,
    peak: f64,
}

impl Expected {
    pub fn new(graph: &Graph, mut value: Value, samples: Vec<Array<f32>>) -> Self {
        while let Some(TensorOp::Reshape(_)) = graph[value].tensor_op() {
            value = graph[value].inputs[0];
        }
        let all = || samples.iter().flat_map(|it| &it.values).filter(|x| x.abs() < HUGE).map(|&x| f64::from(x));
        let count = all().count().max(1) as f64;
        let mean = all().sum::<f64>() / count;
        let (variance, peak) =
            (all().map(|x| (x - mean).powi(2)).sum::<f64>() / count, all().map(f64::abs).fold(0.0, f64::max));
        Self {
            samples,
            is_probability: matches!(graph[value].tensor_op(), Some(TensorOp::Softmax(_))),
            mean,
            variance,
            peak,
        }
    }

    /// 1 is all that is allowed. It grows as squared errors do, so that the losses of several layers add up.
    pub fn loss(&self, sample: usize, found: &Array<f32>, allowance: Allowance) -> f64 {
        let expected = &self.samples[sample];
        if found.shape != expected.shape {
            return f64::INFINITY;
        }
        let (mut squares, mut largest, mut energy, mut peak) = (0.0, 0.0f64, 0.0, 0.0f64);
        for (&found, &expected) in found.values.iter().zip(&expected.values).filter(|it| it.1.abs() < HUGE) {
            let (error, expected) = (f64::from(found - expected), f64::from(expected));
            (squares, energy) = (squares + error * error, energy + (expected - self.mean).powi(2));
            (largest, peak) = (largest.max(error.abs()), peak.max(expected.abs()));
        }
        // A result that is nearly silent on one sample is measured by what it reaches on others.
        let share = if found.values.len() < FEWEST_VALUES { 1.0 } else { 0.1 };
        let usual = self.variance.max(0.01 * self.mean * self.mean) * found.values.len() as f64;
        let of = |loss: f64, allowed: f64| {
            if loss == 0.0 {
                0.0
            } else if loss.is_nan() {
                f64::INFINITY
            } else {
                loss / allowed
            }
        };
        let cosine = of(squares / 2.0, energy.max(share * usual) * allowance.cosine);
        let error = allowance.error.map(|allowed| of(largest, peak.max(share * self.peak) * allowed).powi(2));
        let kl =
            allowance.kl.filter(|_| found.shape.len() > 1).map(|allowed| of(self.divergence(expected, found), allowed));
        error.into_iter().chain(kl).fold(cosine, f64::max)
    }

    /// The mean over all places.
    fn divergence(&self, expected: &Array<f32>, found: &Array<f32>) -> f64 {
        let [outer, classes, inner] = expected.around(if self.is_probability { expected.shape.len() - 1 } else { 1 });
        let divergence = |place: usize| {
            let [p, q] = [expected, found].map(|scores| {
                let mut line = Vec::from_iter(
                    (0..classes).map(|at| scores.values[(place / inner * classes + at) * inner + place % inner]),
                );
                if !self.is_probability {
                    math::softmax(&mut line, 1.0);
                }
                line
            });
            let terms = p.iter().zip(q).filter(|it| *it.0 > 1e-6).map(|(p, q)| p * libm::logf(p / q.max(1e-20)));
            f64::from(terms.sum::<f32>())
        };
        (0..outer * inner).map(divergence).sum::<f64>() / (outer * inner).max(1) as f64
    }
}
