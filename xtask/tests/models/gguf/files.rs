//! Tensors and metadata, as a second reader sees them, and the checks that need only the file.

use std::fs;

use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::{quantized_llama, quantized_qwen2, quantized_qwen3};
use modelcut_formats::gguf::Header;
use modelcut_manifests::Precision::{Fp16, Fp32, Int8, Q4_0, Q8_0};
use modelcut_manifests::export::{ExportOptions, Interface, LayerPrecision};
use modelcut_manifests::smoke::Outcome;
use modelcut_manifests::{Calibration, Target};
use modelcut_reference as reference;
use modelcut_reference::LanguageModel;
use serde_json::json;

use super::tokenizers::{SMOLLM, UNCASED};
use super::{assert_refused, checkpoint, options, read};
use crate::catalogue::published_gemma3n;
use crate::harness::{self, Artifact, assert_check, assert_failed, relative_error, scale_tensors};
use crate::support::Module::{Dense, Pooling};
use crate::support::Tiny;

const PROMPT: [u32; 9] = [0, 120, 45, 300, 7, 512, 99, 260, 31];

/// From candle's own implementation of the architecture, which knows the model from the file alone.
fn logits(artifact: &Artifact) -> Vec<f32> {
    let ((content, mut file), cpu) = (read(artifact), &Device::Cpu);
    let prompt = &Tensor::new(&[PROMPT], cpu).unwrap();
    let logits = match artifact.export.architecture.as_str() {
        "llama" => quantized_llama::ModelWeights::from_gguf(content, &mut file, cpu).unwrap().forward(prompt, 0),
        "qwen2" => quantized_qwen2::ModelWeights::from_gguf(content, &mut file, cpu).unwrap().forward(prompt, 0),
        _ => quantized_qwen3::ModelWeights::from_gguf(content, &mut file, cpu).unwrap().forward(prompt, 0),
    };
    logits.unwrap().flatten_all().unwrap().to_dtype(DType::F32).unwrap().to_vec1().unwrap()
}

fn tensor(artifact: &Artifact, name: &str) -> (GgmlDType, Tensor) {
    let (content, mut file) = read(artifact);
    let stored = content.tensor(&mut file, name, &Device::Cpu).unwrap();
    (stored.dtype(), stored.dequantize(&Device::Cpu).unwrap())
}

fn squared_error(found: &Tensor, expected: &Tensor) -> f32 {
    (found - expected).unwrap().sqr().unwrap().sum_all().unwrap().to_scalar().unwrap()
}

#[test]
fn candle_runs_each_decoder_as_the_reference_does() {
    for (family, is_tied) in [("llama", false), ("llama", true), ("qwen2", false), ("qwen3", true)] {
        let folder = checkpoint(&Tiny::new(family).set("tie_word_embeddings", is_tied), SMOLLM);
        let expected = reference::Decoder::load(folder.path(), 16).unwrap().logits(&PROMPT, 0).unwrap();
        for (precision, limit) in [(Fp16, 0.005), (Q8_0, 0.05), (Q4_0, 0.4)] {
            let error = relative_error(&logits(&Artifact::from_folder(folder.path(), &options(precision))), &expected);
            assert!(error < limit, "{family} {precision}: {error}");
        }
    }
}

#[test]
fn calibration_adds_no_tensor_and_gives_the_same_model() {
    let folder = checkpoint(&Tiny::new("qwen2"), SMOLLM);
    let text = Some("The seats at the tennis net are set east to west, and sent 1230 notes. ".repeat(12));
    let calibrated = ExportOptions { calibration: Calibration::Auto, calibration_text: text, ..options(Q4_0) };
    let [plain, fitted] = [options(Q4_0), calibrated].map(|options| Artifact::from_folder(folder.path(), &options));
    assert!(fitted.export.calibration.is_some() && fs::read(&plain.file).unwrap() != fs::read(&fitted.file).unwrap());
    assert_eq!(Header::read(&plain.file).unwrap().tensors, Header::read(&fitted.file).unwrap().tensors);
    let expected = reference::Decoder::load(folder.path(), 16).unwrap().logits(&PROMPT, 0).unwrap();
    assert!(relative_error(&logits(&fitted), &expected) < 0.4);
}

