//! CLIP's text encoder, and the configuration that its image encoder shares.

use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use modelcut_text::Tokenizer;
use serde_json::{Value, json};

use super::config::{Fault, parse, section};
use super::layers::{Linear, causal_mask, lookup};
use super::tower::{CLIP, Tower};
use super::weights::Weights;

pub fn config(folder: &Path, key: &str, heads: usize) -> Result<Value, Error> {
    let defaults = json!({
        "num_hidden_layers": 12, "num_attention_heads": heads, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5,
        "eos_token_id": 49407,
    });
    section(folder, key, defaults)
}

pub struct TextEncoder {
    words: Tensor,
    positions: Tensor,
    tower: Tower,
    projection: Linear,
    pub vocabulary: usize,
    pub end_token: u32,
}

impl TextEncoder {
    pub fn load(folder: &Path) -> Result<Self, Fault> {
        let (config, weights) = (config(folder, "text_config", 8)?, &mut Weights::read(folder, "text_model.")?);
        let words = weights.take("embeddings.token_embedding.weight")?;
        Ok(Self {
            vocabulary: words.dim(0)?,
            words,
            positions: weights.take_f32("embeddings.position_embedding.weight")?,
            tower: Tower::load(weights, CLIP, "final_layer_norm", parse(folder, &config)?)?,
            projection: Linear::load(weights, "text_projection", false)?,
            // The first configurations say 2, and mean the token with which their tokenizer ends every text.
            end_token: match parse(folder, &config["eos_token_id"])? {
                2 => Tokenizer::open(folder)?.encode("")?.pop().unwrap_or(2),
                token => token,
            },
        })
    }

    /// Read at the first end token. No text from the tokenizer lacks one; other input is read at its last token.
    pub fn encode(&self, tokens: &[u32]) -> candle_core::Result<Tensor> {
        let x = (lookup(&self.words, tokens)? + self.positions.narrow(0, 0, tokens.len())?)?;
        let end = tokens.iter().position(|&token| token == self.end_token).unwrap_or(tokens.len().saturating_sub(1));
        self.projection.apply(&self.tower.apply(x, Some(&causal_mask(0..tokens.len(), None)?))?.narrow(0, end, 1)?)
    }
}
