//! A checkpoint that is itself broken agrees with its export, and must not be tagged for that.

use modelcut_manifests::Precision::Fp32;

use crate::harness::{Artifact, assert_failed, checkpoint, options, scale_tensors};
use crate::support::Tiny;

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
