//! How a model meets the budget of a phone's GPU, or why it cannot: decided before any weight is read.

use std::path::Path;

use modelcut_formats::pte::gpu::{Memory, Needs};
use modelcut_formats::pte::write::Method;
use modelcut_manifests::Precision;
use modelcut_manifests::export::ExportOptions;

use super::delegate::{Economy, Vulkan};
use super::fp16_activations::Fp16Activations;
use super::handover;
use super::layouts::Layouts;
use crate::error::{Result, refusal};
use crate::ir::{Graph, Op};
use crate::quant::Quantized;
use crate::target::executorch::{Store, lower};

/// What [`Vulkan::cut_after`] may be, with ever fewer cuts. A cut is the better end to a submission, since the GPU
/// falls idle there. But each delegate has activations of its own.
const CUTS: [u64; 5] = [0, 2, 4, 8, 16];
const NEVER: u64 = u64::MAX;
/// Cuts may take up one part in so many of the budget's memory.
const SHARE_FOR_CUTS: u64 = 8;
const USE_THE_CPU: &str = "use the xnnpack backend for this model";
const LOWER_THE_BOUNDS: &str = "give smaller sizes with `dims` (--dim) or `shapes` (--shape)";

/// Lowers the GPU's methods into a file that is never written, to see what they need.
pub struct DryRun<'a> {
    pub graphs: Vec<&'a Graph>,
    pub fp16: Fp16Activations,
    pub economy: Economy,
    pub quantized: &'a Quantized,
    pub options: &'a ExportOptions,
}

impl<'a> DryRun<'a> {
    pub fn new(graphs: Vec<&'a Graph>, quantized: &'a Quantized, options: &'a ExportOptions) -> Self {
        Self { graphs, fp16: Fp16Activations::default(), economy: Economy::default(), quantized, options }
    }

    /// With the least economy that brings a 4-bit model within the budget's memory, if any does.
    /// A wider one is better off with a narrower precision.
    pub fn economized(self) -> Self {
        let Self { quantized, options, .. } = self;
        let is_too_large = |&economy: &Economy| {
            let needs =
                Self { economy, ..Self::new(self.graphs.clone(), quantized, options) }.least_needs(&self.graphs);
            needs.map_or(true, |needs| needs.memory.total() > options.gpu.memory_bytes())
        };
        if !quantized.plan.has_low_bits() || !is_too_large(&self.economy) {
            return self;
        }
        let starts = Vec::from_iter(self.graphs.iter().flat_map(|it| handover::starts(it, &quantized.model.weights)));
        // The output projection goes first: it takes one token at a time, for which the GPU is no faster.
        let head = Economy { has_no_sums: false, cpu_from: starts.first().copied() };
        let later = starts.iter().skip(1).map(|&start| Economy { has_no_sums: true, cpu_from: Some(start) });
        let steps = Vec::from_iter([head, Economy { has_no_sums: true, ..head }].into_iter().chain(later));
        Self { economy: steps.get(steps.partition_point(is_too_large)).copied().unwrap_or_default(), ..self }
    }

    /// Also returns what each of the methods' delegates needs.
    pub fn lower(&self, graphs: &[&Graph], cut_after: u64, store: &mut Store) -> Result<(Vec<Method>, Vec<Needs>)> {
        let (submission_flop, economy) = (self.options.gpu.submission_flop(), self.economy);
        let has_narrow_caches = self.options.precision >= Precision::Int8;
        let mut vulkan = Vulkan { submission_flop, cut_after, economy, has_narrow_caches, ..Vulkan::default() };
        let method = |graph: &&Graph| {
            vulkan.kinds = self.fp16.kinds(graph, &self.quantized.plan);
            vulkan.readers = graph.readers();
            vulkan.layouts = Layouts::are_needed_by(graph).then(|| Layouts::of(graph).into());
            vulkan.has_fine_gelu = vulkan.layouts.is_some() && self.options.precision <= Precision::Fp16;
            let aside = if self.graphs.len() > 1 { keep_on_cpu(graph) + ", or " } else { String::new() };
            let smaller = if has_bounds(graph) { format!("{LOWER_THE_BOUNDS}, or ") } else { String::new() };
            let refuse = |cause| self.quantized.model.source.error(cause, smaller + &aside + USE_THE_CPU);
            match handover::layers_from(graph, economy.cpu_from).next() {
                Some((first, _)) => handover::lower(graph, first, &mut vulkan, store).map_err(refuse),
                None => lower(graph, &mut vulkan, store).map_err(refuse),
            }
        };
        Ok((graphs.iter().map(method).collect::<Result<_>>()?, vulkan.needs))
    }

    /// What the methods need without cuts, unless that is beyond the budget.
    pub fn require_fit(&self, subject: &Path) -> Result<Needs> {
        let needs = self.least_needs(&self.graphs)?;
        let objections = needs.objections(&self.options.gpu);
        if objections.is_empty() {
            return Ok(needs);
        }
        let cause = format!("it does not fit a phone's GPU: {}", objections.join("; "));
        Err(refusal(subject, cause, self.remedies(&needs)?.join(", or ")))
    }

