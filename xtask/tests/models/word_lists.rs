//! Checkpoints whose tokenizer is only a `vocab.txt`.

use std::fs;
use std::path::Path;

use modelcut_manifests::Precision::Fp32;
use modelcut_text::Tokenizer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Artifact, assert_passed, checkpoint, options};
use crate::support::Tiny;

/// Gives a checkpoint BERT's special tokens, one word and the letters, with a byte order mark and Windows' line ends.
pub fn write(folder: &Path, config: &Value) {
    let letters = ('a'..='z').flat_map(|letter| [letter.to_string(), format!("##{letter}")]);
    let words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cafe"].map(String::from).into_iter().chain(letters);
    fs::write(folder.join("vocab.txt"), format!("\u{feff}{}\r\n", Vec::from_iter(words).join("\r\n"))).unwrap();
    fs::write(folder.join("tokenizer_config.json"), config.to_string()).unwrap();
    fs::remove_file(folder.join("tokenizer.json")).unwrap();
}

fn bert(config: Value) -> TempDir {
    let folder = checkpoint(&Tiny::new("bert"));
    write(folder.path(), &config);
    folder
}

#[test]
fn a_word_list_is_read_as_its_settings_say() {
    let encode = |folder: &TempDir, text| Tokenizer::open(folder.path()).unwrap().encode(text).unwrap();
    let uncased = bert(json!({}));
    assert_eq!(encode(&uncased, "Cafés[MASK] ?"), [2, 5, 43, 4, 1, 3]);
    assert_eq!(encode(&bert(json!({ "do_lower_case": false })), "Cafe cafe"), [2, 1, 5, 3]);
    assert_eq!(encode(&bert(json!({ "strip_accents": false, "cls_token": "[MASK]" })), "café"), [4, 1, 3]);
    fs::write(uncased.path().join("added_tokens.json"), r#"{ "dose": 58 }"#).unwrap();
    assert_eq!(encode(&uncased, "a DOSE"), [2, 6, 58, 3]);

    let refusal = |config| Tokenizer::open(bert(config).path()).map(drop).unwrap_err().to_string();
    assert!(refusal(json!({ "sep_token": "</s>" })).contains("vocab.txt: has no token \"</s>\""));
    assert!(refusal(json!({ "tokenizer_class": "BertJapaneseTokenizer" })).contains("tokenizer.json"));
}

#[test]
fn an_embedder_with_only_a_word_list_passes() {
    assert_passed("bert", &Artifact::from_folder(bert(json!({})).path(), &options(Fp32)).smoke());
}
