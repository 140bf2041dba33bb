//! Measures a rounded model against the exact one, by running both in the evaluator.

use std::ops::Range;
use std::sync::Arc;

use modelcut_manifests::Precision;
use modelcut_manifests::smoke::Floors;
use modelcut_manifests::tuning::Measure;
use rayon::prelude::*;

use super::texts::Texts;
use crate::error::Result;
use crate::ir::eval::{Batch, FEW_ROWS, Run};
use crate::ir::{Derived, Model, Storage, Value, Weight};
use crate::math::{self, Matrix};
use crate::quant::{self, Encoded, Quantized};

/// How one answer differs from the exact one.
#[derive(Clone, Copy)]
struct Miss {
    loss: f64,
    /// `None` where there is no clear favourite.
    has_other_favourite: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quality {
    /// The mean, by the [`Measure`].
    pub loss: f64,
    pub min_cosine: Option<f64>,
    pub top1: Option<f64>,
}

impl Quality {
    fn of(misses: &[Miss], measure: Measure) -> Self {
        let losses = || misses.iter().map(|miss| if miss.loss.is_nan() { f64::MAX } else { miss.loss });
        let others = Vec::from_iter(misses.iter().filter_map(|miss| miss.has_other_favourite));
        Self {
            loss: losses().sum::<f64>() / misses.len() as f64,
            min_cosine: (measure == Measure::Cosine).then(|| 1.0 - losses().fold(0.0, f64::max)),
            top1: (!others.is_empty())
                .then(|| others.iter().filter(|&&other| !other).count() as f64 / others.len() as f64),
        }
    }

    /// The largest share of any floor's room that it takes, where the mean loss has `room`. It grows as the loss does.
    pub fn strain(&self, room: f64, floors: &Floors) -> f64 {
        let share = |found: Option<f64>, floor: Option<f64>| {
            found.zip(floor).map_or(0.0, |(found, floor)| (1.0 - found) / (1.0 - floor))
        };
        (self.loss / room).max(share(self.min_cosine, floors.min_cosine)).max(share(self.top1, floors.min_top1).powi(2))
    }
}

/// How a model's answers are compared, as the smoke test will compare them.
#[derive(Clone, Copy)]
pub struct Rules {
    pub measure: Measure,
    /// If an answer is a choice among its columns: by how much a favourite must lead to count.
    pub lead: Option<f32>,
    /// Whether all the answers make one vector.
    pub are_joined: bool,
}

/// The exact model, and its answers to texts that nothing was fitted to.
pub struct Judge<'a> {
    exact: Answers<'a>,
    texts: &'a Texts,
    rules: Rules,
}

impl<'a> Judge<'a> {
    pub fn new(model: &'a Model, texts: &'a Texts, rules: Rules) -> Result<Self> {
        Ok(Self { exact: Answers::of(model, texts, |_| None)?, texts, rules })
    }

    pub fn measure(&self, quantized: Quantized, rounds_inputs: impl Fn(Precision) -> bool) -> Result<Quality> {
        let Quantized { mut model, plan, mut rounded } = quantized;
        for id in Vec::from_iter(model.weights.iter().map(|(id, _)| id)) {
            let weight = std::mem::replace(&mut model.weights[id], Weight::auxiliary("", Matrix::zeros(0, 1)));
            let (name, role, shape) = (weight.name.clone(), weight.role, [weight.rows, weight.columns]);
            let stored = AsStored { weight, precision: plan.of(id), rounded: rounded.remove(&id) };
            model.weights[id] = Weight::new(&name, role, Storage::Derived(Arc::new(stored)), shape);
        }
        let graph = model.last_method();
        let rounding = |value: Value| graph[value].op.layer().map(|id| plan.of(id)).filter(|&it| rounds_inputs(it));
        let (found, mut misses) = (Answers::of(&model, self.texts, rounding)?, Vec::new());
        for first in (0..found.states.rows()).step_by(FEW_ROWS) {
            let (exact, found) = (self.exact.some(first, |_| None)?, found.some(first, rounding)?);
            misses.par_extend((0..exact.rows()).into_par_iter().map(|row| self.miss(exact.row(row), found.row(row))));
        }
        if self.rules.are_joined {
            let loss = self.miss(self.exact.states.values(), found.states.values()).loss;
            misses.iter_mut().for_each(|miss| miss.loss = loss);
        }
        Ok(Quality::of(&misses, self.rules.measure))
    }

