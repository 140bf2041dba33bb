//! Which errors the model's answer feels: in which directions of a layer's result or a table's rows, and at which tokens.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;
use rayon::prelude::*;

use super::gradients::Gradients;
use super::packed::Packed;
use crate::error::Result;
use crate::ir::eval::Batch;
use crate::ir::{Model, Op, Weight, WeightId};
use crate::math::{self, Factor, Matrix};
use crate::quant::{Hessian, Quantized};

/// The tokens that go back through the model at once.
pub const PART: usize = 1024;
/// The most outputs of a layer that make up for each other.
const BLOCK: usize = 384;
/// A block holds whole heads, if they are no longer than this.
const HEAD: usize = 64;
/// Gradients have heavy tails, so it takes many to tell as much as one sample would: for a layer, and for a table.
const GRADIENTS_A_SAMPLE: [f32; 2] = [12.0, 6.0];
/// Covers the directions that the text happened to leave quiet.
const EXTRA_DAMPING: f32 = 0.02;

/// What some targets will do to a decoder's residual stream.
pub struct Rotation {
    pub matrix: Matrix,
    pub writers: Vec<WeightId>,
}

/// It is taken before the model is balanced or rotated, and follows those changes, so that it serves every target.
#[derive(Default)]
pub struct Sensitivity {
    /// For each block of a layer's outputs, the second moments of their gradients.
    outputs: BTreeMap<WeightId, Vec<Matrix>>,
    /// The same for the layers that write the residual stream, should that be rotated.
    rotated: BTreeMap<WeightId, Vec<Matrix>>,
    /// For a table: those of what its rows are multiplied by, as it is looked up and as it projects.
    tables: BTreeMap<WeightId, Matrix>,
    /// For a layer, the energy of each token's gradient.
    tokens: BTreeMap<WeightId, Vec<f32>>,
    /// For a layer, the energy of each of its inputs, where a token counts by its gradient's.
    pub inputs: BTreeMap<WeightId, Vec<f32>>,
    /// About how many independent gradients have been seen.
    samples: usize,
}

/// The texts that go back together, and their tokens. Every token of a decoder has a probe of its own, so there one
/// part is enough for the layers, and two for a table.
fn parts(Quantized { model, plan, .. }: &Quantized, batch: &Batch) -> Vec<(Range<usize>, usize)> {
    let of_samples = batch.samples.iter().map(|sample| sample.arguments[0].values.len());
    let mut parts: Vec<(Range<usize>, usize)> = Vec::new();
    for (index, length) in batch.texts.iter().map(Range::len).chain(of_samples).enumerate() {
        match parts.last_mut() {
            Some((texts, tokens)) if *tokens < PART => (texts.end, *tokens) = (index + 1, *tokens + length),
            _ => parts.push((index..index + 1, length)),
        }
    }
    let has_table = model.weights.iter().any(|(id, weight)| is_rounded_table(weight, plan.of(id)));
    parts.truncate(if writes(model) { 1 + usize::from(has_table) } else { parts.len() });
    parts
}

/// The layers, and the tables that are to be rounded to whichever form of four bits.
pub fn scope(Quantized { model, plan, .. }: &Quantized) -> (Vec<WeightId>, Vec<WeightId>) {
    let layers = model.methods.last().into_iter().flat_map(|graph| &graph.nodes).filter_map(|node| node.op.layer());
    let tables = model.weights.iter().filter(|(id, weight)| is_rounded_table(weight, plan.of(*id)));
    (layers.filter(|&id| model.weights[id].role == WeightRole::Layer).collect(), tables.map(|it| it.0).collect())
}

/// The second moments that are held for a layer until it is rounded.
pub fn moments(&Weight { rows, columns, .. }: &Weight) -> usize {
    if has_outputs(rows, columns) { rows * rows.min(BLOCK) } else { 0 }
}

/// A table with an embedding for each layer is too wide for its moments to be had, and six bits gain little by them.
fn is_rounded_table(weight: &Weight, precision: Precision) -> bool {
    precision.is_low_bit()
        && precision != Precision::Q6K
        && weight.role == WeightRole::Vocabulary
        && !weight.is_on_grid
        && !weight.is_per_layer
}

fn writes(model: &Model) -> bool {
    model.generator().is_some() || model.takes_sound()
}

