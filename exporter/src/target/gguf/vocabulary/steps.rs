//! What a tokenizer does to a text before its model sees it.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::Tokenizer;

/// A normalizer or a pre-tokenizer, with the settings that change tokens.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type")]
pub enum Step {
    #[serde(rename = "NFC")]
    Nfc,
    BertNormalizer {
        clean_text: bool,
        handle_chinese_chars: bool,
        strip_accents: Option<bool>,
        lowercase: bool,
    },
    Precompiled {
        precompiled_charsmap: String,
    },
    Prepend {
        prepend: String,
    },
    Replace {
        pattern: Pattern,
        content: String,
    },
    Strip,
    BertPreTokenizer,
    ByteLevel {
        add_prefix_space: bool,
        use_regex: bool,
    },
    Digits {
        individual_digits: bool,
    },
    Metaspace {
        replacement: char,
        prepend_scheme: String,
        split: bool,
    },
    Split {
        pattern: Pattern,
        behavior: String,
        invert: bool,
    },
    WhitespaceSplit,
    #[serde(other)]
    Other,
}

#[derive(Debug, PartialEq, Deserialize)]
pub enum Pattern {
    String(String),
    Regex(String),
}

/// The normalizers and then the pre-tokenizers, out of their sequences.
pub struct Steps {
    pub list: Vec<Step>,
    written: Vec<Value>,
}

impl Steps {
    /// Through the library's own serialization, which gives files of every age one shape.
    pub fn of(tokenizer: &Tokenizer) -> Self {
        let written = modelcut_text::steps(json!([tokenizer.get_normalizer(), tokenizer.get_pre_tokenizer()]));
        Self { list: written.iter().map(|step| Step::deserialize(step).unwrap_or(Step::Other)).collect(), written }
    }

    pub fn is_byte_level(&self) -> bool {
        self.list.iter().any(|step| matches!(step, Step::ByteLevel { .. }))
    }
}

/// Enough for a person to find the steps in the file.
impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |step: &Value| {
            let pattern = step.pointer("/pattern/Regex").map(|regex| format!(" {:.200}", regex.to_string()));
            let prefix = if step["add_prefix_space"] == true { " with a prefix space" } else { "" };
            format!("{}{prefix}{}", step["type"].as_str().unwrap_or_default(), pattern.unwrap_or_default())
        };
        match &self.written[..] {
            [] => f.write_str("no normalizer and no pre-tokenizer"),
            steps => f.write_str(&steps.iter().map(describe).collect::<Vec<_>>().join(", ")),
        }
    }
}
