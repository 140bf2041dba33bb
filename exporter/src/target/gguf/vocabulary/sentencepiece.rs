//! The two models of SentencePiece, which writes a space as `▁` and gives each token a score.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use modelcut_formats::gguf::Value;
use tokenizers::models::bpe::BPE;
use tokenizers::models::unigram::Unigram;

use super::draft::{Kind, Vocabulary};
use super::steps::{Pattern, Step};
use crate::error::Result;

const SPACE: &str = "▁";
/// Below the score of any real token.
const NEVER: f32 = -1e9;

/// BPE that falls back on bytes, as in Llama 2 and Gemma.
pub fn merging(vocabulary: &mut Vocabulary, bpe: &BPE) -> Result<()> {
    let marks_spaces =
        |step: &Step| *step == Step::Replace { pattern: Pattern::String(" ".to_owned()), content: SPACE.to_owned() };
    let adds_space = match &vocabulary.steps.list[..] {
        _ if bpe.ignore_merges => return Err(vocabulary.refusal("BPE with byte fallback and `ignore_merges`")),
        [Step::Prepend { prepend }, replace] if prepend == SPACE && marks_spaces(replace) => true,
        [replace] if marks_spaces(replace) => false,
        // Gemma's splits at spaces when none is left.
        [replace, Step::Split { pattern: Pattern::String(at), invert: false, .. }]
            if marks_spaces(replace) && at == " " =>
        {
            false
        }
        // With another scheme it adds no space before a space, where llama.cpp would.
        [Step::Metaspace { replacement: '▁', prepend_scheme, split: false }] if prepend_scheme == "never" => false,
        _ => return Err(vocabulary.refusal(format!("BPE with byte fallback after {}", vocabulary.steps))),
    };
    vocabulary.choose("llama", "default");
    vocabulary.set("add_space_prefix", adds_space);
    vocabulary.set_unknown_token(bpe.unk_token.as_ref().and_then(|text| vocabulary.tokenizer.token_to_id(text)));
    for name in (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>")) {
        match vocabulary.tokenizer.token_to_id(&name).and_then(|id| vocabulary.tokens.get_mut(id as usize)) {
            Some(token) => token.kind = Kind::Byte,
            None => return Err(vocabulary.refusal(format!("byte fallback without the token {name}"))),
        }
    }
    let scores = scores_of_merges(vocabulary, &vocabulary.model_section()?.merges)?;
    // Runs of spaces are added tokens that the merges also make. Only an ordinary token is shown with its spaces.
    let runs = vocabulary.tokens.iter_mut().filter(|token| token.kind == Kind::Added && token.text.contains(SPACE));
    runs.for_each(|token| token.kind = Kind::Normal);
    vocabulary.set("scores", Value::F32s(scores));
    Ok(())
}

/// llama.cpp joins any two neighbours that make a token, those with the best score first. That is the same as
/// following the merges if each token's score is the rank of its first, and no way to make a token is left out.
fn scores_of_merges(vocabulary: &Vocabulary, merges: &[(String, String)]) -> Result<Vec<f32>> {
    let merges = || merges.iter().map(|(left, right)| (left.as_str(), right.as_str()));
    let listed: HashSet<(&str, &str)> = merges().collect();
    let words = || vocabulary.tokens.iter().filter(|token| token.kind == Kind::Normal).map(|token| token.text.as_str());
    let known: HashSet<&str> = words().collect();
    let mut cuts = words().flat_map(|word| word.char_indices().skip(1).map(|(place, _)| word.split_at(place)));
    if let Some((left, right)) =
        cuts.find(|cut| known.contains(cut.0) && known.contains(cut.1) && !listed.contains(cut))
    {
        return Err(vocabulary.refusal(format!("BPE with byte fallback that never merges {left:?} and {right:?}")));
    }
    let ranked = merges().enumerate().rev();
    let ranks: HashMap<String, usize> = ranked.map(|(rank, (left, right))| ([left, right].concat(), rank)).collect();
    Ok(vocabulary.tokens.iter().map(|token| ranks.get(&token.text).map_or(NEVER, |&rank| -(rank as f32))).collect())
}

/// The likeliest cut of a text into tokens, as in XLM-RoBERTa.
pub fn unigram(vocabulary: &mut Vocabulary, unigram: &Unigram) -> Result<()> {
    let refusal = vocabulary.refusal(format!("Unigram after {}", vocabulary.steps));
    let [cleaning @ .., Step::Metaspace { replacement: '▁', prepend_scheme, .. }] = &vocabulary.steps.list[..] else {
        return Err(refusal);
    };
    let (adds_space, mut joins_spaces, mut character_map) = (prepend_scheme != "never", false, None);
    for step in cleaning {
        match step {
            Step::Precompiled { precompiled_charsmap } if character_map.is_none() => {
                character_map = BASE64_STANDARD.decode(precompiled_charsmap).ok();
            }
            // llama.cpp splits only at spaces, into which the map has turned tabs and line breaks.
            Step::WhitespaceSplit if character_map.is_some() => joins_spaces = true,
            Step::Replace { pattern: Pattern::Regex(regex), content }
                if regex == " {2,}" && [" ", SPACE].contains(&&**content) =>
            {
                joins_spaces = true;
            }
            // Joining spaces also drops those at the ends.
            Step::Strip => {}
            _ => return Err(refusal),
        }
    }
    let unknown_token = vocabulary.model_section()?.unk_id;
    if unigram.byte_fallback() || unknown_token.is_none() || (joins_spaces && !adds_space) {
        return Err(refusal);
    }
    vocabulary.choose("t5", "default");
    vocabulary.set("add_space_prefix", adds_space);
    vocabulary.set("remove_extra_whitespaces", joins_spaces);
    character_map.into_iter().for_each(|map| vocabulary.set("precompiled_charsmap", Value::Bytes(map)));
    vocabulary.set_unknown_token(unknown_token);
    let scores = unigram.iter().map(|(_, score)| *score as f32).chain(std::iter::repeat(0.0));
    vocabulary.set("scores", Value::F32s(scores.take(vocabulary.tokens.len()).collect()));
    Ok(())
}