#[test]
fn blocks_are_no_worse_than_candles_and_tables_get_the_types_that_llama_quantize_gives() {
    let wide = Tiny::new("llama").set("hidden_size", 256).set("num_hidden_layers", 1);
    for (tiny, precision, name, source, dtype) in [
        (wide.clone(), Q4_0, "token_embd", "model.embed_tokens", GgmlDType::Q4_0),
        (wide.clone(), Q4_0, "output", "lm_head", GgmlDType::Q6K),
        (wide.set("tie_word_embeddings", true), Q4_0, "token_embd", "model.embed_tokens", GgmlDType::Q6K),
        (Tiny::new("llama"), Q4_0, "output", "lm_head", GgmlDType::Q8_0),
        (Tiny::new("llama"), Q8_0, "blk.1.ffn_down", "model.layers.1.mlp.down_proj", GgmlDType::Q8_0),
    ] {
        let folder = checkpoint(&tiny, SMOLLM);
        let exact = candle_core::safetensors::load(folder.path().join("model.safetensors"), &Device::Cpu).unwrap();
        let exact = &exact[&format!("{source}.weight")];
        let (stored, ours) =
            tensor(&Artifact::from_folder(folder.path(), &options(precision)), &format!("{name}.weight"));
        let theirs = candle_core::quantized::QTensor::quantize(exact, dtype).unwrap().dequantize(&Device::Cpu).unwrap();
        let (ours, theirs) = (squared_error(&ours, exact), squared_error(&theirs, exact));
        assert!(stored == dtype && ours <= theirs * 1.02, "{name} in {stored:?}: {ours} against {theirs}");
    }
}

#[test]
fn scaled_rope_becomes_a_factor_or_a_tensor() {
    let with = |family, scaling| checkpoint(&Tiny::new(family).set("rope_scaling", scaling), SMOLLM);
    let folder = with("qwen2", json!({ "type": "linear", "factor": 2.0 }));
    let metadata = read(&Artifact::from_folder(folder.path(), &options(Fp16))).0.metadata;
    assert_eq!(metadata["qwen2.rope.scaling.factor"].to_f32().unwrap(), 2.0);

    let llama3 = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    });
    let folder = with("llama", llama3.clone());
    let factors: Vec<f32> =
        tensor(&Artifact::from_folder(folder.path(), &options(Fp16)), "rope_freqs.weight").1.to_vec1().unwrap();
    assert!(factors.is_sorted() && (factors[0], factors[7]) == (1.0, 8.0), "{factors:?}");
    assert_refused(with("qwen3", llama3).path(), &options(Fp16), "RoPE");
}

#[test]
fn an_encoders_positions_start_at_its_first_token_and_hold_its_type() {
    let folder = checkpoint(&Tiny::new("roberta").modules(&[Pooling(&["cls_token"])]), SMOLLM);
    let artifact = Artifact::from_folder(folder.path(), &options(Q8_0));
    let exact = candle_core::safetensors::load(folder.path().join("model.safetensors"), &Device::Cpu).unwrap();
    let rows = |table: &str, start, count| {
        exact[&format!("embeddings.{table}_embeddings.weight")].narrow(0, start, count).unwrap()
    };
    let expected = rows("position", 2, 48).broadcast_add(&rows("token_type", 0, 1)).unwrap();
    assert_eq!(squared_error(&tensor(&artifact, "position_embd.weight").1, &expected), 0.0);
    let norm = tensor(&artifact, "blk.1.attn_output_norm.bias").1;
    assert_eq!(squared_error(&norm, &exact["encoder.layer.1.attention.output.LayerNorm.bias"]), 0.0);
    let header = Header::read(&artifact.file).unwrap();
    assert_eq!(
        (header.architecture(), header.size("pooling_type"), header.label()),
        (Some("bert"), Some(2), Some(Q8_0))
    );
}

#[test]
fn what_llama_cpp_would_compute_differently_is_refused() {
    let dense = Dense { outputs: 32, activation: "Identity", bias: false };
    for (tiny, words) in [
        (Tiny::new("llama").set("hidden_act", "gelu"), "`hidden_act` is not silu"),
        (Tiny::new("qwen2").set("head_dim", 32), "`head_dim`"),
        (Tiny::new("qwen3").set("attention_bias", true), "`attention_bias`"),
        (Tiny::new("llama").set("intermediate_size", 80), "down_proj` cannot be q8_0"),
        (Tiny::new("gemma3_text").set("attention_bias", true), "`attention_bias`"),
        (Tiny::new("gemma4_text").set("num_kv_shared_layers", 1), "shared keys"),
        (Tiny::new("lfm2").set("conv_bias", true), "`conv_bias`"),
        (Tiny::new("mpnet"), "choose the xnnpack or vulkan backend"),
        (Tiny::new("bert").set("hidden_act", "relu"), "not GELU"),
        (Tiny::new("bert").modules(&[Pooling(&["max_tokens"])]), "any pooling but"),
        (Tiny::new("bert").modules(&[Pooling(&["cls_token", "mean_tokens"])]), "any pooling but"),
        (Tiny::new("distilbert").modules(&[Pooling(&["mean_tokens"]), dense]), "Dense"),
    ] {
        assert_refused(checkpoint(&tiny, SMOLLM).path(), &options(Q8_0), words);
    }
    let folder = checkpoint(&Tiny::new("llama"), SMOLLM);
    assert_refused(folder.path(), &options(Int8), "the gguf backend has no int8");
    assert_refused(folder.path(), &ExportOptions { backend: Target::Xnnpack, ..options(Q4_0) }, "has no q4_0");

    scale_tensors(folder.path(), "up_proj.weight", 1e7);
    let out = folder.path().join("model.gguf");
    let error = modelcut_exporter::export(folder.path(), &options(Q8_0), &out, &modelcut_io::progress::Silent);
    assert!(error.unwrap_err().to_string().contains("would overflow in q8_0") && !out.exists());
}

