//! One method of a program: its values, and the calls that fill them.

use std::collections::BTreeMap;

use super::blob::{Blob, Delegate};
use super::memory::{self, Request};
use crate::tables::program::{self as table, Call, Dynamism, ValueKind};

/// The element types that we write, with PyTorch's numbers for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    U8 = 0,
    I8 = 1,
    I32 = 3,
    I64 = 4,
    F16 = 5,
    F32 = 6,
    Bool = 11,
    Bf16 = 15,
}

impl Element {
    pub fn size(self) -> u64 {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 => 8,
        }
    }
}

/// The size of one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Fixed(usize),
    UpTo(usize),
}

impl Extent {
    pub fn bound(self) -> usize {
        let (Self::Fixed(bound) | Self::UpTo(bound)) = self;
        bound
    }

    /// As a size in a view's shape, where -1 stands for whatever is left.
    pub fn or_inferred(self) -> i64 {
        match self {
            Self::Fixed(size) => size as i64,
            Self::UpTo(_) => -1,
        }
    }
}

/// A place in a method's table of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(usize);

enum Storage {
    Constant(Blob),
    /// Shares its bytes with tensors that are not alive at the same time.
    Scratch,
    /// Keeps its bytes from one call to the next.
    State,
    /// Lies over the start of a state tensor.
    Window(Slot),
    /// An input that stays in the caller's memory.
    Borrowed,
}

enum Value {
    Plain(ValueKind),
    Tensor { element: Element, shape: Vec<Extent>, storage: Storage },
    TensorList { items: Vec<Slot>, kind: fn(Box<table::TensorList>) -> ValueKind },
}

enum Callee {
    Kernel(&'static str),
    Delegate(Box<dyn Delegate>),
    /// Goes back to the call of this number, unless its one argument is true.
    Repeat(usize),
}

pub struct Method {
    name: String,
    values: Vec<Value>,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    calls: Vec<(Callee, Vec<Slot>)>,
    /// By call.
    origins: BTreeMap<usize, table::Frame>,
}

impl Method {
    pub fn new(name: &str) -> Self {
        let (values, inputs, outputs, calls, origins) = Default::default();
        Self { name: name.to_owned(), values, inputs, outputs, calls, origins }
    }

    pub fn input(&mut self, slot: Slot) {
        self.inputs.push(slot);
    }

    pub fn output(&mut self, slot: Slot) {
        self.outputs.push(slot);
    }

    pub fn none(&mut self) -> Slot {
        self.push(Value::Plain(ValueKind::Null(Box::default())))
    }

    pub fn int(&mut self, int_val: i64) -> Slot {
        self.push(Value::Plain(ValueKind::Int(Box::new(table::IntValue { int_val }))))
    }

    pub fn double(&mut self, double_val: f64) -> Slot {
        self.push(Value::Plain(ValueKind::Double(Box::new(table::DoubleValue { double_val }))))
    }

    pub fn bool(&mut self, bool_val: bool) -> Slot {
        self.push(Value::Plain(ValueKind::Bool(Box::new(table::BoolValue { bool_val }))))
    }

    pub fn string(&mut self, text: String) -> Slot {
        self.push(Value::Plain(ValueKind::String(Box::new(table::StringValue { string_val: Some(text) }))))
    }

    /// A list of `Int` slots, read anew at each call.
    pub fn int_list(&mut self, items: &[Slot]) -> Slot {
        let items = Some(items.iter().map(|slot| slot.0 as i64).collect());
        self.push(Value::Plain(ValueKind::IntList(Box::new(table::IntList { items }))))
    }

    pub fn tensor_list(&mut self, items: &[Slot]) -> Slot {
        self.push(Value::TensorList { items: items.to_vec(), kind: ValueKind::TensorList })
    }

    pub fn optional_tensor_list(&mut self, items: &[Slot]) -> Slot {
        self.push(Value::TensorList { items: items.to_vec(), kind: ValueKind::OptionalTensorList })
    }

    pub fn tensor(&mut self, element: Element, shape: &[Extent]) -> Slot {
        self.stored(element, shape, Storage::Scratch)
    }

    pub fn constant(&mut self, element: Element, shape: &[Extent], blob: Blob) -> Slot {
        self.stored(element, shape, Storage::Constant(blob))
    }

    /// For an input that is not to be copied. No slack follows it, so only CPU kernels may read it.
    pub fn borrowed(&mut self, element: Element, shape: &[Extent]) -> Slot {
        self.stored(element, shape, Storage::Borrowed)
    }

    /// A tensor that lasts between calls. It starts undefined.
    pub fn state(&mut self, element: Element, shape: &[Extent]) -> Slot {
        self.stored(element, shape, Storage::State)
    }

