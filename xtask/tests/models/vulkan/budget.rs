//! How the exporter meets a GPU budget or refuses.

use std::fs::{self, File};
use std::io::Write;
use std::num::NonZeroU32;
use std::path::Path;

use modelcut_formats::pte::read::{Summary, Usage};
use modelcut_io::progress::Silent;
use modelcut_manifests::Precision::{Fp16, Int4, Int8};
use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::gpu::GpuBudget;
use serde_json::json;
use tempfile::TempDir;

use super::{assert_says, cramped, long_decoder, long_embedder, options, short_of_memory, tight};
use crate::harness::{Artifact, checkpoint};
use crate::support::Tiny;

/// The message, which `check` and `export` must agree on, and after which no file may exist.
fn refusal(folder: &Path, options: &ExportOptions) -> String {
    let (message, out) = (modelcut_exporter::preview(folder, options).unwrap_err().to_string(), folder.join("x.pte"));
    assert_eq!(modelcut_exporter::export(folder, options, &out, &Silent).unwrap_err().to_string(), message);
    assert!(!out.exists());
    message
}

/// A Llama of 1.4 billion weights, all zero, in a file that takes no room on disk.
fn large_decoder() -> TempDir {
    let (width, inner, layers, vocabulary) = (2048, 8192, 20, 32_000);
    let folder = checkpoint(&Tiny::new("llama"));
    let file = folder.path().join("config.json");
    let mut config: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let sizes = json!({
        "hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "vocab_size": vocabulary,
        "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 1024, "tie_word_embeddings": true,
    });
    config.as_object_mut().unwrap().extend(sizes.as_object().unwrap().clone());
    fs::write(file, config.to_string()).unwrap();

    let mut shapes = vec![("embed_tokens".to_owned(), vec![vocabulary, width]), ("norm".to_owned(), vec![width])];
    for layer in 0..layers {
        let attention = ["q", "k", "v", "o"].map(|name| (format!("self_attn.{name}_proj"), vec![width, width]));
        let mlp = [("gate", [inner, width]), ("up", [inner, width]), ("down", [width, inner])];
        let mlp = mlp.map(|(name, shape)| (format!("mlp.{name}_proj"), shape.to_vec()));
        let norms = ["input", "post_attention"].map(|name| (format!("{name}_layernorm"), vec![width]));
        let parts = attention.into_iter().chain(mlp).chain(norms);
        shapes.extend(parts.map(|(name, shape)| (format!("layers.{layer}.{name}"), shape)));
    }
    let (mut header, mut end) = (json!({}), 0);
    for (name, shape) in shapes {
        let offsets = [end, end + 2 * shape.iter().product::<u64>()];
        header[format!("model.{name}.weight")] = json!({ "dtype": "F16", "shape": shape, "data_offsets": offsets });
        end = offsets[1];
    }
    let header = header.to_string();
    let mut file = File::create(folder.path().join("model.safetensors")).unwrap();
    file.write_all(&[&header.len().to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.set_len(8 + header.len() as u64 + end).unwrap();
    folder
}

#[test]
fn a_model_that_needs_3_6_gb_is_refused_with_what_to_change() {
    let folder = large_decoder();
    let message = refusal(folder.path(), &options(Fp16));
    assert_says(&message, &["needs 35", "budget is 1200 MB", "precision (int8, 8da4w)", "xnnpack", "`memory_mb`"]);
    assert!(!message.contains("max_tokens"), "the weights alone are too large: {message}");

    // The advice works.
    let memory_mb = NonZeroU32::new(3700).unwrap();
    let raised = ExportOptions { gpu: GpuBudget { memory_mb, ..GpuBudget::PHONE }, ..options(Fp16) };
    modelcut_exporter::preview(folder.path(), &raised).unwrap();
    modelcut_exporter::preview(folder.path(), &options(Int4)).unwrap();

    // The GPU would keep less than half of the layers.
    let gpu = GpuBudget { memory_mb: NonZeroU32::new(600).unwrap(), ..GpuBudget::PHONE };
    assert_says(&refusal(folder.path(), &ExportOptions { gpu, ..options(Int4) }), &["budget is 600 MB"]);
}

#[test]
fn a_four_bit_decoder_gives_up_its_head_then_its_sums_and_then_its_last_layers() {
    let given_up = |share| {
        let (folder, options) = short_of_memory(options(Int4), share);
        let artifact = Artifact::from_folder(folder.path(), &options);
        let summary = Summary::read(&artifact.file).unwrap();
        assert_eq!(summary.gpu().unwrap().objections(&options.gpu), [""; 0]);
        let on_cpu =
            summary.weights.iter().filter(|weight| weight.usage == Usage::Filter && weight.dtype.starts_with('q'));
        assert_eq!(on_cpu.count(), artifact.export.layers_on_cpu.len());
        let mut operators = summary.delegates().flat_map(|delegate| delegate.operators.iter().flatten());
        (artifact.export.layers_on_cpu.len().min(2), operators.any(|(name, _)| name.contains("dq8ca")))
    };
    assert_eq!([0.05, 0.37, 0.6].map(given_up), [(1, true), (1, false), (2, false)]);
}

#[test]
fn a_decoder_takes_shorter_chunks_rather_than_cuts_unless_the_user_chose_the_chunk() {
    let shape = |options| {
        let (tiny, options) = long_decoder(options);
        let artifact = Artifact::with_options(&tiny, &options);
        assert_eq!(
            modelcut_exporter::preview(&artifact.checkpoint, &options).unwrap().interface,
            artifact.export.interface
        );
        let Interface::TextGeneration { prefill_chunk, .. } = artifact.export.interface else { panic!() };
        (prefill_chunk, Summary::read(&artifact.file).unwrap().delegates().count())
    };
    assert_eq!(shape(options(Fp16)), (128, 1));
    assert_eq!(shape(tight(Fp16)), (64, 1));
    assert_eq!(shape(ExportOptions { prefill_chunk: Some(128), ..tight(Fp16) }), (128, 2));
    let gpu = GpuBudget { memory_mb: NonZeroU32::new(45).unwrap(), ..GpuBudget::PHONE };
    assert_eq!(shape(ExportOptions { gpu, ..options(Fp16) }), (32, 1));
}

#[test]
fn an_embedder_is_cut_only_as_far_as_the_budget_demands() {
    let read = |options| Summary::read(&Artifact::with_options(&long_embedder(), &options).file).unwrap();
    let (whole, cut, budget) = (read(options(Fp16)), read(tight(Fp16)), tight(Fp16).gpu);
    assert_eq!((whole.delegates().count(), cut.delegates().count()), (1, 3));
    assert_says(&whole.gpu().unwrap().objections(&budget).concat(), &["2.4 GFLOP in one submission"]);
    assert!(cut.gpu().unwrap().objections(&budget).is_empty());
}

#[test]
fn calls_are_spaced_out_where_memory_allows_no_cut() {
    let read = |options| Summary::read(&Artifact::with_options(&long_embedder(), &options).file).unwrap();
    let (cut, spaced, budget) = (read(tight(Fp16)), read(cramped(Fp16)), cramped(Fp16).gpu);
    assert_says(&cut.gpu().unwrap().objections(&budget).concat(), &["the budget is 80 MB"]);
    assert_eq!(spaced.delegates().count(), 1);
    assert_eq!(spaced.gpu().unwrap().objections(&budget), [""; 0]);
}

#[test]
fn a_tower_that_does_not_fit_can_stay_on_the_cpu() {
    let tower = |side: usize| Tiny::new("idefics3").set("vision_config.image_size", side).set("scale_factor", 8);
    let gpu = GpuBudget { memory_mb: NonZeroU32::new(20).unwrap(), ..GpuBudget::PHONE };
    for (side, gpu, cause) in [(384, GpuBudget::PHONE, "2304 positions at once"), (256, gpu, "the budget is 20 MB")] {
        let (folder, options) = (checkpoint(&tower(side)), ExportOptions { gpu, ..options(Fp16) });
        let message = refusal(folder.path(), &options);
        assert_says(&message, &[cause, "keep `vision_encoder` on the CPU with `on_cpu`"]);
        assert!(!message.contains("text_decoder") && !message.contains("max_tokens"), "{message}");
        let advised = ExportOptions { on_cpu: vec!["vision_encoder".to_owned()], ..options };
        modelcut_exporter::preview(folder.path(), &advised).unwrap();
    }
}

#[test]
fn what_no_cut_can_mend_is_refused() {
    let refuse = |tiny: Tiny, options| refusal(checkpoint(&tiny).path(), &options);
    let too_long = refuse(long_embedder().set("max_position_embeddings", 2049), options(Fp16));
    assert_says(&too_long, &["2049 texels long, and the limit is 2048", "lower `max_tokens` (--max-tokens) from 2049"]);
    let one_call = refuse(long_embedder().set("hidden_size", 128).set("num_attention_heads", 1), tight(Fp16));
    assert_says(&one_call, &["1.1 GFLOP in one submission", "`submission_gflop`"]);
    assert_says(
        &refuse(Tiny::new("llama").set("head_dim", 12), options(Fp16)),
        &[
            "heads have size 12",
            "node %6 of `forward`, Rope(12 of head size 12) at `model.layers.0.self_attn.q_proj`",
            "xnnpack",
        ],
    );
    assert_says(
        &refuse(Tiny::new("bert").set("intermediate_size", 98), options(Int8)),
        &["has 98 inputs", "at `encoder.layer.0.output.dense`"],
    );
    assert_says(&refuse(Tiny::new("llama").set("head_dim", 1032), options(Fp16)), &["4128 wide"]);
}
