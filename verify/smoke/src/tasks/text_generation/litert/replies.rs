//! Greedy replies through LiteRT-LM's conversations, in the form that other decoders give theirs.

use modelcut_runtime::litert::{Engine, Reply, Style};

use super::spelling::after_start;
use crate::prelude::*;

/// The conversation's next reply, after so many tokens. The runtime shows none, so its own are those of its text.
pub fn ask(
    engine: &mut Engine,
    words: &str,
    limit: usize,
    watch: &mut dyn FnMut(&str),
) -> Result<(usize, String, Generation), Failure> {
    let Reply { text, prompt_tokens, new_tokens } = engine.ask(words, limit, watch)?;
    let ending = match engine.stop_tokens.first() {
        _ if new_tokens >= limit => Ending::Limit,
        // It does not say at which.
        Some(&token) if prompt_tokens + new_tokens < engine.context => Ending::Stop(token),
        _ => Ending::ContextFull,
    };
    let mut tokens = engine.tokenize(&text)?;
    tokens.resize(new_tokens.saturating_sub(matches!(ending, Ending::Stop(_)).into()), 0);
    Ok((prompt_tokens, text, Generation { tokens, ending }))
}

/// Begins a conversation without the template, and gives the text in which to send `prompt`.
pub fn begin_plain(engine: &mut Engine, tokenizer: &Tokenizer, prompt: &[u32]) -> Result<String, Halt> {
    engine.converse(&[], Style::Plain)?;
    let text = tokenizer.library().decode(after_start(prompt, engine.start_token)?, false);
    text.map_err(|error| Halt(error.to_string()))
}

pub fn generate(
    engine: &mut Engine,
    tokenizer: &Tokenizer,
    prompt: &[u32],
    limit: usize,
) -> Result<(String, Generation), Halt> {
    let text = begin_plain(engine, tokenizer, prompt)?;
    let (_, text, generation) = ask(engine, &text, limit, &mut |_| {})?;
    Ok((text, generation))
}
