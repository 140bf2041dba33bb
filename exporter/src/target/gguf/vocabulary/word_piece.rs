//! BERT's WordPiece. llama.cpp marks the piece that starts a word, where BERT marks those that go on with one.

use tokenizers::models::wordpiece::WordPiece;

use super::draft::{Kind, Vocabulary};
use super::steps::Step;
use crate::error::Result;

pub fn describe(vocabulary: &mut Vocabulary, model: &WordPiece) -> Result<()> {
    let [
        Step::BertNormalizer { clean_text: true, handle_chinese_chars: true, strip_accents, lowercase },
        Step::BertPreTokenizer,
    ] = vocabulary.steps.list[..]
    else {
        return Err(
            vocabulary.refusal(format!("WordPiece after {}, or with other settings than BERT's", vocabulary.steps))
        );
    };
    let unknown_token = vocabulary.tokenizer.token_to_id(&model.unk_token);
    if model.continuing_subword_prefix.is_empty() || unknown_token.is_none() {
        return Err(vocabulary.refusal("WordPiece without a mark on its later pieces, or without an unknown token"));
    }
    vocabulary.choose("bert", "default");
    vocabulary.set("normalizer.lowercase", lowercase);
    vocabulary.set("normalizer.strip_accents", strip_accents.unwrap_or(lowercase));
    vocabulary.set_unknown_token(unknown_token);
    for token in vocabulary.tokens.iter_mut().filter(|token| token.kind == Kind::Normal) {
        token.text = match token.text.strip_prefix(&model.continuing_subword_prefix) {
            Some(rest) if !rest.is_empty() => rest.to_owned(),
            _ => format!("▁{}", token.text),
        };
    }
    Ok(())
}
