//! Keeps track of where each tensor lives, and cuts the method into delegates only where it must.
//!
//! Nodes gather in the open delegate. A CPU kernel runs before that delegate unless it reads one of
//! the delegate's results; only then, or at the backend's wish, is the delegate closed and another opened.

use std::collections::BTreeSet;

use modelcut_formats::pte::write::{Delegate, Element, Extent, Method, Slot};

use super::store::Store;

/// What the emitter must know of a backend.
pub trait Backend {
    type Delegate: Delegate + 'static;
    type Node;
    /// How a delegate holds a tensor.
    type Kind: Copy;
    /// The kind of a tensor of floats that comes from outside.
    const FLOAT: Self::Kind;

    /// What the method holds a tensor in while it passes from one delegate to another.
    fn element(_kind: Self::Kind) -> Element {
        Element::F32
    }

    /// Those of the `tensors` that are arguments come in the order of the arguments.
    fn delegate(&mut self, nodes: Vec<Self::Node>, tensors: &[Member<Self::Kind>]) -> Self::Delegate;
}

/// A tensor as one delegate sees it.
pub struct Member<'a, Kind> {
    pub tensor: Tensor,
    pub kind: Kind,
    pub shape: &'a [Extent],
    pub argument: Option<Argument>,
}

/// A tensor's place among a delegate's arguments.
#[derive(Clone, Copy)]
pub struct Argument {
    pub position: u32,
    pub is_output: bool,
}

/// Its number is unique in the method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tensor(pub u32);

struct Entry<Kind> {
    kind: Kind,
    shape: Vec<Extent>,
    /// The delegate that computes it, if any does.
    maker: Option<usize>,
    /// Its place in the method, if anything outside its maker can see it.
    slot: Option<Slot>,
}

struct Partition<Node> {
    nodes: Vec<Node>,
    tensors: BTreeSet<Tensor>,
}

impl<Node> Partition<Node> {
    const EMPTY: Self = Self { nodes: Vec::new(), tensors: BTreeSet::new() };
}

enum Step<Node> {
    Kernel(&'static str, Vec<Slot>),
    Delegate(Partition<Node>),
    Repeat { first: usize, done: Slot },
}

pub struct Emitter<'a, 'b, B: Backend> {
    pub backend: B,
    pub method: Method,
    pub store: &'a mut Store<'b>,
    entries: Vec<Entry<B::Kind>>,
    steps: Vec<Step<B::Node>>,
    open: Partition<B::Node>,
    /// The number of the open delegate.
    closed: usize,
}

impl<'a, 'b, B: Backend> Emitter<'a, 'b, B> {
    pub fn new(backend: B, name: &str, store: &'a mut Store<'b>) -> Self {
        let method = Method::new(name);
        Self { backend, method, store, entries: Vec::new(), steps: Vec::new(), open: Partition::EMPTY, closed: 0 }
    }

    pub fn shape(&self, tensor: Tensor) -> Vec<Extent> {
        self.entries[tensor.0 as usize].shape.clone()
    }

    pub fn width(&self, tensor: Tensor) -> usize {
        self.shape(tensor).last().map_or(1, |extent| extent.bound())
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
        self.open.tensors.extend(tensors);
        self.open.nodes.push(node);
    }

    /// Makes a tensor visible to the calls that follow.
    pub fn slot(&mut self, tensor: Tensor) -> Slot {
        if self.in_open_delegate(tensor) {
            self.close();
        }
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

    pub fn open_nodes(&self) -> &[B::Node] {
        &self.open.nodes
    }

    pub fn close(&mut self) {
        self.steps.push(Step::Delegate(std::mem::replace(&mut self.open, Partition::EMPTY)));
        self.closed += 1;
    }

    pub fn kernel(&mut self, name: &'static str, arguments: Vec<Slot>) {
        self.steps.push(Step::Kernel(name, arguments));
    }

    /// How many calls there are before the open delegate.
    pub fn calls(&self) -> usize {
        self.steps.len()
    }

    /// See [`Method::repeat`].
    pub fn repeat(&mut self, first: usize, done: Slot) {
        self.steps.push(Step::Repeat { first, done });
    }

    pub fn finish(mut self, result: Slot) -> (Method, B) {
        self.method.output(result);
        let mut number = 0;
        for step in std::mem::take(&mut self.steps) {
            match step {
                Step::Kernel(name, arguments) => self.method.call_kernel(name, arguments),
                Step::Repeat { first, done } => self.method.repeat(first, done),
                Step::Delegate(partition) => {
                    self.call_delegate(number, partition);
                    number += 1;
                }
            }
        }
        (self.method, self.backend)
    }

    fn declare(&mut self, kind: B::Kind, shape: &[Extent], maker: Option<usize>, slot: Option<Slot>) -> Tensor {
        self.entries.push(Entry { kind, shape: shape.to_vec(), maker, slot });
        Tensor(self.entries.len() as u32 - 1)
    }

    /// Only now is it known which of a delegate's results are read from outside.
    fn call_delegate(&mut self, number: usize, partition: Partition<B::Node>) {
        let (mut members, mut arguments) = (Vec::new(), Vec::new());
        let entries = partition.tensors.iter().map(|&tensor| (tensor, &self.entries[tensor.0 as usize]));
        let (made, read): (Vec<_>, Vec<_>) = entries.partition(|(_, entry)| entry.maker == Some(number));
        for (tensor, entry) in read.into_iter().chain(made) {
            let argument = entry.slot.map(|slot| {
                arguments.push(slot);
                Argument { position: arguments.len() as u32 - 1, is_output: entry.maker == Some(number) }
            });
            members.push(Member { tensor, kind: entry.kind, shape: &entry.shape, argument });
        }
        let delegate = self.backend.delegate(partition.nodes, &members);
        self.method.call_delegate(delegate, arguments);
    }
}

/// The shape of an element-wise result.
pub fn broadcast(a: &[Extent], b: &[Extent]) -> Vec<Extent> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == Extent::Fixed(1) {
            *extent = other;
        }
    }
    shape
}
