//! How a model meets the budget of a phone's GPU, or why it cannot: decided before any weight is read.

use std::path::Path;

use modelcut_formats::pte::gpu::{Memory, Needs};
use modelcut_manifests::Backend;
use modelcut_manifests::export::{ExportOptions, Interface};

use super::fp16_activations::Fp16Activations;
use super::submissions::CutPolicy;
use super::{limits, method};
use crate::error::{Error, Result};
use crate::ir::Graph;
use crate::quant::Quantized;
use crate::target::executorch::gpu_methods;
use crate::target::executorch::store::Store;

/// With fewer tokens in a call, reading a prompt is bound by fetching the weights.
const SMALLEST_CHUNK: usize = 16;
/// Cuts may take up one part in so many of the budget's memory.
const SHARE_FOR_CUTS: u64 = 8;
const USE_THE_CPU: &str = "use the xnnpack backend for this model";

/// Unless the user chose it, halves a decoder's prefill chunk for as long as that saves memory that
/// the budget lacks, or a cut. Each delegate has activations of its own, and a wait at every token.
pub fn fit(quantized: &mut Quantized, options: &ExportOptions, folder: &Path) -> Result<()> {
    let fp16 = &Fp16Activations::default();
    loop {
        let mut graphs = gpu_methods(&quantized.model, options);
        graphs.iter_mut().for_each(Graph::narrow_to_last_token);
        let dry_run = DryRun { graphs: &graphs, fp16, quantized, options };
        dry_run.refuse_obstacles(folder)?;
        let shorter = halved(&quantized.model.interface).filter(|_| options.prefill_chunk.is_none());
        let Some(shorter) = shorter.filter(|_| dry_run.gains_by_shorter_calls()) else {
            return dry_run.choose_policy(folder).map(drop);
        };
        quantized.model.interface = shorter;
        // The decoder comes last.
        quantized.model.methods.last_mut().into_iter().for_each(|graph| graph.max_tokens /= 2);
    }
}

/// With half the prefill chunk, if it has one that can be halved.
fn halved(interface: &Interface) -> Option<Interface> {
    let mut halved = interface.clone();
    let (Interface::TextGeneration { prefill_chunk: chunk, .. }
    | Interface::VisionLanguage { prefill_chunk: chunk, .. }) = &mut halved
    else {
        return None;
    };
    *chunk /= 2;
    (*chunk >= SMALLEST_CHUNK).then_some(halved)
}

/// Lowers the GPU's methods into a file that is never written, to see what they need.
pub struct DryRun<'a> {
    pub graphs: &'a [Graph],
    pub fp16: &'a Fp16Activations,
    pub quantized: &'a Quantized,
    pub options: &'a ExportOptions,
}

