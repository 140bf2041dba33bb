//! Attention over whole texts, and a token at a time for sampling.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use half::bf16;
use rayon::prelude::*;

use super::each::Part;
use crate::error::Result;
use crate::ir::{Attention, AttentionMask, MASKED, Value, Weight};
use crate::math::{self, Factor, Matrix, View, multiply_into, vectorized};

/// The spans of `queries` take the spans of `keys` in turn. Each has a tensor that is `added` to its scores, or none has.
pub fn attend(
    shape: &Attention,
    [q, k, v]: [&Matrix; 3],
    [queries, keys]: [&[Range<usize>]; 2],
    added: &[Part],
) -> Matrix {
    let size = q.columns() / shape.heads;
    let text = |(index, queries): (usize, &Range<usize>)| {
        let mut mixed = Matrix::zeros(queries.len(), q.columns());
        let spans = [queries, &keys[index % keys.len()]];
        each_head(shape, [q, k, v], spans, added.get(index), |head, weights, [.., v]| {
            multiply_into(&mut mixed.values_mut()[head * size..], q.columns(), weights.view(), v);
        });
        mixed
    };
    Matrix::stacked(q.columns(), queries.par_iter().enumerate().map(text).collect::<Vec<_>>())
}

/// From the gradient of what [`attend`] gives, those of the queries, the keys and the values.
pub fn gradients(
    shape: &Attention,
    inputs @ [q, k, _]: [&Matrix; 3],
    [queries, keys]: [&[Range<usize>]; 2],
    added: &[Part],
    gradient: &Matrix,
) -> [Matrix; 3] {
    let (size, repeats) = (q.columns() / shape.heads, shape.heads / shape.key_heads);
    let text = |(index, queries): (usize, &Range<usize>)| {
        let spans @ [_, keys] = [queries, &keys[index % keys.len()]];
        // Those of keys and values are still apart for each head of queries.
        let mut found = [queries, keys, keys].map(|rows| Matrix::zeros(rows.len(), q.columns()));
        let mut scores = Matrix::zeros(queries.len(), keys.len());
        each_head(shape, inputs, spans, added.get(index), |head, weights, [q, k, v]| {
            let mixed = gradient.view().get(queries.clone(), head * size..(head + 1) * size);
            multiply_into(scores.values_mut(), keys.len(), mixed, v.transpose());
            scores
                .update_rows(|query, row| math::through_softmax(row, weights.row(query), (size as f32).sqrt().recip()));
            let factors = [(scores.view(), k), (scores.view().transpose(), q), (weights.view().transpose(), mixed)];
            for (found, (a, b)) in found.iter_mut().zip(factors) {
                multiply_into(&mut found.values_mut()[head * size..], size * shape.heads, a, b);
            }
        });
        found
    };
    let (mut of_queries, mut shared) = (Vec::new(), [(); 2].map(|()| Matrix::zeros(k.rows(), k.columns())));
    let texts: Vec<_> = queries.par_iter().enumerate().map(text).collect();
    for ([own, rest @ ..], keys) in texts.into_iter().zip(keys.iter().cycle()) {
        of_queries.push(own);
        for (total, found) in shared.iter_mut().zip(rest) {
            for (key, heads) in keys.clone().zip(found.iter_rows()) {
                for (head, part) in heads.chunks(size).enumerate() {
                    math::add_scaled(&mut total.row_mut(key)[head / repeats * size..], 1.0, part);
                }
            }
        }
    }
    let [of_keys, of_values] = shared;
    [Matrix::stacked(q.columns(), of_queries), of_keys, of_values]
}

/// Gives each head of one text how much each query attends to each key, and its queries, keys and values.
fn each_head(
    shape: &Attention,
    [q, k, v]: [&Matrix; 3],
    [queries, keys]: [&Range<usize>; 2],
    added: Option<&Part>,
    mut visit: impl FnMut(usize, &Matrix, [View; 3]),
) {
    let (size, repeats) = (q.columns() / shape.heads, shape.heads / shape.key_heads);
    let (scale, mut scores) = ((size as f32).sqrt().recip(), Matrix::zeros(queries.len(), keys.len()));
    for head in 0..shape.heads {
        let columns = |head: usize| head * size..(head + 1) * size;
        let [k, v] = [k, v].map(|x| x.view().get(keys.clone(), columns(head / repeats)));
        let q = q.view().get(queries.clone(), columns(head));
        multiply_into(scores.values_mut(), keys.len(), q, k.transpose());
        scores.update_rows(|query, row| {
            shape.bias.iter().for_each(|bias| math::add_scaled(row, scale.recip(), bias.row(head, query)));
            if let Some((shape, added)) = added {
                let added = &added[(head % shape[0] * shape[1] + query % shape[1]) * row.len()..];
                row.iter_mut().zip(added).for_each(|(score, added)| *score += added.max(MASKED) / scale);
            }
            let seen = seen(shape.mask, query, keys.len());
            math::softmax(&mut row[seen.clone()], scale);
            row[..seen.start].fill(0.0);
            row[seen.end..].fill(0.0);
        });
        visit(head, &scores, [q, k, v]);
    }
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
    /// For the first layers, each block of their weights, and the bytes of all those.
    held: BTreeMap<Value, Vec<Factor>>,
    bytes: usize,
}

/// In bf16, which is plenty for sampling and halves the largest thing that calibration holds.
struct Head {
    keys: Vec<bf16>,
    values: Vec<bf16>,
}

impl Cache {
    /// The most bytes of weights that are held from step to step. The others are read at each.
    pub const HELD_BYTES: usize = 400 << 20;

    /// For texts of up to `tokens` tokens.
    pub fn new(tokens: usize) -> Self {
        Self { tokens, heads: BTreeMap::new(), delayed: BTreeMap::new(), held: BTreeMap::new(), bytes: 0 }
    }

    pub(super) fn hold(&mut self, layer: Value, weight: &Weight) -> Result<Option<&[Factor]>> {
        if !self.held.contains_key(&layer)
            && self.bytes + size_of::<f32>() * weight.count() as usize <= Self::HELD_BYTES
        {
            let blocks = weight.blocks().into_par_iter().map(|rows| Ok(Factor::of(weight.read(rows)?.view())));
            let blocks: Vec<Factor> = blocks.collect::<Result<_>>()?;
            self.bytes += blocks.iter().map(Factor::bytes).sum::<usize>();
            self.held.insert(layer, blocks);
        }
        Ok(self.held.get(&layer).map(Vec::as_slice))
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
