//! Decomposes each operation of a graph into operators that both upstream's Vulkan backend and
//! react-native-executorch 0.9.2 register.
//!
//! Activations live in textures, whose shaders compute in fp32 and can read any type of
//! float. So they are fp32 at every precision, except where `fp16_activations` proves that fp16 cannot overflow.
//! Lookups stay on the CPU, which has no limit on a table's size and refuses an id that is out of range.

mod attention;
mod budget;
mod cache;
mod calls;
mod delegate;
mod filter;
mod fp16_activations;
mod general;
mod handover;
mod kind;
mod layouts;
mod limits;
mod linear;
mod ops;
mod prepare;
mod products;
mod rows;
mod spatial;
mod tensor;
mod tiles;
mod transposed;

use modelcut_io::progress::Task;
use modelcut_manifests::Precision;
use modelcut_manifests::document::suggest;
use modelcut_manifests::export::ExportOptions;

use self::budget::DryRun;
use self::fp16_activations::Fp16Activations;
use super::{Store, xnnpack};
use crate::error::Result;
use crate::ir::{Graph, Model, Op, WeightId};
use crate::output::Output;
use crate::passes::narrowed;
use crate::quant::Quantized;
use crate::target::Writer;

/// With fewer tokens in a call, reading a prompt is bound by fetching the weights.
const SMALLEST_CHUNK: usize = 16;

pub struct VulkanWriter;

impl Writer for VulkanWriter {
    /// These multiply in floats.
    fn slow_forms(&self) -> &'static [Precision] {
        &[Precision::Int4G256, Precision::Int4Row]
    }

    /// Unless the user chose it, halves a decoder's prefill chunk for as long as that saves memory that
    /// the budget lacks, or a cut. Each delegate has activations of its own, and a wait at every token.
    fn admit(&mut self, quantized: &mut Quantized, options: &ExportOptions) -> Result<()> {
        xnnpack::prepare(quantized, |graph| is_on_cpu(graph, options))?;
        prepare::prepare(quantized, |graph| !is_on_cpu(graph, options))?;
        let Model { methods, source, .. } = &quantized.model;
        let names = || methods.iter().map(|graph| graph.name);
        if let Some(stray) = options.on_cpu.iter().find(|asked| names().all(|name| name != *asked)) {
            let cause = format!("the model has no method `{stray}` to keep on the CPU");
            return Err(source.error(cause, suggest(stray, names())));
        }
        let (on_cpu, on_gpu) = split(&quantized.model, options);
        let has_layer =
            |graph: &&Graph| graph.nodes.iter().any(|it| matches!(it.op, Op::Linear { .. } | Op::Conv { .. }));
        if !on_cpu.is_empty() && !on_gpu.iter().any(has_layer) {
            let hint = "use the xnnpack backend, or keep less on the CPU";
            return Err(source.error("`on_cpu` leaves nothing for the GPU", hint));
        }
        xnnpack::lower(on_cpu, &mut Store::new(quantized))?;
        loop {
            let (model, graphs) = (&quantized.model, narrowed_for_gpu(&quantized.model, options));
            let mut dry_run = DryRun::new(graphs.iter().collect(), quantized, options);
            // No chunk is short enough then, and a longer one costs the GPU less than a layer.
            if dry_run.has_too_many_weights()? {
                dry_run = dry_run.economized();
            }
            let half = model.methods.iter().find_map(|graph| graph.chunk).map_or(0, |chunk| chunk / 2);
            if half < SMALLEST_CHUNK || options.prefill_chunk.is_some() || !dry_run.gains_by_shorter_calls()? {
                return dry_run.economized().require_fit(&model.source.folder).map(drop);
            }
            let Model { methods, interface, .. } = &mut quantized.model;
            let chunks = methods.iter_mut().filter_map(|graph| graph.chunk.as_mut());
            chunks.chain(interface.prefill_chunk_mut()).for_each(|chunk| *chunk = half);
        }
    }

    fn write(&self, quantized: &Quantized, options: &ExportOptions, files: &[Output], task: &dyn Task) -> Result<()> {
        let ((on_cpu, graphs), mut store) = (split(&quantized.model, options), Store::new(quantized));
        let mut methods = xnnpack::lower(on_cpu, &mut store)?;
        let run = DryRun {
            fp16: Fp16Activations::measure(&graphs, quantized)?,
            ..DryRun::new(graphs, quantized, options).economized()
        };
        // Calibration may have added a little since the model was admitted.
        methods.extend(run.lower(&run.graphs, run.choose_cuts(files[0].path)?, &mut store)?.0);
        store.write(methods, &files[0], task)
    }

    fn layers_on_cpu(&self, quantized: &Quantized, options: &ExportOptions) -> Vec<WeightId> {
        let graphs = narrowed_for_gpu(&quantized.model, options);
        let start = DryRun::new(graphs.iter().collect(), quantized, options).economized().economy.cpu_from;
        graphs.iter().flat_map(|graph| handover::layers_from(graph, start)).map(|(_, weight)| weight).collect()
    }
}

/// The methods that are kept on the CPU, and the others.
fn split<'a>(model: &'a Model, options: &ExportOptions) -> (Vec<&'a Graph>, Vec<&'a Graph>) {
    model.methods.iter().partition(|graph| is_on_cpu(graph, options))
}

/// The latter as they will be written.
fn narrowed_for_gpu(model: &Model, options: &ExportOptions) -> Vec<Graph> {
    split(model, options).1.into_iter().map(|graph| narrowed(graph, &model.weights)).collect()
}

fn is_on_cpu(graph: &Graph, options: &ExportOptions) -> bool {
    options.on_cpu.iter().any(|name| name == graph.name)
}
