//! `modelcut export`

use std::collections::BTreeMap;
use std::fs;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use modelcut_exporter::Export;
use modelcut_fetch::{Cache, Freshness};
use modelcut_io::{AtPath, disk, one_line};
use modelcut_manifests::export::{Encoder, ExportOptions, ExportRecord, LayerPrecision, PROJECTOR, Pooling};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::manifest::{is_calibrated, list_calibration_media, read_calibration_text};
use modelcut_manifests::release::Origin;
use modelcut_manifests::{Calibration, Format as FileFormat, Precision, Target};
use schemars::JsonSchema;
use serde::Serialize;

use super::options::{SourceChoice, output_path};
use crate::pipeline::{Input, Steps, Work, fetch};
use crate::status::Status;
use crate::summary;
use crate::terminal::{Format, Terminal, bytes};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceChoice,
    /// What runs the model on the device: xnnpack (the CPU), vulkan (the GPU) or gguf (llama.cpp)
    #[arg(long, default_value = "xnnpack")]
    backend: Target,
    /// fp32, fp16, int8 or 8da4w; for gguf, fp16, q8_0, q6_k, q5_k_m, q4_k_m, iq4_nl or q4_0
    #[arg(
        long,
        required = false,
        required_unless_present = "print_graph",
        default_value_if("print_graph", "true", "fp16")
    )]
    precision: Precision,
    /// The file to write. It replaces only a file of the same format
    #[arg(short, long, value_name = "FILE", value_parser = output_path, required_unless_present = "print_graph")]
    output: Option<PathBuf>,
    /// Print each method's graph, as the passes leave it. Then `-o` may be left out, and the precision is fp16 if not given
    #[arg(long, conflicts_with = "format")]
    print_graph: bool,
    /// How 4-bit weights and int8 convolutions are rounded: auto (guided by text or samples) or none (quick)
    #[arg(long, default_value = "auto")]
    calibration: Calibration,
    /// Calibrate on this text, in place of the built-in or sampled one
    #[arg(long, value_name = "FILE")]
    calibration_text: Option<PathBuf>,
    /// Calibrate on the images or recordings in this folder, before the built-in ones; for ONNX, also on files of tensors
    #[arg(long, value_name = "FOLDER")]
    calibration_media: Option<PathBuf>,
    /// Calibrate afresh, and keep nothing for later exports
    #[arg(long)]
    no_cache: bool,
    /// Which half of a model such as CLIP: image or text
    #[arg(long)]
    encoder: Option<Encoder>,
    /// How an encoder without modules.json pools its tokens: mean, cls, max or last
    #[arg(long)]
    pooling: Option<Pooling>,
    /// Run this method of a Vulkan file on XNNPACK, as in vision_encoder; may be repeated
    #[arg(long, value_name = "METHOD")]
    on_cpu: Vec<String>,
    /// Give matching layers another precision, as in '*.down_proj=int8'; may be repeated, and the last match wins
    #[arg(long = "layer", value_name = "PATTERN=PRECISION", value_parser = layer)]
    layers: Vec<LayerPrecision>,
    /// An embedder's longest input, or a decoder's context [default: the checkpoint's; for a decoder, 2048 at most]
    #[arg(long, value_name = "N", visible_alias = "context")]
    max_tokens: Option<NonZeroUsize>,
    /// The most tokens that a decoder reads at once
    #[arg(long, value_name = "N")]
    prefill_chunk: Option<NonZeroUsize>,
    /// The GPU memory that a Vulkan file may hold
    #[arg(long, value_name = "MB", default_value_t = GpuBudget::PHONE.memory_mb)]
    gpu_memory_mb: NonZeroU32,
    /// The work that a Vulkan file may submit to the GPU at once
    #[arg(long, value_name = "GFLOP", default_value_t = GpuBudget::PHONE.submission_gflop)]
    gpu_submission_gflop: NonZeroU32,
    /// Ask the Hub where the branch points, even if it said so in the last ten minutes
    #[arg(long)]
    refresh: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    file: PathBuf,
    bytes: u64,
    /// The second file of a GGUF model that sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    projector: Option<PathBuf>,
    /// The other files of a model that an app loads from several, by their roles.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<&'static str, PathBuf>,
    source: Origin,
    backend: Target,
    precision: Precision,
    export: ExportRecord,
    seconds: f64,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let started = Instant::now();
    let (source, base) = (args.source.source()?, args.source.base.clone());
    let mut options = ExportOptions {
        calibration: args.calibration,
        layers: args.layers,
        encoder: args.encoder,
        pooling: args.pooling,
        on_cpu: args.on_cpu,
        max_tokens: args.max_tokens.map(NonZeroUsize::get),
        prefill_chunk: args.prefill_chunk.map(NonZeroUsize::get),
        gpu: GpuBudget { memory_mb: args.gpu_memory_mb, submission_gflop: args.gpu_submission_gflop },
        onnx: args.source.onnx()?.0,
        ..ExportOptions::new(args.backend, args.precision)
    };
    options.calibration_text = args.calibration_text.map(|path| read_calibration_text(&path, &options)).transpose()?;
    if let Some(folder) = &args.calibration_media {
        options.calibration_media = list_calibration_media(folder, &options, source.is_onnx())?;
    }

    let freshness = if args.refresh { Freshness::Current } else { Freshness::Recent };
    let checkpoint = fetch::source(&source, (base.as_ref(), None), freshness, terminal)?;
    if let Some(output) = &args.output {
        checkpoint.refuse_as_output(output)?;
        require_replaceable(output, args.backend.format())?;
    }
    let cache = Cache::from_env().ok().filter(|_| is_calibrated(&options) && !args.no_cache);
    // A download was checked when it arrived, but may have been damaged in the cache since.
    let is_hashed = cache.is_some() || checkpoint.origin != Origin::Folder || checkpoint.base.is_some();
    let input = is_hashed.then(|| Input::hash(checkpoint.clone(), Vec::new(), terminal)).transpose()?;
    let steps = cache.as_ref().map(|cache| Steps::new(cache, terminal)).transpose()?;
    let variant = format!("{source} {} {}", args.backend, args.precision);
    let store = steps.as_ref().zip(input.as_ref()).map(|(steps, input)| steps.calibrations(&variant, input));
    let unlinked = |error| checkpoint.unlinked(error);
    let export = Export::prepare(checkpoint.source_files(), &options).map_err(unlinked)?;
    if is_calibrated(&options) {
        Work::Calibration.require_memory(&variant, export.memory())?;
    }
    for (_, part) in args.output.iter().flat_map(|output| export.interface().parts(args.backend.format(), output)) {
        require_replaceable(&part, args.backend.format())?;
    }
    let export = store.iter().fold(export, |export, store| export.sharing(store));
    let export = export.compile(args.output.as_deref(), terminal).map_err(unlinked)?;
    if args.print_graph {
        terminal.print(export.print_graph())?;
    }
    let (export, Some(file)) = (export.record(), args.output) else { return Ok(Status::Pass) };

    let mut parts = BTreeMap::from_iter(export.interface.parts(args.backend.format(), &file));
    let report = Report {
        bytes: fs::metadata(&file).at(&file)?.len(),
        projector: parts.remove(PROJECTOR),
        parts,
        file,
        source: checkpoint.origin,
        backend: args.backend,
        precision: args.precision,
        export,
        seconds: started.elapsed().as_secs_f64(),
    };
    terminal.report(args.format, &report, || text(&report))?;
    Ok(Status::Pass)
}