/// Whether a layer of this shape is rounded with regard to its outputs. Those of a layer that widens are gated one by
/// one, and so have too little in common.
fn has_outputs(rows: usize, columns: usize) -> bool {
    rows <= 2 * columns
}

impl Sensitivity {
    /// Knows nothing of a graph that has no backward pass. Of the plan it reads only its [`scope`].
    pub fn of(
        quantized: &Quantized,
        rotation: Option<&Rotation>,
        batch: &Batch,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (Quantized { model, plan, .. }, mut found) = (quantized, Self::default());
        let (Ok(gradients), Some(graph)) = (Gradients::of(model), model.methods.last()) else { return Ok(found) };
        let (parts, (layers, _)) = (parts(quantized, batch), scope(quantized));
        let count: u64 = layers.iter().map(|&id| model.weights[id].count()).sum();
        let work = count * parts.iter().map(|part| part.1 as u64).sum::<u64>();
        let task = progress.start("Tracing what errors cost", Some(work), Unit::Steps);
        for (texts, tokens) in parts {
            found.samples += if writes(model) { tokens } else { tokens.min(4 * texts.len()) };
            gradients.visit(&part(model, batch, texts), &mut |value, input, gradient| {
                let (Op::Embedding(id) | Op::Linear { weight: id, .. }) = graph[value].op else { return Ok(()) };
                let weight = &model.weights[id];
                let energies = Vec::from_iter(gradient.iter_rows().map(|row| math::vectorized!(math::dot(row, row))));
                if weight.role == WeightRole::Vocabulary {
                    if is_rounded_table(weight, plan.of(id)) {
                        let rows = if graph[value].op.layer().is_some() {
                            scaled(input, &energies)
                        } else {
                            tempered(gradient, &energies)
                        };
                        let total =
                            found.tables.entry(id).or_insert_with(|| Matrix::zeros(rows.columns(), rows.columns()));
                        total.add_scaled(1.0, &Factor::of(rows.view().transpose()).lower_gram());
                    }
                } else if weight.role == WeightRole::Layer && graph[value].op.layer().is_some() {
                    if has_outputs(weight.rows, weight.columns) {
                        let gradient = tempered(gradient, &energies);
                        add_blocks(found.outputs.entry(id).or_default(), &gradient);
                        if let Some(Rotation { matrix, .. }) = rotation.filter(|it| it.writers.contains(&id)) {
                            let gradient = math::quick_product(gradient.view(), matrix.view().transpose());
                            add_blocks(found.rotated.entry(id).or_default(), &gradient);
                        }
                    }
                    let totals = found.inputs.entry(id).or_insert_with(|| vec![0.0; weight.columns]);
                    math::vectorized!(for (row, energy) in input.iter_rows().zip(&energies) {
                        totals.iter_mut().zip(row).for_each(|(total, x)| *total += energy * x * x);
                    });
                    found.tokens.entry(id).or_default().extend(energies);
                    task.advance(weight.count() * tokens as u64);
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Follows a layer whose outputs have been divided by these `factors`.
    pub fn scale_outputs(&mut self, layer: WeightId, mut factors: &[f32]) {
        for moments in self.outputs.get_mut(&layer).into_iter().flatten() {
            let own = factors.split_off(..moments.rows()).unwrap_or_default();
            moments.scale_columns(own);
            moments.update_rows(|index, row| row.iter_mut().for_each(|moment| *moment *= own[index]));
        }
    }

    /// Follows the [`Rotation`].
    pub fn rotate(&mut self) {
        self.outputs.append(&mut self.rotated);
    }

    /// Follows a table that was turned, so that what its rows are multiplied by is now `turn` times that.
    pub fn turn_table(&mut self, table: WeightId, turn: &Matrix) {
        let Some(lower) = self.tables.get_mut(&table) else { return };
        let whole = Matrix::from_fn(lower.rows(), lower.rows(), |i, j| lower.row(i.max(j))[i.min(j)]);
        *lower = Matrix::product(Matrix::product(turn.view(), whole.view()).view(), turn.view().transpose());
    }

    /// For each block of a layer's outputs, or none if nothing is known of them.
    pub fn take_outputs(&mut self, layer: WeightId) -> Vec<Hessian> {
        let blocks = self.outputs.remove(&layer).unwrap_or_default();
        let hessians = blocks.into_par_iter().map(|moments| self.hessian(moments, 1, GRADIENTS_A_SAMPLE[0]));
        hessians.collect::<Option<_>>().unwrap_or_default()
    }

    /// Each table, with what an error in one of its rows costs. `group` gives the columns that share a scale.
    pub fn take_tables(&mut self, group: impl Fn(WeightId) -> usize) -> Vec<(WeightId, Hessian)> {
        let tables = std::mem::take(&mut self.tables).into_iter();
        tables
            .filter_map(|(id, moments)| Some((id, self.hessian(moments, group(id), GRADIENTS_A_SAMPLE[1])?)))
            .collect()
    }

    fn hessian(&self, mut moments: Matrix, group: usize, gradients_a_sample: f32) -> Option<Hessian> {
        let largest = (0..moments.rows()).map(|at| moments.row(at)[at]).fold(1e-30, f32::max);
        moments.scale_columns(&[largest.recip()]);
        Hessian::of_moments(&moments, self.samples as f32 / gradients_a_sample, EXTRA_DAMPING, group)
    }

    /// How much each of so many tokens matters to these layers, with a mean of 1, if all of them have been seen.
    pub fn of_tokens(&self, layers: impl Iterator<Item = WeightId>, count: usize) -> Option<Vec<f32>> {
        let mut totals = vec![0.0; count];
        for energies in layers.filter_map(|layer| self.tokens.get(&layer)).filter(|it| it.len() == count) {
            math::add_scaled(&mut totals, 1.0, energies);
        }
        let mean = Some(math::sum(&totals, |it| it) / count as f32).filter(|mean| mean.is_normal())?;
        Some(totals.iter().map(|total| total / mean).collect())
    }
}

impl Packed for Sensitivity {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        self.outputs.pack(out)?;
        self.rotated.pack(out)?;
        self.inputs.pack(out)?;
        self.tables.pack(out)?;
        self.tokens.pack(out)?;
        self.samples.pack(out)
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        let (((outputs, rotated), (inputs, tables)), (tokens, samples)) = Packed::unpack(input)?;
        Ok(Self { outputs, rotated, inputs, tables, tokens, samples })
    }
}

fn add_blocks(totals: &mut Vec<Matrix>, gradient: &Matrix) {
    let width = gradient.columns();
    let length = width.div_ceil(width.div_ceil(BLOCK)).next_multiple_of(HEAD);
    for (index, start) in (0..width).step_by(length).enumerate() {
        let block = gradient.view().get(0..gradient.rows(), start..width.min(start + length));
        let moments = Factor::of(block.transpose()).lower_gram();
        match totals.get_mut(index) {
            Some(total) => total.add_scaled(1.0, &moments),
            None => totals.push(moments),
        }
    }
}

fn part(model: &Model, batch: &Batch, range: Range<usize>) -> Batch {
    let Some(texts) = batch.texts.get(range.clone()) else { return Batch::of(batch.samples[range].iter().cloned()) };
    let rows = texts[0].start..texts[texts.len() - 1].end;
    let own =
        |floats: &Arc<Matrix>| if model.takes_sound() { floats.clone() } else { floats.slice(rows.clone()).into() };
    let tokens = Vec::from_iter(texts.iter().map(|text| batch.tokens[text.clone()].to_vec()));
    Batch { floats: batch.floats.as_ref().map(own), ..Batch::new(&tokens, batch.start) }
}

/// With each row's energy times its factor.
fn scaled(rows: &Matrix, factors: &[f32]) -> Matrix {
    let mut rows = rows.clone();
    rows.update_rows(|index, row| {
        let scale = factors[index].sqrt();
        row.iter_mut().for_each(|x| *x *= scale);
    });
    rows
}

/// The same energy in all, shared out by the root of each row's own, so that a few tokens do not decide alone.
fn tempered(gradient: &Matrix, energies: &[f32]) -> Matrix {
    let share = math::sum(energies, |it| it) / math::sum(energies, f32::sqrt).max(1e-15);
    scaled(gradient, &Vec::from_iter(energies.iter().map(|energy| share / energy.sqrt().max(1e-15))))
}
