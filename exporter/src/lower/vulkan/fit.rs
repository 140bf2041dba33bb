//! Whether a model can run on a phone's GPU, decided before any weight is read.

use std::path::Path;

use modelcut_artifacts::pte::gpu::Memory;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, Interface};

use super::{Lowered, lower};
use crate::error::{Error, Result};
use crate::graph::{Graph, Model, Node, Op, Sight};
use crate::lower::store::Store;
use crate::lower::tiles::SIDE;
use crate::lower::{Quantized, gpu_methods};

/// With fewer tokens in a call, reading a prompt is bound by fetching the weights.
const SMALLEST_CHUNK: usize = 16;
const USE_THE_CPU: &str = "use the xnnpack backend for this model";

/// Unless the user chose it, halves a decoder's prefill chunk for as long as that saves memory that
/// the budget lacks, or a cut. Each delegate has activations of its own, and a wait at every token.
pub fn fit(quantized: &mut Quantized, options: &ExportOptions, folder: &Path) -> Result<()> {
    for graph in &gpu_methods(&quantized.model, options) {
        if let Some(cause) = graph.nodes.iter().find_map(|node| obstacle(node, graph, quantized)) {
            return Err(Error::new(folder, format!("it cannot run on Vulkan: {cause}"), USE_THE_CPU));
        }
    }
    let mut lowered = rehearse(quantized, options);
    while let Interface::TextGeneration { prefill_chunk, .. } = &mut quantized.model.interface
        && options.prefill_chunk.is_none()
        && *prefill_chunk / 2 >= SMALLEST_CHUNK
        && (lowered.delegates > 1 || !lowered.needs.objections(&options.gpu).is_empty())
    {
        *prefill_chunk /= 2;
        quantized.model.methods.iter_mut().for_each(|graph| graph.max_tokens /= 2);
        lowered = rehearse(quantized, options);
    }
    lowered.within_budget(&quantized.model, options, folder).map(drop)
}

fn rehearse(quantized: &Quantized, options: &ExportOptions) -> Lowered {
    let mut graphs = gpu_methods(&quantized.model, options);
    graphs.iter_mut().for_each(Graph::narrow_to_last_token);
    lower(&graphs, &options.gpu, &mut Store::new(quantized))
}

fn obstacle(node: &Node, graph: &Graph, quantized: &Quantized) -> Option<String> {
    let widest = node.inputs.iter().map(|&input| graph[input].width).fold(node.width, usize::max);
    match &node.op {
        Op::Linear { weight, .. } => {
            let (name, columns) = (&quantized.model.weights[*weight].name, quantized.model.weights[*weight].columns);
            (quantized.plan.of(*weight) == Precision::Int8 && !columns.is_multiple_of(4))
                .then(|| format!("`{name}` has {columns} inputs, and an int8 layer needs a multiple of 4"))
        }
        Op::Gather(_)
        | Op::Frames { .. }
        | Op::Earlier { .. }
        | Op::Columns { .. }
        | Op::Concatenate
        | Op::SplitHeads { .. }
            if !matches!(node.op, Op::Concatenate) || node.rows != crate::graph::Rows::One =>
        {
            Some("it has an operation that is not lowered".to_owned())
        }
        Op::Attention(attention)
            if attention.bias.is_some() || matches!(attention.sight, Sight::Past { window: Some(_), .. }) =>
        {
            Some("it has a kind of attention that is not lowered".to_owned())
        }
        Op::Activation(_) | Op::Add | Op::Multiply => None,
        Op::Rope { frequencies } if !frequencies.len().is_multiple_of(4) => {
            Some(format!("its heads have size {}, and rotary positions need a multiple of 8", 2 * frequencies.len()))
        }
        _ => (widest > SIDE)
            .then(|| format!("it is {widest} wide outside its feed-forward layers, and the limit is {SIDE}")),
    }
}

impl Lowered {
    pub fn within_budget(self, model: &Model, options: &ExportOptions, subject: &Path) -> Result<Self> {
        let objections = self.needs.objections(&options.gpu);
        if objections.is_empty() {
            return Ok(self);
        }
        let cause = format!("it does not fit a phone's GPU: {}", objections.join("; "));
        Err(Error::new(subject, cause, self.remedies(model, options).join(", or ")))
    }

    /// Only those that would help.
    fn remedies(&self, model: &Model, options: &ExportOptions) -> Vec<String> {
        let (memory, budget) = (self.needs.memory, options.gpu.memory_bytes());
        let (too_large, too_long) =
            (memory.total() > budget, self.needs.submission_flop > options.gpu.submission_flop());
        let mut remedies = Vec::new();
        let narrower: Vec<_> = options
            .backend
            .precisions()
            .iter()
            .filter(|&&other| other > options.precision)
            .map(|other| other.name())
            .collect();
        if too_large && !narrower.is_empty() {
            remedies.push(format!("choose a narrower precision ({})", narrower.join(", ")));
        }
        if (Memory { tensors: 0, transfers: 0, ..memory }).total() < budget {
            let length = model.interface.max_tokens();
            remedies.extend(length.map(|length| format!("lower `max_tokens` (--max-tokens) from {length}")));
            remedies.extend(
                options.prefill_chunk.map(|chunk| format!("lower `prefill_chunk` (--prefill-chunk) from {chunk}")),
            );
        }
        remedies.push(USE_THE_CPU.to_owned());
        for (over, key, flag) in
            [(too_large, "memory_mb", "memory-mb"), (too_long, "submission_gflop", "submission-gflop")]
        {
            remedies.extend(over.then(|| format!("if your phones allow it, raise `{key}` under [gpu] (--gpu-{flag})")));
        }
        remedies
    }
}
