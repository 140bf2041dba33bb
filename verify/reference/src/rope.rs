//! Rotary position embeddings, with linear, Llama 3, proportional, YaRN and LongRoPE scaling.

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
    Yarn(Yarn),
    /// Its other factors are for texts that are longer than the original context.
    Longrope {
        short_factor: Vec<f32>,
        factor: f32,
        attention_factor: Option<f32>,
        original_max_position_embeddings: usize,
    },
}

#[derive(Deserialize)]
struct Yarn {
    factor: f32,
    original_max_position_embeddings: f32,
    attention_factor: Option<f32>,
    beta_fast: Option<f32>,
    beta_slow: Option<f32>,
    mscale: Option<f32>,
    mscale_all_dim: Option<f32>,
    truncate: Option<bool>,
}

impl Yarn {
    fn gain(&self) -> f32 {
        let mscale = |scale: f32| if self.factor <= 1.0 { 1.0 } else { 0.1 * scale * self.factor.ln() + 1.0 };
        let both = self.mscale.zip(self.mscale_all_dim).filter(|(own, all)| own * all != 0.0);
        self.attention_factor.unwrap_or(both.map_or(mscale(1.0), |(own, all)| mscale(own) / mscale(all)))
    }

    /// How far a wave goes from its own speed to the stretched one.
    fn ramp(&self, pair: usize, size: f32, theta: f32) -> f32 {
        let corner =
            |turns: f32| size * (self.original_max_position_embeddings / (turns * TAU)).ln() / (2.0 * theta.ln());
        let (mut low, mut high) = (corner(self.beta_fast.unwrap_or(32.0)), corner(self.beta_slow.unwrap_or(1.0)));
        if self.truncate != Some(false) {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(size - 1.0));
        ((pair as f32 - low) / if low == high { 0.001 } else { high - low }).clamp(0.0, 1.0)
    }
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
        let kind = &mut parameters["rope_type"];
        if config["model_type"] == "phi3" && (*kind == "su" || *kind == "yarn") {
            *kind = "longrope".into();
        }
        if *kind == "yarn" || *kind == "longrope" {
            const ORIGINAL: &str = "original_max_position_embeddings";
            parameters.retain(|_, value| !value.is_null());
            let longest = &config["max_position_embeddings"];
            let original = config.get(ORIGINAL).or(parameters.get(ORIGINAL)).unwrap_or(longest).clone();
            parameters.entry("factor").or_insert(longest.as_f64().zip(original.as_f64()).map(|(a, b)| a / b).into());
            parameters.insert(ORIGINAL.to_owned(), original);
        }
        let scaling = serde_json::from_value(parameters.into())
            .map_err(|error| unsupported(&folder.join("config.json"), format!("this RoPE scaling: {error}")))?;
        Ok(Self { theta: theta as f32, scaling })
    }

    /// Tokens that see those before them, or a `window` of them.
    pub fn causal(&self, positions: Range<usize>, head_size: usize, window: Option<usize>) -> Result<Positions> {
        let gain = match self.scaling {
            Scaling::Yarn(ref yarn) => yarn.gain(),
            Scaling::Longrope { original_max_position_embeddings: original, .. } if positions.end > original => {
                candle_core::bail!("LongRoPE is implemented for the first {original} positions")
            }
            Scaling::Longrope { factor, attention_factor, original_max_position_embeddings: original, .. } => {
                let usual = if factor <= 1.0 { 1.0 } else { (1.0 + factor.log(original as f32)).sqrt() };
                attention_factor.unwrap_or(usual)
            }
            _ => 1.0,
        };
        let angles = vec![self.angles(positions.clone().map(|position| position as f32), head_size)?];
        Ok(Positions { start: positions.start, angles, gain: gain.into(), mask: Some(causal_mask(positions, window)?) })
    }

    /// Patches that all see each other. Half of each head turns by each axis.
    pub fn axial(&self, axes: [&[u32]; 2], head_size: usize) -> Result<Positions> {
        let [first, second] = axes.map(|axis| self.angles(axis.iter().map(|&position| position as f32), head_size / 2));
        Ok(Positions { start: 0, angles: vec![first?, second?], gain: 1.0, mask: None })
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
            Scaling::Longrope { ref short_factor, .. } => plain / short_factor.get(pair).unwrap_or(&f32::NAN),
            Scaling::Yarn(ref yarn) => {
                let ramp = yarn.ramp(pair, head_size as f32, self.theta);
                ramp * plain / yarn.factor + (1.0 - ramp) * plain
            }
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
    /// What the cosines and sines are multiplied by.
    pub gain: f64,
    pub mask: Option<Tensor>,
}

impl Positions {
    /// Turns `[heads, rows, size]`, pairing each part's first half with its second.
    pub fn turn(&self, x: &Tensor) -> Result<Tensor> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for angles in &self.angles {
            let part = x.narrow(2, start, 2 * angles.dim(1)?)?.unsqueeze(0)?.contiguous()?;
            let (cos, sin) = ((angles.cos()? * self.gain)?, (angles.sin()? * self.gain)?);
            parts.push(candle_nn::rotary_emb::rope(&part, &cos, &sin)?.squeeze(0)?);
            start += 2 * angles.dim(1)?;
        }
        if start < x.dim(2)? {
            parts.push(x.narrow(2, start, x.dim(2)? - start)?);
        }
        Tensor::cat(&parts, 2)?.contiguous()
    }
}
