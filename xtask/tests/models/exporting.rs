//! What the exporter promises of its files, and what it refuses to guess at.

use std::fs;
use std::path::Path;

use modelcut_formats::pte::read::Summary;
use modelcut_io::progress::Silent;
use modelcut_manifests::export::{CalibrationText, ExportOptions, Interface, LayerPrecision, WeightRole};
use modelcut_manifests::{Calibration, Precision};
use modelcut_smoke::tasks::text_generation::decoder::Decoder;
use serde_json::{Value, json};

use crate::harness::{Artifact, assert_passed, change_tensors, checkpoint, options, relative_error, scale_tensors};
use crate::support::{Module, Tiny, tokenizer};

pub fn calibrated() -> ExportOptions {
    ExportOptions { calibration: Calibration::Auto, ..options(Precision::Int4) }
}

/// Asserts that the export is refused in `words`, with a hint, and leaves nothing.
#[track_caller]
pub fn assert_refused(folder: &Path, options: &ExportOptions, words: &str) {
    let out = tempfile::tempdir().unwrap();
    let result = modelcut_exporter::export(folder, options, &out.path().join("model.pte"), &Silent);
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words) && message.contains("\nhint: "), "expected {words:?} in: {message}");
    assert_eq!(out.path().read_dir().unwrap().count(), 0);
}

pub fn set_key(file: &Path, key: &str, value: Value) {
    let mut config = fs::read(file).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    config[key] = value;
    fs::write(file, config.to_string()).unwrap();
}

#[test]
fn settings_that_change_the_maths_are_refused_by_name() {
    let cases = [
        ("bert", "config.json", "model_type", json!("gpt2")),
        ("bert", "config.json", "position_embedding_type", json!("relative_key")),
        ("bert", "config.json", "hidden_act", json!("mish")),
        ("bert", "config.json", "is_decoder", json!(true)),
        ("bert", "config.json", "pruned_heads", json!({ "0": [1] })),
        ("bert", "config.json", "auto_map", json!({ "AutoModel": "custom.Model" })),
        ("bert", "config.json", "num_attention_heads", json!(0)),
        ("bert", "config.json", "layer_norm_eps", json!("small")),
        ("bert", "1_Pooling/config.json", "pooling_mode_weightedmean_tokens", json!(true)),
        ("bert", "1_Pooling/config.json", "pooling_mode", json!("weightedmean")),
        ("bert", "1_Pooling/config.json", "include_prompt", json!(false)),
        ("bert", "sentence_bert_config.json", "config_kwargs", json!({ "hidden_act": "relu" })),
        ("bert", "config_sentence_transformers.json", "truncate_dim", json!(0)),
        ("gemma3_text", "config.json", "rope_scaling", json!({ "rope_type": "yarn", "factor": 4.0 })),
        ("llama", "config.json", "rope_parameters", json!({ "rope_type": "dynamic", "factor": 2.0 })),
        ("llama", "config.json", "partial_rotary_factor", json!(0.5)),
        ("llama", "config.json", "quantization_config", json!({ "quant_method": "awq" })),
        ("llama", "config.json", "architectures", json!(["LlamaForSequenceClassification"])),
        ("mistral", "config.json", "sliding_window", json!(0)),
        ("phi3", "config.json", "partial_rotary_factor", json!(0.2)),
        ("phi3", "config.json", "auto_map", json!({ "AutoModel": "modeling_phi3_v.Phi3VModel" })),
        ("qwen3", "config.json", "layer_types", json!(["full_attention", "sliding_attention"])),
    ];
    for (model_type, file, key, value) in cases {
        let folder = checkpoint(&Tiny::new(model_type));
        set_key(&folder.path().join(file), key, value);
        assert_refused(folder.path(), &options(Precision::Fp32), &format!("`{key}"));
    }
}

#[test]
fn weights_that_do_not_fit_the_configuration_are_refused() {
    let cases = [
        ("num_hidden_layers", json!(1), "has no place in the model"),
        ("num_hidden_layers", json!(1000), "has no tensor `model.layers.2."),
        ("num_hidden_layers", json!(1_000_000), "at most 1024"),
        ("intermediate_size", json!(128), "has shape [96, 64], not [128, 64]"),
        ("attention_bias", json!(false), "bias` has no place in the model"),
        ("vocab_size", json!(100), "word table has only 100 rows"),
    ];
    for (key, value, words) in cases {
        let folder = checkpoint(&Tiny::new("llama").set("attention_bias", true));
        set_key(&folder.path().join("config.json"), key, value);
        assert_refused(folder.path(), &options(Precision::Fp32), words);
    }
}

#[test]
fn damaged_weights_are_refused() {
    let folder = checkpoint(&Tiny::new("bert"));
    scale_tensors(folder.path(), "1.output.dense.weight", f64::NAN);
    assert_refused(folder.path(), &options(Precision::Int8), "holds NaN");

    let file = folder.path().join("model.safetensors");
    let whole = fs::read(&file).unwrap();
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    for (bytes, words) in [(&whole[..whole.len() - 1], "header promises"), (pointer, "Git LFS"), (b"", "empty")] {
        fs::write(&file, bytes).unwrap();
        assert_refused(folder.path(), &options(Precision::Int8), words);
    }
}

