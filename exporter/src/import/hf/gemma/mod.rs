//! Gemma 3, 3n and 4. Most layers see only a window of tokens, and each branch ends in a norm as it starts with one.
//!
//! Gemma 3n and 4 add layers that reuse earlier keys and values, and a small embedding of each token for each layer.

mod layers;
mod settings;
mod streams;
mod vision;

use self::layers::Layers;
use self::settings::Gemma;
use self::streams::Gemma3n;
use super::parts::{Decoder, KvCache};
use super::{Builder, Checkpoint, Request};
use crate::error::Result;
use crate::ir::{DecoderConfig, Model, Op, Value};

pub fn gemma3(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (gemma, language) = Gemma::third(checkpoint, request)?;
    language.text_model(&gemma)
}

/// Text alone. Its towers are left out.
pub fn gemma3n(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (gemma, streams, language) = Gemma::nano(checkpoint, request)?;
    language.text_model(&Gemma3n(gemma, streams))
}

/// Text, and images if it has a tower for them. An audio tower is left out.
pub fn gemma4(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (gemma, language) = Gemma::fourth(checkpoint, request)?;
    language.vision_model(&gemma, |b, decoder| {
        let (x, image) = vision::tower(b, decoder.width)?;
        // The decoder scales up every row that it is given, as it must a word's.
        let x = b.scale(x, (decoder.width as f32).sqrt().recip());
        let Some((name, shape @ [rows, width])) = gemma.per_layer_table(decoder) else { return Ok((x, image)) };
        // In the layers' own embeddings, an image is a run of padding tokens.
        let first = gemma.padding.min(rows - 1) * width;
        let row = b.tensors.take(&format!("{name}.weight"), &shape)?.read(first..first + width)?;
        Ok((b.apply(Op::Append(row), &[x]), image))
    })
}

impl Decoder for Gemma {
    fn extend_embedding(&self, b: &mut Builder, decoder: &DecoderConfig, tokens: Value, words: Value) -> Result<Value> {
        layers::embed(self, b, decoder, [tokens, words])
    }

    fn last_state(&self, b: &mut Builder, decoder: &DecoderConfig, embedding: Value, cache: KvCache) -> Result<Value> {
        let (mut layers, mut x) = Layers::begin((self, decoder), b, embedding, cache)?;
        for layer in 0..decoder.blocks.len() {
            let normed = layers.norm(b, layer, "input_layernorm", x)?;
            x = layers.attend(b, layer, x, normed)?;
            x = layers.feed_forward(b, layer, x, |_, gate| gate)?;
            if let Some(update) = layers.own_update(b, layer, x)? {
                x = b.add(x, update);
            }
            if !self.is_third {
                x = b.apply(Op::Scale(b.tensors.vector(&layers.name(layer, "layer_scalar"), 1)?), &[x]);
            }
        }
        layers.end(b, x)
    }
}
