//! The blob of a Vulkan delegate.

use std::collections::BTreeMap;

use modelcut_manifests::Digest;

use super::blob::{Blob, Delegate, delegate_blob};
use crate::flatbuffer;
use crate::pte::gpu::{Call, Graph, Home, Storage, Tensor, Value};
use crate::tables::vulkan::{self as table, ValueKind};

/// A graph whose constants are all named blobs of the program.
#[derive(Default)]
pub struct VulkanGraph {
    pub graph: Graph,
    constants: Vec<(Blob, u64)>,
}

struct Allocation {
    storage: Storage,
    bytes: u64,
    /// The last call that uses it so far.
    busy_until: usize,
}

impl VulkanGraph {
    pub fn value(&mut self, value: Value) -> u32 {
        self.graph.values.push(value);
        self.graph.values.len() as u32 - 1
    }

    pub fn constant(&mut self, blob: Blob, length: u64) -> Home {
        self.constants.push((blob, length));
        Home::Constant(self.constants.len() as u32 - 1)
    }

    /// Gives each tensor that is marked as shared an allocation that is free for its whole life.
    pub fn share_memory(&mut self) {
        let graph = &mut self.graph;
        let mut lifetimes = BTreeMap::new();
        let mut touch = |id: u32, time| lifetimes.entry(id).or_insert((time, time)).1 = time;
        // The backend copies every input in before the first call, and every output out after the last.
        graph.inputs.iter().for_each(|&id| touch(id, 0));
        for (time, call) in graph.calls.iter().enumerate() {
            graph.operands(call).for_each(|id| touch(id, time));
        }
        graph.outputs.iter().for_each(|&id| touch(id, graph.calls.len()));

        let mut by_birth = Vec::from_iter(lifetimes);
        by_birth.sort_by_key(|(_, (first, _))| *first);
        let mut allocations: Vec<Allocation> = Vec::new();
        for (id, (first, busy_until)) in by_birth {
            let Value::Tensor(tensor @ Tensor { home: Home::Shared(_), .. }) = &mut graph.values[id as usize] else {
                continue;
            };
            let (storage, bytes) = (tensor.storage, tensor.bytes());
            // Not every driver lets buffers and textures live in the same type of memory.
            let free = (0..allocations.len())
                .filter(|&index| allocations[index].storage == storage && allocations[index].busy_until < first);
            // The one that grows least, and of those the smallest.
            let best =
                free.min_by_key(|&index| (bytes.saturating_sub(allocations[index].bytes), allocations[index].bytes));
            let index = best.unwrap_or_else(|| {
                allocations.push(Allocation { storage, bytes, busy_until });
                allocations.len() - 1
            });
            allocations[index] = Allocation { storage, bytes: bytes.max(allocations[index].bytes), busy_until };
            tensor.home = Home::Shared(index as u32);
        }
    }
}

impl Delegate for VulkanGraph {
    fn backend(&self) -> &'static str {
        "VulkanBackend"
    }

    fn compile_specs(&self) -> &'static [(&'static str, &'static [u8])] {
        &[("require_dynamic_shapes", &[1])]
    }

    fn blobs(&self) -> Vec<Blob> {
        self.constants.iter().map(|(blob, _)| *blob).collect()
    }

    fn serialize(&self, key: &dyn Fn(Blob) -> Digest) -> Vec<u8> {
        let named =
            |&(blob, length)| table::Constant { offset: u64::MAX, length, named_key: Some(key(blob).to_string()) };
        let call = |(node_id, call): (u32, &Call)| table::OperatorCall {
            node_id,
            name: Some(call.operator.clone()),
            args: indices(&call.arguments),
        };
        let graph = table::Graph {
            version: Some("0".to_owned()),
            chain: Some((0..).zip(&self.graph.calls).map(call).collect()),
            values: Some(self.graph.values.iter().map(|value| table::Value { value: Some(kind(value)) }).collect()),
            input_ids: Some(self.graph.inputs.clone()),
            output_ids: Some(self.graph.outputs.clone()),
            constants: Some(self.constants.iter().map(named).collect()),
        };
        delegate_blob(b"VH00", &flatbuffer::finish(planus::Builder::new(), &graph, b"VK00", &[]))
    }
}

fn kind(value: &Value) -> ValueKind {
    match value {
        Value::Null => ValueKind::Null(Box::default()),
        &Value::Int(int_val) => ValueKind::Int(Box::new(table::IntValue { int_val })),
        &Value::Double(double_val) => ValueKind::Double(Box::new(table::DoubleValue { double_val })),
        &Value::Bool(bool_val) => ValueKind::Bool(Box::new(table::BoolValue { bool_val })),
        &Value::Text(text) => ValueKind::String(Box::new(table::StringValue { string_val: Some(text.to_owned()) })),
        Value::Ints(items) => ValueKind::IntList(Box::new(table::IntList { items: Some(items.clone()) })),
        Value::Doubles(items) => ValueKind::DoubleList(Box::new(table::DoubleList { items: Some(items.clone()) })),
        Value::Symbol => ValueKind::SymInt(Box::default()),
        Value::List(items) => ValueKind::ValueList(Box::new(table::ValueList { items: indices(items) })),
        Value::Tensor(tensor) => {
            let (constant_id, mem_obj_id) = match tensor.home {
                Home::Constant(index) => (index as i32, -1),
                Home::Shared(allocation) => (-1, allocation as i32),
                Home::Own => (-1, -1),
            };
            ValueKind::VkTensor(Box::new(table::Tensor {
                datatype: tensor.dtype.0,
                dims: Some(tensor.dims.iter().map(|&size| size as u32).collect()),
                constant_id,
                mem_obj_id,
                storage_type: tensor.storage as u8,
                memory_layout: tensor.packed as u8,
                staging_datatype: tensor.dtype.0,
            }))
        }
    }
}

fn indices(ids: &[u32]) -> Option<Vec<i32>> {
    Some(ids.iter().map(|&id| id as i32).collect())
}
