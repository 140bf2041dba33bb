//! An encoder's arguments, and the tokens that it puts around a text.

use modelcut_text::Tokenizer;

use crate::error::Result;
use crate::import::hf::{Builder, Request};
use crate::ir::{Op, Port, SpecialTokens, Value};

/// Texts that begin in each way that a tokenizer may join to the end of a prompt.
const BEGINNINGS: [&str; 7] = ["a", "water boils", "The sea", "12 cats", "(why?)", ": so", "東京"];

/// What a caller gives.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    /// A text, with or without its special tokens, before which the model reads this prompt.
    Text(&'a str),
    /// The same with no prompt. Some of CLIP's tokenizers pad with `!`, the token 0, which is also text.
    Clip,
    /// A text of which every token counts, so that special ones are added beyond `max_tokens` if there is room.
    Tokens,
    /// Two texts with all their special tokens.
    Pair,
}

#[derive(Clone, Copy)]
pub struct TextInput {
    /// As the caller gives them.
    pub ids: Value,
    /// As the model was trained to get them.
    pub tokens: Value,
    /// The most ids.
    pub max_tokens: usize,
    /// The token that it puts first.
    pub opening: Option<u32>,
}

impl TextInput {
    /// Declares the ids and the mask. Their length is `usual` unless the user says otherwise, and never passes `limit`.
    pub fn declare(b: &mut Builder, request: Request, form: Form, usual: usize, limit: usize) -> Result<Self> {
        let max_tokens = b.checkpoint.length_within(request.max_tokens, usual, limit)?;
        let tokenizer = b.checkpoint.require_tokenizer()?;
        let (mut opening, word) = (tokenizer.encode("")?, tokenizer.encode("a")?);
        let prompt = match form {
            Form::Text(prompt) if !prompt.is_empty() => prompt_tokens(b, tokenizer, prompt)?,
            _ => Vec::new(),
        };
        let added = if let Form::Pair = form { tokenizer.encode_pair("", "")?.0.len() } else { opening.len() };
        if max_tokens <= added + prompt.len() {
            let prompt = if prompt.is_empty() { "" } else { " and the default prompt" };
            let cause = format!("a length of {max_tokens} leaves no room beside the {added} special tokens{prompt}");
            return Err(b.checkpoint.error(cause, "ask for more tokens"));
        }
        opening.retain(|_| !matches!(form, Form::Pair));
        let closing = opening.split_off(opening.iter().zip(&word).take_while(|(a, b)| a == b).count());
        let padding = tokenizer.named_token("pad_token").filter(|&token| token != 0 || !matches!(form, Form::Clip));
        let longest = if let Form::Tokens = form { limit.min(max_tokens + added) } else { max_tokens };
        let (first, special) = (opening.first().copied(), SpecialTokens { opening, prompt, closing, padding, longest });
        let arguments = [Port::Tokens, Port::Mask].map(|port| b.token_input(port, max_tokens));
        let tokens = b.apply(Op::WithSpecialTokens(special), &arguments);
        Ok(Self { ids: arguments[0], tokens, max_tokens, opening: first })
    }
}

/// The tokens that stand for `prompt` before those of any text.
fn prompt_tokens(b: &Builder, tokenizer: &Tokenizer, prompt: &str) -> Result<Vec<u32>> {
    for spelling in [prompt.trim_end(), prompt] {
        let (tokens, mut is_apart) = (tokenizer.encode_plain(spelling)?, true);
        for text in BEGINNINGS {
            let apart = [tokens.clone(), tokenizer.encode_plain(text)?].concat();
            is_apart &= tokenizer.encode_plain(&[prompt, text].concat())? == apart;
        }
        if is_apart {
            return Ok(tokens);
        }
    }
    let cause = format!("the tokenizer joins the end of the default prompt {prompt:?} to a text's first word");
    let hint = "a file gets only the text's tokens; remove `default_prompt_name`, and have the app write the prompt";
    Err(b.checkpoint.error_in("config_sentence_transformers.json", cause, hint))
}
