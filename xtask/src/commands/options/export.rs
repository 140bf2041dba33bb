//! What `export` and `tune` are told of the file to make, apart from its precision.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use modelcut_exporter::Store;
use modelcut_fetch::{Cache, Checkpoint, Freshness};
use modelcut_io::disk;
use modelcut_manifests::export::{Encoder, ExportOptions, LayerPrecision, Pooling};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::manifest::{ModelSource, is_calibrated, list_calibration_media, read_calibration_text};
use modelcut_manifests::release::Origin;
use modelcut_manifests::{Calibration, Format, Precision, Target};

use super::source::SourceChoice;
use crate::pipeline::{Input, Steps, fetch};
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct ExportChoice {
    #[command(flatten)]
    source: SourceChoice,
    /// What runs the model on the device: xnnpack (the CPU), vulkan (the GPU) or gguf (llama.cpp)
    #[arg(long, default_value = "xnnpack")]
    backend: Target,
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
}

/// A checkpoint that is at hand, and how to export it.
pub struct Request {
    pub source: ModelSource,
    pub checkpoint: Checkpoint,
    pub options: ExportOptions,
    /// Where its calibration is shared with other exports.
    pub cache: Option<Cache>,
}

impl ExportChoice {
    /// Refuses an `output` that is not to be replaced.
    pub fn fetch(self, precision: Precision, output: Option<&Path>, terminal: &Terminal) -> Result<Request> {
        let (source, base) = (self.source.source()?, self.source.base.clone());
        let mut options = ExportOptions {
            calibration: self.calibration,
            layers: self.layers,
            encoder: self.encoder,
            pooling: self.pooling,
            on_cpu: self.on_cpu,
            max_tokens: self.max_tokens.map(NonZeroUsize::get),
            prefill_chunk: self.prefill_chunk.map(NonZeroUsize::get),
            gpu: GpuBudget { memory_mb: self.gpu_memory_mb, submission_gflop: self.gpu_submission_gflop },
            onnx: self.source.onnx()?.0,
            ..ExportOptions::new(self.backend, precision)
        };
        options.calibration_text =
            self.calibration_text.map(|path| read_calibration_text(&path, &options)).transpose()?;
        if let Some(folder) = &self.calibration_media {
            options.calibration_media = list_calibration_media(folder, &options, source.is_onnx())?;
        }

        let freshness = if self.refresh { Freshness::Current } else { Freshness::Recent };
        let checkpoint = fetch::source(&source, (base.as_ref(), None), freshness, terminal)?;
        if let Some(output) = output {
            checkpoint.refuse_as_output(output)?;
            require_replaceable(output, self.backend.format())?;
        }
        let cache = Cache::from_env().ok().filter(|_| is_calibrated(&options) && !self.no_cache);
        Ok(Request { source, checkpoint, options, cache })
    }
}

impl Request {
    pub fn label(&self) -> String {
        format!("{} {} {}", self.source, self.options.backend, self.options.precision)
    }

    /// Does `work` with the calibrations that the cache holds of this checkpoint.
    pub fn sharing<T>(&self, terminal: &Terminal, work: impl FnOnce(Option<&dyn Store>) -> Result<T>) -> Result<T> {
        let Self { checkpoint, cache, .. } = self;
        // A download was checked when it arrived, but may have been damaged in the cache since.
        let is_hashed = cache.is_some() || checkpoint.origin != Origin::Folder || checkpoint.base.is_some();
        let input = is_hashed.then(|| Input::hash(checkpoint.clone(), Vec::new(), terminal)).transpose()?;
        let steps = cache.as_ref().map(|cache| Steps::new(cache, terminal)).transpose()?;
        let variant = self.label();
        let store = steps.as_ref().zip(input.as_ref()).map(|(steps, input)| steps.calibrations(&variant, input));
        work(store.as_ref().map(|store| store as &dyn Store))
    }
}

/// One slip in `-o` must not cost a key, a manifest or a checkpoint.
pub fn require_replaceable(output: &Path, format: Format) -> Result<()> {
    let (kind, start, magic) = match format {
        Format::Pte => ("a .pte file", 4, b"ET12"),
        Format::Gguf => ("a GGUF file", 0, b"GGUF"),
        Format::Litertlm => ("a LiteRT-LM file", 0, b"LITE"),
    };
    Ok(disk::require_replaceable(output, kind, |head| head.get(start..start + 4) == Some(magic))?)
}

fn layer(text: &str) -> Result<LayerPrecision> {
    let (pattern, precision) = text.rsplit_once('=').context("write a pattern, `=` and a precision")?;
    Ok(LayerPrecision { pattern: pattern.to_owned(), precision: precision.parse()? })
}
