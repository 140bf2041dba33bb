//! Rounds the tables, and then the layers in order, running the exact model and the rounded one side by side.
//!
//! Each layer is fitted to give the exact model's output from the input that it will really get,
//! so it makes up for the layers before it and for the rounding of activations.

use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;

use super::sensitivity::Sensitivity;
use crate::error::Result;
use crate::ir::eval::{Batch, Run};
use crate::ir::{Binary, Graph, Model, Op, TensorOp, Value, Weight};
use crate::math::{self, Factor, Matrix};
use crate::quant::{self, Encoded, Hessian, Quantized};

/// The tokens are cut into so many runs, of which one in so many is fitted to by nothing. Those show how much of a
/// correction holds beyond the accidents of a short text.
const RUNS: usize = 96;
const HELD_OUT: usize = 16;
/// For the neurons of a feed-forward block, each of which fires on few tokens, and for any other input.
const TOKENS_A_SAMPLE: [f32; 2] = [16.0, 5.0];

/// Rounds the last method's 4-bit matrices, and gives their nodes the biases that go with them.
pub fn run(
    quantized: &mut Quantized,
    batch: &Batch,
    mut sensitivity: Sensitivity,
    progress: &dyn Progress,
) -> Result<()> {
    let Quantized { model, plan, .. } = &*quantized;
    let Some(graph) = model.methods.last() else { return Ok(()) };
    let layers = graph.nodes.iter().map(|node| plan.low_bit_layer(node, &model.weights));
    let layers = Vec::from_iter(layers.map(|layer| layer.filter(|&id| model.weights[id].role == WeightRole::Layer)));
    let needed = layers.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let count: u64 = layers.iter().flatten().map(|&id| model.weights[id].count()).sum();
    let task = progress.start("Calibrating layers", Some(count), Unit::Steps);

    let Quantized { model: Model { methods, weights, .. }, plan, rounded } = quantized;
    let Some(graph) = methods.last_mut() else { return Ok(()) };
    for (id, hessian) in sensitivity.take_tables(|id| quant::scaled_together(plan.of(id), weights[id].columns)) {
        rounded.insert(id, round_table(&weights[id], &hessian, plan.of(id))?);
    }

    let readers = graph.readers();
    let (mut exact, mut lossy) = (Run::new(graph, batch, None), Run::new(graph, batch, None));
    let mut statistics: Option<(Value, Input)> = None;
    for (value, layer) in graph.values().zip(layers).take(needed) {
        let Some(id) = layer else {
            exact.step(graph, weights, value)?;
            match graph[value].op {
                Op::Embedding(id) if let Some(table) = rounded.get(&id) => {
                    let rows = look_up(table, &weights[id], plan.of(id), &lossy[graph[value].inputs[0]]);
                    lossy.set(graph, value, rows);
                }
                _ => lossy.step(graph, weights, value)?,
            }
            continue;
        };
        let (source, precision) = (graph[value].inputs[0], plan.of(id));
        let given = &exact[source];
        let (matrix, given) = rayon::join(|| weights[id].read_all(), || Factor::of(given.view()));
        let mut matrix = matrix?;
        let own_bias = bias_of(graph, value);
        let result = apply(&given, &matrix, own_bias);
        drop(given);
        let felt =
            sensitivity.of_tokens(readers[source.0].iter().filter_map(|&it| graph[it].op.layer()), result.rows());
        let (target, importance) = match residual(graph, &readers, value) {
            Some(stream) => aim_at_sum(&result, &exact[stream], &lossy[stream]),
            None => (None, vec![1.0; result.rows()]),
        };
        let is_neurons = matches!(graph[source].op, Op::Activation(_) | Op::Multiply);
        let tokens_a_sample = TOKENS_A_SAMPLE[usize::from(!is_neurons)];
        // A GGUF file has no place for a bias that its architecture lacks.
        let form = Form {
            precision,
            tokens_a_sample,
            biased: precision.is_int4() || own_bias.is_some(),
            importance: blend(importance, felt),
        };
        // Layers that read one value follow each other, and share its statistics.
        let mut input = match statistics.take() {
            Some((shared, input)) if shared == source && input.form == form => input,
            _ => Input::of(&lossy[source], form).ok_or_else(|| weights[id].overflow())?,
        };
        // Restoring the input serves every layer that reads it.
        let restores = target.is_none() && (readers[source.0].len() > 1 || matrix.rows() > matrix.columns());
        let centre = input.refit(&mut matrix, target.as_ref().unwrap_or(&result), restores.then(|| &exact[source]));
        drop(target);
        exact.set(graph, value, result);

        rounded.insert(id, input.hessian.round_for(&mut matrix, precision, &sensitivity.take_outputs(id)));
        let bias = centre.iter().zip(matrix.iter_rows()).map(|(centre, row)| centre - math::dot(row, &input.mean));
        let bias = input.form.biased.then(|| Vec::from_iter(bias));
        lossy.set(graph, value, apply(&input.tokens, &matrix, bias.as_deref()));
        graph[value].op = Op::Linear { weight: id, bias };
        statistics = (readers[source.0].last() != Some(&value)).then_some((source, input));
        task.advance(weights[id].count());
    }
    Ok(())
}

