//! Calibrates a method for int8: finds its activations' ranges, and how each layer may compute within the floors.

use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Precision;

use super::loss::{self, Allowance, Expected};
use super::simulation::{Mode, Modes, Simulation};
use super::{equalize_channels, spare};
use crate::error::Result;
use crate::ir::eval::{Batch, Sample};
use crate::ir::{Graph, Model, Op, Value, WeightId, Weights};
use crate::math;
use crate::quant::{Kernel, Plan, Quantized, Scheme, int8};

/// The shares of what the floors allow that the mean sample and the worst may lose. The rest is for other inputs.
const SHARES: [f64; 2] = [0.4, 0.8];
/// How much of that may go to rounding weights and inputs, before results are rounded too.
const DYNAMIC_SHARE: f64 = 0.6;
/// The fewest samples for each use, and the multiplications that more of them may come to.
const TO_ESTIMATE: (usize, f64) = (2, 8e9);
const TO_DECIDE: (usize, f64) = (6, 4e10);
/// Each element of a result costs about as much as so many multiplications.
const ELEMENT_COST: usize = 40;
/// Of so many samples or more, a quarter gives no ranges, so that the trials meet clipping as the app will.
const ENOUGH_TO_HOLD_OUT: usize = 8;

/// A layer that is to be int8.
struct Layer {
    value: Value,
    weight: WeightId,
    /// What it is tried as, from the most exact to the fastest.
    modes: [Mode; 3],
}

pub fn run(
    quantized: &mut Quantized,
    method: usize,
    samples: Vec<Sample>,
    allowance: Allowance,
    progress: &dyn Progress,
) -> Result<()> {
    let Quantized { model: Model { methods, weights, .. }, plan, rounded } = quantized;
    let graph = &mut methods[method];
    let layers = layers(graph, weights, plan);
    if layers.is_empty() || samples.is_empty() {
        return Ok(());
    }
    let task = progress.start(&format!("Calibrating {} for int8", graph.name), None, Unit::Steps);
    let works =
        Vec::from_iter(samples.iter().map(|it| graph.values().map(|value| work(graph, weights, value, it)).sum()));
    let costs = Vec::from_iter(
        layers
            .iter()
            .map(|layer| [weights[layer.weight].count() as f64, work(graph, weights, layer.value, &samples[0])]),
    );
    let samples = Vec::from_iter(samples.into_iter().map(|sample| Batch::of([sample])));
    let [estimating, deciding] = [TO_ESTIMATE, TO_DECIDE].map(|budget| &samples[..within(&works, budget)]);
    let seen =
        &samples[if samples.len() < ENOUGH_TO_HOLD_OUT { 0 } else { samples.len().min(2 * deciding.len()) / 4 }..];

    let mut simulation = Simulation::new(graph, weights)?;
    let mut statistics = simulation.observe(seen, &|| task.advance(1))?;
    if equalize_channels::run(graph, weights, &statistics) {
        simulation = Simulation::new(graph, weights)?;
        statistics = simulation.observe(seen, &|| task.advance(1))?;
    }
    simulation.calibrate(layers.iter().map(|layer| layer.value), &statistics)?;

    let settle = |modes: &[Mode]| {
        let mut modes = Modes::from_iter(layers.iter().map(|layer| layer.value).zip(modes.iter().copied()));
        let otherwise =
            |value| layers.iter().find(|it| it.value == value).map(|it| it.modes[1]).filter(|&it| it != Mode::Static);
        let scheme = simulation.scheme(&mut modes, |value| otherwise(value).unwrap_or(Mode::Float));
        (modes, scheme)
    };
    let (watched, (exact, none)) = (loss::watched(graph), settle(&[]));
    let mut results = vec![Vec::new(); watched.len()];
    for found in simulation.run((&exact, &none), deciding, &watched, |_, found| found) {
        results.iter_mut().zip(found?).for_each(|(results, found)| results.push(found));
    }
    let expected = Vec::from_iter(watched.iter().zip(results).map(|(&value, it)| Expected::new(graph, value, it)));
    // That of the mean sample and of the worst, each as a share of what it may lose.
    let losses = |modes: &[Mode], samples: &[Batch]| {
        let (modes, scheme) = settle(modes);
        let losses = simulation.run((&modes, &scheme), samples, &watched, |sample, found| {
            expected.iter().zip(&found).map(|(it, found)| it.loss(sample, found, allowance)).fold(0.0, f64::max)
        });
        task.advance(1);
        // Rounding can take a length or an index out of its bounds.
        let losses = Vec::from_iter(losses.into_iter().map(|loss| loss.unwrap_or(f64::INFINITY)));
        [
            losses.iter().sum::<f64>() / losses.len() as f64 / SHARES[0],
            losses.into_iter().fold(0.0, f64::max) / SHARES[1],
        ]
    };
    let (modes, scheme) = settle(&choose(
        &layers,
        &costs,
        |modes| losses(modes, estimating)[0],
        |modes| losses(modes, deciding).into_iter().fold(0.0, f64::max),
    ));

    for &Layer { value, weight, .. } in &layers {
        if modes[&value] == Mode::Float {
            plan.leave_in_float(weight);
            continue;
        }
        match &mut graph[value].op {
            Op::Linear { bias, .. } => *bias = Some(simulation.bias(value)),
            Op::Conv { bias, .. } => *bias = simulation.bias(value),
            _ => {}
        }
    }
    for value in graph.values() {
        if let (Op::Conv { weight, bias, .. }, Some(_)) = (&graph[value].op, scheme.kernels[value.0]) {
            let least = |row: usize| least_scale(&scheme, [graph[value].inputs[0], value], bias[row]);
            let scale = |row, values: &[f32]| Some(least(row).max(math::max(values, f32::abs) / 127.0));
            rounded.insert(*weight, int8::encode_with(&weights[*weight].read_all()?, scale));
            plan.set(*weight, Precision::Int8);
        }
    }
    plan.schemes.insert(graph.name, scheme);
    Ok(())
}

