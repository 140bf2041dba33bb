//! Keeps track of where each tensor lives, and cuts the method into delegates only where it must.
//!
//! Nodes gather in the open delegate. A CPU kernel runs before that delegate unless it reads one of
//! the delegate's results; only then, or at the backend's wish, is the delegate closed and another opened.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_formats::pte::write::{Element, Extent, Method, Slot};

use super::Store;
use super::backend::{Argument, Backend, Member, Tensor, extents};
use crate::ir::{Dim, Graph, Node, Symbol, Value};

struct Entry<Kind> {
    kind: Kind,
    shape: Vec<Extent>,
    /// The delegate that computes it, if any does.
    maker: Option<usize>,
    /// Its place in the method, if anything outside its maker can see it.
    slot: Option<Slot>,
}

enum Step<Node> {
    Kernel(&'static str, Vec<Slot>),
    Delegate(Vec<Node>, BTreeSet<Tensor>),
    Repeat { first: usize, done: Slot },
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
    /// With zeros after each row, up to this width.
    Padded(Tensor, usize),
    /// On the levels that calibration gave it.
    Bytes(Value),
    /// With the dimensions that a backend's operator expects.
    Rearranged(Tensor),
    /// The queries, keys and values of this attention, in one tensor.
    Projections(Value),
    /// With a matrix for each head, and whether those are transposed.
    ByHead(Tensor, bool),
    /// In a buffer or else a texture, packed along this axis.
    Held(Tensor, bool, usize),
    /// As a tensor, for a delegate.
    Size(Dim),
    Ones,
    DistanceBias,
    /// The first of these positions, once they are known to lie inside a cache.
    CheckedStart(Tensor),
    /// The first position that a call sees through a window of this length.
    WindowStart(usize),
    /// The position after a call's last token.
    End,
    /// For these positions, each repeated so often, through this window.
    CausalBias(Tensor, usize, Option<usize>),
    /// What a cache holds of this tensor. The number tells its heads or its windows apart.
    Cached(Tensor, usize),
    /// A function of the rotary angles at these positions, with the bits of their frequencies.
    Rotary(&'static str, Tensor, Vec<u32>),
}

/// A loop around all the calls of a method.
#[derive(Clone, Copy)]
pub struct Chunks {
    pub first_call: usize,
    /// The chunk's first token, and the one after its last, as places in the input.
    pub span: [Slot; 2],
    /// Whether the chunk is the last.
    pub is_last: Option<Slot>,
}

pub struct Lowering<'a, 'b, B: Backend> {
    pub backend: &'a mut B,
    pub method: Method,
    pub store: &'a mut Store<'b>,
    pub graph: &'a Graph,
    pub chunks: Option<Chunks>,
    /// By tensor of positions.
    pub spans: BTreeMap<Tensor, Span>,
    /// For each symbol, a tensor and an axis whose size shows it, and that size.
    pub symbols: BTreeMap<Symbol, (Tensor, usize, Dim)>,
    /// The sizes that have been computed.
    pub sizes: BTreeMap<Dim, Slot>,
    shared: BTreeMap<Shared, Tensor>,
    entries: Vec<Entry<B::Kind>>,
    steps: Vec<Step<B::Node>>,
    /// Of the open delegate: its nodes, and the tensors that they read or write.
    pub open_nodes: Vec<B::Node>,
    open_tensors: BTreeSet<Tensor>,
    /// The number of the open delegate.
    closed: usize,
}

impl<'a, 'b, B: Backend> Lowering<'a, 'b, B> {
    pub fn new(backend: &'a mut B, graph: &'a Graph, store: &'a mut Store<'b>) -> Self {
        let (method, (chunks, symbols, sizes)) = (Method::new(graph.name), Default::default());
        let (spans, shared, entries, steps, open_nodes, open_tensors, closed) = Default::default();
        Self {
            backend,
            method,
            store,
            graph,
            chunks,
            spans,
            symbols,
            sizes,
            shared,
            entries,
            steps,
            open_nodes,
            open_tensors,
            closed,
        }
    }

    pub fn once(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        let tensor = self.made(&key).unwrap_or_else(|| make(self));
        self.shared.insert(key, tensor);
        tensor
    }

    /// What [`Self::once`] has made.
    pub fn made(&self, key: &Shared) -> Option<Tensor> {
        self.shared.get(key).copied()
    }

    /// For what cannot leave the delegate that made it, such as rounded activations.
    pub fn once_in_delegate(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        if self.made(&key).is_some_and(|made| !self.in_open_delegate(made)) {
            self.shared.remove(&key);
        }
        self.once(key, make)
    }

    pub fn float(&mut self, integers: Tensor) -> Tensor {
        self.once(Shared::Float(integers), |this| this.cast(integers, Element::F32))
    }

    /// The shape of a node's result, for one chunk.
    pub fn shape_of(&self, node: &Node) -> Vec<Extent> {
        extents(&node.ty.shape, self.graph.chunk)
    }

    pub fn shape(&self, tensor: Tensor) -> Vec<Extent> {
        self.entries[tensor.0 as usize].shape.clone()
    }

    pub fn width(&self, tensor: Tensor) -> usize {
        self.entries[tensor.0 as usize].shape.last().map_or(1, |extent| extent.bound())
    }

    pub fn kind(&self, tensor: Tensor) -> B::Kind {
        self.entries[tensor.0 as usize].kind
    }

    /// A tensor of the method. Delegates can take it as an input if it holds floats.
    pub fn outside(&mut self, shape: &[Extent], slot: Slot) -> Tensor {
        self.declare(B::FLOAT, shape, None, Some(slot))
    }

    /// The same tensor of the method, for delegates to take in as another kind.
    pub fn taken_as(&mut self, kind: B::Kind, tensor: Tensor) -> Tensor {
        let (shape, slot) = (self.shape(tensor), self.slot(tensor));
        self.declare(kind, &shape, None, Some(slot))
    }

    /// A tensor that nothing computes, and that each delegate that names it holds for itself.
    pub fn held(&mut self, kind: B::Kind, shape: &[Extent]) -> Tensor {
        self.declare(kind, shape, None, None)
    }

    /// A result of the node that is pushed next.
    pub fn result(&mut self, kind: B::Kind, shape: &[Extent]) -> Tensor {
        self.declare(kind, shape, Some(self.closed), None)
    }

    /// Adds a node, which reads or writes `tensors`, to the open delegate.
    pub fn push(&mut self, node: B::Node, tensors: &[Tensor]) {
        for &tensor in tensors {
            if self.entries[tensor.0 as usize].maker.is_some_and(|maker| maker != self.closed) {
                self.slot(tensor);
            }
        }
        self.open_tensors.extend(tensors);
        self.open_nodes.push(node);
    }

    /// Makes a tensor visible to the calls that follow.
    pub fn slot(&mut self, tensor: Tensor) -> Slot {
        if self.in_open_delegate(tensor) {
            self.close();
        }
        self.expose(tensor)
    }

    /// Makes a tensor one of its delegate's results, without ending that delegate.
    pub fn expose(&mut self, tensor: Tensor) -> Slot {
        let Entry { slot, shape, kind, .. } = &mut self.entries[tensor.0 as usize];
        *slot.get_or_insert_with(|| self.method.tensor(B::element(*kind), shape))
    }

    /// Whether it is an argument, a constant or the result of a kernel.
    pub fn is_outside(&self, tensor: Tensor) -> bool {
        self.entries[tensor.0 as usize].maker.is_none()
    }

    pub fn in_open_delegate(&self, tensor: Tensor) -> bool {
        self.entries[tensor.0 as usize].maker == Some(self.closed)
    }

    pub fn close(&mut self) {
        self.steps.push(Step::Delegate(std::mem::take(&mut self.open_nodes), std::mem::take(&mut self.open_tensors)));
        self.closed += 1;
    }

    pub fn kernel(&mut self, name: &'static str, arguments: Vec<Slot>) {
        self.steps.push(Step::Kernel(name, arguments));
    }

    /// How many calls there are before the open delegate.
    pub fn calls(&self) -> usize {
        self.method.calls() + self.steps.len()
    }

    /// See [`Method::repeat`].
    pub fn repeat(&mut self, first: usize, done: Slot) {
        self.steps.push(Step::Repeat { first, done });
    }

    pub fn finish(mut self) -> Method {
        self.make_calls();
        self.method
    }

    /// Lets another backend go on with the method. It can read the tensors that have a slot, which keep their numbers.
    pub fn hand_over<'c, Next: Backend>(mut self, next: &'c mut Next) -> Lowering<'c, 'b, Next>
    where
        'a: 'c,
    {
        self.make_calls();
        let Self { method, store, graph, chunks, spans, symbols, sizes, entries, .. } = self;
        let outside = |Entry { shape, slot, .. }: Entry<B::Kind>| Entry { kind: Next::FLOAT, shape, maker: None, slot };
        let entries = entries.into_iter().map(outside).collect();
        Lowering { method, chunks, spans, symbols, sizes, entries, ..Lowering::new(next, graph, store) }
    }

    fn make_calls(&mut self) {
        let mut number = 0;
        for step in std::mem::take(&mut self.steps) {
            match step {
                Step::Kernel(name, arguments) => self.method.call_kernel(name, arguments),
                Step::Repeat { first, done } => self.method.repeat(first, done),
                Step::Delegate(nodes, tensors) => {
                    self.call_delegate(number, nodes, tensors);
                    number += 1;
                }
            }
        }
    }

    fn declare(&mut self, kind: B::Kind, shape: &[Extent], maker: Option<usize>, slot: Option<Slot>) -> Tensor {
        self.entries.push(Entry { kind, shape: shape.to_vec(), maker, slot });
        Tensor(self.entries.len() as u32 - 1)
    }

    /// Only now is it known which of a delegate's results are read from outside.
    fn call_delegate(&mut self, number: usize, nodes: Vec<B::Node>, tensors: BTreeSet<Tensor>) {
        let (mut members, mut arguments) = (Vec::new(), Vec::new());
        let entries = tensors.iter().map(|&tensor| (tensor, &self.entries[tensor.0 as usize]));
        let (made, read): (Vec<_>, Vec<_>) = entries.partition(|(_, entry)| entry.maker == Some(number));
        for (tensor, entry) in read.into_iter().chain(made) {
            let argument = entry.slot.map(|slot| {
                arguments.push(slot);
                Argument { position: arguments.len() as u32 - 1, is_output: entry.maker == Some(number) }
            });
            members.push(Member { tensor, kind: entry.kind, shape: &entry.shape, argument });
        }
        let delegate = self.backend.delegate(nodes, &members);
        self.method.call_delegate(delegate, arguments);
    }
}
