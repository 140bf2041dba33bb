//! The tokens and keys of a tokenizer, while each of llama.cpp's algorithms fills them in.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::PathBuf;

use modelcut_formats::gguf::{Metadata, Value, keys};
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::steps::Steps;
use crate::error::{Error, Result, refusal};
use crate::ir::Model;
use crate::target::gguf::other_backends;

pub struct Vocabulary<'a> {
    pub model: &'a Model,
    pub file: PathBuf,
    pub tokenizer: &'a Tokenizer,
    pub steps: Steps,
    /// By id.
    pub tokens: Vec<Token>,
    /// Whether llama.cpp lets `<mask>` take the spaces before it.
    pub strips_before_mask: bool,
    pub metadata: Metadata,
}

pub struct Token {
    pub text: String,
    pub kind: Kind,
}

/// With llama.cpp's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Normal = 1,
    Unknown = 2,
    /// Matched whole in a text only if the app asks for that, and never shown.
    Control = 3,
    /// Always matched whole.
    Added = 4,
    Unused = 5,
    Byte = 6,
}

/// Gemma 4's, which llama.cpp must show for an app to find thoughts and calls of tools in a reply.
const SHOWN_MARKERS: [&str; 7] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"];

pub fn tokens(tokenizer: &Tokenizer, rows: usize) -> Vec<Token> {
    let added = tokenizer.get_added_tokens_decoder();
    let token = |id: u32| match (added.get(&id), tokenizer.id_to_token(id)) {
        (Some(added), _) => {
            // Some tokenizers forget to call their markers special, which would let a user's text forge them.
            let is_marker = added.special || added.content.starts_with("<|") && added.content.ends_with("|>");
            let is_shown = SHOWN_MARKERS.contains(&added.content.as_str());
            Token {
                text: added.content.clone(),
                kind: if is_marker && !is_shown { Kind::Control } else { Kind::Added },
            }
        }
        (None, Some(text)) => Token { text, kind: Kind::Normal },
        (None, None) => Token { text: format!("[PAD{id}]"), kind: Kind::Unused },
    };
    (0..rows as u32).map(token).collect()
}

impl Vocabulary<'_> {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(&format!("tokenizer.ggml.{key}"), value);
    }

    /// Names one of llama.cpp's algorithms, and its way to split a text.
    pub fn choose(&mut self, algorithm: &str, pre_tokenizer: &str) {
        self.metadata.set(keys::TOKENIZER, algorithm);
        self.metadata.set(keys::PRE_TOKENIZER, pre_tokenizer);
    }

    pub fn set_unknown_token(&mut self, id: Option<u32>) {
        if let Some((id, token)) = id.and_then(|id| Some((id, self.tokens.get_mut(id as usize)?))) {
            token.kind = Kind::Unknown;
            self.set("unknown_token_id", id);
        }
    }

    /// What the tokenizer library keeps to itself, but writes.
    pub fn model_section(&self) -> Result<ModelSection> {
        let written = serde_json::to_vec(self.tokenizer.get_model());
        written.and_then(|written| serde_json::from_slice(&written)).map_err(|error| self.refusal(error))
    }

    pub fn refusal(&self, what: impl Display) -> Error {
        let cause = format!("llama.cpp is not known to tokenize as this does: {what}");
        let hint =
            format!("a near match would give the model other tokens than it knows; {}", other_backends(self.model));
        refusal(&self.file, cause, hint)
    }

    pub fn finish(mut self) -> Result<Metadata> {
        let mut seen = HashSet::new();
        if let Some(twin) = self.tokens.iter().find(|token| !seen.insert(&token.text)) {
            return Err(self.refusal(format!("two tokens would both be {:?}, on which it aborts", twin.text)));
        }
        let (texts, kinds) = std::mem::take(&mut self.tokens).into_iter().map(|it| (it.text, it.kind as i32)).unzip();
        self.metadata.set(keys::TOKENS, Value::Texts(texts));
        self.set("token_type", Value::I32s(kinds));
        Ok(self.metadata)
    }
}

#[derive(Deserialize)]
pub struct ModelSection {
    #[serde(default)]
    pub merges: Vec<(String, String)>,
    pub unk_id: Option<u32>,
}
