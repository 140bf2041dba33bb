//! Makes a tensor's quiet channels louder, since all of its channels share one scale.
//!
//! The convolutions that write a channel are scaled up, and those that read it down. That changes no result as long as
//! all that lies between them passes a factor on, as ReLU, pools, sums and concatenations do.
//!
//! It is done only around depthwise filters, whose channels differ by nature. Elsewhere a channel that was quiet on the
//! samples is as likely to be loud on the next input, and would then be clipped.

use super::statistics::Statistics;
use crate::ir::{Binary, Edit, Graph, Op, Reduction, TensorOp, Unary, Value, Weights};
use crate::math::Sets;
use crate::quant::Kernel;

/// The power of its headroom that a channel takes. A dense filter pays for it with coarser weights.
const BEFORE_DENSE: f32 = 0.5;
/// A depthwise one has a scale for each channel.
const BEFORE_DEPTHWISE: f32 = 0.8;
/// For inputs that are louder than the samples.
const KEPT_HEADROOM: f32 = 2.0;
const MOST_HEADROOM: f32 = 64.0;

/// Returns whether it changed anything.
pub fn run(graph: &mut Graph, weights: &mut Weights, statistics: &[Option<Statistics>]) -> bool {
    let factors = factors(graph, weights, statistics);
    let is_changed = |value: Value| factors[value.0].iter().any(|&factor| factor != 1.0);
    for value in
        graph.values().filter(|&it| Kernel::of(graph, weights, it) == Some(Kernel::Convolution)).collect::<Vec<_>>()
    {
        let node = &mut graph[value];
        let Op::Conv { weight, bias, conv } = &mut node.op else { continue };
        let (weight, read) = (&mut weights[*weight], &factors[node.inputs[0].0]);
        if is_changed(node.inputs[0]) {
            weight.edit(match conv.groups {
                1 => Edit::ScaleColumns(read.iter().cycle().take(weight.columns).map(|it| it.recip()).collect()),
                groups => {
                    Edit::ScaleRows((0..weight.rows).map(|row| read[row * groups / weight.rows].recip()).collect())
                }
            });
        }
        if is_changed(value) {
            weight.edit(Edit::ScaleRows(factors[value.0].clone()));
            bias.iter_mut().zip(&factors[value.0]).for_each(|(bias, factor)| *bias *= factor);
        }
    }
    graph.values().any(is_changed)
}

/// For each value, by channel.
fn factors(graph: &Graph, weights: &Weights, statistics: &[Option<Statistics>]) -> Vec<Vec<f32>> {
    // Each channel of each value has a number. Those that are joined with 0 keep their size.
    let width = |value: Value| graph[value].ty.shape.last().and_then(|dim| dim.constant()).unwrap_or(1);
    let mut starts = vec![1];
    graph.values().for_each(|value| starts.push(starts[value.0] + width(value)));
    let channels = |value: Value| starts[value.0]..starts[value.0 + 1];
    let (mut sets, mut read_densely, mut depthwise) = (Sets::new(starts[graph.nodes.len()]), Vec::new(), Vec::new());
    for value in graph.values() {
        let (node, mut fixed) = (&graph[value], Vec::new());
        if let (Some(Kernel::Convolution), Some((weight, conv))) = (Kernel::of(graph, weights, value), node.op.filter())
        {
            match (conv.groups, conv.inputs(weights[weight].columns)) {
                (1, _) => read_densely.extend(channels(node.inputs[0])),
                (_, 1) => depthwise.extend(channels(node.inputs[0]).chain(channels(value))),
                _ => fixed.push(node.inputs[0]),
            }
        } else if let Some(offsets) = passed_on(graph, value) {
            for (&input, offset) in node.inputs.iter().zip(&offsets) {
                channels(input).skip(offset[0]).zip(channels(value).skip(offset[1])).for_each(|(a, b)| sets.join(a, b));
            }
            fixed.extend(&node.inputs[offsets.len()..]);
        } else {
            fixed.extend(node.inputs.iter().chain([&value]));
        }
        fixed.into_iter().flat_map(channels).for_each(|channel| sets.join(0, channel));
    }

    let (readers, mut headroom) = (graph.readers(), vec![f32::INFINITY; starts[graph.nodes.len()]]);
    for value in graph.values() {
        // What a ReLU cuts off needs no room.
        let is_cut = readers[value.0].iter().all(|&reader| matches!(graph[reader].op, Op::Clamp { .. }));
        let Some(seen) = statistics[value.0].as_ref().filter(|_| !is_cut) else { continue };
        let [low, high] = seen.extremes();
        for (channel, (lowest, highest)) in channels(value).zip(seen.lows.iter().zip(&seen.highs)) {
            let least = &mut headroom[sets.first(channel)];
            *least = least.min((low / lowest).abs()).min(high / highest);
        }
    }
    let mut powers = vec![0.0f32; headroom.len()];
    depthwise.into_iter().for_each(|channel| powers[sets.first(channel)] = BEFORE_DEPTHWISE);
    read_densely
        .into_iter()
        .map(|channel| sets.first(channel))
        .for_each(|set| powers[set] = powers[set].min(BEFORE_DENSE));
    // Nothing is known of a channel that never spoke.
    let factor = |channel: usize| match sets.first(channel) {
        set @ 1.. if headroom[set].is_finite() => {
            libm::powf((headroom[set] / KEPT_HEADROOM).clamp(1.0, MOST_HEADROOM), powers[set])
        }
        _ => 1.0,
    };
    graph.values().map(|value| channels(value).map(factor).collect()).collect()
}

/// For the first inputs, whose factors the node passes on: the channel of that input and of the result that first meet.
fn passed_on(graph: &Graph, value: Value) -> Option<Vec<[usize; 2]>> {
    let node = &graph[value];
    let (last, width) = (node.ty.shape.len().checked_sub(1)?, node.ty.shape.last()?.constant()?);
    let widths: Vec<usize> =
        node.inputs.iter().map(|&it| graph[it].ty.shape.last()?.constant()).collect::<Option<_>>()?;
    let aligned = |count: usize| widths[..count].iter().all(|&it| it == width).then(|| vec![[0, 0]; count]);
    match &node.op {
        // A convolution that gets here only repeats pixels.
        Op::Conv { .. } | Op::Clamp { low: 0.0, high: f32::INFINITY } => aligned(1),
        Op::Tensor(op) => match op {
            TensorOp::Pool(_) | TensorOp::Resize { .. } | TensorOp::Unary(Unary::LeakyRelu(_)) => aligned(1),
            TensorOp::Reduce(Reduction::Mean, axes) if !axes.contains(&last) => aligned(1),
            TensorOp::Pad(_, 0.0) | TensorOp::Binary(Binary::Mul) => aligned(1),
            TensorOp::Binary(Binary::Add | Binary::Sub) => aligned(2),
            TensorOp::Slice { axis, start, step: 1, .. } if *axis == last => Some(vec![[start.constant()?, 0]]),
            TensorOp::Concat(axis) if *axis == last => {
                Some((0..widths.len()).map(|at| [0, widths[..at].iter().sum()]).collect())
            }
            _ => None,
        },
        _ => None,
    }
}
