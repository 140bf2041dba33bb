//! What a Vulkan delegate asks of a GPU at its upper bounds, worked out from the file alone.

#![deny(clippy::arithmetic_side_effects)]

mod graph;
mod limits;
mod operators;
mod shaders;

use std::collections::BTreeMap;

use modelcut_manifests::gpu::GpuBudget;
use schemars::JsonSchema;
use serde::Serialize;

use graph::sum;
pub use graph::{Call, Dtype, Graph, Home, Storage, Tensor, Value};
pub use limits::{BUFFER_BYTES, TEXTURE_2D, TEXTURE_3D};
pub use operators::{Family, work};
pub use shaders::{SHADER_TYPES, shader};

/// The backend submits after at most this many dispatches, whatever they cost. A call makes at least one.
pub const SUBMISSION_CALLS: usize = 128;
/// One cause usually shows in every layer, so a few flaws tell the story.
const MAX_FLAWS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Needs {
    pub memory: Memory,
    /// The work in the heaviest run of calls that could be submitted together.
    pub submission_flop: u64,
    /// The first few tensors that mobile GPUs cannot hold, or get wrong.
    pub flaws: Vec<String>,
    /// The most rows that one linear layer takes in a call.
    #[serde(skip)]
    pub linear_rows: u64,
}

/// Bytes that stay allocated for as long as the file is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Memory {
    pub weights: u64,
    /// Activations, caches, and what operators need while they run.
    pub tensors: u64,
    /// The buffers that carry inputs and outputs.
    pub transfers: u64,
}

impl Memory {
    pub fn parts(&self) -> [(&'static str, u64); 4] {
        let Self { weights, tensors, transfers } = *self;
        // The backend's allocator takes memory in blocks of 4 MiB, which it does not fill.
        let slack = sum([sum([weights, tensors, transfers]) / 8, 8 << 20]);
        [
            ("weights", weights),
            ("activations and caches", tensors),
            ("inputs and outputs", transfers),
            ("allocator's slack", slack),
        ]
    }

    pub fn total(&self) -> u64 {
        sum(self.parts().map(|(_, bytes)| bytes))
    }

    fn of(graph: &Graph) -> Self {
        let mut memory = Self::default();
        let mut temporaries: Vec<u64> = Vec::new();
        for call in &graph.calls {
            let tensors = graph.tensors_of(call);
            memory.weights = sum([memory.weights, operators::weight_bytes(&call.operator, &tensors)]);
            // Calls take turns with the same few allocations.
            let needed = operators::temporaries(&call.operator, &tensors);
            temporaries.resize(temporaries.len().max(needed.len()), 0);
            temporaries.iter_mut().zip(needed).for_each(|(bytes, tensor)| *bytes = tensor.bytes().max(*bytes));
        }

        let (mut shared, mut own) = (BTreeMap::new(), 0);
        for tensor in (0..graph.values.len() as u32).filter_map(|id| graph.tensor(id)) {
            match tensor.home {
                Home::Constant(_) => {}
                Home::Own => own = sum([own, tensor.bytes()]),
                Home::Shared(allocation) => {
                    let bytes = shared.entry(allocation).or_insert(0);
                    *bytes = tensor.bytes().max(*bytes);
                }
            }
        }
        memory.tensors = sum(shared.into_values().chain(temporaries).chain([own]));

        let ports = graph.inputs.iter().chain(&graph.outputs).filter_map(|&id| graph.tensor(id));
        // A half-precision tensor usually travels as floats.
        memory.transfers = sum(ports.map(|tensor| tensor.elements().saturating_mul(tensor.dtype.bytes().max(4))));
        memory
    }
}

impl Needs {
    pub fn of(graph: &Graph) -> Self {
        let dispatches = graph.calls.iter().filter(|call| Family::of(&call.operator) != Family::Upload);
        let costs: Vec<u64> = dispatches.map(|call| work(&call.operator, &graph.tensors_of(call))).collect();
        let runs = costs.windows(costs.len().clamp(1, SUBMISSION_CALLS));
        let submission_flop = runs.map(|run| sum(run.iter().copied())).max().unwrap_or(0);
        let linears = graph.calls.iter().filter(|call| Family::of(&call.operator) == Family::Linear);
        let results = linears.filter_map(|call| graph.tensor(*call.arguments.last()?));
        let linear_rows = results.filter_map(|result| result.elements().checked_div(result.size(0))).max().unwrap_or(0);
        Self { memory: Memory::of(graph), submission_flop, flaws: first_distinct(limits::flaws(graph)), linear_rows }
    }

    /// Delegates share no memory, and each waits for its own work before the next one starts.
    pub fn and(self, other: Self) -> Self {
        let (ours, theirs) = (self.memory, other.memory);
        Self {
            memory: Memory {
                weights: sum([ours.weights, theirs.weights]),
                tensors: sum([ours.tensors, theirs.tensors]),
                transfers: sum([ours.transfers, theirs.transfers]),
            },
            submission_flop: self.submission_flop.max(other.submission_flop),
            flaws: first_distinct(self.flaws.into_iter().chain(other.flaws)),
            linear_rows: self.linear_rows.max(other.linear_rows),
        }
    }

    /// Each reason why a phone with this budget should not be given the file. None means that it fits.
    pub fn objections(&self, budget: &GpuBudget) -> Vec<String> {
        let mut objections = self.flaws.clone();
        if self.memory.total() > budget.memory_bytes() {
            let Memory { weights, .. } = self.memory;
            let [total, weights] = [self.memory.total(), weights].map(|bytes| bytes.div_ceil(1_000_000));
            let budget = budget.memory_mb;
            objections
                .push(format!("it needs {total} MB of GPU memory ({weights} for weights); the budget is {budget} MB"));
        }
        if self.submission_flop > budget.submission_flop() {
            let [needed, budget] = [self.submission_flop, budget.submission_flop()].map(gflop);
            objections.push(format!("it gives the GPU {needed} in one submission; the budget is {budget}"));
        }
        objections
    }
}

pub fn gflop(flop: u64) -> String {
    format!("{:.1} GFLOP", flop as f64 / 1e9)
}

fn first_distinct(flaws: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::new();
    for flaw in flaws {
        if kept.len() == MAX_FLAWS {
            break;
        } else if !kept.contains(&flaw) {
            kept.push(flaw);
        }
    }
    kept
}
