//! An encoder's arguments, and the special tokens that it puts around a text.

use crate::error::Result;
use crate::import::hf::{Builder, Request};
use crate::ir::{Op, Port, SpecialTokens, Value};

#[derive(Clone, Copy)]
pub struct TextInput {
    /// As the model was trained to get them.
    pub tokens: Value,
    /// With the special tokens.
    pub max_tokens: usize,
}

impl TextInput {
    /// Declares the ids and the mask. Their length is `usual` unless the user says otherwise, and never passes `limit`.
    /// Without `zero_pads`, token 0 is text even where the tokenizer pads with it.
    pub fn declare(b: &mut Builder, request: Request, usual: usize, limit: usize, zero_pads: bool) -> Result<Self> {
        let max_tokens = b.checkpoint.length_within(request.max_tokens, usual, limit)?;
        let Some(tokenizer) = &b.checkpoint.tokenizer else {
            let cause = "it is missing, and it names the special tokens that an embedder puts around a text";
            return Err(b.checkpoint.error_in("tokenizer.json", cause, "save the tokenizer with the model"));
        };
        let (mut opening, word) = (tokenizer.encode("")?, tokenizer.encode("a")?);
        if max_tokens <= opening.len() {
            let cause = format!("a length of {max_tokens} leaves no room beside the {} special tokens", opening.len());
            return Err(b.checkpoint.error(cause, "ask for more tokens"));
        }
        let closing = opening.split_off(opening.iter().zip(&word).take_while(|(a, b)| a == b).count());
        let padding = tokenizer.named_token("pad_token").filter(|&token| zero_pads || token != 0);
        let arguments = [Port::Tokens, Port::Mask].map(|port| b.token_input(port, max_tokens));
        let tokens = b.apply(Op::WithSpecialTokens(SpecialTokens { opening, closing, padding }), &arguments);
        Ok(Self { tokens, max_tokens })
    }
}
