//! Predicts what each form of each matrix would add to the loss, from one pass forward and one back.
//!
//! Gradients say which of a layer's rows and tokens matter. A few rows, drawn by that, are really rounded in each form.

use std::collections::BTreeMap;

use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Precision;

use crate::calibrate::Gradients;
use crate::error::Result;
use crate::ir::eval::Batch;
use crate::ir::{Graph, Op, Weight, WeightId, Weights};
use crate::math::{self, Matrix};
use crate::quant::{self, Hessian};

const DRAWN_ROWS: usize = 48;

pub struct Survey<'a> {
    pub graph: &'a Graph,
    pub weights: &'a Weights,
    /// Of each matrix that is to be chosen for.
    pub forms: &'a BTreeMap<WeightId, Vec<Precision>>,
    /// Whether the export will compensate its errors.
    pub is_calibrated: bool,
    pub rounds_inputs: &'a (dyn Fn(Precision) -> bool + Sync),
}

/// For each matrix that the answer depends on, in the order of its forms.
pub type Losses = BTreeMap<WeightId, Vec<f64>>;

/// What the gradients have shown of one layer. An output projection is seen in several parts.
struct Seen {
    id: WeightId,
    /// Each scaled by the length of its gradient.
    inputs: Vec<f32>,
    /// Of the gradient, for each of the layer's rows.
    energies: Vec<f32>,
}

impl Survey<'_> {
    pub fn run(&self, gradients: &Gradients, batch: &Batch, progress: &dyn Progress) -> Result<Losses> {
        let layers =
            self.graph.nodes.iter().filter_map(|node| node.op.layer()).filter(|id| self.forms.contains_key(id));
        let task =
            progress.start("Weighing layers", Some(layers.map(|id| self.weights[id].count()).sum()), Unit::Steps);
        let (mut losses, mut open) = (Losses::new(), None::<Seen>);
        let mut add = |id, more: Vec<f64>| {
            let sums = losses.entry(id).or_insert_with(|| vec![0.0; more.len()]);
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        };
        gradients.visit(batch, &mut |value, input, gradient| {
            match self.graph[value].op {
                Op::Embedding(id) if self.forms.contains_key(&id) => add(id, self.of_table(id, input, gradient)?),
                Op::Linear { weight: id, .. } if self.forms.contains_key(&id) => {
                    if let Some(seen) = open.take_if(|seen| seen.id != id) {
                        task.advance(self.weights[seen.id].count());
                        add(seen.id, self.of_layer(seen)?);
                    }
                    let new = || Seen { id, inputs: Vec::new(), energies: vec![0.0; gradient.columns()] };
                    open.get_or_insert_with(new).add(input, gradient);
                }
                _ => {}
            }
            Ok(())
        })?;
        if let Some(seen) = open {
            add(seen.id, self.of_layer(seen)?);
        }
        Ok(losses)
    }

    fn of_layer(&self, Seen { id, inputs, energies }: Seen) -> Result<Vec<f64>> {
        let weight = &self.weights[id];
        // Tokens that matter little would otherwise vanish below the Hessian's smallest damping.
        let (mut inputs, total) = (Matrix::new(weight.columns, inputs), math::sum(&energies, |it| it).max(1e-30));
        let tokens = inputs.rows() as f32;
        inputs.update_values(|x| x * (tokens / total).sqrt());
        let hessian =
            self.is_calibrated.then(|| Hessian::of(&inputs, 0.0).ok_or_else(|| weight.overflow())).transpose()?;
        let rows = drawn(weight, &energies)?;
        let exact = Matrix::product(inputs.view(), rows.view().transpose());
        let loss = |&form: &Precision| {
            let rounded = match hessian.as_ref().filter(|_| form.is_low_bit()) {
                Some(hessian) => quant::decode(&hessian.round(&mut rows.clone(), form), form, weight.columns),
                None => plainly(&rows, form),
            };
            let mut inputs = inputs.clone();
            if (self.rounds_inputs)(form) {
                quant::round_activations(&mut inputs, form);
            }
            let mut error = Matrix::product(inputs.view(), rounded.view().transpose());
            error.add_scaled(-1.0, &exact);
            f64::from(math::dot(error.values(), error.values()) / error.values().len() as f32) * f64::from(total) / 2.0
        };
        Ok(self.forms[&id].iter().map(loss).collect())
    }

    /// A token has the same error wherever it stands, so its gradients are added up first.
    fn of_table(&self, id: WeightId, tokens: &Matrix, gradient: &Matrix) -> Result<Vec<f64>> {
        let mut sums = BTreeMap::new();
        for (&token, row) in tokens.values().iter().zip(gradient.iter_rows()) {
            math::add_scaled(sums.entry(token as usize).or_insert_with(|| vec![0.0; row.len()]), 1.0, row);
        }
        let rows = self.weights[id].pick_rows(sums.keys().copied())?;
        let loss = |&form: &Precision| {
            let mut error = plainly(&rows, form);
            error.add_scaled(-1.0, &rows);
            let terms = error.values().iter().zip(sums.values().flatten());
            terms.map(|(error, gradient)| f64::from(error * gradient).powi(2) / 2.0).sum()
        };
        Ok(self.forms[&id].iter().map(loss).collect())
    }
}

impl Seen {
    fn add(&mut self, input: &Matrix, gradient: &Matrix) {
        for (x, gradient) in input.iter_rows().zip(gradient.iter_rows()) {
            let length = math::dot(gradient, gradient).sqrt();
            self.inputs.extend(x.iter().map(|x| x * length));
            self.energies.iter_mut().zip(gradient).for_each(|(energy, it)| *energy += it * it);
        }
    }
}

fn plainly(rows: &Matrix, form: Precision) -> Matrix {
    quant::decode(&quant::encode(rows, form), form, rows.columns())
}

/// Rows at even steps of their running energy, so that each stands for as much of it.
fn drawn(weight: &Weight, energies: &[f32]) -> Result<Matrix> {
    let running = Vec::from_iter(energies.iter().scan(0.0, |sum, &energy| {
        *sum += f64::from(energy);
        Some(*sum)
    }));
    let at = |draw: usize| running[running.len() - 1] * (draw as f64 + 0.5) / DRAWN_ROWS as f64;
    weight.pick_rows((0..DRAWN_ROWS).map(|draw| running.partition_point(|&sum| sum < at(draw)).min(weight.rows - 1)))
}
