//! A decoder writes its own calibration text, which needs no data set and suits whatever it was trained on.

use modelcut_io::progress::{Progress, Unit};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::feed::Feed;
use crate::error::Result;
use crate::ir::Model;
use crate::ir::eval::{Cache, Run};
use crate::math;

pub const SEED: u64 = 1;

/// What the model is given of a text. It writes the rest.
pub struct Prompt {
    pub opening: Vec<u32>,
    /// What comes after each reply that the model ends.
    pub follow_ups: Vec<Vec<u32>>,
}

/// Prompts that give no more than a token or two. `prefix` is what the tokenizer puts before every text.
pub fn openings(model: &Model, prefix: Option<u32>, count: usize) -> Vec<Prompt> {
    let vocabulary = model.word_table().map_or(0, |table| table.rows);
    let mut random = ChaCha8Rng::seed_from_u64(SEED);
    // From its start token alone a chat model writes only chat, so most texts open with a common word:
    // vocabularies list tokens roughly by frequency, after the special ones and single bytes.
    let common = (vocabulary / 100) as u32..=(vocabulary / 8) as u32;
    let opening = |index: usize| match prefix.or(model.start_token) {
        Some(start) if model.takes_sound() || index.is_multiple_of(4) => vec![start],
        _ => prefix.into_iter().chain([random.random_range(common.clone())]).collect(),
    };
    (0..count).map(opening).map(|opening| Prompt { opening, follow_ups: Vec::new() }).collect()
}

/// Continues each prompt to `length` tokens, side by side, at temperature 1.
pub fn write_texts(
    model: &Model,
    feed: &Feed,
    prompts: Vec<Prompt>,
    length: usize,
    progress: &dyn Progress,
) -> Result<Vec<Vec<u32>>> {
    let graph = model.last_method();
    let mut random = ChaCha8Rng::seed_from_u64(SEED + 1);
    let (mut texts, mut follow_ups): (Vec<_>, Vec<_>) =
        prompts.into_iter().map(|prompt| (prompt.opening, prompt.follow_ups.into_iter())).unzip();

    let task = progress.start("Sampling calibration text", Some(length as u64 - 1), Unit::Steps);
    let mut cache = Cache::new(length);
    for position in 0..length - 1 {
        let batch = feed.batch(model, &texts.iter().map(|text| vec![text[position]]).collect::<Vec<_>>(), position)?;
        let mut chances = Run::new(graph, &batch, Some(&mut cache)).complete(graph, &model.weights)?;
        chances.update_rows(|_, row| math::softmax(row, 1.0));
        for ((text, follow_ups), chances) in texts.iter_mut().zip(&mut follow_ups).zip(chances.iter_rows()) {
            if text.len() == position + 1 {
                let token = draw(chances, random.random());
                text.push(token);
                if model.stop_tokens.contains(&token) {
                    text.extend(follow_ups.next().unwrap_or_default());
                }
            }
        }
        task.advance(1);
    }
    texts.iter_mut().for_each(|text| text.truncate(length));
    Ok(texts)
}

/// The token at which the running total of `chances` passes `point`, a number from 0 to 1.
fn draw(chances: &[f32], mut point: f64) -> u32 {
    let passes = |&chance: &f32| {
        point -= f64::from(chance);
        point < 0.0
    };
    chances.iter().position(passes).unwrap_or(0) as u32
}