/// A few blocks at a time, as a table can be gigabytes.
fn round_table(table: &Weight, hessian: &Hessian, precision: Precision) -> Result<Encoded> {
    let round = |rows| Ok(hessian.round(&mut table.read(rows)?, precision));
    table.stretches().into_iter().map(round).collect()
}

fn look_up(rounded: &Encoded, table: &Weight, precision: Precision, ids: &Matrix) -> Matrix {
    let rows = ids.values().iter().map(|&id| rounded.rows(id as usize..id as usize + 1, table.rows));
    quant::decode(&rows.collect(), precision, table.columns)
}

fn bias_of(graph: &Graph, layer: Value) -> Option<&[f32]> {
    if let Op::Linear { bias, .. } = &graph[layer].op { bias.as_deref() } else { None }
}

fn apply(tokens: &Factor, weights: &Matrix, bias: Option<&[f32]>) -> Matrix {
    let mut result = tokens.times(&Factor::of(weights.view()));
    bias.iter().for_each(|bias| result.add_to_rows(bias));
    result
}

/// The value that a layer's output is added to, if that is all that becomes of it.
fn residual(graph: &Graph, readers: &[Vec<Value>], layer: Value) -> Option<Value> {
    let [sum] = readers[layer.0][..] else { return None };
    let size = |value: Value| (graph[value].ty.rows(), graph[value].ty.width());
    let is_sum = matches!(graph[sum].op, Op::Add | Op::Tensor(TensorOp::Binary(Binary::Add)));
    graph[sum].inputs.iter().copied().find(|&other| other < layer && is_sum && size(other) == size(layer))
}

/// The result with which the sum would come out right, and how much each token counts.
///
/// A norm follows every sum, so a token's error matters in proportion to the size of its sum.
/// Without this the first token, which can be a thousand times larger, would decide the fit alone.
fn aim_at_sum(result: &Matrix, exact: &Matrix, lossy: &Matrix) -> (Option<Matrix>, Vec<f32>) {
    let mut target = result.clone();
    target.add_scaled(1.0, exact);
    let energies: Vec<f32> = target.iter_rows().map(|sum| math::vectorized!(math::dot(sum, sum)).max(1e-12)).collect();
    target.add_scaled(-1.0, lossy);
    let least = energies.iter().copied().fold(f32::MAX, f32::min);
    (Some(target), energies.iter().map(|energy| least / energy).collect())
}

/// Halfway to what the answer `felt`, which one probe tells only roughly.
fn blend(mut importance: Vec<f32>, felt: Option<Vec<f32>>) -> Vec<f32> {
    let mean = math::sum(&importance, |it| it) / importance.len() as f32;
    for (importance, felt) in importance.iter_mut().zip(felt.unwrap_or_default()) {
        *importance *= (felt * mean / *importance + 0.05).sqrt();
    }
    importance
}

