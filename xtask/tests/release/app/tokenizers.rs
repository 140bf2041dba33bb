//! The bundled `tokenizer.json`, read by a caller that changes none of its settings.

use modelcut_artifacts::text::{Tokenizer, read_json};
use serde_json::json;

use crate::project::Project;
use crate::support::Tiny;
use crate::support::tokenizer::byte;

/// Releases a checkpoint whose tokenizer was saved as it was trained: padding, and cutting from the left.
fn bundled(project: &Project) -> impl Fn(&str) -> Vec<u32> + use<> {
    let mut saved = project.json("tiny/tokenizer.json");
    saved["truncation"] = json!({ "direction": "Left", "max_length": 16, "strategy": "LongestFirst", "stride": 0 });
    saved["padding"] = json!({
        "strategy": { "Fixed": 16 }, "direction": "Right", "pad_to_multiple_of": null,
        "pad_id": 1, "pad_type_id": 0, "pad_token": "<pad>",
    });
    project.write("tiny/tokenizer.json", saved.to_string()).run("release", 0);
    let tokenizer: tokenizers::Tokenizer = read_json(&project.path("dist/v1/tiny/tokenizer.json")).unwrap();
    move |text| tokenizer.encode(text, false).unwrap().get_ids().to_vec()
}

#[test]
fn an_embedders_tokenizer_cuts_at_the_limit_does_not_pad_and_lower_cases() {
    let project = Project::embedder();
    let encode = bundled(project.write("tiny/sentence_bert_config.json", r#"{"do_lower_case": true}"#));
    assert_eq!(encode("Hi"), [byte(b'h'), byte(b'i')]);
    assert_eq!(encode(&("a".repeat(48) + "z")), [byte(b'a'); 48]);
}

#[test]
fn a_decoders_tokenizer_neither_pads_nor_cuts() {
    let encode = bundled(&Project::of(&Tiny::new("llama")));
    assert_eq!((encode("Hi").len(), encode(&"a".repeat(500)).len()), (2, 500));
}

#[test]
fn only_the_start_of_a_long_text_is_read() {
    let mut tokenizer = Tokenizer::open(&Project::embedder().path("tiny")).unwrap();
    let text = "née ".repeat(2_000_000);
    assert!(tokenizer.start_of(&text, 48).unwrap().len() < 50_000);
    assert!(tokenizer.start_of(&text, 100_000).unwrap().len() > 100_000);
    tokenizer.truncate_to(Some(48)).unwrap();
    assert_eq!(tokenizer.encode(&text).unwrap(), tokenizer.encode(&text[..100]).unwrap());
}
