//! The calls that the app's runners make on a decoder. They heed its metadata, and nothing else about it.
//!
//! Version 0.9 has runners of its own, and 0.10 those of ExecuTorch.

use crate::prelude::*;
use crate::tasks::text_generation::decoder::{Decoder, Embeddings};

/// A part of a prompt, encoded.
pub enum Part {
    Tokens(Vec<u32>),
    Image,
}

/// How many tokens the app lets a reply have that begins at `position`.
pub fn room(app: App, decoder: &Decoder, position: usize) -> usize {
    // It takes a file whose calls are shorter than its context to keep a sliding window, which never fills.
    let slides = app == App::V0_10 && !decoder.is_multimodal && decoder.longest_call < decoder.context();
    decoder.context().saturating_sub(if slides { 0 } else { position })
}

/// Reads `parts` from `position` on, and returns the logits that follow them.
pub fn prefill(app: App, decoder: &mut Decoder, parts: &[Part], position: usize) -> Result<Output<Vec<f32>>, Failure> {
    let (mut inputs, is_multimodal) = (Vec::new(), decoder.is_multimodal);
    if is_multimodal && app == App::V0_9 {
        inputs.extend(embed_at_once(decoder, parts)?.chunks(decoder.longest_call));
        return decoder.read(inputs, position, true);
    }
    for part in parts {
        match part {
            Part::Tokens(tokens) if !is_multimodal => inputs.extend(decoder.inputs(tokens)?),
            // Each part goes in one call, however long it is.
            Part::Tokens(tokens) => {
                inputs.extend(decoder.embed("token_embedding", Tensor::row(tokens.clone()))?.chunks(usize::MAX));
            }
            Part::Image => inputs.extend(decoder.image.chunks(usize::MAX)),
        }
    }
    decoder.read(inputs, position, is_multimodal)
}

/// 0.9 embeds a whole prompt in one call, with token 0 where the image then goes.
fn embed_at_once(decoder: &mut Decoder, parts: &[Part]) -> Result<Embeddings, Failure> {
    let (mut tokens, mut places) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Part::Tokens(more) => tokens.extend(more),
            Part::Image => {
                places.push(tokens.len());
                tokens.resize(tokens.len() + decoder.image.tokens(), 0);
            }
        }
    }
    let mut rows = decoder.embed("token_embedding", Tensor::row(tokens))?;
    for place in places {
        let slots = rows.values.iter_mut().skip(place * rows.width);
        slots.zip(&decoder.image.values).for_each(|(slot, value)| *slot = *value);
    }
    Ok(rows)
}
