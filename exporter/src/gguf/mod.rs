//! From a checkpoint to a GGUF file, which is renamed tensors plus metadata: the graph is llama.cpp's own.
//!
//! Each family's file fills the `contents`, `vocabulary` describes the tokenizer, and `write` streams the tensors.

mod contents;
mod decoder;
mod graph;
mod vocabulary;
mod write;

// The families.
mod bert;
mod gemma;
mod lfm2;
mod llama;
mod qwen35;

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_artifacts::gguf::{Metadata, projector_path};
use modelcut_artifacts::progress::{Progress, Unit};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, ExportRecord, Interface, WeightRole};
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

/// By `model_type`. One that has no graph says where its matrices are.
const FAMILIES: &[(&str, Family, Option<arch::Build>)] = &[
    ("bert", bert::bert, None),
    ("camembert", bert::bert, None),
    ("distilbert", bert::distilbert, None),
    ("gemma3_text", gemma::gemma3, None),
    ("gemma4_text", gemma::gemma4, None),
    ("lfm2", lfm2::lfm2, None),
    ("llama", llama::llama, None),
    ("qwen2", llama::qwen2, None),
    ("qwen3", llama::qwen3, None),
    ("qwen3_5", qwen35::contents, Some(qwen35::model)),
    ("qwen3_5_text", qwen35::contents, Some(qwen35::model)),
    ("roberta", bert::bert, None),
    ("xlm-roberta", bert::bert, None),
];

/// A checkpoint that has passed every check that needs no matrices.
pub struct Conversion<'a> {
    checkpoint: Checkpoint,
    options: &'a ExportOptions,
    family: Family,
    quantized: Quantized,
    vocabulary: Metadata,
    source: Option<Source>,
}

impl<'a> Conversion<'a> {
    pub fn prepare(folder: &Path, options: &'a ExportOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder)?;
        let (family, without_graph) = family(&checkpoint)?;
        let model = match without_graph {
            Some(build) => arch::build_by(build, &checkpoint, options)?,
            None => arch::build(&checkpoint, options)?,
        };
        let mut plan = Plan::new(&model.weights, options, folder)?;
        if family(&checkpoint, &model, options)?.projector.is_some() {
            halve_projector(&model, &mut plan);
        }
        let vocabulary = vocabulary::describe(&checkpoint, &model)?;
        if model.methods.is_empty() && (options.calibration_text.is_some() || !options.calibration_media.is_empty()) {
            let cause = format!("`{}` is rounded without calibration", model.architecture);
            return Err(Error::new(folder, cause, "leave the calibration's text and media out"));
        }
        let is_calibrated = is_calibrated(options) && plan.has_four_bits() && !model.methods.is_empty();
        let source = is_calibrated.then(|| Source::choose(&checkpoint, &model, options)).transpose()?;
        let mut quantized = Quantized { model, plan, rounded: BTreeMap::new() };
        crate::lower::fit(&mut quantized, options, folder)?;
        Ok(Self { checkpoint, options, family, quantized, vocabulary, source })
    }

    pub fn into_quantized(self) -> Quantized {
        self.quantized
    }

    pub fn export(self, out: &Path, progress: &dyn Progress) -> Result<ExportRecord> {
        let Self { checkpoint, options, family, mut quantized, vocabulary, source } = self;
        let bytes = quantized.plan.bytes(&quantized.model.weights);
        let output = Output::create(out, bytes)?;
        let Quantized { model, plan, .. } = &mut quantized;
        // Only a decoder's norms can take up the factors, and only four bits gain by them.
        if plan.has_four_bits() && matches!(model.interface, Interface::TextGeneration { .. }) {
            model
                .methods
                .iter_mut()
                .try_for_each(|graph| quant::equalize_columns(graph, &mut model.weights, plan, false))?;
        }
        let calibration = source.map(|source| calibrate::calibrate(&mut quantized, source, progress)).transpose()?;

        // Only now are the gains and the biases final.
        let contents = family(&checkpoint, &quantized.model, options)?;
        let task = progress.start("Writing weights", Some(bytes), Unit::Bytes);
        write::write(&contents, &vocabulary, &quantized, &output.file, out, &*task)?;
        if let Some(projector) = &contents.projector {
            let path = projector_path(out);
            let beside = Output::create(&path, 0)?;
            write::write(projector, &Metadata::default(), &quantized, &beside.file, &path, &*task)?;
            beside.keep()?;
        }
        output.keep()?;
        Ok(crate::record(quantized, options, calibration))
    }
}

fn family(checkpoint: &Checkpoint) -> Result<(Family, Option<arch::Build>)> {
    let model_type: String = checkpoint.config.required("model_type")?;
    let found = FAMILIES.iter().find(|(name, ..)| *name == model_type);
    found.map(|&(_, family, build)| (family, build)).ok_or_else(|| {
        let names: Vec<_> = FAMILIES.iter().map(|(name, ..)| *name).collect();
        let hint = format!("choose another backend; GGUF takes {}", names.join(", "));
        Error::new(&checkpoint.folder.join("config.json"), format!("`{model_type}` is not exported as GGUF"), hint)
    })
}

/// A projector's matrices are the auxiliary ones. They are fp16 under any label, unless every other is to be fp32.
fn halve_projector(model: &Model, plan: &mut Plan) {
    if model.weights.iter().any(|(id, _)| plan.of(id) != Precision::Fp32) {
        let auxiliary = model.weights.iter().filter(|(_, weight)| weight.role == WeightRole::Auxiliary);
        auxiliary.for_each(|(id, _)| plan.add(id, Precision::Fp16));
    }
}

/// The refusal of something in `file`.
fn beyond_llama_cpp(file: &Path, what: impl std::fmt::Display) -> Error {
    Error::new(file, format!("llama.cpp cannot run {what}"), "export this model for the xnnpack or vulkan backend")
}
