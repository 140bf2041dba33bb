//! What a small error in each layer's result costs the model's answer.
//!
//! A random probe is taken back from the answer, whose covariance is the curvature of the loss there: of the mean KL
//! divergence of a prediction, or else of the mean of 1 - cosine. So half the square of `gradient · error`, summed over
//! a layer's results, is on average what that error adds to the loss.

use modelcut_manifests::export::OutputKind;
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use crate::error::Result;
use crate::ir::eval::{Batch, NoBackward, Run, Visitor, check_backward};
use crate::ir::{Graph, Model, Value, Weights};
use crate::math::{self, Matrix};

/// Each run of them reads the output projection twice.
pub const LOGITS_AT_ONCE: usize = 26 << 20;

/// Of a model's last method.
pub struct Gradients<'a> {
    graph: &'a Graph,
    weights: &'a Weights,
    loss: Loss,
    /// Where a decoder drops all tokens but the last. Here each of them predicts.
    exit: Option<Value>,
}

#[derive(Clone, Copy)]
enum Loss {
    Divergence,
    Angle,
    /// Half the squared error, as a share of all the squares.
    Distance,
}

impl<'a> Gradients<'a> {
    pub fn of(model: &'a Model) -> Result<Self, NoBackward> {
        let graph = model.last_method();
        let (loss, exit) = match model.interface.contract().output {
            OutputKind::Reply { .. } | OutputKind::Transcript { .. } => (Loss::Divergence, graph.last_token()),
            OutputKind::Logits { classes: 2.. } | OutputKind::TokenLogits { .. } => (Loss::Divergence, None),
            OutputKind::Embedding { .. } => (Loss::Angle, None),
            _ => (Loss::Distance, None),
        };
        check_backward(graph).map(|()| Self { graph, weights: &model.weights, loss, exit })
    }

    /// Visits each `Linear` and `Embedding` that the last result depends on, from the last to the first, with a row for
    /// each token. What follows a decoder's `LastToken` is visited once for each run of some hundred tokens, in order.
    pub fn visit(&self, batch: &Batch, visit: &mut Visitor) -> Result<()> {
        let (model @ (graph, _), run) = ((self.graph, self.weights), Run::new(self.graph, batch, None));
        let last = Value(graph.nodes.len() - 1);
        let Some(exit) = self.exit else {
            return run.backward(model, last, |y, _| Ok(self.loss.probe(y, 0, y.rows())), visit).map(drop);
        };
        let length = (LOGITS_AT_ONCE / graph[last].ty.width()).max(64);
        let through_head = |states: &Matrix, visit: &mut Visitor| {
            let part = |first: usize| {
                let run = Run::after(graph, batch, exit, states.slice(first..states.rows().min(first + length)));
                let found = run.backward(model, last, |y, _| Ok(self.loss.probe(y, first, states.rows())), visit)?;
                Ok(found.into_values().next())
            };
            let parts = (0..states.rows()).step_by(length).map(part).filter_map(Result::transpose);
            Ok(Matrix::stacked(states.columns(), parts.collect::<Result<_>>()?))
        };
        run.backward(model, graph[exit].inputs[0], through_head, visit).map(drop)
    }
}

impl Loss {
    /// For the answers from the `first` on, of `count` in all.
    fn probe(self, answers: &Matrix, first: usize, count: usize) -> Matrix {
        let size = match self {
            Self::Distance => math::dot(answers.values(), answers.values()).max(1e-20),
            _ => count as f32,
        };
        let (mut probe, size) = (answers.clone(), size.sqrt().recip());
        probe.update_rows(|index, row| {
            let (mut random, mut signs) =
                (ChaCha8Rng::seed_from_u64((count as u64) << 32 | (first + index) as u64), vec![size; row.len()]);
            for run in signs.chunks_mut(32) {
                let bits = random.next_u32();
                run.iter_mut().enumerate().for_each(|(bit, it)| *it = if bits >> bit & 1 == 0 { *it } else { -*it });
            }
            match self {
                // A sampled label has the same covariance, and far more noise.
                Self::Divergence => {
                    math::softmax(row, 1.0);
                    signs.iter_mut().zip(&*row).for_each(|(sign, chance)| *sign *= chance.sqrt());
                    let total = math::sum(&signs, |it| it);
                    row.iter_mut().zip(signs).for_each(|(chance, sign)| *chance = sign - *chance * total);
                }
                Self::Angle => {
                    let energy = math::dot(row, row).max(1e-20);
                    let along = math::dot(row, &signs) / energy;
                    row.iter_mut().zip(signs).for_each(|(y, sign)| *y = (sign - *y * along) / energy.sqrt());
                }
                Self::Distance => row.copy_from_slice(&signs),
            }
        });
        probe
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_foretells_the_loss_of_a_small_error() {
        let (answer, error) = ([2.0, -1.0, 0.5, 1.0], [0.03, 0.05, -0.04, 0.01]);
        let mut moved = answer;
        math::add_scaled(&mut moved, 1.0, &error);
        let cosine = math::dot(&answer, &moved) / (math::dot(&answer, &answer) * math::dot(&moved, &moved)).sqrt();
        let [p, q] = [answer, moved].map(|mut it| (math::softmax(&mut it, 1.0), it).1);
        let divergence: f32 = p.iter().zip(q).map(|(p, q)| p * (p / q).ln()).sum();
        for (loss, expected) in [(Loss::Divergence, divergence), (Loss::Angle, 1.0 - cosine)] {
            let probe = loss.probe(&Matrix::new(4, answer.repeat(2000)), 0, 2000);
            let foretold: f32 = probe.iter_rows().map(|it| math::dot(it, &error).powi(2) / 2.0).sum();
            assert!((foretold / expected - 1.0).abs() < 0.1, "{foretold} against {expected}");
        }
    }
}
