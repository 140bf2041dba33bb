//! From a checkpoint to a GGUF file, which is renamed tensors plus metadata: the graph is llama.cpp's own.
//!
//! Each family's file fills the `contents`, `vocabulary` describes the tokenizer, and `write` streams the tensors.

mod contents;
mod decoder;
mod layer;
mod vocabulary;
mod write;

// The families.
mod bert;
mod gemma;
mod lfm2;
mod llama;
mod qwen35;

use std::path::{Path, PathBuf};

use modelcut_formats::gguf::{Metadata, projector_path};
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, WeightRole};

use self::contents::Contents;
use crate::error::{Error, Result};
use crate::import::hf;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::Model;
use crate::output::Output;
use crate::quant::{Plan, Quantized};

/// Says what the file holds of a model, or refuses one that llama.cpp would compute differently.
type Describe = fn(&Checkpoint, &Model, &ExportOptions) -> Result<Contents>;

#[derive(Clone, Copy)]
pub struct Family {
    describe: Describe,
    /// For a family that `arch` does not have: where its matrices are.
    pub without_graph: Option<hf::Build>,
}

const fn with_graph(describe: Describe) -> Family {
    Family { describe, without_graph: None }
}

const QWEN35: Family = Family { describe: qwen35::contents, without_graph: Some(qwen35::model) };

/// By `model_type`.
const FAMILIES: &[(&str, Family)] = &[
    ("bert", with_graph(bert::bert)),
    ("camembert", with_graph(bert::bert)),
    ("distilbert", with_graph(bert::distilbert)),
    ("gemma3_text", with_graph(gemma::gemma3)),
    ("gemma4", with_graph(gemma::gemma4)),
    ("gemma4_text", with_graph(gemma::gemma4)),
    ("lfm2", with_graph(lfm2::lfm2)),
    ("lfm2-vl", with_graph(lfm2::lfm2)),
    ("lfm2_vl", with_graph(lfm2::lfm2)),
    ("llama", with_graph(llama::llama)),
    ("qwen2", with_graph(llama::qwen2)),
    ("qwen3", with_graph(llama::qwen3)),
    ("qwen3_5", QWEN35),
    ("qwen3_5_text", QWEN35),
    ("roberta", with_graph(bert::bert)),
    ("xlm-roberta", with_graph(bert::bert)),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().map(|&(name, _)| name)
}

impl Family {
    pub fn find(model_type: &str) -> Option<Self> {
        FAMILIES.iter().find(|(name, _)| *name == model_type).map(|&(_, family)| family)
    }

    /// Makes every check that needs no matrices.
    pub fn admit(
        self,
        checkpoint: &Checkpoint,
        quantized: &mut Quantized,
        options: &ExportOptions,
    ) -> Result<Conversion> {
        let Quantized { model, plan, .. } = quantized;
        if model.tower().is_some() {
            let hint =
                "set `encoder` (--encoder) to text for its decoder alone, or choose the xnnpack or vulkan backend";
            return Err(Error::new(&checkpoint.folder, "its image tower is not exported as GGUF", hint));
        }
        if !model.has_graph() && (options.calibration_text.is_some() || !options.calibration_media.is_empty()) {
            let cause = format!("`{}` is rounded without calibration", checkpoint.model_type);
            return Err(Error::new(&checkpoint.folder, cause, "leave the calibration's text and media out"));
        }
        let has_projector = (self.describe)(checkpoint, model, options)?.projector.is_some();
        if has_projector {
            plan_projector(model, plan);
        }
        Ok(Conversion { describe: self.describe, vocabulary: vocabulary::describe(checkpoint, model)?, has_projector })
    }
}

/// A model that llama.cpp can run.
pub struct Conversion {
    describe: Describe,
    vocabulary: Metadata,
    has_projector: bool,
}

impl Conversion {
    /// The second file of a model that sees, whose first is `out`.
    pub fn projector_path(&self, out: &Path) -> Option<PathBuf> {
        self.has_projector.then(|| projector_path(out))
    }

    pub fn write(
        &self,
        checkpoint: &Checkpoint,
        quantized: &Quantized,
        options: &ExportOptions,
        (output, beside): (&Output, Option<&Output>),
        progress: &dyn Progress,
    ) -> Result<()> {
        // Only now are the gains and the biases final.
        let contents = (self.describe)(checkpoint, &quantized.model, options)?;
        let task = progress.start("Writing weights", Some(quantized.plan.bytes(&quantized.model.weights)), Unit::Bytes);
        write::write(&contents, &self.vocabulary, quantized, output, &*task)?;
        match contents.projector.zip(beside) {
            Some((projector, beside)) => write::write(&projector, &Metadata::default(), quantized, beside, &*task),
            None => Ok(()),
        }
    }
}

/// A projector's matrices are the auxiliary ones. They are fp16 under any label, unless every other is to be fp32.
fn plan_projector(model: &Model, plan: &mut Plan) {
    if model.weights.iter().any(|(id, _)| plan.of(id) != Precision::Fp32) {
        let auxiliary = model.weights.iter().filter(|(_, weight)| weight.role == WeightRole::Auxiliary);
        auxiliary.for_each(|(id, _)| plan.set(id, Precision::Fp16));
    }
}

/// The way out of whatever a GGUF file cannot hold.
fn other_backends(checkpoint: &Checkpoint) -> &'static str {
    match hf::find(&checkpoint.model_type) {
        Some(_) => "export this model for the xnnpack or vulkan backend",
        None => "no other backend takes this model either; keep to the settings that it was published with",
    }
}

/// The refusal of something in one of the checkpoint's files.
fn beyond_llama_cpp(checkpoint: &Checkpoint, file: &str, what: impl std::fmt::Display) -> Error {
    Error::new(&checkpoint.folder.join(file), format!("llama.cpp cannot run {what}"), other_backends(checkpoint))
}