/// First which layers can be int8 at all, at the least cost in weights. Then which can be static, at the least in time.
fn choose(
    layers: &[Layer],
    costs: &[[f64; 2]],
    estimate: impl Fn(&[Mode]) -> f64,
    measure: impl Fn(&[Mode]) -> f64,
) -> Vec<Mode> {
    let all = |stage: usize| Vec::from_iter(layers.iter().map(|layer| layer.modes[stage]));
    if measure(&all(2)) <= 1.0 {
        return all(2);
    }
    // What the user's own patterns lose cannot be helped.
    let mut modes = all(0);
    let given = if modes.iter().all(|&mode| mode == Mode::Float) { 0.0 } else { measure(&modes) };
    let given = if given > DYNAMIC_SHARE { given } else { 0.0 };
    for (stage, limit) in [if all(1) == all(2) { 1.0 } else { DYNAMIC_SHARE }, 1.0].into_iter().enumerate() {
        let can_move = |&at: &usize| modes[at] == layers[at].modes[stage] && modes[at] != layers[at].modes[stage + 1];
        let movers = Vec::from_iter((0..layers.len()).filter(can_move));
        let with = |moved: &[bool]| {
            let mut modes = modes.clone();
            movers.iter().zip(moved).filter(|it| *it.1).for_each(|(&at, _)| modes[at] = layers[at].modes[stage + 1]);
            modes
        };
        let costs = Vec::from_iter(movers.iter().map(|&at| costs[at][stage]));
        modes = with(&spare::choose(&costs, |it| estimate(&with(it)), |it| measure(&with(it)) <= given + limit));
    }
    modes
}

fn layers(graph: &Graph, weights: &Weights, plan: &Plan) -> Vec<Layer> {
    let weight = |value: Value| graph[value].op.layer().or(graph[value].op.filter().map(|it| it.0));
    let planned = Vec::from_iter(
        graph.values().filter_map(|value| Some((value, weight(value).filter(|&it| plan.of(it) == Precision::Int8)?))),
    );
    let total: u64 = planned.iter().map(|&(_, weight)| weights[weight].count()).sum();
    let layer = |(value, weight): (Value, WeightId)| {
        let (columns, is_asked) = (weights[weight].columns, plan.is_asked(weight));
        let is_dense = graph[value].op.filter().is_none_or(|(_, conv)| conv.is_dense(columns));
        // One pixel takes no time, and rounding it would move a whole channel or class.
        let is_image =
            Kernel::of(graph, weights, value).is_some() && !graph[value].ty.shape[1..3].iter().all(|it| it.is_one());
        let fastest = if is_image || !is_dense { Mode::Static } else { Mode::Dynamic };
        // Finding the range of so few inputs takes longer than multiplying by them.
        let is_slight = fastest == Mode::Static && columns < 64 && weights[weight].count() * 100 < total;
        let middle = match (is_dense, is_asked) {
            (true, _) if is_asked || !is_slight => Mode::Dynamic,
            (false, true) => Mode::Static,
            _ => Mode::Float,
        };
        Layer { value, weight, modes: [if is_asked { middle } else { Mode::Float }, middle, fastest] }
    };
    planned.into_iter().map(layer).collect()
}

/// Of a filter from one value to another: its bias must fit 32 bits, and the kernel's multiplier must not vanish.
fn least_scale(scheme: &Scheme, values: [Value; 2], bias: f32) -> f32 {
    let [input, output] = values.map(|value| scheme.levels[value.0].scale);
    bias.abs().max(output) / input / (1 << 30) as f32
}

fn work(graph: &Graph, weights: &Weights, value: Value, sample: &Sample) -> f64 {
    let each = if let Op::Linear { weight, .. } | Op::Conv { weight, .. } = graph[value].op {
        weights[weight].columns
    } else {
        0
    };
    sample.sizes.shape(&graph[value].ty).iter().product::<usize>() as f64 * (ELEMENT_COST + each) as f64
}

/// How many of the first samples.
fn within(works: &[f64], (fewest, budget): (usize, f64)) -> usize {
    let totals = works.iter().scan(0.0, |total, work| Some(std::mem::replace(total, *total + work) + work));
    totals.take_while(|&total| total <= budget).count().max(fewest).min(works.len())
}
