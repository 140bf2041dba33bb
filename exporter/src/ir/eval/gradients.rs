//! From the gradient of one node's result, those of its inputs.

use std::ops::Range;

use super::run::Run;
use super::{attention, each, ops, tensor_gradients};
use crate::error::Result;
use crate::ir::{Activation, AttentionMask, Graph, Norm, Op, Pooling, Value, Weight, Weights};
use crate::math::{self, Matrix};

/// Whether a gradient can pass through the operation to the input at this `place`.
pub fn passes(op: &Op, place: usize) -> bool {
    match op {
        Op::Tensor(op) => tensor_gradients::passes(op),
        Op::Attention(_) => place < 3,
        Op::Conv { .. } | Op::Gather(_) | Op::Frames { .. } | Op::LogScale => false,
        _ => true,
    }
}

/// Whether [`of_inputs`] reads the input at this `place`.
pub fn reads(op: &Op, place: usize) -> bool {
    match op {
        Op::Add | Op::AddTable(_) | Op::Scale(_) | Op::Columns(_) | Op::Concatenate | Op::TokenShift(_) => false,
        Op::Rope { .. } => place > 0,
        _ => true,
    }
}

/// For the first inputs, in their order.
pub fn of_inputs(run: &Run, graph: &Graph, weights: &Weights, value: Value, mut g: Matrix) -> Result<Vec<Matrix>> {
    let (node, texts) = (&graph[value], &run.batch.texts);
    let (input, ty) = (|place: usize| &run[node.inputs[place]], |place: usize| &graph[node.inputs[place]].ty);
    let columns = |g: &Matrix, start, width| Matrix::from_fn(g.rows(), width, |row, at| g.row(row)[start + at]);
    match &node.op {
        Op::Linear { weight, .. } => g = linear(&g, &weights[*weight])?,
        Op::Norm(it) => norm(&mut g, input(0), it),
        Op::Activation(it) => ops::multiply(&mut g, &slopes(input(0), *it)),
        // Where the root is zero, so are the squares that it is taken of, and their slopes.
        Op::Sqrt => g.update_rows(|index, row| {
            row.iter_mut().zip(input(0).row(index)).for_each(|(g, x)| *g *= 0.5 / x.sqrt().max(1e-12));
        }),
        Op::Add | Op::Multiply => {
            let mut both = vec![g.clone(), g];
            if matches!(node.op, Op::Multiply) {
                both.iter_mut().zip([1, 0]).for_each(|(g, other)| ops::multiply(g, input(other)));
            }
            if ty(1).width() < node.ty.width() {
                both[1] = Matrix::from_fn(both[1].rows(), 1, |row, _| math::sum(both[1].row(row), |g| g));
            }
            return Ok(both);
        }
        Op::Scale(factors) => g.scale_columns(factors),
        &Op::Clamp { low, high } => g.update_rows(|index, row| {
            row.iter_mut().zip(input(0).row(index)).for_each(|(g, &x)| *g *= f32::from(low < x && x < high));
        }),
        Op::Rope { frequencies, head } => {
            ops::rope(&mut g, input(1), &Vec::from_iter(frequencies.iter().map(|it| -it)), *head);
        }
        Op::Attention(shape) => {
            let spans = [0, 1].map(|place| run.batch.spans(ty(place), input(place).rows(), &run.sizes));
            let added = (shape.mask == AttentionMask::Added).then(|| each::parts(input(3), ty(3), &run.sizes));
            let (inputs, spans) = ([0, 1, 2].map(input), [&spans[0][..], &spans[1]]);
            return Ok(attention::gradients(shape, inputs, spans, &added.unwrap_or_default(), &g).into());
        }
        Op::TokenShift(shift) => {
            let later = std::mem::replace(&mut g, Matrix::zeros(run.batch.tokens.len(), node.ty.width()));
            for row in texts.iter().flat_map(|text| text.start + shift.steps..text.end) {
                g.row_mut(row - shift.steps).copy_from_slice(later.row(row));
            }
        }
        Op::SplitHeads(heads) => g = attention::join_heads(&g, *heads),
        Op::JoinHeads(heads) => g = attention::split_heads(&g, *heads),
        Op::Pool(pooling) => {
            let (x, pooled) = (input(0), ops::pool(input(0), texts, *pooling));
            g = Matrix::from_fn(x.rows(), x.columns(), |row, column| {
                let text = texts.partition_point(|text| text.end <= row);
                let share = match pooling {
                    Pooling::First => f32::from(row == texts[text].start),
                    Pooling::Max => f32::from(x.row(row)[column] == pooled.row(text)[column]),
                    Pooling::Mean => (texts[text].len() as f32).recip(),
                    Pooling::RootMean => (texts[text].len() as f32).sqrt().recip(),
                };
                share * g.row(text)[column]
            });
        }
        Op::LastToken => g = scattered(&g, texts.iter().map(|text| text.end - 1), input(0).rows()),
        Op::EndRow(token) => g = scattered(&g, run.batch.ends(*token), input(0).rows()),
        Op::Concatenate => {
            let width = |place| ty(place).width();
            let part = |place| columns(&g, (0..place).map(width).sum(), width(place));
            return Ok((0..node.inputs.len()).map(part).collect());
        }
        Op::Columns(kept) => {
            let own = |row: usize, at: usize| if kept.contains(&at) { g.row(row)[at - kept.start] } else { 0.0 };
            g = Matrix::from_fn(g.rows(), ty(0).width(), own);
        }
        Op::Append(_) => g = columns(&g, 0, ty(0).width()),
        Op::Normalize => {
            let gain = vec![(g.columns() as f32).sqrt().recip(); g.columns()];
            norm(&mut g, input(0), &Norm { centred: false, gain, bias: None, epsilon: 1e-24 });
        }
        Op::Output | Op::AddTable(_) | Op::RowsFor(_) => {}
        Op::Tensor(op) => {
            let inputs = Vec::from_iter((0..node.inputs.len()).map(|place| (input(place), ty(place))));
            return Ok(tensor_gradients::of_inputs(op, &inputs, (&g, &node.ty), &run.sizes));
        }
        // These read only integers, or `passes` has ruled them out.
        Op::Input(..) | Op::WithSpecialTokens(_) | Op::Embedding(_) | Op::Indices(_) => return Ok(Vec::new()),
        Op::Positions | Op::PositionsAfterPadding(_) => return Ok(Vec::new()),
        Op::Conv { .. } | Op::Gather(_) | Op::Frames { .. } | Op::LogScale => return Ok(Vec::new()),
    }
    Ok(vec![g])
}

