//! Rotary position embeddings, with linear, Llama 3 and proportional scaling.

use std::f32::consts::TAU;
use std::ops::Range;
use std::path::Path;

use candle_core::{Device, Tensor};
use modelcut_io::Error;
use serde::Deserialize;
use serde_json::Value;

use super::config::{Result, unsupported};
use super::layers::causal_mask;

#[derive(Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Scaling {
    #[serde(alias = "axial")]
    Default,
    /// Only the fastest waves turn.
    Proportional {
        partial_rotary_factor: Option<f32>,
        factor: Option<f32>,
    },
    Linear {
        factor: f32,
    },
    Llama3 {
        factor: f32,
        low_freq_factor: f32,
        high_freq_factor: f32,
        original_max_position_embeddings: f32,
    },
}

pub struct Rope {
    theta: f32,
    scaling: Scaling,
}

impl Rope {
    /// `transformers` 5 keeps everything in `rope_parameters`. Before that it wrote `rope_theta` and
    /// `rope_scaling`, and earlier still it called the kind of scaling `type`.
    pub fn from_config(folder: &Path, config: &Value, usual_theta: f64) -> Result<Self, Error> {
        let written = ["rope_scaling", "rope_parameters"].iter().find_map(|key| config[key].as_object());
        let mut parameters = written.cloned().unwrap_or_default();
        let theta = parameters.get("rope_theta").unwrap_or(&config["rope_theta"]).as_f64().unwrap_or(usual_theta);
        let older_kind = parameters.get("type").cloned();
        parameters.entry("rope_type").or_insert(older_kind.unwrap_or("default".into()));
        let scaling = serde_json::from_value(parameters.into())
            .map_err(|error| unsupported(&folder.join("config.json"), format!("this RoPE scaling: {error}")))?;
        Ok(Self { theta: theta as f32, scaling })
    }

    /// Tokens that see those before them, or a `window` of them.
    pub fn causal(&self, positions: Range<usize>, head_size: usize, window: Option<usize>) -> Result<Positions> {
        let angles = vec![self.angles(positions.clone().map(|position| position as f32), head_size)?];
        Ok(Positions { start: positions.start, angles, mask: Some(causal_mask(positions, window)?) })
    }

    /// Patches that all see each other. Half of each head turns by each axis.
    pub fn axial(&self, axes: [&[u32]; 2], head_size: usize) -> Result<Positions> {
        let [first, second] = axes.map(|axis| self.angles(axis.iter().map(|&position| position as f32), head_size / 2));
        Ok(Positions { start: 0, angles: vec![first?, second?], mask: None })
    }

    fn angles(&self, positions: impl ExactSizeIterator<Item = f32>, size: usize) -> Result<Tensor> {
        let frequencies: Vec<f32> = (0..size / 2).map(|pair| self.frequency(pair, size)).collect();
        let shape = (positions.len(), frequencies.len());
        let angles = positions.flat_map(|position| frequencies.iter().map(move |frequency| position * frequency));
        Tensor::from_vec(angles.collect(), shape, &Device::Cpu)
    }

    fn frequency(&self, pair: usize, head_size: usize) -> f32 {
        let plain = 1.0 / self.theta.powf(2.0 * pair as f32 / head_size as f32);
        match self.scaling {
            Scaling::Default => plain,
            Scaling::Proportional { partial_rotary_factor: share, factor } => {
                let turning = (share.unwrap_or(1.0) * head_size as f32 / 2.0) as usize;
                if pair < turning { plain / factor.unwrap_or(1.0) } else { 0.0 }
            }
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

/// Where some rows stand in their sequence.
pub struct Positions {
    pub start: usize,
    /// `[rows, waves]` for each part of a head. What lies after the last part does not turn.
    pub angles: Vec<Tensor>,
    pub mask: Option<Tensor>,
}

impl Positions {
    /// Turns `[heads, rows, size]`, pairing each part's first half with its second.
    pub fn turn(&self, x: &Tensor) -> Result<Tensor> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for angles in &self.angles {
            let part = x.narrow(2, start, 2 * angles.dim(1)?)?.unsqueeze(0)?.contiguous()?;
            parts.push(candle_nn::rotary_emb::rope(&part, &angles.cos()?, &angles.sin()?)?.squeeze(0)?);
            start += 2 * angles.dim(1)?;
        }
        if start < x.dim(2)? {
            parts.push(x.narrow(2, start, x.dim(2)? - start)?);
        }
        Tensor::cat(&parts, 2)?.contiguous()
    }
}