    /// The most cuts that there is memory to spare for.
    pub fn choose_cuts(&self, subject: &Path) -> Result<u64> {
        let (budget, needs) = (&self.options.gpu, self.require_fit(subject)?);
        let most = (needs.memory.total() + budget.memory_bytes() / SHARE_FOR_CUTS).min(budget.memory_bytes());
        let is_affordable = |&after: &u64| self.needs(&self.graphs, after).is_ok_and(|it| it.0.memory.total() <= most);
        Ok(CUTS.into_iter().find(is_affordable).unwrap_or(NEVER))
    }

    pub fn gains_by_shorter_calls(&self) -> Result<bool> {
        let (budget, needs) = (&self.options.gpu, self.least_needs(&self.graphs)?);
        let with_tokens = Vec::from_iter(self.graphs.iter().copied().filter(|graph| graph.max_tokens() > 0));
        let (_, fewest) = self.needs(&with_tokens, NEVER)?;
        let (_, most) = self.needs(&with_tokens, CUTS[0])?;
        Ok(fewest > 0 && (most > fewest || !needs.objections(budget).is_empty()))
    }

    pub fn has_too_many_weights(&self) -> Result<bool> {
        let weights = self.least_needs(&self.graphs)?.memory.weights;
        Ok(Memory { weights, ..Memory::default() }.total() > self.options.gpu.memory_bytes())
    }

    /// With the number of their delegates.
    fn needs(&self, graphs: &[&Graph], cut_after: u64) -> Result<(Needs, usize)> {
        let (_, each) = self.lower(graphs, cut_after, &mut Store::new(self.quantized))?;
        let count = each.len();
        Ok((each.into_iter().fold(Needs::default(), Needs::and), count))
    }

    fn least_needs(&self, graphs: &[&Graph]) -> Result<Needs> {
        Ok(self.needs(graphs, NEVER)?.0)
    }

    /// Only those that would help.
    fn remedies(&self, needs: &Needs) -> Result<Vec<String>> {
        let options = self.options;
        let too_large = needs.memory.total() > options.gpu.memory_bytes();
        let too_long = needs.submission_flop > options.gpu.submission_flop();
        let mut remedies = Vec::new();
        let has_filters = self.graphs.iter().flat_map(|it| &it.nodes).any(|node| matches!(node.op, Op::Conv { .. }));
        let is_narrower =
            |&&other: &&Precision| other > options.precision && !(has_filters && other >= Precision::Int8);
        let narrower = options.backend.precisions().iter().filter(is_narrower);
        let narrower: Vec<_> = narrower.map(|other| other.name()).collect();
        if too_large && !narrower.is_empty() {
            remedies.push(format!("choose a narrower precision ({})", narrower.join(", ")));
        }
        if let Some(length) = self.quantized.model.interface.max_tokens()
            && self.has_too_many_tokens()?
        {
            remedies.push(format!("lower `max_tokens` (--max-tokens) from {length}"));
            remedies.extend(options.prefill_chunk.map(|n| format!("lower `prefill_chunk` (--prefill-chunk) from {n}")));
        }
        remedies.extend(self.graphs.iter().any(|graph| has_bounds(graph)).then(|| LOWER_THE_BOUNDS.to_owned()));
        remedies.extend(self.graphs.iter().filter(|graph| self.fits_without(graph)).map(|graph| keep_on_cpu(graph)));
        remedies.push(USE_THE_CPU.to_owned());
        for (over, key, flag) in
            [(too_large, "memory_mb", "memory-mb"), (too_long, "submission_gflop", "submission-gflop")]
        {
            remedies.extend(over.then(|| format!("if your phones allow it, raise `{key}` under [gpu] (--gpu-{flag})")));
        }
        Ok(remedies)
    }

    /// Whether all would fit, but for the activations of the methods that take several tokens in a call.
    fn has_too_many_tokens(&self) -> Result<bool> {
        let at_once = |graph: &Graph| graph.chunk.unwrap_or(graph.max_tokens());
        let (reading, fixed): (Vec<_>, Vec<_>) = self.graphs.iter().partition(|graph| at_once(graph) > 1);
        let weights = self.least_needs(&reading)?.memory.weights;
        let shortest = Needs { memory: Memory { weights, ..Memory::default() }, ..Needs::default() };
        Ok(shortest.and(self.least_needs(&fixed)?).objections(&self.options.gpu).is_empty())
    }

    /// Whether the other methods fit, and leave the GPU something to do.
    fn fits_without(&self, graph: &Graph) -> bool {
        let others = Vec::from_iter(self.graphs.iter().copied().filter(|other| other.name != graph.name));
        self.least_needs(&others).is_ok_and(|it| it != Needs::default() && it.objections(&self.options.gpu).is_empty())
    }
}

/// Whether the user has given the largest size of one of its arguments.
fn has_bounds(graph: &Graph) -> bool {
    Layouts::are_needed_by(graph) && graph.arguments().any(|(_, ty)| ty.fixed().is_none())
}

fn keep_on_cpu(graph: &Graph) -> String {
    format!("keep `{}` on the CPU with `on_cpu` (--on-cpu)", graph.name)
}
