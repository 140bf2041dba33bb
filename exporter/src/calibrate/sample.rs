//! A decoder writes its own calibration text, which needs no data set and suits whatever it was trained on.

use modelcut_artifacts::progress::{Progress, Unit};
use modelcut_manifests::export::Interface;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::feed::Feed;
use crate::error::Result;
use crate::eval::{Cache, Run};
use crate::graph::Model;
use crate::math;

pub const SEED: u64 = 1;

/// Samples `count` texts of `length` tokens side by side, at temperature 1.
pub fn write_texts(
    model: &Model,
    feed: &Feed,
    prefix: Option<u32>,
    [count, length]: [usize; 2],
    progress: &dyn Progress,
) -> Result<Vec<Vec<u32>>> {
    let graph = &model.methods[model.methods.len() - 1];
    let vocabulary = graph.nodes[graph.nodes.len() - 1].width;
    let transcribes = matches!(model.interface, Interface::SpeechToText { .. });
    let mut random = ChaCha8Rng::seed_from_u64(SEED);
    // From its start token alone a chat model writes only chat, so most texts open with a common word:
    // vocabularies list tokens roughly by frequency, after the special ones and single bytes.
    let common = (vocabulary / 100) as u32..=(vocabulary / 8) as u32;
    let opening = |index: usize| match prefix.or(model.start_token) {
        Some(start) if transcribes || index.is_multiple_of(4) => vec![start],
        _ => prefix.into_iter().chain([random.random_range(common.clone())]).collect(),
    };
    let mut texts: Vec<Vec<u32>> = (0..count).map(opening).collect();

    let task = progress.start("Sampling calibration text", Some(length as u64 - 1), Unit::Steps);
    let mut cache = Cache::new(length);
    for position in 0..length - 1 {
        let batch = feed.batch(model, &texts.iter().map(|text| vec![text[position]]).collect::<Vec<_>>(), position)?;
        let mut chances = Run::new(graph, &batch, Some(&mut cache)).complete(graph, &model.weights)?;
        chances.update_rows(|_, row| math::softmax(row, 1.0));
        for (text, chances) in texts.iter_mut().zip(chances.iter_rows()).filter(|(text, _)| text.len() == position + 1)
        {
            text.push(draw(chances, random.random()));
        }
        task.advance(1);
    }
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
