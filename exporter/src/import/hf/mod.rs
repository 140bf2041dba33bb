//! From a checkpoint to a graph: one short file for each family, on the blocks in `parts`.

mod bert;
mod builder;
pub mod checkpoint;
mod clip;
pub mod embedding_space;
mod gemma;
mod lfm2;
mod llama;
mod mpnet;
mod parts;
mod smolvlm;
pub mod tokenizer_match;
mod vit;
mod whisper;

use std::collections::BTreeMap;

use modelcut_manifests::export::{Encoder, ExportOptions, Pooling};
use serde_json::{Value, json};

pub use self::builder::Builder;
pub use self::parts::{Generation, Language, SentenceHead, layer_types, rope_parameters};
use crate::error::{Error, Result};
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::Model;

/// All that an architecture knows of the user's options.
#[derive(Clone, Copy)]
pub struct Request {
    pub max_tokens: Option<usize>,
    pub prefill_chunk: Option<usize>,
    pub encoder: Option<Encoder>,
    pub pooling: Option<Pooling>,
}

pub type Build = fn(&Checkpoint, Request) -> Result<Model>;

/// By `model_type`.
const ARCHITECTURES: &[(&str, Build)] = &[
    ("bert", bert::bert),
    ("camembert", bert::roberta),
    ("clip", clip::either),
    ("clip_text_model", clip::text),
    ("clip_vision_model", clip::image),
    ("distilbert", bert::distilbert),
    ("gemma3_text", gemma::gemma3),
    ("gemma4", gemma::gemma4),
    ("gemma4_text", gemma::gemma4),
    ("idefics3", smolvlm::smolvlm),
    ("lfm2", lfm2::lfm2),
    ("lfm2-vl", lfm2::lfm2),
    ("lfm2_vl", lfm2::lfm2),
    ("llama", llama::llama),
    ("mpnet", mpnet::mpnet),
    ("qwen2", llama::qwen2),
    ("qwen3", llama::qwen3),
    ("roberta", bert::roberta),
    ("smolvlm", smolvlm::smolvlm),
    ("vit", vit::classifier),
    ("whisper", whisper::whisper),
    ("xlm-roberta", bert::roberta),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    ARCHITECTURES.iter().map(|&(name, _)| name)
}

pub fn find(model_type: &str) -> Option<Build> {
    ARCHITECTURES.iter().find(|(name, _)| *name == model_type).map(|&(_, build)| build)
}

/// Refuses what no architecture implements, and the options that this one does not use.
pub fn build(build: Build, checkpoint: &Checkpoint, options: &ExportOptions) -> Result<Model> {
    let config = &checkpoint.config;
    // `auto_map` swaps in the publisher's own code, which may compute anything. LFM2-VL's has since joined transformers.
    let classes: BTreeMap<String, Value> = config.or("auto_map", BTreeMap::new())?;
    let is_adopted = |class: &Value| {
        checkpoint.model_type.starts_with("lfm2")
            && class.as_str().is_some_and(|class| class.contains("_lfm2_vl.Lfm2Vl"))
    };
    if !classes.values().all(is_adopted) {
        return Err(config.unsupported("auto_map", "absent"));
    }
    config.expect("quantization_config", Value::Null)?;
    config.expect("pruned_heads", json!({}))?;
    let &ExportOptions { max_tokens, prefill_chunk, encoder, pooling, .. } = options;
    let model = build(checkpoint, Request { max_tokens, prefill_chunk, encoder, pooling })?;

    let has_choice =
        checkpoint.model_type == "clip" || encoder == Some(Encoder::Text) && config.raw("vision_config").is_some();
    let unused = [
        ("token limit", max_tokens.is_some() && model.interface.max_tokens().is_none()),
        ("prefill chunk", prefill_chunk.is_some() && model.interface.prefill_chunk().is_none()),
        ("choice of encoder", encoder.is_some() && !has_choice),
        ("choice of pooling", pooling.is_some() && model.interface.pooling().is_none()),
    ];
    match unused.into_iter().find(|(_, is_unused)| *is_unused) {
        Some((setting, _)) => {
            Err(Error::new(&checkpoint.folder, format!("this model has no {setting}"), "leave that setting out"))
        }
        None => Ok(model),
    }
}