/// What decides the statistics of an input.
#[derive(PartialEq)]
struct Form {
    precision: Precision,
    /// Whether there is a bias to answer for the mean exactly.
    biased: bool,
    /// So many tokens tell as much as one independent sample would.
    tokens_a_sample: f32,
    /// Of each token.
    importance: Vec<f32>,
}

impl Form {
    fn mean(&self, tokens: &Matrix) -> Vec<f32> {
        if self.biased { tokens.column_means(&self.importance) } else { vec![0.0; tokens.columns()] }
    }

    /// The tokens that are fitted to, or those that are held out: less the `mean`, and by the root of their importance.
    fn weighed(&self, tokens: &Matrix, mean: &[f32], held_out: bool) -> Matrix {
        let is_meant = |row: &usize| (row * RUNS / tokens.rows() % HELD_OUT == HELD_OUT / 2) == held_out;
        let rows = Vec::from_iter((0..tokens.rows()).filter(is_meant));
        let mut weighed = Matrix::zeros(rows.len(), tokens.columns());
        weighed.update_rows(|index, row| {
            let (scale, given) = (self.importance[rows[index]].sqrt(), tokens.row(rows[index]));
            row.iter_mut().zip(given).zip(mean).for_each(|((x, given), mean)| *x = (given - mean) * scale);
        });
        weighed
    }

    /// Those that are fitted to, with a row for each channel.
    fn channels(&self, tokens: &Matrix, mean: &[f32]) -> Factor {
        Factor::of(self.weighed(tokens, mean, false).view().transpose())
    }
}

/// What a layer will really read, and its statistics.
struct Input {
    form: Form,
    tokens: Factor,
    mean: Vec<f32>,
    channels: Factor,
    held_out: Matrix,
    hessian: Hessian,
    /// The correction of a layer that only passes the exact input on.
    restoration: Option<Factor>,
}

impl Input {
    fn of(activations: &Matrix, form: Form) -> Option<Self> {
        let mut rounded = activations.clone();
        quant::round_activations(&mut rounded, form.precision);
        let (mean, group) = (form.mean(&rounded), quant::scaled_together(form.precision, rounded.columns()));
        let (channels, samples) = (form.channels(&rounded, &mean), rounded.rows() as f32 / form.tokens_a_sample);
        let moments = channels.lower_gram();
        // Factoring takes only one core.
        let (hessian, (tokens, held_out)) = rayon::join(
            || Hessian::of_moments(&moments, samples, 0.0, group),
            || (Factor::of(rounded.view()), form.weighed(&rounded, &mean, true)),
        );
        Some(Self { form, tokens, mean, channels, held_out, hessian: hessian?, restoration: None })
    }

    /// Moves `weights` so that their result comes nearer to `target`, and returns the mean of that.
    /// It is quicker given the `exact` input, where the target is what they make of that.
    fn refit(&mut self, weights: &mut Matrix, target: &Matrix, exact: Option<&Matrix>) -> Vec<f32> {
        let Self { form, channels, hessian, held_out, restoration, .. } = self;
        let centre = form.mean(target);
        let fit = |target: &Matrix, mean: &[f32], weights: &Matrix| {
            hessian.correction(form.channels(target, mean).times(channels), weights)
        };
        let correction = match exact {
            Some(exact) => Factor::of(weights.view()).times(restoration.get_or_insert_with(|| {
                let identity =
                    Matrix::from_fn(exact.columns(), exact.columns(), |row, column| f32::from(row == column));
                Factor::of(fit(exact, &form.mean(exact), &identity).view().transpose())
            })),
            None => fit(target, &centre, weights),
        };
        if held_out.rows() > 0 {
            let [given, change] =
                [&*weights, &correction].map(|it| math::quick_product(held_out.view(), it.view().transpose()));
            let mut miss = form.weighed(target, &centre, true);
            miss.add_scaled(-1.0, &given);
            let share =
                math::dot(miss.values(), change.values()) / math::dot(change.values(), change.values()).max(1e-30);
            weights.add_scaled(share.clamp(0.0, 1.25), &correction);
        }
        centre
    }
}
