//! Each flag of an added token, with each kind of tokenizer: the file is refused, or llama.cpp gives the same ids.

use std::path::Path;

use modelcut_manifests::Precision::Q8_0;
use serde_json::{Value, json};

use super::running::{assert_tokenizes, export_with};
use super::tokenizers::{Kind, SMOLLM, UNCASED, edit};
use super::{assert_refused, checkpoint, options};
use crate::harness::{assert_failed, assert_passed};
use crate::support::Tiny;

const FLAGS: [&str; 5] = ["single_word", "lstrip", "rstrip", "normalized", "special"];

/// The tokenizer gives it the next free id.
fn add(folder: &Path, content: &str, flag: &str) {
    edit(&folder.join("tokenizer.json"), |tokenizer| {
        let vocabulary = &tokenizer["model"]["vocab"];
        let id = vocabulary.as_array().map_or_else(|| vocabulary.as_object().unwrap().len(), Vec::len);
        let mut token = json!({ "id": id, "content": content });
        FLAGS.into_iter().for_each(|name| token[name] = Value::Bool(name == flag));
        tokenizer["added_tokens"].as_array_mut().unwrap().push(token);
    });
}

#[test]
fn a_flag_is_refused_exactly_where_llama_cpp_would_give_other_ids() {
    let kinds: [(_, _, &[&str]); 5] = [
        ("llama", SMOLLM, &["single_word", "lstrip", "rstrip"]),
        ("llama", Kind::SentencePiece, &["single_word", "lstrip", "rstrip", "normalized"]),
        ("xlm-roberta", Kind::Unigram, &["single_word"]),
        ("bert", Kind::WordPiece { lowercase: false }, &["single_word"]),
        ("bert", UNCASED, &["single_word", "normalized"]),
    ];
    for (family, kind, harmful) in kinds {
        let folder = checkpoint(&Tiny::new(family), kind);
        for (flag, content) in FLAGS.into_iter().zip(["Dose", "Dove", "Dome", "Doze", "Dole"]) {
            let flagged = checkpoint(&Tiny::new(family), kind);
            add(flagged.path(), content, flag);
            if harmful.contains(&flag) {
                assert_refused(flagged.path(), &options(Q8_0), &format!("the added token {content:?} with `{flag}`"));
                // The smoke test notices too, in a file that was written without the flag.
                let plain = checkpoint(&Tiny::new(family), kind);
                add(plain.path(), content, "");
                let mut artifact = export_with(plain.path(), &options(Q8_0));
                artifact.checkpoint = flagged.path().to_owned();
                assert_failed(&artifact.smoke(), "token-ids", "llama.cpp gives");
            } else {
                add(folder.path(), content, flag);
            }
        }
        assert_tokenizes(kind, &export_with(folder.path(), &options(Q8_0)).smoke());
    }
}

#[test]
fn robertas_mask_takes_the_space_before_it_in_llama_cpp_too() {
    let folder = checkpoint(&Tiny::new("roberta"), Kind::ByteLevel("gpt-2"));
    add(folder.path(), "<mask>", "lstrip");
    assert_passed("roberta", &export_with(folder.path(), &options(Q8_0)).smoke());
}

#[test]
fn tokens_without_flags_are_refused_where_the_way_of_searching_matters() {
    let folder = checkpoint(&Tiny::new("llama"), SMOLLM);
    ["over", "erdose"].into_iter().for_each(|content| add(folder.path(), content, ""));
    assert_refused(folder.path(), &options(Q8_0), r#"added tokens that overlap, as in "overdose""#);

    let folder = checkpoint(&Tiny::new("bert"), UNCASED);
    add(folder.path(), "dose", "");
    assert_refused(folder.path(), &options(Q8_0), r#"the added token "dose", as in "DOSE""#);
}
