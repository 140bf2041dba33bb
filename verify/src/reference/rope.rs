//! Rotary position embeddings, with linear and Llama 3 scaling.

use std::f32::consts::TAU;
use std::ops::Range;

use candle_core::{Device, Tensor};
use serde::Deserialize;
use serde_json::Value;

use super::Result;

#[derive(Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Scaling {
    Default,
    Linear { factor: f32 },
    Llama3 { factor: f32, low_freq_factor: f32, high_freq_factor: f32, original_max_position_embeddings: f32 },
}

pub struct Rope {
    theta: f32,
    scaling: Scaling,
}

impl Rope {
    /// `transformers` 5 keeps everything in `rope_parameters`. Before that it wrote `rope_theta` and
    /// `rope_scaling`, and earlier still it called the kind of scaling `type`.
    pub fn from_config(config: &Value) -> serde_json::Result<Self> {
        let written = ["rope_scaling", "rope_parameters"].iter().find_map(|key| config[key].as_object());
        let mut parameters = written.cloned().unwrap_or_default();
        let theta = parameters.get("rope_theta").unwrap_or(&config["rope_theta"]).as_f64().unwrap_or(10_000.0);
        let older_kind = parameters.get("type").cloned();
        parameters.entry("rope_type").or_insert(older_kind.unwrap_or("default".into()));
        Ok(Self { theta: theta as f32, scaling: serde_json::from_value(parameters.into())? })
    }

    pub fn at(&self, positions: Range<usize>, head_size: usize) -> Result<Rotation> {
        let frequencies: Vec<f32> = (0..head_size / 2).map(|pair| self.frequency(pair, head_size)).collect();
        let shape = (positions.len(), frequencies.len());
        let angles =
            positions.flat_map(|position| frequencies.iter().map(move |frequency| position as f32 * frequency));
        let angles = Tensor::from_vec(angles.collect(), shape, &Device::Cpu)?;
        Ok(Rotation { cos: angles.cos()?, sin: angles.sin()? })
    }

    fn frequency(&self, pair: usize, head_size: usize) -> f32 {
        let plain = 1.0 / self.theta.powf(2.0 * pair as f32 / head_size as f32);
        match self.scaling {
            Scaling::Default => plain,
            Scaling::Linear { factor } => plain / factor,
            Scaling::Llama3 {
                factor,
                low_freq_factor: low,
                high_freq_factor: high,
                original_max_position_embeddings,
            } => {
                // Waves that fit often into the original context are kept, slow ones are stretched.
                let turns = original_max_position_embeddings * plain / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                (1.0 - kept) * plain / factor + kept * plain
            }
        }
    }
}

pub struct Rotation {
    cos: Tensor,
    sin: Tensor,
}

impl Rotation {
    /// Turns `[heads, tokens, size]`, pairing each head's first half with its second.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        candle_nn::rotary_emb::rope(&x.unsqueeze(0)?, &self.cos, &self.sin)?.squeeze(0)
    }
}
