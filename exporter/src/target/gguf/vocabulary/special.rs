//! The tokens that frame a text, and those that end a reply.

use modelcut_formats::gguf::keys;

use modelcut_text::Tokenizer;
use tokenizers::ModelWrapper;

use super::draft::Vocabulary;
use crate::error::{Result, refusal};
use crate::ir::Model;

/// llama.cpp stops at a token with one of these texts without being told.
const KNOWN_ENDINGS: [&str; 7] =
    ["<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<end_of_turn>"];
/// For the other stop tokens, beside the end of the text.
const SPARE_ENDINGS: [&str; 2] = ["eot_token_id", "eom_token_id"];

pub fn describe(vocabulary: &mut Vocabulary, whole: &Tokenizer, model: &Model) -> Result<()> {
    let (opening, closing) = frame(vocabulary)?;
    let opening = opening.or(whole.opening_of_template);
    let (tokenizer, named) = (vocabulary.tokenizer, |key: &str| whole.named_token(key));
    let stop_tokens = &model.stop_tokens;
    let end = closing.or(named("eos_token")).or(stop_tokens.first().copied());
    // Without a start token of its own, llama.cpp would take whichever has the id that is usual for the algorithm.
    let start = opening.or(named("bos_token")).or(model.start_token).or(end);
    let is_word_piece = matches!(tokenizer.get_model(), ModelWrapper::WordPiece(_));
    if is_word_piece && opening.and(closing).is_none() {
        return Err(vocabulary.refusal("WordPiece that does not put a token on each side of a text"));
    }

    for (key, id) in [(keys::START_TOKEN, start), (keys::END_TOKEN, end)] {
        id.into_iter().for_each(|id| vocabulary.metadata.set(key, id));
    }
    // The misspelling is llama.cpp's.
    let separator = closing.filter(|_| stop_tokens.is_empty());
    for (key, id) in [("seperator", separator), ("padding", named("pad_token")), ("mask", named("mask_token"))] {
        id.into_iter().for_each(|id| vocabulary.set(&format!("{key}_token_id"), id));
    }
    vocabulary.set("add_bos_token", opening.is_some());
    vocabulary.set("add_eos_token", closing.is_some() && !is_word_piece);

    let is_known = |id: u32| tokenizer.id_to_token(id).is_some_and(|text| KNOWN_ENDINGS.contains(&text.as_str()));
    let others: Vec<u32> = stop_tokens.iter().copied().filter(|&id| Some(id) != end && !is_known(id)).collect();
    if others.len() > SPARE_ENDINGS.len() {
        let cause = format!("a GGUF file has no place for all of the stop tokens {stop_tokens:?}");
        let hint = "keep three at most in `eos_token_id`";
        return Err(refusal(&vocabulary.file.with_file_name("generation_config.json"), cause, hint));
    }
    SPARE_ENDINGS.into_iter().zip(others).for_each(|(key, id)| vocabulary.set(key, id));
    Ok(())
}

/// The tokens that the tokenizer really puts before and after a text, whatever its configuration says.
fn frame(vocabulary: &Vocabulary) -> Result<(Option<u32>, Option<u32>)> {
    let framed = vocabulary.tokenizer.encode("a", true).map_err(|error| vocabulary.refusal(error))?;
    let (ids, is_added) = (framed.get_ids(), framed.get_special_tokens_mask());
    let before = is_added.iter().take_while(|&&flag| flag == 1).count();
    let after = is_added.iter().skip(before).filter(|&&flag| flag == 1).count();
    if before > 1 || after > 1 {
        return Err(vocabulary.refusal("more than one special token on a side of a text"));
    }
    Ok((ids.first().copied().filter(|_| before == 1), ids.last().copied().filter(|_| after == 1)))
}
