//! All that depends on the tokens' positions: the caches, attention over them, and rotary positions.
//!
//! A cache is an input and an output of one name. It keeps every token, so that the runtime may go back to any.

use std::collections::BTreeMap;

use modelcut_formats::litert::write::{Element, Operator, Tensor};

use super::tensors::Tensors;
use crate::ir::MASKED;

/// What is made once for a signature.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    Cache(Tensor),
    /// For a cache whose tokens lie along this axis.
    Starts(usize),
    /// With a window, and for so many query heads to a key head.
    Mask(Option<usize>, usize),
    /// The cosines or the sines, for these frequencies as bits.
    Turns(bool, Vec<u32>),
}

/// The tokens of one call, and those before them. A call that is not full is filled up with tokens at position 0.
pub struct Past {
    pub positions: Tensor,
    /// The runtime's, which is added to the scores.
    mask: Tensor,
    /// The positions as a column of floats.
    places: Tensor,
    tokens: usize,
    capacity: usize,
    /// How many caches there are of each letter.
    caches: BTreeMap<char, usize>,
    made: BTreeMap<Shared, Tensor>,
}

impl Past {
    pub fn new(t: &mut Tensors, tokens: usize, capacity: usize) -> Self {
        let positions = t.signature.input("input_pos", Element::I32, &[tokens]);
        let mask = t.signature.input("mask", Element::F32, &[1, 1, tokens, capacity]);
        let column = t.reshape(positions, &[1, 1, tokens, 1]);
        let places = t.cast(column, Element::F32);
        Self { positions, mask, places, tokens, capacity, caches: BTreeMap::new(), made: BTreeMap::new() }
    }

    /// The query heads that share keys become extra rows of one product, so that no cache is repeated.
    pub fn attend(
        &mut self,
        t: &mut Tensors,
        [q, k, v]: [Tensor; 3],
        [heads, key_heads]: [usize; 2],
        window: Option<usize>,
    ) -> Tensor {
        let (shape, size, repeats) = (t.shape(q), t.shape(q)[2] / heads, heads / key_heads);
        let by_head = |t: &mut Tensors, x: Tensor, order| {
            let x = t.in_heads(x, size);
            t.transpose(x, order)
        };
        let k = self.cached(t, ('k', 2), k, |t| by_head(t, k, [0, 2, 1, 3]));
        let v = self.cached(t, ('v', 3), v, |t| by_head(t, v, [0, 2, 3, 1]));
        let q = t.scale(q, &[(size as f32).sqrt().recip()]);
        let q = by_head(t, q, [0, 2, 1, 3]);
        let q = t.reshape(q, &[1, key_heads, repeats * self.tokens, size]);
        let (scores, mask) = (self.times(t, q, k), self.mask(t, window, repeats));
        let scores = t.each(Operator::Add, &[scores, mask]);
        let weights = t.each(Operator::Softmax, &[scores]);
        let mixed = self.times(t, weights, v);
        let mixed = t.reshape(mixed, &[1, heads, self.tokens, size]);
        let mixed = t.transpose(mixed, [0, 2, 1, 3]);
        t.reshape(mixed, &shape)
    }

    /// For each token, the row of `x` that lies so many `steps` before it, or zeros if none does.
    pub fn earlier(&mut self, t: &mut Tensors, x: Tensor, steps: usize) -> Tensor {
        let shape = t.shape(x);
        let cache = self.cached(t, ('c', 2), x, |t| t.reshape(x, &[1, 1, shape[1], shape[2]]));
        let places = t.with(Operator::Sub, self.places, &[steps as f32]);
        let from_start = t.each(Operator::Relu, &[places]);
        let indices = t.cast(from_start, Element::I32);
        let indices = t.reshape(indices, &[self.tokens]);
        let rows = t.signature.apply(
            Operator::Gather { axis: 2 },
            &[cache, indices],
            Element::F32,
            &[1, 1, shape[1], shape[2]],
        );
        let is_there = t.with(Operator::Add, places, &[1.0]);
        let is_there = t.with(Operator::Minimum, is_there, &[1.0]);
        let is_there = t.each(Operator::Relu, &[is_there]);
        let rows = t.each(Operator::Mul, &[rows, is_there]);
        t.reshape(rows, &shape)
    }

