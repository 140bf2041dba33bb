//! CLIP's two encoders.

use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use modelcut_text::Tokenizer;
use serde::Deserialize;
use serde_json::json;

use super::config::{Result, failed, parse, section};
use super::layers::{LayerNorm, Linear, causal_mask, lookup};
use super::tower::{ClipStack, Tower};
use super::weights::Weights;

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    stack: ClipStack,
    eos_token_id: u32,
}

impl Config {
    fn read(folder: &Path, key: &str, heads: usize) -> Result<Self, Error> {
        let defaults = json!({
            "num_hidden_layers": 12, "num_attention_heads": heads, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5,
            "eos_token_id": 49407,
        });
        parse(folder, &section(folder, key, defaults)?)
    }
}

/// What the two encoders have in common, after their embeddings.
struct Trunk {
    positions: Tensor,
    tower: Tower,
    norm: LayerNorm,
    projection: Linear,
}

impl Trunk {
    fn load(config: &Config, weights: &mut Weights, norm: &str, projection: &str) -> Result<Self> {
        Ok(Self {
            positions: weights.take_f32("embeddings.position_embedding.weight")?,
            tower: config.stack.load(weights)?,
            norm: LayerNorm::load(weights, norm, config.stack.layer_norm_eps)?,
            projection: Linear::load(weights, projection, false)?,
        })
    }

    /// The projection of one row of the tower's output.
    fn pool(&self, x: Tensor, mask: Option<&Tensor>, row: usize) -> Result<Tensor> {
        self.projection.apply(&self.norm.apply(&self.tower.apply(x, mask)?.narrow(0, row, 1)?)?)
    }
}

pub struct TextEncoder {
    words: Tensor,
    trunk: Trunk,
    pub vocabulary: usize,
    pub end_token: u32,
}

impl TextEncoder {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let (config, mut weights) = (Config::read(folder, "text_config", 8)?, Weights::read(folder, "text_model.")?);
        // The first configurations say 2, and mean the token with which their tokenizer ends every text.
        let end_token = match config.eos_token_id {
            2 => Tokenizer::open(folder)?.encode("")?.pop().unwrap_or(2),
            token => token,
        };
        let mut assemble = || {
            let words = weights.take("embeddings.token_embedding.weight")?;
            let vocabulary = words.dim(0)?;
            let trunk = Trunk::load(&config, &mut weights, "final_layer_norm", "text_projection")?;
            Ok(Self { words, trunk, vocabulary, end_token })
        };
        assemble().map_err(|error| failed(folder, error))
    }

    /// Read at the first end token. No text from the tokenizer lacks one; other input is read at its last token.
    pub fn encode(&self, tokens: &[u32]) -> Result<Tensor> {
        let x = (lookup(&self.words, tokens)? + self.trunk.positions.narrow(0, 0, tokens.len())?)?;
        let end = tokens.iter().position(|&token| token == self.end_token).unwrap_or(tokens.len().saturating_sub(1));
        self.trunk.pool(x, Some(&causal_mask(0..tokens.len(), None)?), end)
    }
}

pub struct ImageEncoder {
    patches: Linear,
    class: Tensor,
    norm: LayerNorm,
    trunk: Trunk,
}

impl ImageEncoder {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let (config, mut weights) =
            (Config::read(folder, "vision_config", 12)?, Weights::read(folder, "vision_model.")?);
        let mut assemble = || {
            Ok(Self {
                patches: Linear::load(&mut weights, "embeddings.patch_embedding", false)?,
                class: weights.take_f32("embeddings.class_embedding")?.unsqueeze(0)?,
                // Misspelt in every checkpoint.
                norm: LayerNorm::load(&mut weights, "pre_layrnorm", config.stack.layer_norm_eps)?,
                trunk: Trunk::load(&config, &mut weights, "post_layernorm", "visual_projection")?,
            })
        };
        assemble().map_err(|error| failed(folder, error))
    }

    /// `pixels` are `[1, 3, height, width]`.
    pub fn encode(&self, pixels: &Tensor) -> Result<Tensor> {
        let patches = self.patches.convolve(pixels)?;
        let x = (Tensor::cat(&[&self.class, &patches], 0)? + &self.trunk.positions)?;
        self.trunk.pool(self.norm.apply(&x)?, None, 0)
    }
}
