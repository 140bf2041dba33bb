//! What lowering keeps track of for any backend, and the operations that always run on the CPU.

use std::collections::BTreeMap;

use modelcut_artifacts::pte::write::Extent::{self, Fixed, UpTo};
use modelcut_artifacts::pte::write::{Element, Slot};

use super::emitter::{Backend, Emitter, Tensor};
use super::store::Store;
use crate::graph::{Graph, Port, WeightId};

/// Added to a score to hide a token. It is finite, so a row that is all hidden gives no NaN.
pub const HIDDEN: f32 = -1e9;

pub struct Lowering<'a, 'b, B: Backend> {
    pub e: Emitter<'a, 'b, B>,
    pub tokens: Extent,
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
    PaddingBias(Tensor),
    /// The first of these positions, once they are known to lie inside a cache.
    CheckedStart(Tensor),
    CausalBias {
        positions: Tensor,
        repeats: usize,
    },
    /// A function of the rotary angles at these positions, with the bits of their frequencies.
    Rotary(&'static str, Tensor, Vec<u32>),
}

impl<'a, 'b, B: Backend> Lowering<'a, 'b, B> {
    pub fn new(backend: B, graph: &Graph, store: &'a mut Store<'b>) -> Self {
        let e = Emitter::new(backend, graph.name, store);
        Self { e, tokens: UpTo(graph.max_tokens), spans: BTreeMap::new(), shared: BTreeMap::new() }
    }

    pub fn once(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        if let Some(&tensor) = self.shared.get(&key) {
            return tensor;
        }
        let tensor = make(self);
        self.shared.insert(key, tensor);
        tensor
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

    pub fn input(&mut self, port: Port) -> Tensor {
        let shape = if port == Port::Start { vec![Fixed(1)] } else { vec![Fixed(1), self.tokens] };
        let slot = self.e.method.tensor(Element::I64, &shape);
        self.e.method.input(slot);
        self.e.outside(&shape, slot)
    }

    pub fn positions(&mut self, tokens: Tensor, start: Option<Tensor>) -> Tensor {
        let (first, count) = (start, self.e.size(tokens, 1));
        let (start, end) = match start.map(|start| self.e.item(start)) {
            Some(start) => (start, self.e.int_sum(start, count)),
            None => (self.e.method.int(0), count),
        };
        let positions = self.e.range(start, end, Element::I64, self.tokens);
        self.spans.insert(positions, Span { start: first, end });
        positions
    }

    pub fn positions_after_padding(&mut self, tokens: Tensor, padding: u32) -> Tensor {
        let e = &mut self.e;
        let (padding, one, same_type) = (e.method.int(padding.into()), e.method.int(1), e.method.none());
        let real = e.map("aten::ne.Scalar_out", tokens, &[padding], Element::Bool);
        let real = e.cast(real, Element::I64);
        let counted = e.map("aten::cumsum.out", real, &[one, same_type], Element::I64);
        let real = e.slot(real);
        let skipping = e.map("aten::mul.out", counted, &[real], Element::I64);
        e.map("aten::add.Scalar_out", skipping, &[padding, one], Element::I64)
    }

    pub fn embedding(&mut self, table: WeightId, ids: Tensor) -> Tensor {
        let table = self.e.store.place(table);
        self.e.look_up(table, ids)
    }

    /// The cosines and sines of each position times each frequency, `[n, 1, frequencies]`.
    /// The CPU's stay accurate for angles in the thousands.
    pub fn rotary(&mut self, positions: Tensor, frequencies: &[f32]) -> [Tensor; 2] {
        ["aten::cos.out", "aten::sin.out"].map(|function| {
            self.once(Shared::Rotary(function, positions, bytemuck::cast_slice(frequencies).to_vec()), |this| {
                let (positions, frequencies) = (this.float(positions), this.e.floats(frequencies));
                let angles = this.e.outer_product(positions, frequencies);
                this.e.map(function, angles, &[], Element::F32)
            })
        })
    }
}
