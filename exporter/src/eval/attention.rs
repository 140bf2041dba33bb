//! Attention over whole texts, and a token at a time for sampling.

use std::collections::BTreeMap;
use std::ops::Range;

use half::bf16;
use rayon::prelude::*;

use crate::graph::{Attention, Sight, Value};
use crate::math::{self, Matrix, multiply_into, vectorized};

pub fn attend(shape: &Attention, [q, k, v]: [&Matrix; 3], texts: &[Range<usize>]) -> Matrix {
    let (size, repeats) = (q.columns() / shape.heads, shape.heads / shape.key_heads);
    let scale = (size as f32).sqrt().recip();
    let text = |tokens: &Range<usize>| {
        let mut mixed = Matrix::zeros(tokens.len(), q.columns());
        let mut scores = Matrix::zeros(tokens.len(), tokens.len());
        for head in 0..shape.heads {
            let columns = |head: usize| head * size..(head + 1) * size;
            let [k, v] = [k, v].map(|x| x.view().get(tokens.clone(), columns(head / repeats)));
            multiply_into(scores.view_mut(), q.view().get(tokens.clone(), columns(head)), k.transpose());
            scores.update_rows(|index, row| {
                let (seen, unseen) =
                    row.split_at_mut(if shape.sight == Sight::AllButPadding { tokens.len() } else { index + 1 });
                math::softmax(seen, scale);
                unseen.fill(0.0);
            });
            multiply_into(mixed.view_mut().get_mut(.., columns(head)), scores.view(), v);
        }
        mixed
    };
    let mixed: Vec<Matrix> = texts.par_iter().map(text).collect();
    Matrix::new(q.columns(), mixed.iter().map(Matrix::values).collect::<Vec<_>>().concat())
}

/// The keys and values of texts that are being sampled: for each attention node, text and key head.
pub struct Cache {
    tokens: usize,
    heads: BTreeMap<Value, Vec<Head>>,
}

/// In bf16, which is plenty for sampling and halves the largest thing that calibration holds.
struct Head {
    keys: Vec<bf16>,
    values: Vec<bf16>,
}

impl Cache {
    /// For texts of up to `tokens` tokens.
    pub fn new(tokens: usize) -> Self {
        Self { tokens, heads: BTreeMap::new() }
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
            vectorized(
                #[inline(always)]
                || head.replace_with_mixtures(queries, size, widened),
            );
        });
        mixed
    }
}

impl Head {
    #[inline(always)]
    fn replace_with_mixtures(&self, queries: &mut [f32], size: usize, widened: &mut Vec<f32>) {
        widened.clear();
        widened.extend(self.keys.iter().copied().map(math::widen));
        widened.extend(self.values.iter().copied().map(math::widen));
        let (keys, values) = widened.split_at(self.keys.len());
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