    /// A tensor whose bytes are the first bytes of `state`, so that they can be read without a copy.
    pub fn window(&mut self, element: Element, shape: &[Extent], state: Slot) -> Slot {
        self.stored(element, shape, Storage::Window(state))
    }

    /// Of a tensor.
    pub fn element_of(&self, slot: Slot) -> Element {
        if let Value::Tensor { element, .. } = self.values[slot.0] { element } else { Element::I64 }
    }

    /// Calls a kernel, named as `namespace::operator.overload`, with every argument and its result.
    pub fn call_kernel(&mut self, name: &'static str, arguments: Vec<Slot>) {
        self.calls.push((Callee::Kernel(name), arguments));
    }

    /// Calls a delegate with its inputs and then its outputs.
    pub fn call_delegate(&mut self, delegate: impl Delegate + 'static, arguments: Vec<Slot>) {
        self.calls.push((Callee::Delegate(Box::new(delegate)), arguments));
    }

    /// Makes the calls from the `first` on again, until `done` is true.
    ///
    /// A tensor that is first used within them gives up its bytes between rounds.
    pub fn repeat(&mut self, first: usize, done: Slot) {
        self.calls.push((Callee::Repeat(first), vec![done]));
    }

    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    /// Says for which of the source's nodes the call of this number is made, and why.
    pub fn explain(&mut self, call: usize, node: &str, reason: String) {
        self.origins
            .insert(call, table::Frame { name: Some(node.into()), context: Some(reason), ..Default::default() });
    }

    fn stored(&mut self, element: Element, shape: &[Extent], storage: Storage) -> Slot {
        self.push(Value::Tensor { element, shape: shape.to_vec(), storage })
    }

    fn push(&mut self, value: Value) -> Slot {
        self.values.push(value);
        Slot(self.values.len() - 1)
    }

    pub(super) fn delegates(&self) -> impl Iterator<Item = &dyn Delegate> {
        self.calls.iter().filter_map(|(callee, _)| match callee {
            Callee::Delegate(delegate) => Some(delegate.as_ref()),
            Callee::Kernel(_) | Callee::Repeat(_) => None,
        })
    }

    pub(super) fn constants(&self) -> impl Iterator<Item = Blob> {
        self.values.iter().filter_map(|value| match value {
            Value::Tensor { storage: Storage::Constant(blob), .. } => Some(*blob),
            _ => None,
        })
    }

    /// What each slot needs of the arena, and from which call to which.
    fn memory_requests(&self) -> Vec<Request> {
        let mut lifetimes = vec![None; self.values.len()];
        let mut touch = |slot: &Slot, time| lifetimes[slot.0].get_or_insert((time, time)).1 = time;
        self.inputs.iter().for_each(|slot| touch(slot, 0));
        for (time, (_, arguments)) in self.calls.iter().enumerate() {
            for slot in arguments {
                match &self.values[slot.0] {
                    Value::TensorList { items, .. } => items.iter().for_each(|item| touch(item, time)),
                    _ => touch(slot, time),
                }
            }
        }
        // Inputs stay intact too: a caller may set them once and run the method twice.
        self.inputs.iter().chain(&self.outputs).for_each(|slot| touch(slot, self.calls.len()));
        for (end, (callee, _)) in self.calls.iter().enumerate() {
            if let Callee::Repeat(start) = callee {
                let entering = lifetimes.iter_mut().flatten().filter(|(first, last)| first < start && last >= start);
                entering.for_each(|(_, last)| *last = end.max(*last));
            }
        }

        let request = |(value, lifetime): (&Value, Option<(usize, usize)>)| {
            let Value::Tensor { element, shape, storage } = value else { return Request::default() };
            let bytes = shape.iter().map(|extent| extent.bound() as u64).product::<u64>() * element.size();
            match (storage, lifetime) {
                (Storage::State, _) => Request { bytes, first: 0, last: self.calls.len() },
                (Storage::Scratch, Some((first, last))) => Request { bytes, first, last },
                _ => Request::default(),
            }
        };
        self.values.iter().zip(lifetimes).map(request).collect()
    }

