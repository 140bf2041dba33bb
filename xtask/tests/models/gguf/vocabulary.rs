//! What a file says of its tokenizer, and which tokenizers are refused.

use std::fs;
use std::path::Path;

use candle_core::quantized::gguf_file::Value;
use modelcut_formats::gguf::{Entry, Header};
use modelcut_manifests::Precision::Q8_0;
use serde_json::json;

use super::tokenizers::{Kind, PRE_TOKENIZERS, ROWS, SMOLLM, UNCASED, edit};
use super::{assert_refused, checkpoint, options, read};
use crate::harness::{self, Artifact};
use crate::support::Tiny;

fn header(folder: &Path) -> Header {
    Header::read(&Artifact::from_folder(folder, &options(Q8_0)).file).unwrap()
}

/// The array under `tokenizer.ggml.`, as candle reads it.
fn array<T>(artifact: &Artifact, key: &str, element: fn(&Value) -> T) -> Vec<T> {
    read(artifact).0.metadata[&format!("tokenizer.ggml.{key}")].to_vec().unwrap().iter().map(element).collect()
}

fn text(value: &Value) -> String {
    value.to_string().unwrap().clone()
}

#[test]
fn the_pre_tokenizer_is_named_by_what_it_does_and_not_by_the_architecture() {
    for name in PRE_TOKENIZERS {
        let folder = checkpoint(&Tiny::new("qwen2"), Kind::ByteLevel(name));
        assert_eq!(header(folder.path()).text("tokenizer.ggml.pre"), Some(name));
    }
}

#[test]
fn a_tokenizer_that_llama_cpp_would_only_approximate_is_refused() {
    let llama3 = Kind::ByteLevel("llama-bpe");
    for (kind, place, value, words) in [
        (llama3, "/pre_tokenizer/pretokenizers/0/pattern/Regex", json!(r"\w+|\W+"), r"Split "),
        (llama3, "/pre_tokenizer/pretokenizers/0/behavior", json!("MergedWithNext"), "Split"),
        (llama3, "/normalizer", json!({ "type": "Lowercase" }), "Lowercase"),
        (SMOLLM, "/pre_tokenizer/pretokenizers/0/individual_digits", json!(false), "Digits"),
        (SMOLLM, "/pre_tokenizer/pretokenizers/1/add_prefix_space", json!(true), "with a prefix space"),
        (SMOLLM, "/model/ignore_merges", json!(true), "`ignore_merges`"),
        (Kind::SentencePiece, "/model/merges", json!(["e t"]), "never merges"),
        (Kind::Unigram, "/model/unk_id", json!(null), "Unigram"),
        (Kind::Unigram, "/normalizer", json!(null), "Unigram"),
        (UNCASED, "/normalizer/handle_chinese_chars", json!(false), "WordPiece"),
        (UNCASED, "/post_processor", json!(null), "a token on each side"),
    ] {
        let is_decoder = matches!(kind, Kind::ByteLevel(_) | Kind::SentencePiece);
        let folder = checkpoint(&Tiny::new(if is_decoder { "llama" } else { "bert" }), kind);
        edit(&folder.path().join("tokenizer.json"), |tokenizer| *tokenizer.pointer_mut(place).unwrap() = value);
        assert_refused(folder.path(), &options(Q8_0), words);
    }
    let folder = checkpoint(&Tiny::new("llama"), Kind::SentencePiece);
    edit(&folder.path().join("tokenizer.json"), |tokenizer| {
        tokenizer["normalizer"] = json!(null);
        tokenizer["pre_tokenizer"] =
            json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false });
    });
    assert_refused(folder.path(), &options(Q8_0), "Metaspace");
    // Its spaces are bytes, which llama.cpp would turn into `▁`.
    let folder = harness::checkpoint(&Tiny::new("llama"));
    assert_refused(folder.path(), &options(Q8_0), "no normalizer and no pre-tokenizer");
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    assert_refused(folder.path(), &options(Q8_0), "it is missing");
}

#[test]
fn tokens_have_their_kinds_and_fill_the_word_table() {
    let folder = checkpoint(&Tiny::new("llama"), Kind::SentencePiece);
    let artifact = Artifact::from_folder(folder.path(), &options(Q8_0));
    let (tokens, kinds) =
        (array(&artifact, "tokens", text), array(&artifact, "token_type", |kind| kind.to_i32().unwrap()));
    let scores = array(&artifact, "scores", |score| score.to_f32().unwrap());
    assert_eq!([tokens.len(), kinds.len(), scores.len()], [ROWS; 3]);
    let id = |text| tokens.iter().position(|token| token == text).unwrap();
    assert_eq!(["et", "<unk>", "</s>", "Paris", "[PAD639]", "<0x0A>"].map(|text| kinds[id(text)]), [1, 2, 3, 4, 5, 6]);
    assert!(id("et") < id("ta") && scores[id("et")] < scores[id("ta")], "scores follow the merges");

    let folder = checkpoint(&Tiny::new("bert"), UNCASED);
    let tokens = array(&Artifact::from_folder(folder.path(), &options(Q8_0)), "tokens", text);
    assert_eq!(tokens[6..9], ["Paris", "!", "▁!"]);
}

#[test]
fn the_frame_follows_the_tokenizer_and_every_stop_token_has_a_place() {
    let folder = checkpoint(&Tiny::new("llama").set("eos_token_id", [4, 2]), SMOLLM);
    let file = header(folder.path());
    let ids = ["bos", "eos", "eot"].map(|key| file.integer(&format!("tokenizer.ggml.{key}_token_id")));
    assert_eq!(ids, [Some(0), Some(2), Some(4)]);
    assert_eq!(file.entry("tokenizer.ggml.add_bos_token"), Some(&Entry::Bool(true)));

    edit(&folder.path().join("tokenizer.json"), |tokenizer| tokenizer["post_processor"] = json!(null));
    // The chat template still opens with it, as Gemma 4's does.
    assert_eq!(header(folder.path()).entry("tokenizer.ggml.add_bos_token"), Some(&Entry::Bool(true)));
    edit(&folder.path().join("tokenizer_config.json"), |config| config["chat_template"] = json!(null));
    edit(&folder.path().join("tokenizer_config.json"), |config| config["add_bos_token"] = true.into());
    assert_eq!(header(folder.path()).entry("tokenizer.ggml.add_bos_token"), Some(&Entry::Bool(false)));

    edit(&folder.path().join("config.json"), |config| config["eos_token_id"] = json!([1, 2, 4, 5]));
    assert_refused(folder.path(), &options(Q8_0), "no place for all of the stop tokens");
}

#[test]
fn chat_templates_come_from_wherever_the_checkpoint_keeps_them() {
    let folder = checkpoint(&Tiny::new("llama").without_chat_template(), SMOLLM);
    assert_eq!(header(folder.path()).text("tokenizer.chat_template"), None);
    let named = json!([{ "name": "tools", "template": "a" }, { "name": "default", "template": "b" }]);
    edit(&folder.path().join("tokenizer_config.json"), |config| config["chat_template"] = named);
    let file = header(folder.path());
    assert_eq!(
        (file.text("tokenizer.chat_template"), file.text("tokenizer.chat_template.tools")),
        (Some("b"), Some("a"))
    );
    fs::write(folder.path().join("chat_template.jinja"), "\u{feff}c\r\nd").unwrap();
    assert_eq!(header(folder.path()).text("tokenizer.chat_template"), Some("c\nd"));
}
