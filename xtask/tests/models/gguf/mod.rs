//! GGUF files: read back and run by candle, and by llama.cpp itself.

mod added;
mod files;
mod mixes;
pub mod qwen35;
mod releasing;
pub mod running;
mod tokenizers;
mod vocabulary;

use std::fs::File;
use std::path::Path;

use candle_core::quantized::gguf_file::Content;
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::{Precision, Target};
use serde_json::json;
use tempfile::TempDir;

use self::tokenizers::UNCASED;
pub use self::tokenizers::{Kind, SMOLLM, edit};
use crate::catalogue;
use crate::harness::{self, Artifact};
use crate::support::Module::Pooling;
use crate::support::Tiny;

pub fn options(precision: Precision) -> ExportOptions {
    ExportOptions { backend: Target::Gguf, ..harness::options(precision) }
}

pub fn every_family() -> Vec<(&'static str, Tiny, Kind)> {
    let mut models: Vec<_> = catalogue::decoders().into_iter().map(|(name, tiny)| (name, tiny, SMOLLM)).collect();
    models.retain(|(name, ..)| name.starts_with("llama") || ["qwen2", "qwen3"].contains(name));
    let hybrids = catalogue::hybrids()
        .into_iter()
        .filter(|(name, _)| ["gemma3", "gemma4-text", "gemma4-plain", "lfm2"].contains(name));
    models.extend(hybrids.map(|(name, tiny)| (name, tiny, SMOLLM)));
    let stretched = Tiny::new("gemma3_text").set("rope_scaling", json!({ "rope_type": "linear", "factor": 8.0 }));
    models.extend([
        ("gemma3-stretched", stretched.set("final_logit_softcapping", 5.0), SMOLLM),
        ("wide", Tiny::new("llama").set("hidden_size", 256), SMOLLM),
        ("bert", Tiny::new("bert"), UNCASED),
        ("bert-cls", Tiny::new("bert").legacy_names().modules(&[Pooling(&["cls_token"])]), UNCASED),
        ("distilbert", Tiny::new("distilbert"), UNCASED),
        ("roberta", Tiny::new("roberta").legacy_names(), Kind::ByteLevel("gpt-2")),
        ("xlm-roberta", Tiny::new("xlm-roberta"), Kind::Unigram),
        ("camembert", Tiny::new("camembert"), Kind::Unigram),
    ]);
    models
}

/// With a tokenizer of a kind that llama.cpp has.
pub fn checkpoint(tiny: &Tiny, kind: Kind) -> TempDir {
    // Gemma 3n's table for each layer stays the shorter one.
    let keys = if tiny.config["model_type"] == "gemma3n_text" { 1 } else { 2 };
    let sized = ["vocab_size", "vocab_size_per_layer_input"][..keys]
        .iter()
        .fold(tiny.clone(), |tiny, key| tiny.set(key, tokenizers::ROWS));
    let folder = harness::checkpoint(&sized);
    tokenizers::replace(folder.path(), kind);
    folder
}

fn read(artifact: &Artifact) -> (Content, File) {
    let mut file = File::open(&artifact.file).unwrap();
    (Content::read(&mut file).unwrap(), file)
}

#[track_caller]
pub fn assert_refused(folder: &Path, options: &ExportOptions, words: &str) {
    let message = modelcut_exporter::preview(folder, options).unwrap_err().to_string();
    assert!(message.contains(words) && message.contains("\nhint: "), "{message}");
}
