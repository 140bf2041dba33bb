//! From a model to a GGUF file, which is renamed tensors plus metadata: the graph is llama.cpp's own.
//!
//! Each family's file fills the `contents`, `types` gives each matrix its type, `vocabulary` describes the tokenizer,
//! and `write` streams the tensors.

mod contents;
mod decoder;
mod layer;
mod pooling;
mod refusal;
mod types;
mod vocabulary;
mod write;

// The families.
mod bert;
mod gemma;
mod gemma3n;
mod lfm2;
mod llama;
mod qwen35;

use modelcut_formats::gguf::Metadata;
use modelcut_io::progress::Task;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, WeightRole};

use self::contents::{Contents, Order};
use self::refusal::{beyond_llama_cpp, other_backends};
use super::Writer;
use crate::error::Result;
use crate::ir::Model;
use crate::output::Output;
use crate::quant::Quantized;

/// Says what the file holds of a model, or refuses one that llama.cpp would compute differently.
type Describe = fn(&Model, &ExportOptions) -> Result<Contents>;

fn family(model: &Model) -> Option<Describe> {
    Some(match model.source.architecture.as_str() {
        "bert" | "camembert" | "distilbert" | "roberta" | "xlm-roberta" => bert::contents,
        "gemma3_text" => gemma::gemma3,
        "gemma3n" | "gemma3n_text" => gemma3n::contents,
        "gemma4" | "gemma4_text" => gemma::gemma4,
        "lfm2" | "lfm2-vl" | "lfm2_vl" => lfm2::contents,
        "llama" | "ministral" | "mistral" | "phi3" | "qwen2" | "qwen3" => llama::contents,
        "qwen3_5" | "qwen3_5_text" => qwen35::contents,
        _ => return None,
    })
}

fn contents(model: &Model, options: &ExportOptions) -> Result<Contents> {
    family(model).ok_or_else(|| beyond_llama_cpp(model, "this architecture"))?(model, options)
}

#[derive(Default)]
pub struct GgufWriter {
    vocabulary: Metadata,
}

impl Writer for GgufWriter {
    fn takes(&self, model: &Model) -> bool {
        family(model).is_some()
    }

    fn admit(&mut self, Quantized { model, plan, .. }: &mut Quantized, options: &ExportOptions) -> Result<()> {
        if model.tower().is_some() {
            let hint =
                "set `encoder` (--encoder) to text for its decoder alone, or choose the xnnpack or vulkan backend";
            return Err(model.source.error("its image tower is not exported as GGUF", hint));
        }
        if !model.has_graph() && (options.calibration_text.is_some() || !options.calibration_media.is_empty()) {
            let cause = format!("`{}` is rounded without calibration", model.source.architecture);
            return Err(model.source.error(cause, "leave the calibration's text and media out"));
        }
        gemma3n::add_unused_keys(model, plan);
        let contents = contents(model, options)?;
        types::choose(&contents, model, plan, options)?;
        // A projector's matrices are the auxiliary ones. They are fp16 under any label, unless every other is fp32.
        if contents.projector.is_some() && model.weights.iter().any(|it| plan.of(it.0) != Precision::Fp32) {
            let auxiliary = model.weights.iter().filter(|(_, weight)| weight.role == WeightRole::Auxiliary);
            auxiliary.for_each(|(id, _)| plan.set(id, Precision::Fp16));
        }
        vocabulary::describe(model).map(|vocabulary| self.vocabulary = vocabulary)
    }

    fn write(&self, quantized: &Quantized, options: &ExportOptions, files: &[Output], task: &dyn Task) -> Result<()> {
        // Only now are the gains and the biases final.
        let contents = contents(&quantized.model, options)?;
        write::write(&contents, &self.vocabulary, quantized, &files[0], task)?;
        let mut projector = contents.projector.iter().zip(&files[1..]);
        projector.try_for_each(|(contents, file)| write::write(contents, &Metadata::default(), quantized, file, task))
    }
}