#[test]
fn a_gemma_3n_is_refused_for_each_setting_that_llama_cpp_does_not_read() {
    let published = published_gemma3n().set("num_hidden_layers", 11).set("num_kv_shared_layers", 0);
    for (key, value) in [
        ("altup_num_inputs", json!(3)),
        ("altup_active_idx", json!(1)),
        ("laurel_rank", json!(32)),
        ("hidden_size_per_layer_input", json!(32)),
        ("final_logit_softcapping", json!(20)),
        ("intermediate_size", json!([vec![64; 10], vec![96]].concat())),
        ("layer_types", json!(vec!["full_attention"; 11])),
        ("num_kv_shared_layers", json!(1)),
        ("activation_sparsity_pattern", json!(vec![0.95; 11])),
        ("activation_sparsity_pattern", json!([vec![0.9; 10], vec![0.0]].concat())),
    ] {
        let folder = harness::checkpoint(&published.clone().set(key, value));
        assert_refused(folder.path(), &options(Q8_0), &format!("unless `{key}`"));
    }
}

#[test]
fn the_bytes_do_not_depend_on_the_threads_or_on_the_folder() {
    let export = |threads| {
        let folder = checkpoint(&Tiny::new("llama").set("intermediate_size", 2080), SMOLLM);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        std::sync::LazyLock::force(&harness::RUNTIME);
        pool.install(|| fs::read(Artifact::from_folder(folder.path(), &options(Q4_0)).file.as_path()).unwrap())
    };
    assert!(export(1) == export(3));
}

#[test]
fn a_file_must_bear_out_its_label_and_its_record() {
    let folder = checkpoint(&Tiny::new("bert"), UNCASED);
    let layers = vec![LayerPrecision { pattern: "*.query".to_owned(), precision: Fp32 }];
    let export = |options: &ExportOptions| Artifact::from_folder(folder.path(), options);
    let cases = export(&options(Q8_0)).cases();
    let mixed = export(&ExportOptions { layers, ..options(Q4_0) }).examine(&cases);
    assert_check(&mixed, "label", Outcome::Pass, "49152 of 57344 layer weights are q4_0");
    assert!(!mixed.failed() && !mixed.passed(), "a file alone never passes");

    let mut relabelled = export(&options(Q8_0));
    relabelled.precision = Q4_0;
    assert_failed(&relabelled.examine(&cases), "label", "only 0 of 57344");
    relabelled.export = export(&options(Q4_0)).export;
    assert_failed(&relabelled.examine(&cases), "label", "does not fit");

    let mut artifact = export(&options(Q8_0));
    let whole = fs::read(&artifact.file).unwrap();
    let key = b"general.file_type";
    let mut retyped = whole.clone();
    retyped[whole.windows(key.len()).position(|window| window == key).unwrap() + key.len() + 4] = 2;
    fs::write(&artifact.file, retyped).unwrap();
    assert_failed(&artifact.examine(&cases), "label", "says otherwise");
    artifact.export.interface = Interface::TextEmbedding { max_tokens: 49, width: 64, pooling: None };
    assert_failed(&artifact.examine(&cases), "interface", "48 in the file, and 49");
    fs::write(&artifact.file, &whole[..whole.len() - 100]).unwrap();
    assert_failed(&artifact.examine(&cases), "file", "truncated");
}

#[test]
fn a_context_within_the_sliding_window_changes_only_the_context() {
    for model_type in ["gemma3_text", "gemma4_text"] {
        let folder = checkpoint(&Tiny::new(model_type), SMOLLM);
        let export = |max_tokens| Artifact::from_folder(folder.path(), &ExportOptions { max_tokens, ..options(Fp16) });
        let [within, beyond] = [8, 16].map(|length| fs::read(export(Some(length)).file.as_path()).unwrap());
        let differences = Vec::from_iter(within.iter().zip(&beyond).filter(|(a, b)| a != b));
        assert_eq!(differences, [(&8, &16)], "{model_type}");
    }
}
