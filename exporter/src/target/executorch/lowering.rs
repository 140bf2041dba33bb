//! What lowering keeps track of for any backend.

use std::collections::BTreeMap;

use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};
use modelcut_formats::pte::write::{Element, Method, Slot};

use super::chunks::Chunks;
use super::emitter::{Backend, Emitter, Tensor};
use super::store::Store;
use crate::ir::{Graph, Node, Rows};

pub struct Lowering<'a, 'b, B: Backend> {
    pub e: Emitter<'a, 'b, B>,
    /// As the nodes see them, and as the caller gives them.
    pub tokens: Extent,
    pub given_tokens: Extent,
    pub chunks: Option<Chunks>,
    /// By tensor of positions.
    pub spans: BTreeMap<Tensor, Span>,
    shared: BTreeMap<Shared, Tensor>,
}

#[derive(Clone, Copy)]
pub struct Span {
    /// The method's argument that holds the first position, unless that is always 0.
    pub start: Option<Tensor>,
    /// The position after the last.
    pub end: Slot,
}

/// What several operations need, and is computed once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shared {
    Quantized(Tensor),
    Float(Tensor),
    /// With the dimensions that a backend's operator expects.
    Rearranged(Tensor),
    /// With a matrix for each head, and whether those are transposed.
    ByHead(Tensor, bool),
    Ones,
    DistanceBias,
    /// The first of these positions, once they are known to lie inside a cache.
    CheckedStart(Tensor),
    /// The first position that a call sees through a window of this length.
    WindowStart(usize),
    /// The position after a call's last token.
    End,
    CausalBias {
        positions: Tensor,
        repeats: usize,
        window: Option<usize>,
    },
    /// What a cache holds of this tensor. The number tells its heads or its windows apart.
    Cached(Tensor, usize),
    /// A function of the rotary angles at these positions, with the bits of their frequencies.
    Rotary(&'static str, Tensor, Vec<u32>),
}

impl<'a, 'b, B: Backend> Lowering<'a, 'b, B> {
    pub fn new(backend: B, graph: &Graph, store: &'a mut Store<'b>) -> Self {
        let mut e = Emitter::new(backend, graph.name, store);
        let (tokens, given_tokens) = (UpTo(graph.max_tokens), UpTo(graph.longest_input));
        let chunks = (tokens != given_tokens).then(|| Chunks::begin(&mut e, graph.max_tokens));
        Self { e, tokens, given_tokens, chunks, spans: BTreeMap::new(), shared: BTreeMap::new() }
    }

    pub fn finish(mut self, result: Tensor) -> (Method, B) {
        let result = self.e.slot(result);
        self.chunks.into_iter().for_each(|chunks| chunks.end(&mut self.e));
        self.e.finish(result)
    }

    pub fn once(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        if let Some(&tensor) = self.shared.get(&key) {
            return tensor;
        }
        let tensor = make(self);
        self.shared.insert(key, tensor);
        tensor
    }

    pub fn has(&self, key: &Shared) -> bool {
        self.shared.contains_key(key)
    }

    /// What [`Self::once`] has made.
    pub fn made(&self, key: &Shared) -> Tensor {
        self.shared[key]
    }

    /// For what cannot leave the delegate that made it, such as rounded activations.
    pub fn once_in_delegate(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        if self.shared.get(&key).is_some_and(|&made| !self.e.in_open_delegate(made)) {
            self.shared.remove(&key);
        }
        self.once(key, make)
    }

    pub fn float(&mut self, integers: Tensor) -> Tensor {
        self.once(Shared::Float(integers), |this| this.e.cast(integers, Element::F32))
    }

    /// The shape of a node's result.
    pub fn shape_of(&self, node: &Node) -> Vec<Extent> {
        match node.rows {
            Rows::One => vec![Fixed(1), Fixed(node.width)],
            Rows::PerToken(each) => vec![Fixed(1), UpTo(self.tokens.bound() * each), Fixed(node.width)],
            Rows::Fixed(rows) => vec![Fixed(1), Fixed(rows), Fixed(node.width)],
        }
    }
}