    /// `constant_index` numbers blobs in the constant segment; delegates take segments from `first_segment` on.
    pub(super) fn table(&self, constant_index: &dyn Fn(Blob) -> u32, first_segment: usize) -> table::ExecutionPlan {
        let plan = memory::plan(&self.memory_requests());
        let value = |(slot, value): (usize, &Value)| match value {
            Value::Plain(kind) => kind.clone(),
            Value::TensorList { items, kind } => kind(Box::new(table::TensorList { items: indices(items) })),
            Value::Tensor { element, shape, storage } => {
                let mut tensor = tensor_table(*element, shape);
                match *storage {
                    Storage::Constant(blob) => tensor.data_buffer_idx = constant_index(blob),
                    Storage::Scratch | Storage::State => tensor.allocation_info = allocation(plan.offsets[slot]),
                    Storage::Window(state) => tensor.allocation_info = allocation(plan.offsets[state.0]),
                    Storage::Borrowed => {}
                }
                ValueKind::Tensor(Box::new(tensor))
            }
        };
        let (chain, operators) = self.chain();
        // Even an empty tensor lies in one.
        let has_arena = plan.bytes > 0
            || self.values.iter().any(|it| matches!(it, Value::Tensor { storage: Storage::Scratch, .. }));
        let spec =
            |&(key, value): &(&str, &[u8])| table::CompileSpec { key: Some(key.into()), value: Some(value.into()) };
        let delegate = |(delegate, index): (&dyn Delegate, u32)| table::Delegate {
            id: Some(delegate.backend().to_owned()),
            processed: Some(Box::new(table::DelegateData { location: table::DataLocation::Segment, index })),
            compile_specs: Some(delegate.compile_specs().iter().map(spec).collect()),
        };
        table::ExecutionPlan {
            name: Some(self.name.clone()),
            container_meta_type: None,
            values: Some(self.values.iter().enumerate().map(|item| table::Value { val: Some(value(item)) }).collect()),
            inputs: indices(&self.inputs),
            outputs: indices(&self.outputs),
            chains: Some(vec![chain]),
            operators: Some(operators),
            delegates: Some(self.delegates().zip(first_segment as u32..).map(delegate).collect()),
            // Arena 0 is reserved by the format.
            non_const_buffer_sizes: Some([0].into_iter().chain(has_arena.then(|| plan.bytes.max(1) as i64)).collect()),
        }
    }

    fn chain(&self) -> (table::Chain, Vec<table::Operator>) {
        let mut kernels = Vec::new();
        let mut delegate_count = 0;
        let mut instructions = Vec::new();
        for (callee, arguments) in &self.calls {
            let args = indices(arguments);
            let call = match callee {
                Callee::Kernel(name) => {
                    let op_index = kernels.iter().position(|known| known == name).unwrap_or_else(|| {
                        kernels.push(*name);
                        kernels.len() - 1
                    });
                    Call::KernelCall(Box::new(table::KernelCall { op_index: op_index as i32, args }))
                }
                Callee::Delegate(_) => {
                    delegate_count += 1;
                    Call::DelegateCall(Box::new(table::DelegateCall { delegate_index: delegate_count - 1, args }))
                }
                &Callee::Repeat(first) => Call::JumpFalseCall(Box::new(table::JumpFalseCall {
                    cond_value_index: arguments[0].0 as i32,
                    destination_instruction: first as i32,
                })),
            };
            instructions.push(table::Instruction { instr_args: Some(call) });
        }
        let operator = |kernel: &str| {
            let (name, overload) = kernel.split_once('.').unwrap_or((kernel, ""));
            table::Operator { name: Some(name.to_owned()), overload: Some(overload.to_owned()) }
        };
        let (inputs, outputs) = (indices(&self.inputs), indices(&self.outputs));
        let frames = |call| table::FrameList { items: self.origins.get(&call).map(|frame| vec![frame.clone()]) };
        let stacktrace = (!self.origins.is_empty()).then(|| (0..self.calls.len()).map(frames).collect());
        (
            table::Chain { inputs, outputs, instructions: Some(instructions), stacktrace },
            kernels.into_iter().map(operator).collect(),
        )
    }
}

fn indices(slots: &[Slot]) -> Option<Vec<i32>> {
    Some(slots.iter().map(|slot| slot.0 as i32).collect())
}

fn tensor_table(element: Element, shape: &[Extent]) -> table::Tensor {
    let dynamic = shape.iter().any(|extent| matches!(extent, Extent::UpTo(_)));
    table::Tensor {
        scalar_type: element as i8,
        sizes: Some(shape.iter().map(|extent| extent.bound() as i32).collect()),
        dim_order: Some((0..shape.len() as u8).collect()),
        shape_dynamism: if dynamic { Dynamism::DynamicBound } else { Dynamism::Static },
        ..Default::default()
    }
}

fn allocation(offset: u64) -> Option<Box<table::Allocation>> {
    let (memory_offset_low, memory_offset_high) = (offset as u32, (offset >> 32) as u32);
    Some(Box::new(table::Allocation { memory_id: 1, memory_offset_low, memory_offset_high }))
}
