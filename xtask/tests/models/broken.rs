//! A checkpoint that is itself broken agrees with its export, and must not be tagged for that.

use modelcut_manifests::Precision::Fp32;

use crate::harness::{Artifact, assert_failed, checkpoint, options, scale_tensors};
use crate::support::Tiny;
use crate::support::tokenizer::{CHAT_TEMPLATE, PARIS};

#[test]
fn a_tokenizer_that_knows_no_word_fails() {
    for model_type in ["bert", "llama"] {
        let folder = checkpoint(&Tiny::new(model_type));
        let file = folder.path().join("tokenizer.json");
        let mut tokenizer: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        tokenizer["model"]["byte_fallback"] = false.into();
        std::fs::write(&file, tokenizer.to_string()).unwrap();
        assert_failed(&Artifact::from_folder(folder.path(), &options(Fp32)).smoke(), "tokenizer", "no word were known");
    }
}

#[test]
fn a_model_that_gives_one_vector_for_every_input_fails() {
    for (model_type, norms) in [("bert", "LayerNorm.weight"), ("vit", "layernorm.weight")] {
        let folder = checkpoint(&Tiny::new(model_type));
        scale_tensors(folder.path(), norms, 0.0);
        assert_failed(&Artifact::from_folder(folder.path(), &options(Fp32)).smoke(), "contrast", "the same vector");
    }
}

#[test]
fn a_model_that_ignores_its_text_its_image_or_its_recording_fails() {
    for (model_type, weights, check) in [
        ("llama", "model.norm.weight", "divergence"),
        ("idefics3", "modality_projection.proj.weight", "image-contrast"),
        ("whisper", "encoder.layer_norm.weight", "divergence"),
    ] {
        let folder = checkpoint(&Tiny::new(model_type));
        scale_tensors(folder.path(), weights, 0.0);
        assert_failed(&Artifact::from_folder(folder.path(), &options(Fp32)).smoke(), check, "predicts the same");
    }
}

#[test]
fn a_chat_template_that_leaves_the_question_out_fails() {
    let folder = checkpoint(&Tiny::new("llama"));
    std::fs::write(folder.path().join("chat_template.jinja"), CHAT_TEMPLATE.replace(".content", ".text")).unwrap();
    assert_failed(
        &Artifact::from_folder(folder.path(), &options(Fp32)).smoke(),
        "tokenizer",
        "leaves the user's words",
    );
}

#[test]
fn an_added_token_that_the_app_would_find_in_other_places_fails() {
    for (model_type, flag) in
        [("llama", "single_word"), ("llama", "lstrip"), ("llama", "rstrip"), ("bert", "single_word")]
    {
        let folder = checkpoint(&Tiny::new(model_type));
        let file = folder.path().join("tokenizer.json");
        let mut tokenizer: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        tokenizer["added_tokens"][PARIS as usize][flag] = true.into();
        std::fs::write(&file, tokenizer.to_string()).unwrap();
        assert_failed(&Artifact::from_folder(folder.path(), &options(Fp32)).smoke(), "app-0.9", "reads [");
    }
}