#[test]
fn a_layer_of_any_width_takes_four_bits_unless_the_user_decides_otherwise() {
    let folder = checkpoint(&Tiny::new("llama").set("intermediate_size", 80));
    assert_passed("padded", &Artifact::from_folder(folder.path(), &calibrated()).smoke());

    let with = |pattern: &str| {
        let layers = vec![LayerPrecision { pattern: pattern.to_owned(), precision: Precision::Int8 }];
        ExportOptions { layers, ..calibrated() }
    };
    assert_refused(folder.path(), &with("down_proj"), "matches no layer");
    assert_passed("overridden", &Artifact::from_folder(folder.path(), &with("*.down_proj")).smoke());
}

#[test]
fn fp16_survives_activations_beyond_its_range_and_refuses_weights_beyond_it() {
    let folder = checkpoint(&Tiny::new("bert"));
    for tensor in ["intermediate.dense.weight", "0.output.dense.weight"] {
        scale_tensors(folder.path(), tensor, 3000.0);
    }
    assert_passed("loud", &Artifact::from_folder(folder.path(), &options(Precision::Fp16)).smoke());

    scale_tensors(folder.path(), "0.output.dense.weight", 1000.0);
    assert_refused(folder.path(), &options(Precision::Fp16), "would overflow in fp16");
}

#[test]
fn a_layer_of_zeros_loads_in_every_precision() {
    let folder = checkpoint(&Tiny::new("llama"));
    scale_tensors(folder.path(), "up_proj.weight", 0.0);
    for options in [options(Precision::Int8), options(Precision::Int4), calibrated()] {
        let output = Decoder::new(Artifact::from_folder(folder.path(), &options).load()).unwrap().feed(&[5, 9], 0);
        assert!(output.unwrap().values.iter().all(|logit| logit.is_finite()));
    }
}

#[test]
fn stop_tokens_are_checked_against_the_tokenizer() {
    let folder = checkpoint(&Tiny::new("llama"));
    let generation = folder.path().join("generation_config.json");
    set_key(&generation, "eos_token_id", json!([tokenizer::ASSISTANT]));
    let Interface::TextGeneration { stop_tokens, .. } =
        modelcut_exporter::preview(folder.path(), &calibrated()).unwrap().interface
    else {
        panic!("a decoder generates text");
    };
    assert_eq!(stop_tokens, [tokenizer::ASSISTANT, tokenizer::END]);

    set_key(&folder.path().join("tokenizer_config.json"), "eos_token", Value::Null);
    set_key(&folder.path().join("special_tokens_map.json"), "eos_token", json!({ "content": "<|user|>" }));
    let interface = modelcut_exporter::preview(folder.path(), &calibrated()).unwrap().interface;
    assert!(
        matches!(interface, Interface::TextGeneration { stop_tokens, .. } if stop_tokens == [tokenizer::ASSISTANT, 4])
    );

    for (id, words) in [(tokenizer::byte(b'a'), "ordinary text"), (151_643, "the model has only")] {
        set_key(&generation, "eos_token_id", json!(id));
        assert_refused(folder.path(), &options(Precision::Fp32), words);
    }
}

#[test]
fn the_context_is_2048_at_most_unless_raised_and_never_beyond_the_model() {
    let folder = checkpoint(&Tiny::new("llama").set("max_position_embeddings", 5000));
    let with = |max_tokens| ExportOptions { max_tokens, ..options(Precision::Fp32) };
    for (asked, context) in [(None, 2048), (Some(5000), 5000)] {
        let mut decoder = Decoder::new(Artifact::from_folder(folder.path(), &with(asked)).load()).unwrap();
        assert!(decoder.feed(&[5], context - 1).is_ok());
        assert!(decoder.feed(&[5], context).is_err());
    }
    assert_refused(folder.path(), &with(Some(5001)), "5000 positions");
    assert_refused(checkpoint(&Tiny::new("bert")).path(), &with(Some(2)), "leaves no room");
}

#[test]
fn an_encoder_is_one_delegate_in_an_arena_that_does_not_grow_with_depth() {
    let forward = |layers: usize| {
        let tiny = Tiny::new("bert").set("num_hidden_layers", layers).modules(&[Module::Pooling(&["cls_token"])]);
        let summary = Summary::read(&Artifact::of(&tiny, Precision::Int4).file).unwrap();
        let method = summary.method("forward").unwrap();
        (method.delegates.len(), method.planned_bytes)
    };
    assert_eq!(forward(1).0, 1);
    assert_eq!(forward(1), forward(6));
}

