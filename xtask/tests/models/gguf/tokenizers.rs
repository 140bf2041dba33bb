//! Small tokenizers of each kind. Their tokens pair letters, digits, spaces and signs in every way, so that cutting a
//! text in the wrong place gives other tokens.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

pub const ROWS: usize = 640;
const PAIRED: &str = " \n'.,/0123etasnTSé";

const CONTRACTION: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// By the name that llama.cpp should get.
    ByteLevel(&'static str),
    SentencePiece,
    Unigram,
    WordPiece {
        lowercase: bool,
    },
}

pub const SMOLLM: Kind = Kind::ByteLevel("smollm");
pub const UNCASED: Kind = Kind::WordPiece { lowercase: true };
pub const PRE_TOKENIZERS: [&str; 8] = ["gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2", "qwen35", "tekken", "gpt-4o"];

/// Keeps the special tokens of the tokenizer in `folder`, and how they frame a text.
pub fn replace(folder: &Path, kind: Kind) {
    edit(&folder.join("tokenizer.json"), |tokenizer| {
        let added = tokenizer["added_tokens"].as_array().unwrap().iter();
        // A model's own words lie after the bytes, and stay there.
        let (added, own): (Vec<&Value>, Vec<&Value>) = added.partition(|token| token["id"].as_u64() < Some(256));
        let [added, own] =
            [added, own].map(|list| Vec::from_iter(list.iter().map(|it| it["content"].as_str().unwrap().to_owned())));
        let parts = match kind {
            Kind::ByteLevel(name) => byte_level(name, added, own),
            Kind::SentencePiece => sentencepiece(added),
            Kind::Unigram => unigram(added),
            Kind::WordPiece { lowercase } => word_piece(lowercase, added),
        };
        tokenizer.as_object_mut().unwrap().extend(parts.as_object().unwrap().clone());
    });
}

pub fn edit(file: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    change(&mut json);
    fs::write(file, json.to_string()).unwrap();
}

fn pairs(letters: &[String]) -> Vec<[String; 2]> {
    letters.iter().flat_map(|left| letters.iter().map(|right| [left.clone(), right.clone()])).collect()
}

fn numbered(tokens: impl Iterator<Item = String>) -> Map<String, Value> {
    tokens.zip(0..).map(|(token, id): (_, u32)| (token, id.into())).collect()
}

/// GPT-2's: a byte that cannot be seen takes the next character after U+00FF.
fn byte_character(byte: u8) -> String {
    let is_hidden = |byte: &u8| !matches!(byte, 33..=126 | 161..=172 | 174..);
    let code = if is_hidden(&byte) { 256 + (0..byte).filter(is_hidden).count() as u32 } else { byte.into() };
    char::from_u32(code).unwrap().to_string()
}

fn byte_level(name: &str, added: Vec<String>, own: Vec<String>) -> Value {
    let words = |digits| format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}");
    let cased = |ending, digits| {
        format!(
            r"{LEAD}{UPPER}*{LOWER}+{ending}|{LEAD}{UPPER}+{LOWER}*{ending}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
        )
    };
    let regex = match name {
        "llama-bpe" | "dbrx" => Some(words(r"\p{N}{1,3}")),
        "qwen2" => Some(words(r"\p{N}")),
        "qwen35" => Some(words(r"\p{N}").replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")),
        "tekken" => Some(cased(String::new(), r"\p{N}")),
        "gpt-4o" => Some(cased(format!("{CONTRACTION}?"), r"\p{N}{1,3}")),
        _ => None,
    };
    let bytes =
        json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": regex.is_none() });
    let (behavior, invert) = if name == "gpt-4o" { ("Removed", true) } else { ("Isolated", false) };
    let split = regex
        .map(|regex| json!({ "type": "Split", "pattern": { "Regex": regex }, "behavior": behavior, "invert": invert }));
    let digits = (name == "smollm").then(|| json!({ "type": "Digits", "individual_digits": true }));

    let merges = pairs(&PAIRED.bytes().map(byte_character).collect::<Vec<_>>());
    // No merge makes the last token, so only `ignore_merges` gives it.
    let tokens = (0..=255)
        .map(byte_character)
        .chain(own)
        .chain(merges.iter().map(|pair| pair.concat()))
        .chain(["Ġthe".to_owned()]);
    json!({
        "normalizer": name.starts_with("qwen").then(|| json!({ "type": "NFC" })),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": split.into_iter().chain(digits).chain([bytes.clone()]).collect::<Value>() },
        "decoder": bytes,
        "model": {
            "type": "BPE", "ignore_merges": matches!(name, "llama-bpe" | "tekken"),
            "vocab": numbered(added.into_iter().chain(tokens)), "merges": merges,
        },
    })
}

fn letters() -> Vec<String> {
    PAIRED.replace(' ', "▁").replace('\n', "").chars().map(String::from).collect()
}

fn sentencepiece(added: Vec<String>) -> Value {
    // Backwards, so that the order of the merges is not that of the tokens.
    let (letters, merges) = (letters(), Vec::from_iter(pairs(&letters()).into_iter().rev()));
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let tokens = added.into_iter().chain(bytes).chain(letters).chain(merges.iter().rev().map(|pair| pair.concat()));
    json!({
        "normalizer": { "type": "Sequence", "normalizers": [
            { "type": "Prepend", "prepend": "▁" },
            { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
        ] },
        "model": {
            "type": "BPE", "unk_token": "<unk>", "byte_fallback": true, "vocab": numbered(tokens),
            "merges": merges.iter().map(|pair| pair.join(" ")).collect::<Value>(),
        },
    })
}

fn unigram(added: Vec<String>) -> Value {
    let joined = pairs(&letters()).into_iter().filter(|[_, right]| right != "▁").map(|pair| pair.concat());
    let tokens = added.into_iter().chain(letters()).chain(joined);
    let scored = tokens.zip(1..).map(|(token, index): (_, i32)| json!([token, -5.0 - f64::from(index).sin()]));
    // SentencePiece's trie in base64, of 256 nodes. It turns a tab, a line feed and a carriage return into a space.
    let nodes = "AAQAAAAAAAAAAACAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAkhAAAKLQAAAAAAAAAAAAANMQAA";
    let character_map = format!("{nodes}{}AAAgAA==", "A".repeat(1288));
    json!({
        "normalizer": { "type": "Precompiled", "precompiled_charsmap": character_map },
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": [
            { "type": "WhitespaceSplit" },
            { "type": "Metaspace", "replacement": "▁", "add_prefix_space": true },
        ] },
        "model": { "type": "Unigram", "unk_id": 3, "vocab": scored.collect::<Value>() },
    })
}

fn word_piece(lowercase: bool, added: Vec<String>) -> Value {
    let pieces = ('!'..='~').map(String::from).chain(["the", "The", "an", "é", "12"].map(str::to_owned));
    let tokens = pieces.flat_map(|piece| [format!("##{piece}"), piece]);
    json!({
        "normalizer": { "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": lowercase },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "model": {
            "type": "WordPiece", "unk_token": "<unk>", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": numbered(added.into_iter().chain(tokens)),
        },
    })
}
