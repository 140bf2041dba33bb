//! A runtime's tokens, from the tokenizer inside a file, against those of the Hugging Face tokenizer.

use modelcut_manifests::check::CheckName;
use modelcut_text::{Tokenizer, samples};

use super::finding::{Finding, Halt, On};
use super::phrases::excerpt;
use crate::texts::{PASSAGE, SENTENCES};

pub const TOKEN_IDS: CheckName = CheckName::new("token-ids");
pub const CHAT_TEMPLATE: CheckName = CheckName::new("chat-template");

pub fn texts(ours: &Tokenizer) -> Vec<String> {
    let plain = SENTENCES.lines().chain([PASSAGE]).map(str::to_owned);
    plain.chain(samples::awkward_texts(ours.library(), |_| true)).collect()
}

/// `encode` gives the runtime's tokens of a text, and then the due ones.
pub fn differences(
    (runtime, ours): (&str, &Tokenizer),
    texts: &[String],
    mut encode: impl FnMut(&str) -> Result<[Vec<u32>; 2], Halt>,
) -> Result<Vec<String>, Halt> {
    let mut differences = Vec::new();
    for text in texts {
        let name = excerpt(text, 32);
        let [found, expected] = encode(text).on(&name)?;
        differences.extend(ours.difference(&found, &expected).map(|it| format!("on {name}, {runtime} gives {it}")));
    }
    Ok(differences)
}

pub fn judge(runtime: &str, differences: &[String], texts: usize) -> Finding {
    match differences.first() {
        None => Finding::pass(format!("{runtime} gives the Hugging Face tokenizer's ids for {texts} texts")),
        Some(first) => Finding::fail(format!("{} of {texts} texts differ; {first}", differences.len())),
    }
}
