//! Qwen3.5, which exists only as GGUF, against `transformers`. `qwen35.json` holds what that library computed.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use modelcut_formats::gguf::{Header, projector_path};
use modelcut_manifests::Precision::{Fp16, Fp32, Q4_0};
use modelcut_manifests::Target;
use modelcut_manifests::export::{Encoder, ExportOptions, ImageSize, LayerPrecision};
use modelcut_manifests::smoke::Outcome;
use modelcut_media::Image;
use modelcut_reference as reference;
use modelcut_reference::LanguageModel;
use modelcut_runtime::Executor;
use modelcut_smoke::tasks::text_generation::decoder::Decoder;
use serde_json::json;

use super::running::export_with;
use super::tokenizers::{self, Kind, ROWS};
use super::{assert_refused, options};
use crate::harness::{self, Artifact, assert_check, assert_failed, assert_passed, relative_error, repository};
use crate::support::Tiny;
use crate::support::qwen35::QWEN35;
use crate::support::tokenizer::IMAGE;

fn write(name: &str, folder: &Path) {
    Tiny::new(name).set(if name == "qwen3_5" { "text_config.vocab_size" } else { "vocab_size" }, ROWS).write(folder);
    tokenizers::replace(folder, Kind::ByteLevel("qwen35"));
}

pub fn checkpoint(name: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write(name, folder.path());
    folder
}

/// Longer than one call. The image is near the end, where it still decides much.
fn tokens(name: &str) -> Vec<u32> {
    let text = |length: u32| (0..length).map(|index| 7 + index * 37 % 256);
    let image = [vec![IMAGE + 1], vec![IMAGE; 16], vec![IMAGE + 2]].concat();
    text(131).chain(image.into_iter().filter(|_| name == "qwen3_5")).chain(text(3)).collect()
}

fn image() -> Image {
    Image::draw(ImageSize { height: 32, width: 32 }, |x, y| {
        [7 * x + y, 5 * x * y, 255 + x * x - 3 * y].map(|level| level as u8)
    })
}

fn recorded(name: &str) -> Vec<f32> {
    let file = fs::read(repository().join("xtask/tests/models/gguf/qwen35.json")).unwrap();
    serde_json::from_slice::<BTreeMap<String, Vec<f32>>>(&file).unwrap().remove(name).unwrap()
}

#[test]
fn the_reference_matches_transformers() {
    let text =
        reference::Decoder::load(checkpoint("qwen3_5_text").path(), 160).unwrap().logits(&tokens("qwen3_5_text"), 0);
    assert!(relative_error(&text.unwrap(), &recorded("qwen3_5_text")) < 1e-4);

    let (mut model, tokens) =
        (reference::VisionLanguage::load(checkpoint("qwen3_5").path(), 160).unwrap(), tokens("qwen3_5"));
    model.look(&image(), IMAGE).unwrap();
    // In two calls, so that the state and the positions after the image must carry over.
    model.decoder.logits(&tokens[..150], 0).unwrap();
    assert!(relative_error(&model.decoder.logits(&tokens[150..], 150).unwrap(), &recorded("qwen3_5")) < 1e-4);
}

#[test]
fn the_decoder_alone_is_the_same_file_however_it_was_saved() {
    let folder = checkpoint("qwen3_5");
    let export = |options| {
        let artifact = Artifact::from_folder(folder.path(), &options);
        assert!(!projector_path(&artifact.file).exists());
        fs::read(&artifact.file).unwrap()
    };
    let asked_for = export(ExportOptions { encoder: Some(Encoder::Text), ..options(Fp16) });

    // As `AutoModelForCausalLM` saves a fine-tuned one: the decoder's settings, and the whole model's names.
    let file = folder.path().join("config.json");
    let mut whole: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    whole["text_config"]["model_type"] = "qwen3_5_text".into();
    whole["text_config"]["tie_word_embeddings"] = whole["tie_word_embeddings"].clone();
    fs::write(&file, whole["text_config"].to_string()).unwrap();
    assert!(export(options(Fp16)) == asked_for);
    assert_refused(folder.path(), &harness::options(Fp16), "choose the gguf backend");
}

