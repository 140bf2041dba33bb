//! The labels that are mixes of types, and the blocks of each type, against conda-forge's `llama-quantize`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_exporter::Tuner;
use modelcut_formats::gguf::{Header, Tensor, TensorType, keys};
use modelcut_io::progress::Silent;
use modelcut_manifests::Precision::{self, Fp16, Iq4Nl, Q4_0, Q4K, Q4KM, Q5_0, Q5KM, Q6K, Q8_0};
use modelcut_manifests::export::{ExportOptions, LayerPrecision};
use modelcut_manifests::smoke::{Floors, Outcome};
use modelcut_manifests::tuning::{Aim, Goal};
use modelcut_manifests::{Calibration, Target};
use tempfile::TempDir;

use super::running::{INSTALLED, export_with};
use super::tokenizers::{Kind, SMOLLM, UNCASED};
use super::{assert_refused, checkpoint, options};
use crate::harness::{Artifact, assert_check, assert_failed, assert_passed};
use crate::support::Tiny;

const MIXES: [Precision; 4] = [Q6K, Q5KM, Q4KM, Iq4Nl];

/// What `llama-quantize` makes of a file, beside it.
fn requantize(file: &Path, flags: &[&str], precision: &str) -> PathBuf {
    let out = file.with_extension(format!("{precision}.gguf"));
    let mut command = Command::new(INSTALLED.join("bin/llama-quantize"));
    let output =
        command.arg("--allow-requantize").args(flags).args([file, &out]).args([precision, "1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    out
}

/// The weights of all its layers, as llama.cpp reads them.
fn layer_weights(file: &Path) -> Vec<f32> {
    let floats = requantize(file, &["--pure"], "f32");
    let (mut header, bytes) = (Header::read(&floats).unwrap(), fs::read(&floats).unwrap());
    header.tensors.sort_by(|a, b| a.name.cmp(&b.name));
    let of = |it: &Tensor| &bytes[(header.data_start + it.offset) as usize..][..it.bytes().unwrap() as usize];
    let layers = header.tensors.iter().filter(|tensor| tensor.is_layer());
    layers.flat_map(|it| of(it).as_chunks().0).map(|&word| f32::from_le_bytes(word)).collect()
}

fn with_layers(label: Precision, pattern: &str, precision: Precision) -> ExportOptions {
    ExportOptions { layers: vec![LayerPrecision { pattern: pattern.to_owned(), precision }], ..options(label) }
}

fn sized(model_type: &str, width: usize, inner: usize) -> Tiny {
    Tiny::new(model_type).set("hidden_size", width).set("intermediate_size", inner)
}

/// Between them: rows that are whole blocks of 256 and rows that are not, in layers and in tables, tied and untied.
fn families() -> [(&'static str, TempDir); 7] {
    let deep = sized("llama", 64, 256).set("num_hidden_layers", 9).set("num_key_value_heads", 1);
    // The heads that its output layer reads change places, and are shorter than a block.
    let qwen35 = Tiny::new("qwen3_5_text").set("linear_num_value_heads", 8);
    [
        ("deep", checkpoint(&deep.set("tie_word_embeddings", true), SMOLLM)),
        ("qwen3", checkpoint(&sized("qwen3", 256, 96).set("num_key_value_heads", 1), SMOLLM)),
        ("phi3", checkpoint(&Tiny::new("phi3").set("intermediate_size", 256), SMOLLM)),
        ("gemma4", checkpoint(&Tiny::new("gemma4_text").set("intermediate_size", 256), SMOLLM)),
        ("lfm2", checkpoint(&Tiny::new("lfm2"), SMOLLM)),
        ("qwen35", checkpoint(&qwen35, Kind::ByteLevel("qwen35"))),
        ("bert", checkpoint(&Tiny::new("bert").set("intermediate_size", 256), UNCASED)),
    ]
}

#[test]
fn llama_cpp_reads_each_type_with_less_error_than_its_own_rounding_leaves() {
    let folder = checkpoint(&sized("bert", 256, 256).set("num_hidden_layers", 1), UNCASED);
    let whole = Artifact::from_folder(folder.path(), &options(Fp16));
    let exact = layer_weights(&whole.file);
    for &precision in Target::Gguf.layer_precisions().iter().filter(|&&it| it >= Q8_0) {
        let ours = Artifact::from_folder(folder.path(), &with_layers(Fp16, "*", precision));
        let theirs = requantize(&whole.file, &["--pure"], precision.name());
        let [ours, theirs] = [&ours.file, &theirs].map(|file| {
            assert_eq!(Header::read(file).unwrap().label().map(Precision::main_type), Some(precision));
            layer_weights(file).iter().zip(&exact).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>()
        });
        assert!(ours <= theirs * 1.002, "{precision}: {ours} against {theirs}");
    }
}

#[test]
fn each_label_has_the_types_that_llama_quantize_gives() {
    for (name, folder) in families() {
        let whole = Artifact::from_folder(folder.path(), &options(Fp16));
        for label in MIXES {
            let ours = Artifact::from_folder(folder.path(), &options(label));
            let files = [ours.file.clone(), requantize(&whole.file, &[], label.name())];
            let [ours, theirs] = files.map(|file| Header::read(&file).unwrap());
            let types = |header: &Header| {
                let matrices = header.tensors.iter().filter(|it| it.name != "per_layer_model_proj.weight");
                BTreeMap::from_iter(matrices.map(|it| (it.name.clone(), it.dtype.to_string())))
            };
            assert_eq!(types(&ours), types(&theirs), "{name} {label}");
            assert_eq!(ours.integer(keys::FILE_TYPE), theirs.integer(keys::FILE_TYPE));
            assert!(ours.expected_bytes() <= theirs.expected_bytes(), "{name} {label}");
            assert_eq!([ours.label(), theirs.label()], [Some(label); 2], "{name}");
            theirs.judge_mix(label, false).unwrap();
        }
    }
}

#[test]
fn mixes_pass_on_llama_cpp_with_and_without_calibration() {
    let (plain, calibrated) = (Calibration::None, Calibration::Auto);
    for (name, folder) in families() {
        let variants: &[_] = match name {
            "qwen3" => &[(Q6K, plain), (Q5KM, calibrated), (Q4KM, calibrated), (Iq4Nl, calibrated)],
            "bert" => &[(Q4KM, calibrated)],
            "gemma4" | "qwen35" => &[(Q4KM, plain)],
            _ => continue,
        };
        let cases = export_with(folder.path(), &options(Fp16)).cases();
        for &(label, calibration) in variants {
            let artifact = export_with(folder.path(), &ExportOptions { calibration, ..options(label) });
            assert_eq!(artifact.export.calibration.is_some(), calibration == calibrated);
            assert_passed(&format!("{name} {label}"), &artifact.smoke_against(&cases));
        }
    }
}

#[test]
fn a_tuned_file_is_as_close_on_llama_cpp_as_its_trial_said() {
    let (_, folder) = families().into_iter().find(|(name, _)| *name == "qwen3").unwrap();
    let floors = Floors { max_kl: Some(0.003), ..Floors::default() };
    let (goal, auto) = (Goal { aim: Aim::Size, max_mb: None, margin: 0.3, floors }, options(Precision::Auto));
    let tuner = Tuner::prepare(folder.path(), &auto, goal).unwrap();
    let tuning = tuner.run(None, TempDir::new().unwrap().path(), None, &Silent).unwrap().ok().unwrap();
    assert!(tuning.chosen.bytes < tuning.uniform[&Q8_0].bytes && tuning.uniform[&Q4_0].loss > 0.003, "{tuning:#?}");

    let mut artifact = export_with(folder.path(), &ExportOptions { tuned: tuning.forms.clone(), ..auto.clone() });
    artifact.export.tuning = Some(tuning);
    let result = artifact.smoke();
    assert_passed("tuned", &result);
    assert_eq!(result.floors.max_kl, floors.max_kl);
}

#[test]
fn a_mix_must_have_the_types_and_the_size_of_its_label() {
    let folder = checkpoint(&Tiny::new("bert").set("intermediate_size", 256), UNCASED);
    let export = |options: &ExportOptions| Artifact::from_folder(folder.path(), options);
    let cases = export(&options(Q8_0)).cases();
    assert_check(&export(&options(Q4KM)).examine(&cases), "label", Outcome::Pass, "are a mix of q4_k_m");

    // The record is true to each file, so only the label is wrong.
    for (made, label, words) in [
        (options(Q8_0), Q4KM, "have the types of q4_k_m"),
        (options(Q5KM), Q4KM, "have the types of q4_k_m"),
        (options(Q4KM), Q5KM, "layer weights are q5_k_m"),
        (options(Q4_0), Iq4Nl, "only 0 of"),
        (with_layers(Q4KM, "*.query", Q8_0), Q4KM, "those of llama.cpp's q4_k_m take"),
        (with_layers(Q4KM, "*.query", Q4_0), Q4KM, "layer weights are q4_k_m"),
    ] {
        let mut artifact = export(&made);
        assert_check(&artifact.examine(&cases), "label", Outcome::Pass, "layer weights");
        artifact.export.layers.clear();
        artifact.precision = label;
        assert_failed(&artifact.examine(&cases), "label", words);
    }
    let narrow = Header::read(&export(&with_layers(Q4KM, "*.query", Iq4Nl)).file).unwrap();
    assert!(narrow.judge_mix(Q4KM, false).unwrap_err().contains("too narrow a type"));
    assert!(narrow.tensors.iter().any(|it| Some(it.dtype) == TensorType::of(Q5_0)));

    assert_refused(folder.path(), &with_layers(Q8_0, "*.query", Q4K), "to q5_0 under `layers`");
    assert_refused(folder.path(), &with_layers(Q8_0, "*.query", Q4KM), "no q4_k_m for a single layer");
}