fn linear(g: &Matrix, weight: &Weight) -> Result<Matrix> {
    let part = |rows: Range<usize>| -> Result<Matrix> {
        Ok(math::quick_product(g.view().get(0..g.rows(), rows.clone()), weight.read(rows)?.view()))
    };
    let mut parts = weight.stretches().into_iter().map(part);
    let mut total = parts.next().unwrap_or_else(|| Ok(Matrix::zeros(g.rows(), weight.columns)))?;
    parts.try_for_each(|part| part.map(|part| total.add_scaled(1.0, &part)))?;
    Ok(total)
}

fn norm(g: &mut Matrix, x: &Matrix, norm: &Norm) {
    let length = norm.gain.len();
    let mean = |run: &[f32]| if norm.centred { math::sum(run, |x| x) / length as f32 } else { 0.0 };
    g.update_rows(|index, row| {
        for (g, x) in row.chunks_exact_mut(length).zip(x.row(index).chunks_exact(length)) {
            g.iter_mut().zip(&norm.gain).for_each(|(g, gain)| *g *= gain);
            let (centre, shared) = (mean(x), mean(g));
            g.iter_mut().for_each(|g| *g -= shared);
            let variance = math::sum(x, |x| (x - centre) * (x - centre)) / length as f32 + norm.epsilon;
            let (along, scale) = (math::dot(g, x) / length as f32 / variance, variance.sqrt().recip());
            g.iter_mut().zip(x).for_each(|(g, x)| *g = (*g - along * (x - centre)) * scale);
        }
    });
}

/// By a central difference, which is good to a thousandth and serves every function.
fn slopes(x: &Matrix, activation: Activation) -> Matrix {
    const STEP: f32 = 1.0 / 256.0;
    let [mut above, below] = [STEP, -STEP].map(|step| {
        let mut moved = x.clone();
        moved.update_values(|x| x + step);
        ops::activate(&mut moved, activation);
        moved
    });
    above.update_rows(|index, row| row.iter_mut().zip(below.row(index)).for_each(|(a, b)| *a = (*a - b) * 0.5 / STEP));
    above
}

/// The rows of `g` in these `places`, among zeros.
fn scattered(g: &Matrix, places: impl Iterator<Item = usize>, rows: usize) -> Matrix {
    let mut all = Matrix::zeros(rows, g.columns());
    places.zip(g.iter_rows()).for_each(|(place, row)| all.row_mut(place).copy_from_slice(row));
    all
}