#[test]
fn the_projector_is_a_second_file_that_must_be_there() {
    let folder = checkpoint("qwen3_5");
    let artifact = Artifact::from_folder(folder.path(), &options(Q4_0));
    let (cases, projector) = (artifact.cases(), projector_path(&artifact.file));
    let header = Header::read(&projector).unwrap();
    assert_eq!((header.architecture(), header.label()), (Some("clip"), Some(Fp16)));
    assert_check(&artifact.examine(&cases), "label", Outcome::Pass, "layer weights are q4_0");
    fs::remove_file(projector).unwrap();
    assert_failed(&artifact.examine(&cases), "file", "mmproj-");

    let with_text = ExportOptions { calibration_text: Some("text".to_owned()), ..options(Q4_0) };
    assert_refused(folder.path(), &with_text, "without calibration");
    let deep = harness::checkpoint(&Tiny::new("qwen3_5").set("vision_config.deepstack_visual_indexes", [1]));
    assert_refused(deep.path(), &options(Fp16), "deepstack_visual_indexes");
}

#[test]
fn llama_cpp_matches_transformers_and_passes_on_text() {
    assert_llama_cpp_is_right("qwen3_5_text");
}

#[test]
#[ignore = "needs a newer llama.cpp than conda-forge's, with mtmd; docs/contributing.md has the command"]
fn llama_cpp_matches_transformers_and_passes_with_an_image() {
    assert_llama_cpp_is_right("qwen3_5");

    let folder = checkpoint("qwen3_5");
    let cases = export_with(folder.path(), &options(Fp16)).cases();
    harness::scale_tensors(folder.path(), "merger.linear_fc2.weight", -1.0);
    assert_failed(&export_with(folder.path(), &options(Fp16)).smoke_against(&cases), "image-divergence", "mean KL");
}

fn assert_llama_cpp_is_right(name: &str) {
    let layers = vec![LayerPrecision { pattern: "*".to_owned(), precision: Fp32 }];
    let folder = checkpoint(name);
    for (precision, options) in
        [(Fp32, ExportOptions { layers: layers.clone(), ..options(Fp16) }), (Fp16, options(Fp16))]
    {
        let Artifact { file, export, runtime, limits, .. } = &export_with(folder.path(), &options);
        let mut decoder = Decoder::new(runtime.open(file, Target::Gguf, &export.interface, limits).unwrap()).unwrap();
        if name == "qwen3_5" {
            decoder.look(&image(), IMAGE).unwrap();
        }
        let error = relative_error(&decoder.logits(&tokens(name), 0).unwrap(), &recorded(name));
        println!("{name} in {precision}: relative error {error:.1e}");
        // Halving the weights and each layer's input costs about as much again as llama.cpp's own halves do.
        assert!(error < if precision == Fp32 { 1e-3 } else { 4e-3 }, "{name} in {precision}: {error}");
    }
    for &precision in Target::Gguf.precisions() {
        let result = export_with(folder.path(), &options(precision)).smoke();
        assert_passed(&format!("{name} {precision}"), &result);
        assert_eq!(result.checks.iter().any(|check| check.name.to_string() == "image-divergence"), name == "qwen3_5");
    }
}

#[test]
#[ignore = "needs a Python with transformers in PEER_PYTHON; docs/contributing.md has the command"]
fn transformers_still_gives_the_recorded_outputs() {
    let python = std::env::var_os("PEER_PYTHON").expect("PEER_PYTHON names a Python with sentence-transformers");
    let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join("qwen35");
    fs::remove_dir_all(&work).ok();
    QWEN35.iter().for_each(|name| write(name, &work.join("original").join(name)));
    let inputs =
        BTreeMap::from(QWEN35.map(|name| (name, json!({ "tokens": tokens(name), "floats": image().planes() }))));
    fs::write(work.join("inputs.json"), json!(inputs).to_string()).unwrap();
    assert!(Command::new(python).arg(repository().join("peer/tiny_outputs.py")).arg(&work).status().unwrap().success());

    let file = work.join("transformers.json");
    let fresh: BTreeMap<String, Vec<f32>> = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    for name in QWEN35 {
        assert!(relative_error(&fresh[name], &recorded(name)) < 1e-4, "copy {} to qwen35.json", file.display());
    }
}
