//! Byte-level BPE, and llama.cpp's name for the way in which it splits a text into words.

use modelcut_formats::gguf::Value;
use tokenizers::models::bpe::BPE;

use super::added::MASK;
use super::draft::Vocabulary;
use super::steps::{Pattern, Step};
use crate::error::Result;

const DIGIT: &str = r"\p{N}";
/// What the `ByteLevel` step itself splits by.
const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA_3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_3_5: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// A name, the patterns that it splits by in turn, and whether it takes a word that is a token without merging.
///
/// Many names behave alike. These are among the oldest, since an app refuses a name that is newer than its llama.cpp.
const PRE_TOKENIZERS: [(&str, &[&str], bool); 8] = [
    ("gpt-2", &[GPT_2], false),
    ("smollm", &[DIGIT, GPT_2], false),
    ("llama-bpe", &[LLAMA_3], true),
    ("dbrx", &[LLAMA_3], false),
    ("qwen2", &[QWEN_2], false),
    ("qwen35", &[QWEN_3_5], false),
    ("tekken", &[TEKKEN], true),
    ("gpt-4o", &[GPT_4O], false),
];

pub fn describe(vocabulary: &mut Vocabulary, bpe: &BPE) -> Result<()> {
    let splits = splits(&vocabulary.steps.list);
    let fits = |&&(_, patterns, ignores_merges): &&(&str, &[&str], bool)| {
        splits.as_deref() == Some(patterns) && ignores_merges == bpe.ignore_merges
    };
    let Some((name, ..)) = PRE_TOKENIZERS.iter().find(fits) else {
        let model = if bpe.ignore_merges { "BPE with `ignore_merges`" } else { "BPE" };
        return Err(vocabulary.refusal(format!("{model} after {}", vocabulary.steps)));
    };
    // RoBERTa's mask takes the space before it. llama.cpp lets it do so under another name for the same pattern.
    let added = vocabulary.tokenizer.get_added_tokens_decoder();
    vocabulary.strips_before_mask = *name == "gpt-2" && added.values().any(|it| it.content == MASK && it.lstrip);
    vocabulary.choose("gpt2", if vocabulary.strips_before_mask { "jina-v2-es" } else { name });

    let merges = vocabulary.model_section()?.merges;
    let merges = merges.iter().map(|(left, right)| format!("{left} {right}"));
    vocabulary.set("merges", Value::Texts(merges.collect()));
    Ok(())
}

/// The patterns that the steps split by, if they do nothing else but turn the words into bytes.
fn splits(steps: &[Step]) -> Option<Vec<&str>> {
    // llama.cpp does not compose characters, but text as people type it is composed already.
    let steps = steps.strip_prefix(&[Step::Nfc]).unwrap_or(steps);
    let [splits @ .., Step::ByteLevel { add_prefix_space: false, use_regex }] = steps else { return None };
    let patterns = splits.iter().map(|step| match step {
        Step::Digits { individual_digits: true } => Some(DIGIT),
        Step::Split { pattern: Pattern::Regex(regex), behavior, invert } => match (behavior.as_str(), invert) {
            ("Isolated", _) => Some(regex.as_str()),
            // Keeping only the matches is the same where every character is in one.
            ("Removed", true) if regex != DIGIT => Some(regex.as_str()),
            _ => None,
        },
        _ => None,
    });
    patterns.chain(use_regex.then_some(Some(GPT_2))).collect()
}
