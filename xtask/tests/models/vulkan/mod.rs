//! Vulkan files: their structure and budgets everywhere, and their results where there is a backend to run them.

mod budget;
mod estimate;
mod running;
mod structure;

use std::num::NonZeroU32;

use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::{Backend, Precision};

use crate::harness;
use crate::support::Module::{Dense, Pooling};
use crate::support::Tiny;

fn options(precision: Precision) -> ExportOptions {
    ExportOptions { backend: Backend::Vulkan, ..harness::options(precision) }
}

/// With the smallest budget for a submission that there is.
fn tight(precision: Precision) -> ExportOptions {
    ExportOptions { gpu: GpuBudget { submission_gflop: NonZeroU32::MIN, ..GpuBudget::PHONE }, ..options(precision) }
}

/// Its attention takes 1.2 GFLOP a layer at the longest input.
fn long_embedder() -> Tiny {
    Tiny::new("bert").set("max_position_embeddings", 2048).set("num_attention_heads", 2)
}

/// Its attention takes 0.54 GFLOP a layer for 128 tokens at the end of this context.
fn long_decoder(options: ExportOptions) -> (Tiny, ExportOptions) {
    let context = 16_384;
    (Tiny::new("llama").set("max_position_embeddings", context), ExportOptions { max_tokens: Some(context), ..options })
}

/// Shapes that take their own paths on Vulkan: tiles, sizes that fill no texel, and cuts.
fn awkward(precision: Precision) -> Vec<(&'static str, Tiny, ExportOptions)> {
    let wide = |model_type| Tiny::new(model_type).set("num_hidden_layers", 1).set("intermediate_size", 4160);
    let odd_head = [Pooling(&["mean_tokens"]), Dense { outputs: 13, activation: "Tanh", bias: true }];
    let (decoder, chunked) = long_decoder(ExportOptions { prefill_chunk: Some(128), ..tight(precision) });
    vec![
        ("tiled embedder", wide("bert").set("num_attention_heads", 32).modules(&odd_head), options(precision)),
        ("tiled decoder", wide("llama").set("vocab_size", 8195).set("tie_word_embeddings", true), options(precision)),
        ("cut embedder", long_embedder(), tight(precision)),
        ("cut decoder", decoder, chunked),
    ]
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    words.iter().for_each(|words| assert!(message.contains(words), "no {words:?} in {message}"));
}
