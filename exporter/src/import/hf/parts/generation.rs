//! What a runner must know to generate text: lengths, and the tokens that start and stop it.

use modelcut_text::Tokenizer;
use serde::Deserialize;

use super::length_within;
use crate::error::Result;
use crate::import::hf::Request;
use crate::import::hf::checkpoint::{Checkpoint, Config};

/// The Gemma 3 models that take only text have this in their tokenizer, and no row for it.
const STRAY_TOKEN: &str = "<image_soft_token>";
const DEFAULT_CONTEXT: usize = 2048;
const DEFAULT_PREFILL_CHUNK: usize = 128;

pub struct Generation {
    pub context: usize,
    pub prefill_chunk: usize,
    pub vocabulary: usize,
    pub start_token: Option<u32>,
    pub stop_tokens: Vec<u32>,
}

impl Generation {
    /// `config` is the decoder's own.
    pub fn read(checkpoint: &Checkpoint, config: &Config, request: Request) -> Result<Self> {
        let vocabulary = config.size("vocab_size")?;
        checkpoint.check_vocabulary_but(Some(STRAY_TOKEN), vocabulary)?;

        let context =
            length_within(checkpoint, request.max_tokens, DEFAULT_CONTEXT, config.size("max_position_embeddings")?)?;
        let generation = checkpoint.optional_config("generation_config.json")?;
        // Some configurations write -1 for none.
        let start_token: Option<i64> = generation.optional("bos_token_id")?.or(config.optional("bos_token_id")?);
        Ok(Self {
            context,
            prefill_chunk: length_within(checkpoint, request.prefill_chunk, DEFAULT_PREFILL_CHUNK, context)?,
            vocabulary,
            start_token: start_token.filter(|id| (0..vocabulary as i64).contains(id)).map(|id| id as u32),
            stop_tokens: stop_tokens(checkpoint, [&generation, config], vocabulary)?,
        })
    }
}

/// The ids that transformers would stop at, and the tokenizer's own end token: a fine-tuned model
/// often names its end of turn only there.
fn stop_tokens(checkpoint: &Checkpoint, [generation, config]: [&Config; 2], vocabulary: usize) -> Result<Vec<u32>> {
    const KEY: &str = "eos_token_id";
    let source =
        [generation, &checkpoint.config].into_iter().find(|source| source.raw(KEY).is_some()).unwrap_or(config);
    let mut ids: Vec<u32> = match source.raw(KEY) {
        Some(list) if list.is_array() => source.required(KEY)?,
        _ => source.optional(KEY)?.into_iter().collect(),
    };
    if let Some(id) = ids.iter().find(|&&id| id as usize >= vocabulary) {
        return Err(source.invalid(KEY, &format!("names token {id}, but the model has only {vocabulary}")));
    }
    let Some(tokenizer) = &checkpoint.tokenizer else { return Ok(ids) };

    let end_token = end_token(checkpoint, tokenizer)?;
    let added = tokenizer.library().get_added_tokens_decoder();
    if let Some(&id) = ids.iter().find(|&&id| Some(id) != end_token && !added.contains_key(&id)) {
        let meaning = tokenizer
            .library()
            .id_to_token(id)
            .map_or("nothing".to_owned(), |text| format!("the ordinary text {text:?}"));
        return Err(source.invalid(KEY, &format!("names token {id}, which is {meaning} to this tokenizer")));
    }
    ids.extend(end_token.filter(|id| !ids.contains(id)));
    if ids.is_empty() {
        return Err(source.invalid(KEY, "is missing, so generation would never stop"));
    }
    Ok(ids)
}

fn end_token(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Option<u32>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Token {
        Text(String),
        Described { content: String },
    }

    let mut config = checkpoint.optional_config("tokenizer_config.json")?;
    if config.raw("eos_token").is_none() {
        config = checkpoint.optional_config("special_tokens_map.json")?;
    }
    let Some(Token::Text(text) | Token::Described { content: text }) = config.optional("eos_token")? else {
        return Ok(None);
    };
    let unknown = || config.invalid("eos_token", &format!("is {text:?}, which tokenizer.json does not have"));
    tokenizer.token(&text).map(Some).ok_or_else(unknown)
}
