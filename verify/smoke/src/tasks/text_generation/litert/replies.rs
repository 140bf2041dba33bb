//! Greedy replies through LiteRT-LM's conversations, in the form that other decoders give theirs.

use modelcut_runtime::litert::{Engine, Reply, Style};

use super::spelling::{after_start, pieces};
use crate::prelude::*;
use crate::tasks::text_generation::cases::Prompt;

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

/// Begins a conversation without the template, and gives what to send for `text`. A checkpoint may open plain texts with
/// a token that its chats lack, and that the file therefore does not add.
pub fn begin_plain(engine: &mut Engine, tokenizer: &Tokenizer, text: &str) -> Result<String, Halt> {
    engine.converse(&[], Style::Plain)?;
    let opening = tokenizer.encode("")?;
    Ok(pieces(tokenizer, after_start(&opening, engine.start_token)?).unwrap_or_default().concat() + text)
}

pub fn generate(
    engine: &mut Engine,
    tokenizer: &Tokenizer,
    prompt: &Prompt,
    limit: usize,
) -> Result<(String, Generation), Halt> {
    let words = match prompt.chat {
        true => engine.converse(&[], Style::Brief).map(|()| prompt.text.clone())?,
        false => begin_plain(engine, tokenizer, &prompt.text)?,
    };
    let (_, text, generation) = ask(engine, &words, limit, &mut |_| {})?;
    Ok((text, generation))
}
