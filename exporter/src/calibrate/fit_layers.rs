//! Rounds the layers in order, running the exact model and the rounded one side by side.
//!
//! Each layer is fitted to give the exact model's output from the input that it will really get,
//! so it makes up for the layers before it and for the rounding of activations.

use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Precision;

use crate::error::Result;
use crate::ir::eval::{Batch, Run};
use crate::ir::{Binary, Graph, Model, Op, TensorOp, Value, Weight};
use crate::math::{self, Matrix};
use crate::quant::{self, Encoded, Hessian, Quantized};

/// How much of the least-squares correction a layer takes. All of it would fit the accidents of a short text.
const STEP: f32 = 0.7;

/// Rounds the last method's 4-bit matrices, and gives their nodes the biases that go with them.
pub fn run(quantized: &mut Quantized, batch: &Batch, progress: &dyn Progress) -> Result<()> {
    let Quantized { model: Model { methods, weights, .. }, plan, rounded } = quantized;
    let Some(graph) = methods.last_mut() else { return Ok(()) };
    let layers: Vec<_> = graph.nodes.iter().map(|node| plan.four_bit_layer(node, weights)).collect();
    let needed = layers.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let work = layers.iter().flatten().map(|&id| weights[id].count()).sum();
    let task = progress.start("Calibrating layers", Some(work), Unit::Steps);

    let readers = graph.readers();
    let (mut exact, mut lossy) = (Run::new(graph, batch, None), Run::new(graph, batch, None));
    let mut statistics: Option<(Value, Input)> = None;
    for (value, layer) in graph.values().zip(layers).take(needed) {
        exact.step(graph, weights, value)?;
        let Some(id) = layer else {
            lossy.step(graph, weights, value)?;
            continue;
        };
        let source = graph[value].inputs[0];
        let mut target = exact[value].clone();
        let importance = match residual(graph, &readers, value) {
            Some(stream) => aim_at_sum(&mut target, &exact[stream], &lossy[stream]),
            None => vec![1.0; target.rows()],
        };
        // A GGUF file has no place for a bias that its architecture lacks.
        let precision = plan.of(id);
        let biased = precision.is_int4() || matches!(graph[value].op, Op::Linear { bias: Some(_), .. });
        // Layers that read one value follow each other, and share its statistics.
        let input = match statistics.take() {
            Some((shared, input)) if shared == source && input.importance == importance && input.biased == biased => {
                input
            }
            _ => Input::of(&lossy[source], importance, precision, biased).ok_or_else(|| weights[id].overflow())?,
        };
        let (encoded, bias, output) = input.fit(&weights[id], &target, precision)?;
        graph[value].op = Op::Linear { weight: id, bias: biased.then_some(bias) };
        lossy.set(graph, value, output);
        rounded.insert(id, encoded);
        statistics = (readers[source.0].last() != Some(&value)).then_some((source, input));
        task.advance(weights[id].count());
    }
    Ok(())
}

/// The value that a layer's output is added to, if that is all that becomes of it.
fn residual(graph: &Graph, readers: &[Vec<Value>], layer: Value) -> Option<Value> {
    let [sum] = readers[layer.0][..] else { return None };
    let size = |value: Value| (graph[value].ty.rows(), graph[value].ty.width());
    let is_sum = matches!(graph[sum].op, Op::Add | Op::Tensor(TensorOp::Binary(Binary::Add)));
    graph[sum].inputs.iter().copied().find(|&other| other < layer && is_sum && size(other) == size(layer))
}

/// Moves `target` so that the sum comes out right, and returns how much each token counts.
///
/// A norm follows every sum, so a token's error matters in proportion to the size of its sum.
/// Without this the first token, which can be a thousand times larger, would decide the fit alone.
fn aim_at_sum(target: &mut Matrix, exact: &Matrix, lossy: &Matrix) -> Vec<f32> {
    target.add_scaled(1.0, exact);
    let energies: Vec<f32> = target.iter_rows().map(|sum| math::dot(sum, sum).max(1e-12)).collect();
    target.add_scaled(-1.0, lossy);
    let least = energies.iter().copied().fold(f32::MAX, f32::min);
    energies.iter().map(|energy| least / energy).collect()
}

/// What a layer will really read, and its statistics.
struct Input {
    /// Less their mean, if there is a bias to answer for it exactly, and scaled by the root of their importance.
    tokens: Matrix,
    biased: bool,
    mean: Vec<f32>,
    importance: Vec<f32>,
    hessian: Hessian,
}

impl Input {
    fn of(activations: &Matrix, importance: Vec<f32>, precision: Precision, biased: bool) -> Option<Self> {
        let mut tokens = activations.clone();
        quant::round_activations(&mut tokens, precision);
        let mean = if biased { tokens.column_means(&importance) } else { vec![0.0; tokens.columns()] };
        tokens.update_rows(|index, row| {
            let scale = importance[index].sqrt();
            row.iter_mut().zip(&mean).for_each(|(x, mean)| *x = (*x - mean) * scale);
        });
        let hessian = Hessian::of(&tokens, 0.0)?;
        Some(Self { tokens, biased, mean, importance, hessian })
    }

    /// The rounded weights, their bias, and what they give.
    fn fit(&self, weight: &Weight, target: &Matrix, precision: Precision) -> Result<(Encoded, Vec<f32>, Matrix)> {
        let apply = |weights: &Matrix| Matrix::product(self.tokens.view(), weights.view().transpose());
        let centre = if self.biased { target.column_means(&self.importance) } else { vec![0.0; target.columns()] };
        let mut weights = weight.read_all()?;

        let mut miss = apply(&weights);
        miss.update_rows(|index, row| {
            let (scale, wanted) = (self.importance[index].sqrt(), target.row(index).iter().zip(&centre));
            row.iter_mut().zip(wanted).for_each(|(y, (target, centre))| *y = (target - centre) * scale - *y);
        });
        let correction = self.hessian.solve(Matrix::product(miss.view().transpose(), self.tokens.view()));
        drop(miss);
        weights.add_scaled(STEP, &correction);
        let encoded = self.hessian.round(&mut weights, precision);

        let mut output = apply(&weights);
        output.update_rows(|index, row| {
            let scale = self.importance[index].sqrt().recip();
            row.iter_mut().zip(&centre).for_each(|(y, centre)| *y = *y * scale + centre);
        });
        let bias =
            centre.iter().zip(weights.iter_rows()).map(|(centre, row)| centre - math::dot(row, &self.mean)).collect();
        Ok((encoded, bias, output))
    }
}
