//! GGUF files: read back and run by candle, and by llama.cpp itself.

mod added;
mod files;
mod qwen35;
mod releasing;
mod running;
mod tokenizers;
mod vocabulary;

use std::fs::File;
use std::path::Path;

use candle_core::quantized::gguf_file::Content;
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::{Backend, Precision};
use tempfile::TempDir;

use self::tokenizers::Kind;
use crate::harness::{self, Artifact};
use crate::support::Tiny;

fn options(precision: Precision) -> ExportOptions {
    ExportOptions { backend: Backend::Gguf, ..harness::options(precision) }
}

/// With a tokenizer of a kind that llama.cpp has.
fn checkpoint(tiny: &Tiny, kind: Kind) -> TempDir {
    let sized = ["vocab_size", "vocab_size_per_layer_input"]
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
fn assert_refused(folder: &Path, options: &ExportOptions, words: &str) {
    let message = modelcut_exporter::preview(folder, options).unwrap_err().to_string();
    assert!(message.contains(words) && message.contains("\nhint: "), "{message}");
}
