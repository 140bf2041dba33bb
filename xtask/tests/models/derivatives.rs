//! Quantized checkpoints and adapters: the grids that are kept, and what is refused.
//!
//! `transformers.rs` holds each format's fp32 export and its reference to the library that makes it.

use std::path::Path;

use candle_core::Device;
use candle_core::quantized::gguf_file::Content;
use modelcut_exporter::Export;
use modelcut_manifests::Calibration;
use modelcut_manifests::Precision::{self, Fp16, Fp32, Int4, Int8, Q4_0, Q8_0};
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::smoke::Quality;
use serde_json::{Value, json};

use crate::catalogue::derivatives;
use crate::exporting::{assert_refused, set_key};
use crate::gguf::{self, SMOLLM};
use crate::harness::{Artifact, assert_passed, checkpoint, options, relative_error};
use crate::support::{Tiny, derived};

fn named(name: &str) -> Tiny {
    derivatives().into_iter().find(|(known, _)| *known == name).unwrap().1
}

fn calibrated(options: ExportOptions) -> ExportOptions {
    ExportOptions { calibration: Calibration::Auto, max_tokens: Some(24), ..options }
}

/// How many layers keep their grid.
fn kept(folder: &Path, precision: Precision) -> usize {
    Export::prepare(folder, &options(precision)).unwrap().print_graph().matches("on its own grid").count()
}

#[test]
fn a_grid_is_kept_wherever_the_precision_can_hold_it() {
    for (name, in_eight_bits, in_four) in
        [("gptq-symmetric", 0, 14), ("gptq-4", 0, 0), ("compressed-int8", 14, 0), ("llm-int8", 14, 0)]
    {
        let folder = checkpoint(&named(name));
        assert_eq!([Int8, Int4].map(|precision| kept(folder.path(), precision)), [in_eight_bits, in_four], "{name}");
    }
    let artifact = Artifact::with_options(&named("gptq-symmetric"), &calibrated(options(Int4)));
    let result = artifact.smoke();
    assert_passed("8da4w", &result);
    // What is left is the rounding of activations and of the two tables.
    assert!(matches!(result.quality, Some(Quality::Divergence { kl: ..0.003, .. })), "{:?}", result.quality);
    assert_eq!(artifact.export.calibration, None);
}

#[test]
fn a_gguf_file_holds_the_very_levels_of_its_checkpoint() {
    let weights = |name: &str, precision| {
        let folder = gguf::checkpoint(&named(name), SMOLLM);
        let artifact = Artifact::from_folder(folder.path(), &calibrated(gguf::options(precision)));
        let mut file = std::fs::File::open(&artifact.file).unwrap();
        let tensor = Content::read(&mut file).unwrap().tensor(&mut file, "blk.1.ffn_up.weight", &Device::Cpu).unwrap();
        tensor.dequantize(&Device::Cpu).unwrap().flatten_all().unwrap().to_vec1::<f32>().unwrap()
    };
    // The scales become fp16. Rounding again would be off by up to 6% in four bits, and 0.4% in eight.
    for (name, precision) in [("gptq-symmetric", Q4_0), ("awq", Q8_0)] {
        let error = relative_error(&weights(name, precision), &weights(name, Fp16));
        assert!(error < 1e-3, "{name}: {error}");
    }
}

#[test]
fn formats_that_are_not_implemented_or_do_not_fit_their_tensors_are_refused() {
    for (name, key, value, words) in [
        ("awq", "quant_method", json!("hqq"), "`quantization_config.quant_method`"),
        ("awq", "version", json!("gemv"), "`quantization_config.version`"),
        ("awq", "quant_method", json!("gptq"), "does not unpack to"),
        ("gptq-4", "checkpoint_format", json!("marlin"), "`quantization_config.checkpoint_format`"),
        ("gptq-4", "quant_method", json!("fp8"), "none of the tensors has"),
        ("compressed-int4", "format", json!("nvfp4-pack-quantized"), "`quantization_config.format`"),
        (
            "compressed-int8",
            "transform_config",
            json!({ "config_groups": {} }),
            "`quantization_config.transform_config`",
        ),
        ("mlx", "mode", json!("mxfp4"), "mode` is \"mxfp4\""),
        ("mlx", "bits", json!(8), "does not unpack to"),
    ] {
        let (folder, section) =
            (checkpoint(&named(name)), if name == "mlx" { "quantization" } else { "quantization_config" });
        derived::edit(&folder.path().join("config.json"), |config| config[section][key] = value);
        assert_refused(folder.path(), &options(Fp32), words);
    }
    let folder = checkpoint(&named("llm-int8"));
    set_key(&folder.path().join("config.json"), "quantization_config", Value::Null);
    assert_refused(folder.path(), &options(Fp32), "is I8");
}

#[test]
fn adapters_that_cannot_be_merged_or_belong_to_another_model_are_refused() {
    for (key, value) in [
        ("peft_type", json!("PREFIX_TUNING")),
        ("init_lora_weights", json!("pissa")),
        ("layer_replication", json!([[0, 2]])),
        ("alora_invocation_tokens", json!([5])),
        ("loftq_config", json!({ "loftq_bits": 4 })),
        ("use_dora", json!(true)),
        ("ensure_weight_tying", json!(true)),
        ("alpha_pattern", json!({ "(": 1 })),
    ] {
        let folder = checkpoint(&named("lora"));
        set_key(&folder.path().join("adapter_config.json"), key, value);
        assert_refused(folder.path(), &options(Fp32), &format!("`{key}"));
    }
    for (other, words) in [
        (Tiny::new("llama").set("intermediate_size", 128), "does not fit the base model's layer"),
        (Tiny::new("llama").set("num_hidden_layers", 1), "has no layer in the base model"),
    ] {
        let folder = checkpoint(&named("lora"));
        other.write(&folder);
        assert_refused(folder.path(), &options(Fp32), words);
    }
}
