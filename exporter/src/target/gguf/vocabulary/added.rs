//! Added tokens, which llama.cpp finds in a text by their exact bytes, the longest first.
//!
//! A Hugging Face tokenizer goes from left to right, and obeys flags for which a GGUF file has no place: a token may
//! take the spaces beside it, count only as a whole word, or be looked for after the text is normalized. Whether that
//! changes any ids depends on the tokenizer's other steps, so both ways are tried on texts that would show it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

use modelcut_text::{normalized, samples};
use tokenizers::{AddedToken, ModelWrapper};

use super::draft::{Kind, Vocabulary};
use crate::error::Result;

/// With some names for its pre-tokenizer, llama.cpp lets this one token take the spaces before it.
pub const MASK: &str = "<mask>";

pub fn check(vocabulary: &Vocabulary) -> Result<()> {
    let added = vocabulary.tokenizer.get_added_tokens_decoder();
    let mut added = Vec::from_iter(added.iter().filter(|&(&id, _)| (id as usize) < vocabulary.tokens.len()));
    added.sort_by_key(|&(&id, token)| (Reverse(token.content.len()), id));
    let is_sought =
        |id: u32| matches!(vocabulary.tokens[id as usize].kind, Kind::Control | Kind::Added | Kind::Unknown);
    let sought = added.iter().filter(|(id, _)| is_sought(**id)).map(|&(&id, token)| (token.content.as_str(), id));
    let llama = Llama { vocabulary, sought: sought.filter(|(text, _)| !text.is_empty()).collect() };

    let refusal = |what: &str, text: &str| vocabulary.refusal(format!("{what}, as in {text:?}"));
    for (_, token) in &added {
        let flags = [
            ("single_word", token.single_word),
            ("lstrip", token.lstrip),
            ("rstrip", token.rstrip),
            ("normalized", token.normalized),
        ];
        let flags = Vec::from_iter(flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag));
        let what = match flags.is_empty() {
            true => format!("the added token {:?}", token.content),
            false => format!("the added token {:?} with `{}`", token.content, flags.join("` and `")),
        };
        if let Some(spelling) = other_spelling(vocabulary, token) {
            return Err(refusal(&what, &spelling));
        }
        for text in samples::around(token).filter(|_| !flags.is_empty()) {
            if !llama.agrees_on(&text)? {
                return Err(refusal(&what, &text));
            }
        }
    }
    for text in overlaps(&llama.sought.iter().map(|&(text, _)| text).collect()) {
        if !llama.agrees_on(&text)? {
            return Err(refusal("added tokens that overlap", &text));
        }
    }
    Ok(())
}

/// A text without the token that only one of the two would find it in, because the normalizer makes the two alike.
fn other_spelling(vocabulary: &Vocabulary, token: &AddedToken) -> Option<String> {
    let (normalizer, text) = (vocabulary.tokenizer.get_normalizer()?, &token.content);
    let normalized = |text: &str| normalized(normalizer, text);
    // llama.cpp's WordPiece takes an added word for one more piece, and so also meets it after normalizing.
    let is_piece = matches!(vocabulary.tokenizer.get_model(), ModelWrapper::WordPiece(_))
        && text.chars().all(char::is_alphanumeric)
        && normalized(text) == *text;
    if !token.normalized && !is_piece {
        return None;
    }
    // Nobody writes a special token in full-width letters.
    let full_width = |letter: char| match letter.is_ascii_alphanumeric() && !token.special {
        true => char::from_u32(u32::from(letter) + 0xfee0).unwrap_or(letter),
        false => letter,
    };
    let accented = text.replacen('a', "á", 1).replacen('e', "é", 1).replacen('o', "ó", 1).replacen('i', "í", 1);
    let spellings = [text.to_uppercase(), text.to_lowercase(), accented, text.chars().map(full_width).collect()];
    spellings.into_iter().find(|spelling| spelling != text && normalized(spelling) == normalized(text))
}

/// The texts in which one token starts within another and ends after it.
fn overlaps(tokens: &BTreeSet<&str>) -> BTreeSet<String> {
    let cuts = tokens.iter().flat_map(|token| token.char_indices().skip(1).map(|(place, _)| token.split_at(place)));
    let joined = cuts.flat_map(|(head, tail)| {
        let later = tokens.range::<str, _>((Bound::Excluded(tail), Bound::Unbounded));
        later.take_while(move |token| token.starts_with(tail)).map(move |token| [head, token].concat())
    });
    joined.collect()
}

struct Llama<'a> {
    vocabulary: &'a Vocabulary<'a>,
    /// In the order in which it looks for them.
    sought: Vec<(&'a str, u32)>,
}

impl Llama<'_> {
    fn agrees_on(&self, text: &str) -> Result<bool> {
        Ok(self.ids(text)? == self.plain_ids(text)?)
    }

    fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let found = self.sought.iter().find_map(|&(token, id)| Some((text.split_once(token)?, token, id)));
        let Some(((before, after), token, id)) = found else { return self.plain_ids(text) };
        let before = if token == MASK && self.vocabulary.strips_before_mask { before.trim_ascii_end() } else { before };
        Ok([self.ids(before)?, vec![id], self.ids(after)?].concat())
    }

    fn plain_ids(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.vocabulary.tokenizer.encode_fast(text, false);
        Ok(encoding.map_err(|error| self.vocabulary.refusal(error))?.get_ids().to_vec())
    }
}