#[test]
fn a_decoder_saved_without_its_tokenizer_exports_to_the_same_bytes() {
    let folder = checkpoint(&Tiny::new("llama"));
    let export = || fs::read(&Artifact::from_folder(folder.path(), &options(Precision::Int8)).file).unwrap();
    let with_tokenizer = export();
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    assert!(export() == with_tokenizer);
}

#[test]
fn a_float_layer_among_quantized_ones_leaves_the_rotation_in_place() {
    let layers = vec![LayerPrecision { pattern: "*.v_proj".to_owned(), precision: Precision::Fp16 }];
    let artifact = Artifact::with_options(&Tiny::new("llama"), &ExportOptions { layers, ..calibrated() });
    assert!(artifact.export.weights.iter().any(|share| share.role == WeightRole::Auxiliary));
    assert_passed("mixed", &artifact.smoke());
}

#[test]
fn a_tied_table_is_stored_once() {
    let bytes = |tied: bool| {
        let artifact = Artifact::of(&Tiny::new("llama").set("tie_word_embeddings", tied), Precision::Fp32);
        fs::metadata(&artifact.file).unwrap().len()
    };
    let table = u64::from(tokenizer::VOCABULARY) * 64 * 4;
    assert!((bytes(false) - bytes(true)).abs_diff(table) < 256);
}

#[test]
fn calibrated_bytes_do_not_depend_on_the_thread_count() {
    for model_type in ["bert", "qwen3", "idefics3"] {
        let folder = checkpoint(&Tiny::new(model_type));
        let export = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| fs::read(&Artifact::from_folder(folder.path(), &calibrated()).file).unwrap())
        };
        assert!(export(1) == export(5), "{model_type}");
    }
}

#[test]
fn calibration_brings_a_decoder_closer_to_the_exact_model() {
    let folder = checkpoint(&Tiny::new("qwen2"));
    // Uniform weights suit a uniform grid as no trained ones do. Cubing gives them a peak and tails.
    change_tensors(folder.path(), "proj.weight", |weights| (weights.sqr()? * weights)? * 30.0);
    let text = "Nothing in this sentence was calibrated on.".bytes().map(tokenizer::byte).collect::<Vec<_>>();
    let logits = |options: &ExportOptions| -> Vec<Vec<f32>> {
        let mut decoder = Decoder::new(Artifact::from_folder(folder.path(), options).load()).unwrap();
        (0..text.len()).map(|position| decoder.feed(&text[position..=position], position).unwrap().values).collect()
    };
    let exact = logits(&options(Precision::Fp32));
    let error = |options| logits(options).iter().zip(&exact).map(|(a, b)| relative_error(a, b)).sum::<f32>();
    let (plain, fitted) = (error(&options(Precision::Int4)), error(&calibrated()));
    assert!(fitted < plain, "{fitted} against {plain}");
}

#[test]
fn a_tied_table_in_four_bits_is_calibrated_though_its_rows_have_most_in_common() {
    let folder = checkpoint(&Tiny::new("llama").set("tie_word_embeddings", true));
    change_tensors(folder.path(), "embed_tokens.weight", |table| table.broadcast_add(&(table.get(0)? * 3.0)?));
    let logits = |options: &ExportOptions| -> Vec<f32> {
        let mut decoder = Decoder::new(Artifact::from_folder(folder.path(), options).load()).unwrap();
        let text = "Nor was this one.".bytes().map(tokenizer::byte).enumerate();
        let centred = |logits: Vec<f32>| {
            let mean = logits.iter().sum::<f32>() / logits.len() as f32;
            logits.into_iter().map(move |logit| logit - mean)
        };
        text.flat_map(|(position, token)| centred(decoder.feed(&[token], position).unwrap().values)).collect()
    };
    let exact = logits(&options(Precision::Fp32));
    let [plain, fitted] = [Calibration::None, Calibration::Auto].map(|calibration| {
        let layers = vec![LayerPrecision { pattern: "*embed_tokens".to_owned(), precision: Precision::Int4Row }];
        relative_error(&logits(&ExportOptions { calibration, layers, ..options(Precision::Int4Row) }), &exact)
    });
    assert!(fitted < 0.75 * plain, "{fitted} against {plain}");
}

#[test]
fn the_users_text_is_used_however_its_lines_end_and_must_be_long_enough() {
    let folder = checkpoint(&Tiny::new("llama"));
    let with = |text: &str| ExportOptions { calibration_text: Some(text.to_owned()), ..calibrated() };
    let export = |text: &str| {
        let artifact = Artifact::from_folder(folder.path(), &with(text));
        assert!(matches!(artifact.export.calibration.as_ref().unwrap().text, Some(CalibrationText::User { .. })));
        fs::read(&artifact.file).unwrap()
    };
    let text: String = (0..40).map(|order| format!("Order {order} left the depot at dawn.\n")).collect();
    assert!(export(&text) == export(&text.replace('\n', " \r\n\r\n")));
    assert!(export(&text) != export(&text.to_uppercase()));
    assert_refused(folder.path(), &with("Too short."), "has only");
}
