//! Texts for given tokens, since LiteRT-LM takes nothing else. Half a character, for one, has none.

use crate::prelude::*;

/// The text of as many of the first `tokens` as it gives back, and how many those are.
pub fn piece(tokenizer: &Tokenizer, tokens: &[u32]) -> Option<(String, usize)> {
    let mut length = tokens.len();
    while length > 0 {
        let text = tokenizer.library().decode(&tokens[..length], false).ok()?.replace('\0', "");
        let mut alike = 0;
        // A tokenizer may add the first space by itself.
        for text in [&*text].into_iter().chain(text.strip_prefix(' ')) {
            let found = tokenizer.encode_plain(text).ok()?;
            if found == tokens[..length] {
                return Some((text.to_owned(), length));
            }
            alike = alike.max(found.iter().zip(tokens).take_while(|(found, token)| found == token).count());
        }
        length = alike.max(1).min(length - 1);
    }
    None
}

/// Texts that give all of `tokens`, if each is tokenized apart.
pub fn pieces(tokenizer: &Tokenizer, mut tokens: &[u32]) -> Option<Vec<String>> {
    let mut texts = Vec::new();
    while !tokens.is_empty() {
        let (text, length) = piece(tokenizer, tokens)?;
        texts.push(text);
        tokens = &tokens[length..];
    }
    Some(texts)
}

/// The last place up to `most` at which a text can begin. Some tokenizers open each text with a space.
pub fn boundary(tokenizer: &Tokenizer, tokens: &[u32], most: usize) -> usize {
    /// More tokens than any character has bytes.
    const AHEAD: usize = 8;
    let begins =
        |&at: &usize| at >= tokens.len() || piece(tokenizer, &tokens[at..tokens.len().min(at + AHEAD)]).is_some();
    (1..=most).rev().find(begins).unwrap_or(0)
}

/// What is left for the caller to write of a prompt, since the runtime puts the file's start token first.
pub fn after_start(tokens: &[u32], start_token: Option<u32>) -> Result<&[u32], Halt> {
    tokens.strip_prefix(start_token.as_slice()).ok_or_else(|| {
        Halt(format!("the file opens each text with token {}, and the checkpoint does not", start_token.unwrap_or(0)))
    })
}
