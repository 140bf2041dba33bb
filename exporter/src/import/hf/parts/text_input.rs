//! An embedder's arguments, and the special tokens that it puts around a text.

use modelcut_text::Tokenizer;

use super::length_within;
use crate::error::{Error, Result};
use crate::import::hf::Builder;
use crate::import::hf::Request;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::{Op, Port, SpecialTokens, Value};

/// What an embedder takes.
pub struct Text {
    /// With the special tokens.
    pub max_tokens: usize,
    pub frame: SpecialTokens,
}

impl Text {
    /// Its length is `default` unless the user says otherwise, and never passes `limit`.
    pub fn read(checkpoint: &Checkpoint, request: Request, default: usize, limit: usize) -> Result<Self> {
        let max_tokens = length_within(checkpoint, request.max_tokens, default, limit)?;
        let Some(tokenizer) = &checkpoint.tokenizer else {
            let cause = "it is missing, and it names the special tokens that an embedder puts around a text";
            let hint = "save the tokenizer with the model";
            return Err(Error::new(&checkpoint.folder.join("tokenizer.json"), cause, hint));
        };
        let frame = frame(tokenizer)?;
        match frame.opening.len() + frame.closing.len() {
            special if special < max_tokens => Ok(Self { max_tokens, frame }),
            special => {
                let cause = format!("a length of {max_tokens} leaves no room beside the {special} special tokens");
                Err(Error::new(&checkpoint.folder, cause, "ask for more tokens"))
            }
        }
    }

    /// Declares both arguments, and returns the tokens as the model was trained to get them.
    pub fn tokens(&self, b: &mut Builder) -> Value {
        let arguments = [Port::Tokens, Port::Mask].map(|port| b.input(port));
        b.apply(Op::WithSpecialTokens(self.frame.clone()), &arguments)
    }
}

fn frame(tokenizer: &Tokenizer) -> Result<SpecialTokens> {
    let (mut opening, word) = (tokenizer.encode("")?, tokenizer.encode("a")?);
    let closing = opening.split_off(opening.iter().zip(&word).take_while(|(a, b)| a == b).count());
    Ok(SpecialTokens { opening, closing, padding: tokenizer.named_token("pad_token") })
}