/// One slip in `-o` must not cost a key, a manifest or a checkpoint.
fn require_replaceable(output: &Path, format: FileFormat) -> Result<()> {
    let (kind, start, magic) = match format {
        FileFormat::Pte => ("a .pte file", 4, b"ET12"),
        FileFormat::Gguf => ("a GGUF file", 0, b"GGUF"),
    };
    Ok(disk::require_replaceable(output, kind, |head| head.get(start..start + 4) == Some(magic))?)
}

fn layer(text: &str) -> Result<LayerPrecision> {
    let (pattern, precision) = text.rsplit_once('=').context("write a pattern, `=` and a precision")?;
    Ok(LayerPrecision { pattern: pattern.to_owned(), precision: precision.parse()? })
}

fn text(report: &Report) -> String {
    let Report { file, backend, precision, export, seconds, .. } = report;
    let shares = Precision::ALL.iter().filter_map(|&precision| {
        let share: f64 = export.weights.iter().filter(|part| part.precision == precision).map(|part| part.share).sum();
        (share > 0.0).then(|| format!("{:.1}% {precision}", share * 100.0))
    });
    let calibration = export.calibration.as_ref().map(|record| format!("; calibrated on {}", record.amount()));
    let in_float = (!export.in_float.is_empty()).then(|| {
        format!("\n  layers left in fp32 ({}): {}", export.in_float.len(), one_line(&export.in_float.join(", ")))
    });
    let on_cpu = export.layers_on_cpu.first().map(|first| {
        let count = export.layers_on_cpu.len();
        format!("\n  layers left to XNNPACK, to fit the GPU's budget ({count}): from {} on", one_line(first))
    });
    let parts = report.projector.iter().map(|file| (&"image projector", file)).chain(&report.parts);
    let parts = String::from_iter(parts.map(|(name, file)| format!("\n  {name}: {}", file.display())));
    format!(
        "Wrote {} ({}, {backend} {precision}) in {seconds:.2} s\n  {}: {}\n  weights: {}{}{}{}{parts}",
        file.display(),
        bytes(report.bytes),
        export.architecture,
        summary::interface(&export.interface),
        shares.collect::<Vec<_>>().join(", "),
        calibration.unwrap_or_default(),
        in_float.unwrap_or_default(),
        on_cpu.unwrap_or_default(),
    )
}
