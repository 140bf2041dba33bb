//! From a checkpoint to a graph, quantized and lowered for a backend.
//!
//! `checkpoint` reads the folder, `arch` turns it into a `graph`, `quant` decides and encodes the
//! precision of each matrix, `calibrate` improves on that by running the graph in `eval`,
//! and `lower` writes a `.pte`. `gguf` writes the same weights for llama.cpp, which has graphs of its own.

mod arch;
mod calibrate;
mod checkpoint;
mod error;
mod eval;
mod gguf;
mod graph;
mod lower;
mod math;
mod output;
mod quant;

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_artifacts::progress::Progress;
use modelcut_manifests::export::{CalibrationRecord, ExportOptions, ExportRecord, Interface};
use modelcut_manifests::{Backend, Calibration, Precision};

use calibrate::Source;
use checkpoint::Checkpoint;
pub use error::Error;
use error::Result;
use graph::Graph;
use lower::Quantized;
use output::Output;
use quant::Plan;

/// Refuses, without reading the weights, whatever [`export`] would refuse for its configuration.
pub fn check(checkpoint: &Path, options: &ExportOptions) -> Result<Interface> {
    preview(checkpoint, options).map(|record| record.interface)
}

/// As [`check`], giving the record of the export but for what calibration would add.
pub fn preview(checkpoint: &Path, options: &ExportOptions) -> Result<ExportRecord> {
    let quantized = match options.backend {
        Backend::Gguf => gguf::Conversion::prepare(checkpoint, options)?.into_quantized(),
        Backend::Xnnpack | Backend::Vulkan => prepare(checkpoint, options)?.0,
    };
    Ok(record(quantized, options, None))
}

/// Exports the checkpoint in a folder. `out` appears whole or not at all.
pub fn export(checkpoint: &Path, options: &ExportOptions, out: &Path, progress: &dyn Progress) -> Result<ExportRecord> {
    if options.backend == Backend::Gguf {
        return gguf::Conversion::prepare(checkpoint, options)?.export(out, progress);
    }
    let (mut quantized, source) = prepare(checkpoint, options)?;
    let output = Output::create(out, quantized.plan.bytes(&quantized.model.weights))?;
    let Quantized { model, plan, .. } = &mut quantized;
    let rounds_inputs = options.backend == Backend::Xnnpack;
    model
        .methods
        .iter_mut()
        .try_for_each(|graph| quant::equalize_columns(graph, &mut model.weights, plan, rounds_inputs))?;
    let calibration = source.map(|source| calibrate::calibrate(&mut quantized, source, progress)).transpose()?;
    // Only now: calibration needs every token in every layer.
    quantized.model.methods.iter_mut().for_each(Graph::narrow_to_last_token);
    lower::write(&quantized, options, &output.file, out, progress)?;
    output.keep()?;
    Ok(record(quantized, options, calibration))
}

fn record(quantized: Quantized, options: &ExportOptions, calibration: Option<CalibrationRecord>) -> ExportRecord {
    let Quantized { model, plan, .. } = quantized;
    ExportRecord {
        weights: plan.shares(&model.weights),
        architecture: model.architecture,
        interface: model.interface,
        layers: options.layers.clone(),
        mixed: None,
        calibration,
        on_cpu: options.on_cpu.clone(),
    }
}

fn prepare(folder: &Path, options: &ExportOptions) -> Result<(Quantized, Option<Source>)> {
    let checkpoint = Checkpoint::open(folder)?;
    let model = arch::build(&checkpoint, options)?;
    let plan = Plan::new(&model.weights, options, folder)?;
    let calibrated = options.calibration == Calibration::Auto && plan.uses(Precision::Int4);
    let source = calibrated.then(|| Source::choose(&checkpoint, &model, options)).transpose()?;
    let mut quantized = Quantized { model, plan, rounded: BTreeMap::new() };
    lower::fit(&mut quantized, options, folder)?;
    Ok((quantized, source))
}
