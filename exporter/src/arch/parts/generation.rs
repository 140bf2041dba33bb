//! What a runner must know to generate text: lengths, and the tokens that start and stop it.

use modelcut_manifests::export::Interface;
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::length_within;
use crate::arch::Lengths;
use crate::checkpoint::{Checkpoint, Config};
use crate::error::{Error, Result};

const DEFAULT_CONTEXT: usize = 2048;
const DEFAULT_PREFILL_CHUNK: usize = 128;

pub struct Generation {
    pub context: usize,
    pub prefill_chunk: usize,
    pub vocabulary: usize,
    pub start_token: Option<u32>,
    stop_tokens: Vec<u32>,
}

impl Generation {
    pub fn read(checkpoint: &Checkpoint, lengths: Lengths) -> Result<Self> {
        let config = &checkpoint.config;
        if config.or("architectures", Vec::<String>::new())?.iter().any(|class| !class.ends_with("ForCausalLM")) {
            return Err(config.unsupported("architectures", "a causal language model"));
        }
        let modules = checkpoint.folder.join("modules.json");
        if modules.exists() {
            let cause = "this decoder is set up as a sentence embedder, which modelcut does not implement";
            return Err(Error::new(&modules, cause, "use a BERT-family embedder, or remove the file to generate text"));
        }
        let vocabulary = config.size("vocab_size")?;
        checkpoint.check_vocabulary(vocabulary)?;

        let context =
            length_within(checkpoint, lengths.max_tokens, DEFAULT_CONTEXT, config.size("max_position_embeddings")?)?;
        let generation = checkpoint.optional_config("generation_config.json")?;
        // Some configurations write -1 for none.
        let start_token: Option<i64> = generation.optional("bos_token_id")?.or(config.optional("bos_token_id")?);
        Ok(Self {
            context,
            prefill_chunk: length_within(checkpoint, lengths.prefill_chunk, DEFAULT_PREFILL_CHUNK, context)?,
            vocabulary,
            start_token: start_token.filter(|id| (0..vocabulary as i64).contains(id)).map(|id| id as u32),
            stop_tokens: stop_tokens(checkpoint, &generation, vocabulary)?,
        })
    }

    pub fn into_interface(self) -> Interface {
        let Self { context, prefill_chunk, vocabulary, stop_tokens, .. } = self;
        Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens }
    }
}

/// The ids that transformers would stop at, and the tokenizer's own end token: a fine-tuned model
/// often names its end of turn only there.
fn stop_tokens(checkpoint: &Checkpoint, generation: &Config, vocabulary: usize) -> Result<Vec<u32>> {
    const KEY: &str = "eos_token_id";
    let source = if generation.raw(KEY).is_some() { generation } else { &checkpoint.config };
    let mut ids: Vec<u32> = match source.raw(KEY) {
        Some(list) if list.is_array() => source.required(KEY)?,
        _ => source.optional(KEY)?.into_iter().collect(),
    };
    if let Some(id) = ids.iter().find(|&&id| id as usize >= vocabulary) {
        return Err(source.invalid(KEY, &format!("names token {id}, but the model has only {vocabulary}")));
    }
    let Some(tokenizer) = &checkpoint.tokenizer else { return Ok(ids) };

    let end_token = end_token(checkpoint, tokenizer)?;
    let added = tokenizer.get_added_tokens_decoder();
    if let Some(&id) = ids.iter().find(|&&id| Some(id) != end_token && !added.contains_key(&id)) {
        let meaning =
            tokenizer.id_to_token(id).map_or("nothing".to_owned(), |text| format!("the ordinary text {text:?}"));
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
    tokenizer.token_to_id(&text).map(Some).ok_or_else(unknown)
}
