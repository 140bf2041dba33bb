//! A tokenizer as GGUF metadata.
//!
//! llama.cpp does not read `tokenizer.json`: it has a few algorithms of its own, and a name for each way to split a
//! text. So the tokenizer's steps are compared with what each of those does, and one that fits none is refused.

mod added;
mod byte_level;
mod chat;
mod sentencepiece;
mod special;
mod steps;
mod word_piece;

use std::collections::HashSet;
use std::fmt::Display;
use std::path::PathBuf;

use modelcut_formats::gguf::{Metadata, Value, keys};

use modelcut_text::read_json;
use serde::Deserialize;
use tokenizers::{ModelWrapper, Tokenizer};

use self::steps::Steps;
use super::other_backends;
use crate::error::{Error, Result, refusal};
use crate::ir::Model;

pub fn describe(model: &Model) -> Result<Metadata> {
    let checkpoint = &model.source;
    let file = checkpoint.folder.join("tokenizer.json");
    let Some(whole) = &checkpoint.tokenizer else {
        let hint = "save the tokenizer with the model; `AutoTokenizer.save_pretrained` writes this file";
        return Err(refusal(&file, "it is missing, and a GGUF file holds its tokenizer", hint));
    };
    let tokenizer = whole.library();
    // The word table may have more rows than there are tokens.
    let rows = model.word_table().map_or(0, |table| table.rows);
    let (tokens, steps) = (tokens(tokenizer, rows), Steps::of(tokenizer));
    let mut vocabulary =
        Vocabulary { model, file, tokenizer, steps, tokens, strips_before_mask: false, metadata: Metadata::default() };
    match tokenizer.get_model() {
        ModelWrapper::BPE(bpe) => {
            let mut affixes = bpe.continuing_subword_prefix.iter().chain(&bpe.end_of_word_suffix);
            if affixes.any(|affix| !affix.is_empty()) || bpe.dropout.is_some_and(|chance| chance > 0.0) {
                return Err(vocabulary.refusal("BPE with dropout, or with marks on the parts of a word"));
            }
            match bpe.byte_fallback && !vocabulary.steps.is_byte_level() {
                true => sentencepiece::merging(&mut vocabulary, bpe)?,
                false => byte_level::describe(&mut vocabulary, bpe)?,
            }
        }
        ModelWrapper::Unigram(unigram) => sentencepiece::unigram(&mut vocabulary, unigram)?,
        ModelWrapper::WordPiece(word_piece) => word_piece::describe(&mut vocabulary, word_piece)?,
        ModelWrapper::WordLevel(_) => return Err(vocabulary.refusal("whole words only")),
    }
    added::check(&vocabulary)?;
    special::describe(&mut vocabulary, whole, model)?;
    chat::describe(&mut vocabulary.metadata, checkpoint)?;
    vocabulary.finish()
}

struct Vocabulary<'a> {
    model: &'a Model,
    file: PathBuf,
    tokenizer: &'a Tokenizer,
    steps: Steps,
    /// By id.
    tokens: Vec<Token>,
    /// See [`added::MASK`].
    strips_before_mask: bool,
    metadata: Metadata,
}

struct Token {
    text: String,
    kind: Kind,
}

/// With llama.cpp's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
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

fn tokens(tokenizer: &Tokenizer, rows: usize) -> Vec<Token> {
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
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(&format!("tokenizer.ggml.{key}"), value);
    }

    /// Names one of llama.cpp's algorithms, and its way to split a text.
    fn choose(&mut self, algorithm: &str, pre_tokenizer: &str) {
        self.metadata.set(keys::TOKENIZER, algorithm);
        self.metadata.set(keys::PRE_TOKENIZER, pre_tokenizer);
    }

    fn set_unknown_token(&mut self, id: Option<u32>) {
        if let Some((id, token)) = id.and_then(|id| Some((id, self.tokens.get_mut(id as usize)?))) {
            token.kind = Kind::Unknown;
            self.set("unknown_token_id", id);
        }
    }

    /// The parts of the file that the tokenizer library keeps to itself.
    fn model_section(&self) -> Result<ModelSection> {
        #[derive(Deserialize)]
        struct File {
            model: ModelSection,
        }
        Ok(read_json::<File>(&self.file)?.model)
    }

    fn refusal(&self, what: impl Display) -> Error {
        let cause = format!("llama.cpp is not known to tokenize as this does: {what}");
        let hint =
            format!("a near match would give the model other tokens than it knows; {}", other_backends(self.model));
        refusal(&self.file, cause, hint)
    }

    fn finish(mut self) -> Result<Metadata> {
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
struct ModelSection {
    #[serde(default)]
    merges: Vec<Merge>,
    unk_id: Option<u32>,
}

/// Older files join the two parts with a space.
#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

impl Merge {
    fn parts(&self) -> (&str, &str) {
        match self {
            Self::Joined(both) => both.split_once(' ').unwrap_or((both, "")),
            Self::Pair(left, right) => (left, right),
        }
    }
}
