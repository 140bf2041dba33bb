//! The tokens that end a reply.

use modelcut_text::Tokenizer;
use serde::Deserialize;

use crate::error::Result;
use crate::import::hf::{Checkpoint, Config};

/// The ids that transformers would stop at, and the tokenizer's own end token: a fine-tuned model
/// often names its end of turn only there.
pub fn read(checkpoint: &Checkpoint, [generation, config]: [&Config; 2], vocabulary: usize) -> Result<Vec<u32>> {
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
        let text = tokenizer.library().id_to_token(id);
        let meaning = text.map_or("nothing".to_owned(), |text| format!("the ordinary text {text:?}"));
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
