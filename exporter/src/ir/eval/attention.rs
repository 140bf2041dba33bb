//! Attention over whole texts, and a token at a time for sampling.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use half::bf16;
use rayon::prelude::*;

use super::each::Part;
use crate::ir::{Attention, AttentionMask, MASKED, Value};
use crate::math::{self, Matrix, multiply_into, vectorized};

/// The spans of `queries` take the spans of `keys` in turn. Each has a tensor that is `added` to its scores, or none has.
pub fn attend(
    shape: &Attention,
    [q, k, v]: [&Matrix; 3],
    [queries, keys]: [&[Range<usize>]; 2],
    added: &[Part],
) -> Matrix {
    let (size, repeats) = (q.columns() / shape.heads, shape.heads / shape.key_heads);
    let scale = (size as f32).sqrt().recip();
    let text = |(index, queries): (usize, &Range<usize>)| {
        let keys = &keys[index % keys.len()];
        let mut mixed = Matrix::zeros(queries.len(), q.columns());
        let mut scores = Matrix::zeros(queries.len(), keys.len());
        for head in 0..shape.heads {
            let columns = |head: usize| head * size..(head + 1) * size;
            let [k, v] = [k, v].map(|x| x.view().get(keys.clone(), columns(head / repeats)));
            let q = q.view().get(queries.clone(), columns(head));
            multiply_into(scores.values_mut(), keys.len(), q, k.transpose());
            scores.update_rows(|query, row| {
                shape.bias.iter().for_each(|bias| math::add_scaled(row, scale.recip(), bias.row(head, query)));
                if let Some((shape, added)) = added.get(index) {
                    let added = &added[(head % shape[0] * shape[1] + query % shape[1]) * row.len()..];
                    row.iter_mut().zip(added).for_each(|(score, added)| *score += added.max(MASKED) / scale);
                }
                let seen = seen(shape.mask, query, keys.len());
                math::softmax(&mut row[seen.clone()], scale);
                row[..seen.start].fill(0.0);
                row[seen.end..].fill(0.0);
            });
            multiply_into(&mut mixed.values_mut()[head * size..], size * shape.heads, scores.view(), v);
        }
        mixed
    };
    let mixed: Vec<Matrix> = queries.par_iter().enumerate().map(text).collect();
    Matrix::new(q.columns(), mixed.iter().map(Matrix::values).collect::<Vec<_>>().concat())
}

/// Which of `keys` keys a query sees.
fn seen(mask: AttentionMask, query: usize, keys: usize) -> Range<usize> {
    match mask {
        AttentionMask::Causal { window, .. } => {
            window.map_or(0, |window| (query + 1).saturating_sub(window))..query + 1
        }
        AttentionMask::None | AttentionMask::Added => 0..keys,
    }
}

pub fn split_heads(x: &Matrix, heads: usize) -> Matrix {
    let size = x.columns() / heads;
    let own = |row: usize, column: usize| if column / size == row % heads { x.row(row / heads)[column] } else { 0.0 };
    Matrix::from_fn(x.rows() * heads, x.columns(), own)
}

pub fn join_heads(x: &Matrix, heads: usize) -> Matrix {
    let size = x.columns() / heads;
    Matrix::from_fn(x.rows() / heads, x.columns(), |row, column| x.row(row * heads + column / size)[column])
}

/// The keys and values of texts that are being sampled: for each attention node, text and key head.
pub struct Cache {
    tokens: usize,
    heads: BTreeMap<Value, Vec<Head>>,
    /// For each node that looks back, the rows that it has yet to give.
    delayed: BTreeMap<Value, VecDeque<Matrix>>,
}

/// In bf16, which is plenty for sampling and halves the largest thing that calibration holds.
struct Head {
    keys: Vec<bf16>,
    values: Vec<bf16>,
}

impl Cache {
    /// For texts of up to `tokens` tokens.
    pub fn new(tokens: usize) -> Self {
        Self { tokens, heads: BTreeMap::new(), delayed: BTreeMap::new() }
    }

    pub(super) fn delay(&mut self, node: Value, x: &Matrix, steps: usize) -> Matrix {
        let waiting = self.delayed.entry(node).or_default();
        waiting.push_back(x.clone());
        let due = if waiting.len() > steps { waiting.pop_front() } else { None };
        due.unwrap_or_else(|| Matrix::zeros(x.rows(), x.columns()))
    }

    pub(super) fn attend(&mut self, node: Value, shape: &Attention, [q, k, v]: [&Matrix; 3]) -> Matrix {
        let (size, repeats) = (q.columns() / shape.heads, shape.heads / shape.key_heads);
        let room = || Vec::with_capacity(self.tokens * size);
        let empty = || (0..q.rows() * shape.key_heads).map(|_| Head { keys: room(), values: room() }).collect();
        let heads = self.heads.entry(node).or_insert_with(empty);

        let mut mixed = q.clone();
        let work = heads.par_iter_mut().zip(mixed.values_mut().par_chunks_mut(repeats * size)).enumerate();
        work.for_each_init(Vec::new, |widened, (index, (head, queries))| {
            head.keys.extend(k.values()[index * size..][..size].iter().copied().map(bf16::from_f32));
            head.values.extend(v.values()[index * size..][..size].iter().copied().map(bf16::from_f32));
            vectorized!(head.replace_with_mixtures(queries, size, shape.mask, widened));
        });
        mixed
    }
}

impl Head {
    #[inline(always)]
    fn replace_with_mixtures(&self, queries: &mut [f32], size: usize, mask: AttentionMask, widened: &mut Vec<f32>) {
        let count = self.keys.len() / size;
        let first = seen(mask, count - 1, count).start * size;
        widened.clear();
        widened.extend(self.keys[first..].iter().copied().map(math::widen));
        widened.extend(self.values[first..].iter().copied().map(math::widen));
        let (keys, values) = widened.split_at(self.keys.len() - first);
        let mut weights = vec![0.0; keys.len() / size];
        for query in queries.chunks_exact_mut(size) {
            for (weight, key) in weights.iter_mut().zip(keys.chunks_exact(size)) {
                *weight = math::dot(query, key);
            }
            math::softmax(&mut weights, (size as f32).sqrt().recip());
            query.fill(0.0);
            for (&weight, value) in weights.iter().zip(values.chunks_exact(size)) {
                math::add_scaled(query, weight, value);
            }
        }
    }
}