    /// `x * cos + swapped(x) * sin`. The first half's angles are negated, which gives `sin` its sign there.
    pub fn rope(&mut self, t: &mut Tensors, x: Tensor, frequencies: &[f32], head: usize) -> Tensor {
        let mut signed = Vec::from_iter(frequencies.iter().map(|it| -it).chain(frequencies.iter().copied()));
        // The rest of a head turns by no angle.
        signed.resize(head, 0.0);
        let [cos, sin] = [Operator::Cos, Operator::Sin].map(|function| {
            let key = Shared::Turns(matches!(function, Operator::Sin), bytemuck::cast_slice(&signed).to_vec());
            self.once(key, |this| {
                let angles = t.spread(this.places, &signed, &vec![0.0; head]);
                let turns = t.each(function, &[angles]);
                t.reshape(turns, &[1, this.tokens, 1, head])
            })
        });
        let (heads, half) = (t.in_heads(x, head), frequencies.len());
        let runs = [half..2 * half, 0..half, 2 * half..head].into_iter().filter(|run| !run.is_empty());
        let runs = Vec::from_iter(runs.map(|run| t.slice(heads, 3, run)));
        let swapped = t.concatenate(&runs, 3);
        let parts = [[heads, cos], [swapped, sin]].map(|factors| t.each(Operator::Mul, &factors));
        let sum = t.each(Operator::Add, &parts);
        t.reshape(sum, &t.shape(x))
    }

    /// The cache of `x`, with this call's tokens in it. `arrange` gives those, along the `axis`.
    fn cached(
        &mut self,
        t: &mut Tensors,
        (letter, axis): (char, usize),
        x: Tensor,
        arrange: impl FnOnce(&mut Tensors) -> Tensor,
    ) -> Tensor {
        self.once(Shared::Cache(x), |this| {
            let (new, count) = (arrange(t), this.caches.entry(letter).or_default());
            let (name, mut shape) = (format!("kv_cache_{letter}_{count}"), t.shape(new));
            (*count, shape[axis]) = (*count + 1, this.capacity);
            let starts = this.once(Shared::Starts(axis), |this| {
                let parts = [t.ints(&vec![0; axis]), t.slice(this.positions, 0, 0..1), t.ints(&[0])];
                t.concatenate(&parts[..5 - axis], 0)
            });
            let cache = t.signature.input(&name, Element::F32, &shape);
            let cache = t.signature.apply(Operator::DynamicUpdateSlice, &[cache, new, starts], Element::F32, &shape);
            t.signature.output(&name, cache);
            cache
        })
    }

    /// `rows` times the transpose of a `cache`. The CPU packs the second factor at every call, which for one token
    /// takes longer than the product, so there the cache goes first.
    fn times(&self, t: &mut Tensors, rows: Tensor, cache: Tensor) -> Tensor {
        if self.tokens > 1 {
            return t.matmul(rows, cache);
        }
        let product = t.matmul(cache, rows);
        t.transpose(product, [0, 1, 3, 2])
    }

    /// The runtime's own mask for a window is laid out for a ring buffer, so the window is computed here.
    fn mask(&mut self, t: &mut Tensors, window: Option<usize>, repeats: usize) -> Tensor {
        self.once(Shared::Mask(window, repeats), |this| {
            let mask = window.map_or(this.mask, |window| {
                let latest_seeing = Vec::from_iter((0..this.capacity).map(|key| -((key + window - 1) as f32)));
                let beyond = t.spread(this.places, &vec![1.0; this.capacity], &latest_seeing);
                let beyond = t.each(Operator::Relu, &[beyond]);
                let hidden = t.scale(beyond, &[MASKED]);
                t.each(Operator::Add, &[this.mask, hidden])
            });
            t.concatenate(&vec![mask; if this.tokens == 1 { 1 } else { repeats }], 2)
        })
    }

    fn once(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        let tensor = self.made.get(&key).copied().unwrap_or_else(|| make(self));
        *self.made.entry(key).or_insert(tensor)
    }
}
