//! Vulkan files: their structure, their budgets, and their results on a library that an app ships.

mod biases;
mod budget;
mod estimate;
mod graphs;
mod running;
mod structure;

use std::fs;
use std::num::NonZeroU32;

use modelcut_formats::pte::read::Summary;
use modelcut_manifests::export::{ExportOptions, LayerPrecision};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::{Precision, Target};
use tempfile::TempDir;

use crate::catalogue::{decoders, embedders, hybrids, towers};
use crate::harness::{self, Artifact, checkpoint};
use crate::support::Module::{Dense, Pooling};
use crate::support::Tiny;

fn options(precision: Precision) -> ExportOptions {
    ExportOptions { backend: Target::Vulkan, ..harness::options(precision) }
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

/// Too little memory for a cut in [`long_embedder`].
fn cramped(precision: Precision) -> ExportOptions {
    let gpu = GpuBudget { memory_mb: NonZeroU32::new(80).unwrap(), ..tight(precision).gpu };
    ExportOptions { gpu, ..options(precision) }
}

/// It hears 22 seconds, which is more frames than a texture has rows, and its heads take turns.
fn long_whisper() -> TempDir {
    let folder = checkpoint(&Tiny::new("whisper").set("max_source_positions", 1100).set("encoder_layers", 1));
    fs::write(folder.path().join("preprocessor_config.json"), r#"{ "feature_size": 80, "chunk_length": 22 }"#).unwrap();
    folder
}

pub fn every_architecture() -> impl Iterator<Item = (&'static str, Tiny)> {
    embedders().into_iter().chain(decoders()).chain(towers()).chain(hybrids())
}

/// Shapes that take their own paths on Vulkan: tiles, sizes that fill no texel, cuts, and long encoders.
pub fn awkward(precision: Precision) -> Vec<(&'static str, TempDir, ExportOptions)> {
    let wide = |model_type| Tiny::new(model_type).set("num_hidden_layers", 1).set("intermediate_size", 4160);
    let odd_head = [Pooling(&["mean_tokens"]), Dense { outputs: 13, activation: "Tanh", bias: true }];
    let chunked = ExportOptions { prefill_chunk: Some(128), ..tight(precision) };
    let (decoder, long) = long_decoder(chunked.clone());
    let sharing = Tiny::new("gemma4_text").set("max_position_embeddings", 12_288).set("num_kv_shared_layers", 3);
    let kinds = ["sliding", "full", "full", "sliding", "full"].map(|kind| format!("{kind}_attention"));
    let merging = Tiny::new("idefics3").set("vision_config.image_size", 36).set("vision_config.patch_size", 2);
    let two_layers = Tiny::new("gemma4")
        .set("text_config.num_hidden_layers", 2)
        .set("text_config.layer_types", vec!["sliding_attention", "full_attention"])
        .set("text_config.num_kv_shared_layers", 0);
    let mixed = ExportOptions { on_cpu: vec!["vision_encoder".to_owned()], ..options(precision) };
    let cases = [
        ("tiled embedder", wide("bert").set("num_attention_heads", 32).modules(&odd_head), options(precision)),
        ("tiled decoder", wide("llama").set("vocab_size", 8195).set("tie_word_embeddings", true), options(precision)),
        ("tiled transcriber", Tiny::new("whisper").set("vocab_size", 4099), options(precision)),
        (
            "tiled logit cap",
            Tiny::new("gemma4_text").set("vocab_size", 4099).set("vocab_size_per_layer_input", 4099),
            options(precision),
        ),
        ("tiled sparsity", Tiny::new("gemma3n_text").set("intermediate_size", [4160, 96, 96, 96]), options(precision)),
        ("tiled connector", merging.set("scale_factor", 9), options(precision)),
        ("wide embeddings", two_layers.set("text_config.hidden_size_per_layer_input", 2048), options(precision)),
        ("cut embedder", long_embedder(), tight(precision)),
        ("cut decoder", decoder, long),
        (
            "cut shared cache",
            sharing.set("layer_types", kinds.to_vec()),
            ExportOptions { max_tokens: Some(12_288), ..chunked },
        ),
        ("spaced embedder", long_embedder(), cramped(precision)),
        ("long mpnet", Tiny::new("mpnet").set("max_position_embeddings", 1026), options(precision)),
        ("tower on the CPU", Tiny::new("idefics3"), mixed),
    ];
    let written = cases.into_iter().map(|(name, tiny, options)| (name, checkpoint(&tiny), options));
    written.chain([("long whisper", long_whisper(), options(precision))]).collect()
}

/// Every 4-bit form, on widths that fill no group. Its tied table and its widest layer, which gets `widest`, are tiled.
fn in_every_form(widest: Precision) -> (TempDir, ExportOptions) {
    let tiny = Tiny::new("llama").set("num_hidden_layers", 1).set("hidden_size", 288).set("intermediate_size", 4200);
    let forms = ["q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"].into_iter().zip(Precision::INT4);
    let layer = |(name, precision)| LayerPrecision { pattern: format!("*{name}"), precision };
    let layers = forms.chain([("down_proj", widest), ("embed_tokens", widest)]).map(layer).collect();
    let folder = checkpoint(&tiny.set("vocab_size", 4099).set("tie_word_embeddings", true));
    (folder, ExportOptions { layers, ..options(Precision::Int4G64) })
}

/// A decoder whose layers share caches, with a budget that is short by this share of its weights.
fn short_of_memory(options: ExportOptions, share: f64) -> (TempDir, ExportOptions) {
    let folder = checkpoint(
        &Tiny::new("gemma4_text")
            .set("intermediate_size", 6144)
            .set("vocab_size", 40_000)
            .set("vocab_size_per_layer_input", 40_000),
    );
    let options = ExportOptions { prefill_chunk: Some(4), ..options };
    let memory = Summary::read(&Artifact::from_folder(folder.path(), &options).file).unwrap().gpu().unwrap().memory;
    let memory_mb = NonZeroU32::new(((memory.total() as f64 - share * memory.weights as f64) / 1e6) as u32).unwrap();
    (folder, ExportOptions { gpu: GpuBudget { memory_mb, ..options.gpu }, ..options })
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    words.iter().for_each(|words| assert!(message.contains(words), "no {words:?} in {message}"));
}
