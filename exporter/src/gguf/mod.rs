//! From a checkpoint to a GGUF file, which is renamed tensors plus metadata: the graph is llama.cpp's own.
//!
//! Each family's file fills the `contents`, `vocabulary` describes the tokenizer, and `write` streams the tensors.

mod bert;
mod contents;
mod llama;
mod vocabulary;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_artifacts::gguf::Metadata;
use modelcut_artifacts::progress::Progress;
use modelcut_manifests::export::{ExportOptions, ExportRecord, Interface};
use modelcut_manifests::manifest::is_calibrated;

use self::contents::Contents;
use crate::arch;
use crate::calibrate::{self, Source};
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::graph::Model;
use crate::lower::Quantized;
use crate::output::Output;
use crate::quant::{self, Plan};

/// Says what the file holds of a model, or refuses one that llama.cpp would compute differently.
type Family = fn(&Checkpoint, &Model, &ExportOptions) -> Result<Contents>;

/// By `model_type`.
const FAMILIES: &[(&str, Family)] = &[
    ("bert", bert::bert),
    ("camembert", bert::bert),
    ("distilbert", bert::distilbert),
    ("llama", llama::llama),
    ("qwen2", llama::qwen2),
    ("qwen3", llama::qwen3),
    ("roberta", bert::bert),
    ("xlm-roberta", bert::bert),
];

/// A checkpoint that has passed every check that needs no weights.
pub struct Conversion<'a> {
    checkpoint: Checkpoint,
    options: &'a ExportOptions,
    family: Family,
    quantized: Quantized,
    vocabulary: Metadata,
    text: Option<Source>,
}

impl<'a> Conversion<'a> {
    pub fn prepare(folder: &Path, options: &'a ExportOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder)?;
        let family = family(&checkpoint)?;
        let model = arch::build(&checkpoint, options)?;
        let plan = Plan::new(&model.weights, options, folder)?;
        let tokens = family(&checkpoint, &model, options)?.tokens;
        let vocabulary = vocabulary::describe(&checkpoint, &model, tokens)?;
        let text = (is_calibrated(options) && plan.has_four_bits())
            .then(|| Source::choose(&checkpoint, &model, options))
            .transpose()?;
        let mut quantized = Quantized { model, plan, rounded: BTreeMap::new() };
        crate::lower::fit(&mut quantized, options, folder)?;
        Ok(Self { checkpoint, options, family, quantized, vocabulary, text })
    }

    pub fn into_quantized(self) -> Quantized {
        self.quantized
    }

    pub fn export(self, out: &Path, progress: &dyn Progress) -> Result<ExportRecord> {
        let Self { checkpoint, options, family, mut quantized, vocabulary, text } = self;
        let output = Output::create(out, quantized.plan.bytes(&quantized.model.weights))?;
        let Quantized { model, plan, .. } = &mut quantized;
        // Only a decoder's norms can take up the factors, and only four bits gain by them.
        if plan.has_four_bits() && matches!(model.interface, Interface::TextGeneration { .. }) {
            model
                .methods
                .iter_mut()
                .try_for_each(|graph| quant::equalize_columns(graph, &mut model.weights, plan, false))?;
        }
        let calibration = text.map(|text| calibrate::calibrate(&mut quantized, text, progress)).transpose()?;

        // Only now are the gains and the biases final.
        let contents = family(&checkpoint, &quantized.model, options)?;
        write::write(&contents, &vocabulary, &quantized, &output.file, out, progress)?;
        output.keep()?;
        Ok(crate::record(quantized, options, calibration))
    }
}

fn family(checkpoint: &Checkpoint) -> Result<Family> {
    let model_type: String = checkpoint.config.required("model_type")?;
    let found = FAMILIES.iter().find(|(name, _)| *name == model_type);
    found.map(|&(_, family)| family).ok_or_else(|| {
        let names: Vec<_> = FAMILIES.iter().map(|(name, _)| *name).collect();
        let hint = format!("choose another backend; GGUF takes {}", names.join(", "));
        Error::new(&checkpoint.folder.join("config.json"), format!("`{model_type}` is not exported as GGUF"), hint)
    })
}

/// The refusal of something in `file` that a `.pte` could hold.
fn beyond_llama_cpp(file: &Path, what: impl std::fmt::Display) -> Error {
    Error::new(file, format!("llama.cpp cannot run {what}"), "export this model for the xnnpack or vulkan backend")
}
