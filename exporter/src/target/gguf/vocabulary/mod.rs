//! A tokenizer as GGUF metadata.
//!
//! llama.cpp does not read `tokenizer.json`: it has a few algorithms of its own, and a name for each way to split a
//! text. So the tokenizer's steps are compared with what each of those does, and one that fits none is refused.

mod added;
mod byte_level;
mod chat;
mod draft;
mod sentencepiece;
mod special;
mod steps;
mod word_piece;

use modelcut_formats::gguf::Metadata;
use tokenizers::ModelWrapper;

use self::draft::{Vocabulary, tokens};
use self::steps::Steps;
use crate::error::{Result, refusal};
use crate::ir::Model;

pub fn describe(model: &Model) -> Result<Metadata> {
    let checkpoint = &model.source;
    let file = checkpoint.folder.join("tokenizer.json");
    let Some(whole) = &checkpoint.tokenizer else {
        let hint = "save the tokenizer with the model; `AutoTokenizer.save_pretrained` writes this file";
        return Err(refusal(&file, "it is missing, and a GGUF file holds its tokenizer", hint));
    };
    let tokenizer = whole.library();
    // The word table may have more rows than there are tokens.
    let rows = model.word_table().map_or(0, |table| table.rows);
    let (tokens, steps) = (tokens(tokenizer, rows), Steps::of(tokenizer));
    let mut vocabulary =
        Vocabulary { model, file, tokenizer, steps, tokens, strips_before_mask: false, metadata: Metadata::default() };
    match tokenizer.get_model() {
        ModelWrapper::BPE(bpe) => {
            let mut affixes = bpe.continuing_subword_prefix.iter().chain(&bpe.end_of_word_suffix);
            if affixes.any(|affix| !affix.is_empty()) || bpe.dropout.is_some_and(|chance| chance > 0.0) {
                return Err(vocabulary.refusal("BPE with dropout, or with marks on the parts of a word"));
            }
            match bpe.byte_fallback && !vocabulary.steps.is_byte_level() {
                true => sentencepiece::merging(&mut vocabulary, bpe)?,
                false => byte_level::describe(&mut vocabulary, bpe)?,
            }
        }
        ModelWrapper::Unigram(unigram) => sentencepiece::unigram(&mut vocabulary, unigram)?,
        ModelWrapper::WordPiece(word_piece) => word_piece::describe(&mut vocabulary, word_piece)?,
        ModelWrapper::WordLevel(_) => return Err(vocabulary.refusal("whole words only")),
    }
    added::check(&vocabulary)?;
    special::describe(&mut vocabulary, whole, model)?;
    chat::describe(&mut vocabulary.metadata, checkpoint)?;
    vocabulary.finish()
}