    fn miss(&self, exact: &[f32], found: &[f32]) -> Miss {
        let [best, pick] =
            [exact, found].map(|row| (0..row.len()).fold(0, |best, at| if row[at] > row[best] { at } else { best }));
        let is_clear =
            self.rules.lead.is_some_and(|lead| exact.iter().filter(|&&it| it > exact[best] - lead).count() == 1);
        let loss = match self.rules.measure {
            Measure::Cosine => {
                1.0 - f64::from(math::dot(exact, found) / (math::dot(exact, exact) * math::dot(found, found)).sqrt())
            }
            Measure::Kl => {
                let mut chances = exact.to_vec();
                math::softmax(&mut chances, 1.0);
                let log_sum = |row: &[f32], top: f32| top + libm::logf(math::sum(row, |score| math::exp(score - top)));
                let gaps = Vec::from_iter(exact.iter().zip(found).map(|(exact, found)| exact - found));
                f64::from(math::dot(&chances, &gaps) - log_sum(exact, exact[best]) + log_sum(found, found[pick]))
            }
        };
        Miss { loss, has_other_favourite: is_clear.then_some(best != pick) }
    }
}

/// A model's answers. Those of a decoder would fill the memory, so it stops before its output projection.
struct Answers<'a> {
    model: &'a Model,
    batch: Batch,
    states: Matrix,
    exit: Option<Value>,
}

impl<'a> Answers<'a> {
    fn of(model: &'a Model, texts: &Texts, rounding: impl Fn(Value) -> Option<Precision>) -> Result<Self> {
        let (graph, batch) = (model.last_method(), texts.batch(model)?);
        let exit = model.generator().and(graph.last_token());
        let last = exit.map_or(graph.nodes.len() - 1, |exit| graph[exit].inputs[0].0);
        let states = advance(Run::new(graph, &batch, None), model, 0..last + 1, rounding)?;
        Ok(Self { model, batch, states, exit })
    }

    /// A few, from the `first` on.
    fn some(&self, first: usize, rounding: impl Fn(Value) -> Option<Precision>) -> Result<Matrix> {
        let (graph, rows) =
            (self.model.last_method(), self.states.slice(first..self.states.rows().min(first + FEW_ROWS)));
        let Some(exit) = self.exit else { return Ok(rows) };
        advance(Run::after(graph, &self.batch, exit, rows), self.model, exit.0 + 1..graph.nodes.len(), rounding)
    }
}

/// Runs these nodes of the last method, and gives the last one's value. Some layers have their input rounded for them.
fn advance(
    mut run: Run,
    model: &Model,
    nodes: Range<usize>,
    rounding: impl Fn(Value) -> Option<Precision>,
) -> Result<Matrix> {
    let graph = model.last_method();
    for value in nodes.clone().map(Value) {
        let Some(precision) = rounding(value) else {
            run.step(graph, &model.weights, value)?;
            continue;
        };
        // Others may yet read it as it was.
        let (input, exact) = (graph[value].inputs[0], run[graph[value].inputs[0]].clone());
        run.update(input, |input| quant::round_activations(input, precision));
        run.step(graph, &model.weights, value)?;
        run.update(input, |input| *input = exact);
    }
    Ok(run[Value(nodes.end - 1)].clone())
}

/// A matrix as a runtime reads it from the file.
struct AsStored {
    weight: Weight,
    precision: Precision,
    rounded: Option<Encoded>,
}

impl Derived for AsStored {
    fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let (precision, columns) = (self.precision, self.weight.columns);
        let encoded = match &self.rounded {
            None => quant::encode_rows(&self.weight, precision, rows)?,
            Some(whole) => whole.rows(rows, self.weight.rows),
        };
        Ok(quant::decode(&encoded, precision, columns).into_values())
    }
}
