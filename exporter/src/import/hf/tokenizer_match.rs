//! Whether a tokenizer belongs to a word table.
//!
//! Training brings the rows of `garden` and `gardens` together. Under another model's tokenizer, those two words name
//! rows that have nothing to do with each other. Sizes cannot show this, since many tables have rows to spare.

use tokenizers::Tokenizer;

use crate::error::Result;
use crate::ir::{Model, Weight};
use crate::math::{self, Matrix};

/// Of the commonest words, which any training has met. With fewer, chance could decide.
const PAIRS: usize = 256;
const FEWEST_PAIRS: usize = 128;
const SHORTEST_WORD: usize = 6;
/// How often a word must be nearer to its own stem than to another's. Ten published models have 0.81 to 0.99 with
/// their own tokenizers, and 0.47 to 0.52 with one another's.
const LEAST_AGREEMENT: f32 = 0.6;
/// The mean squared cosine between rows, times their length. It is 1 in a random table, and 1.4 or more in those ten.
const LEAST_STRUCTURE: f32 = 1.15;

pub fn check(model: &Model) -> Result<()> {
    let (Some(tokenizer), Some(table)) = (&model.source.tokenizer, model.word_table()) else { return Ok(()) };
    let (words, stems): (Vec<u32>, Vec<u32>) = relatives(tokenizer.library(), table.rows).take(PAIRS).unzip();
    if words.len() < FEWEST_PAIRS {
        return Ok(());
    }
    let cosines = Matrix::product(directions(table, &words)?.view(), directions(table, &stems)?.view().transpose());
    let mean_of_strangers = |measure: fn(f32, f32) -> f32| {
        let rows = cosines.iter_rows().enumerate().map(|(word, row)| {
            math::sum(&[&row[..word], &row[word + 1..]].concat(), |stranger| measure(row[word], stranger))
        });
        rows.sum::<f32>() / (words.len() * (words.len() - 1)) as f32
    };
    let agreement = mean_of_strangers(|own, stranger| f32::from(own > stranger));
    let is_trained = mean_of_strangers(|_, stranger| stranger * stranger) * table.columns as f32 > LEAST_STRUCTURE;
    if !is_trained || agreement >= LEAST_AGREEMENT {
        return Ok(());
    }
    let [word, stem] = [words[0], stems[0]].map(|id| tokenizer.library().id_to_token(id).unwrap_or_default());
    let cause = format!(
        "it does not belong to this model: by its ids, related words such as {stem:?} and {word:?} \
         are no closer in `{}` than any two",
        table.name
    );
    Err(model.source.error_in("tokenizer.json", cause, "use the tokenizer that the model was trained with"))
}

/// Each word that is also a token without its last letter, and that token.
fn relatives(tokenizer: &Tokenizer, rows: usize) -> impl Iterator<Item = (u32, u32)> {
    (0..rows as u32).filter_map(move |id| {
        let token = tokenizer.id_to_token(id)?;
        // CLIP marks the end of a word, and the others its start.
        let (word, mark) = token.split_at(token.find("</w>").unwrap_or(token.len()));
        let is_word = word.chars().count() >= SHORTEST_WORD && word.chars().skip(1).all(char::is_alphabetic);
        let (last_letter, _) = word.char_indices().next_back().filter(|_| is_word)?;
        let stem = tokenizer.token_to_id(&[&word[..last_letter], mark].concat())?;
        ((stem as usize) < rows).then_some((id, stem))
    })
}

/// The rows of `ids`, less what they have in common, at length 1.
fn directions(table: &Weight, ids: &[u32]) -> Result<Matrix> {
    let mut rows = table.pick_rows(ids.iter().map(|&id| id as usize))?;
    let mean = rows.column_means(&vec![1.0; ids.len()]);
    rows.update_rows(|_, row| math::add_scaled(row, -1.0, &mean));
    rows.normalize_rows();
    Ok(rows)
}
