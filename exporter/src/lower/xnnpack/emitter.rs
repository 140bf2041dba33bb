//! Keeps track of where each tensor lives, and cuts the method into delegates only where it must.
//!
//! Nodes gather in the open delegate. A CPU kernel runs before that delegate unless it reads one of
//! the delegate's results; only then is the delegate closed and another opened.

use std::collections::BTreeSet;

use modelcut_artifacts::pte::tables::xnnpack::NodeKind;
use modelcut_artifacts::pte::write::{Element, Extent, Method, Slot, XnnpackGraph};

use super::values::{self, External};
use crate::lower::store::{Placed, Store};

/// Its number is also its id in any delegate that uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tensor(pub u32);

#[derive(Clone, Copy)]
pub enum Kind {
    Float,
    /// Activations that were rounded to 8 bits, with a scale for each row.
    Quantized,
    /// A filter or bias, which XNNPACK copies into a layout of its own at load.
    Packed(Placed),
}

struct Entry {
    kind: Kind,
    shape: Vec<Extent>,
    /// The delegate that computes it, if any does.
    maker: Option<usize>,
    /// Its place in the method, if anything outside its maker can see it.
    slot: Option<Slot>,
}

#[derive(Default)]
struct Partition {
    nodes: Vec<NodeKind>,
    tensors: BTreeSet<Tensor>,
}

enum Step {
    Kernel(&'static str, Vec<Slot>),
    Delegate(Partition),
}

pub struct Emitter<'a, 'b> {
    pub method: Method,
    pub store: &'a mut Store<'b>,
    entries: Vec<Entry>,
    steps: Vec<Step>,
    open: Partition,
    /// The number of the open delegate.
    closed: usize,
}

impl<'a, 'b> Emitter<'a, 'b> {
    pub fn new(name: &str, store: &'a mut Store<'b>) -> Self {
        let method = Method::new(name);
        Self { method, store, entries: Vec::new(), steps: Vec::new(), open: Partition::default(), closed: 0 }
    }

    pub fn shape(&self, tensor: Tensor) -> Vec<Extent> {
        self.entries[tensor.0 as usize].shape.clone()
    }

    /// A tensor of the method. Delegates can take it as an input if it holds floats.
    pub fn outside(&mut self, shape: &[Extent], slot: Slot) -> Tensor {
        self.declare(Kind::Float, shape, None, Some(slot))
    }

    pub fn packed(&mut self, placed: Placed, shape: &[Extent]) -> Tensor {
        self.declare(Kind::Packed(placed), shape, None, None)
    }

    /// A constant for element-wise nodes. It reaches the delegate as an input, because XNNPACK keeps
    /// only a pointer to such data, and many runtimes free a delegate's own constants after loading.
    pub fn floats(&mut self, values: &[f32]) -> Tensor {
        let (blob, shape) = (self.store.floats(values), [Extent::Fixed(values.len())]);
        let slot = self.method.constant(Element::F32, &shape, blob);
        self.outside(&shape, slot)
    }

    /// Adds a node to the open delegate; `node` is given the id of its result.
    pub fn node(
        &mut self,
        inputs: &[Tensor],
        kind: Kind,
        shape: &[Extent],
        node: impl FnOnce(u32) -> NodeKind,
    ) -> Tensor {
        let result = self.declare(kind, shape, Some(self.closed), None);
        for &input in inputs {
            if self.entries[input.0 as usize].maker.is_some_and(|maker| maker != self.closed) {
                self.slot(input);
            }
        }
        self.open.tensors.extend(inputs.iter().chain([&result]));
        self.open.nodes.push(node(result.0));
        result
    }

    /// Makes a tensor visible to the calls that follow.
    pub fn slot(&mut self, tensor: Tensor) -> Slot {
        if self.in_open_delegate(tensor) {
            self.close();
        }
        let Entry { slot, shape, .. } = &mut self.entries[tensor.0 as usize];
        *slot.get_or_insert_with(|| self.method.tensor(Element::F32, shape))
    }

    pub fn in_open_delegate(&self, tensor: Tensor) -> bool {
        self.entries[tensor.0 as usize].maker == Some(self.closed)
    }

    pub fn kernel(&mut self, name: &'static str, arguments: Vec<Slot>) {
        self.steps.push(Step::Kernel(name, arguments));
    }

    pub fn finish(mut self, result: Tensor) -> Method {
        let result = self.slot(result);
        self.method.output(result);
        let mut number = 0;
        for step in std::mem::take(&mut self.steps) {
            match step {
                Step::Kernel(name, arguments) => self.method.call_kernel(name, arguments),
                Step::Delegate(partition) => {
                    self.call_delegate(number, partition);
                    number += 1;
                }
            }
        }
        self.method
    }

    fn declare(&mut self, kind: Kind, shape: &[Extent], maker: Option<usize>, slot: Option<Slot>) -> Tensor {
        self.entries.push(Entry { kind, shape: shape.to_vec(), maker, slot });
        Tensor(self.entries.len() as u32 - 1)
    }

    fn close(&mut self) {
        self.steps.push(Step::Delegate(std::mem::take(&mut self.open)));
        self.closed += 1;
    }

    /// Only now is it known which of a delegate's results are read from outside.
    fn call_delegate(&mut self, number: usize, partition: Partition) {
        let mut graph = XnnpackGraph::new(partition.nodes);
        let mut arguments = Vec::new();
        let entries = partition.tensors.iter().map(|tensor| (tensor.0, &self.entries[tensor.0 as usize]));
        let (made, read): (Vec<_>, Vec<_>) = entries.partition(|(_, entry)| entry.maker == Some(number));
        for (id, entry) in read.into_iter().chain(made) {
            let external = entry.slot.map(|slot| {
                arguments.push(slot);
                External { position: arguments.len() as u32 - 1, is_output: entry.maker == Some(number) }
            });
            values::define(&mut graph, id, entry.kind, &entry.shape, external);
        }
        self.method.call_delegate(graph, arguments);
    }
}