impl DryRun<'_> {
    /// The one with the most cuts that there is memory to spare for.
    pub fn choose_policy(&self, subject: &Path) -> Result<CutPolicy> {
        let (budget, leanest) = (&self.options.gpu, CutPolicy::never_cutting(&self.options.gpu));
        let needs = self.needs(self.graphs, leanest);
        let objections = needs.objections(budget);
        if objections.is_empty() {
            let most = (needs.memory.total() + budget.memory_bytes() / SHARE_FOR_CUTS).min(budget.memory_bytes());
            let is_affordable = |policy: &CutPolicy| self.needs(self.graphs, *policy).memory.total() <= most;
            return Ok(CutPolicy::with_cuts(budget).find(is_affordable).unwrap_or(leanest));
        }
        let cause = format!("it does not fit a phone's GPU: {}", objections.join("; "));
        Err(Error::new(subject, cause, self.remedies(&needs).join(", or ")))
    }

    fn refuse_obstacles(&self, folder: &Path) -> Result<()> {
        for graph in self.graphs {
            let Some(cause) = limits::first(graph, self.quantized) else { continue };
            let aside = (self.graphs.len() > 1).then(|| keep_on_cpu(graph));
            let hint = Vec::from_iter(aside.into_iter().chain([USE_THE_CPU.to_owned()])).join(", or ");
            return Err(Error::new(folder, format!("it cannot run on Vulkan: {cause}"), hint));
        }
        Ok(())
    }

    fn gains_by_shorter_calls(&self) -> bool {
        let budget = &self.options.gpu;
        let [cutting, leanest] = [CutPolicy::always_cutting, CutPolicy::never_cutting].map(|policy| policy(budget));
        let with_tokens = || self.graphs.iter().filter(|graph| graph.max_tokens > 0);
        let count = |policy| with_tokens().map(|graph| self.delegates(graph, policy).len()).sum::<usize>();
        let fewest = count(leanest);
        fewest > 0 && (count(cutting) > fewest || !self.needs(self.graphs, leanest).objections(budget).is_empty())
    }

    fn delegates(&self, graph: &Graph, policy: CutPolicy) -> Vec<Needs> {
        method(graph, self.fp16, policy, &mut Store::new(self.quantized)).1
    }

    fn needs<'g>(&self, graphs: impl IntoIterator<Item = &'g Graph>, policy: CutPolicy) -> Needs {
        graphs.into_iter().flat_map(|graph| self.delegates(graph, policy)).fold(Needs::default(), Needs::and)
    }

    /// Only those that would help.
    fn remedies(&self, needs: &Needs) -> Vec<String> {
        let options = self.options;
        let too_large = needs.memory.total() > options.gpu.memory_bytes();
        let too_long = needs.submission_flop > options.gpu.submission_flop();
        let mut remedies = Vec::new();
        let narrower = Backend::Vulkan.precisions().iter().filter(|&&other| other > options.precision);
        let narrower: Vec<_> = narrower.map(|other| other.name()).collect();
        if too_large && !narrower.is_empty() {
            remedies.push(format!("choose a narrower precision ({})", narrower.join(", ")));
        }
        if let Some(length) = self.quantized.model.interface.max_tokens().filter(|_| self.has_too_many_tokens()) {
            remedies.push(format!("lower `max_tokens` (--max-tokens) from {length}"));
            remedies.extend(
                options.prefill_chunk.map(|chunk| format!("lower `prefill_chunk` (--prefill-chunk) from {chunk}")),
            );
        }
        remedies.extend(self.graphs.iter().filter(|graph| self.fits_without(graph)).map(keep_on_cpu));
        remedies.push(USE_THE_CPU.to_owned());
        for (over, key, flag) in
            [(too_large, "memory_mb", "memory-mb"), (too_long, "submission_gflop", "submission-gflop")]
        {
            remedies.extend(over.then(|| format!("if your phones allow it, raise `{key}` under [gpu] (--gpu-{flag})")));
        }
        remedies
    }

    /// Whether all would fit, but for the activations of the methods that take several tokens in a call.
    fn has_too_many_tokens(&self) -> bool {
        let (budget, policy) = (&self.options.gpu, CutPolicy::never_cutting(&self.options.gpu));
        let (reading, fixed): (Vec<_>, Vec<_>) = self.graphs.iter().partition(|graph| graph.max_tokens > 1);
        let weights = self.needs(reading, policy).memory.weights;
        let shortest = Needs { memory: Memory { weights, ..Memory::default() }, ..Needs::default() };
        shortest.and(self.needs(fixed, policy)).objections(budget).is_empty()
    }

    /// Whether the other methods fit, and leave the GPU something to do.
    fn fits_without(&self, graph: &Graph) -> bool {
        let others = self.graphs.iter().filter(|other| other.name != graph.name);
        let needs = self.needs(others, CutPolicy::never_cutting(&self.options.gpu));
        needs != Needs::default() && needs.objections(&self.options.gpu).is_empty()
    }
}

fn keep_on_cpu(graph: &Graph) -> String {
    format!("keep `{}` on the CPU with `on_cpu` (--on-cpu)", graph.name)
}
