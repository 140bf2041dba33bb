//! Whisper. candle's own uses the tanh GELU, where the checkpoints were trained with the exact one.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use modelcut_io::Error;
use serde::Deserialize;
use serde_json::json;

use super::config::{Result, failed, parse, section};
use super::language_model::{LanguageModel, SpeechModel};
use super::layers::{Activation, KeyValues, LayerNorm, Linear, causal_mask, extended, lookup};
use super::mel::log_spectrogram;
use super::tower::{Attention, LayerSpec, Mlp, PROJECTIONS, Tower};
use super::weights::Weights;

const EPSILON: f64 = 1e-5;

#[derive(Deserialize)]
struct Config {
    encoder_layers: usize,
    decoder_layers: usize,
    encoder_attention_heads: NonZeroUsize,
    decoder_attention_heads: NonZeroUsize,
    activation_function: Activation,
}

impl Config {
    fn spec(&self, heads: NonZeroUsize, attention_norm: &'static str) -> LayerSpec {
        let (mlp_norm, mlp, activation) = ("final_layer_norm", ["fc1", "fc2"], self.activation_function);
        LayerSpec {
            attention_norm,
            mlp_norm,
            mlp,
            projections: PROJECTIONS,
            biases: [true, false, true],
            heads,
            activation,
            epsilon: EPSILON,
        }
    }
}

pub struct Whisper {
    folder: PathBuf,
    encoder: Encoder,
    decoder: Decoder,
    /// Starts as the length of the checkpoint's position table.
    pub context: usize,
}

impl Whisper {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let defaults = json!({
            "encoder_layers": 4, "decoder_layers": 4, "encoder_attention_heads": 6, "decoder_attention_heads": 6,
            "activation_function": "gelu",
        });
        let config: Config = parse(folder, &section(folder, "", defaults)?)?;
        let mut weights = Weights::read(folder, "model.")?;
        let mut assemble = || {
            let (encoder, decoder) = (Encoder::load(&config, &mut weights)?, Decoder::load(&config, &mut weights)?);
            Ok(Self { folder: folder.to_owned(), context: decoder.positions.dim(0)?, encoder, decoder })
        };
        assemble().map_err(|error| failed(folder, error))
    }

    /// Reads `tokens` from `position` on, and returns the logits after each.
    pub fn read(&mut self, tokens: &[u32], position: usize) -> Result<Vec<Vec<f32>>, Error> {
        self.decoder.read(tokens, position).map_err(|error| failed(&self.folder, error))
    }
}

impl LanguageModel for Whisper {
    type Error = Error;

    fn context(&self) -> usize {
        self.context
    }

    fn stop_tokens(&self) -> &[u32] {
        &[]
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Error> {
        Ok(self.read(tokens, position)?.pop().unwrap_or_default())
    }
}

impl SpeechModel for Whisper {
    fn listen(&mut self, samples: &[f32]) -> Result<(), Error> {
        let mut hear = || {
            let states = self.encoder.encode(samples)?;
            let layers = self.decoder.layers.iter();
            self.decoder.heard = layers.map(|layer| layer.listening.remember(&states)).collect::<Result<_>>()?;
            Ok(())
        };
        hear().map_err(|error| failed(&self.folder, error))
    }
}

struct Encoder {
    /// Each with its stride.
    convolutions: [(Linear, usize); 2],
    positions: Tensor,
    tower: Tower,
    norm: LayerNorm,
    bands: usize,
}

impl Encoder {
    fn load(config: &Config, weights: &mut Weights) -> Result<Self> {
        let mut convolution = |name| {
            let weight = weights.take_f32(&format!("encoder.{name}.weight"))?;
            weights.take_f32(&format!("encoder.{name}.bias")).map(|bias| Linear { weight, bias: Some(bias) })
        };
        let (first, second) = (convolution("conv1")?, convolution("conv2")?);
        let spec = config.spec(config.encoder_attention_heads, "self_attn_layer_norm");
        Ok(Self {
            bands: first.weight.dim(1)?,
            convolutions: [(first, 1), (second, 2)],
            positions: weights.take_f32("encoder.embed_positions.weight")?,
            tower: Tower::load(weights, "encoder.layers", "self_attn", config.encoder_layers, spec)?,
            norm: LayerNorm::load(weights, "encoder.layer_norm", EPSILON)?,
        })
    }

    fn encode(&self, samples: &[f32]) -> Result<Tensor> {
        let mut x = log_spectrogram(samples, self.bands, 2 * self.positions.dim(0)?)?.unsqueeze(0)?;
        for (Linear { weight, bias }, stride) in &self.convolutions {
            x = x.conv1d(weight, 1, *stride, 1, 1)?;
            x = bias.iter().try_fold(x, |x, bias| x.broadcast_add(&bias.unsqueeze(1)?))?.gelu_erf()?;
        }
        self.norm.apply(&self.tower.apply((x.squeeze(0)?.t()?.contiguous()? + &self.positions)?, None)?)
    }
}

struct Decoder {
    words: Tensor,
    positions: Tensor,
    layers: Vec<Layer>,
    norm: LayerNorm,
    head: Linear,
    /// The recording, as each layer attends to it.
    heard: Vec<KeyValues>,
}

struct Layer {
    reading: Attention,
    listening: Attention,
    mlp: Mlp,
    cache: Option<KeyValues>,
}

impl Decoder {
    fn load(config: &Config, weights: &mut Weights) -> Result<Self> {
        let [own, cross] = ["self_attn_layer_norm", "encoder_attn_layer_norm"]
            .map(|norm| config.spec(config.decoder_attention_heads, norm));
        let layer = |index| {
            let name = format!("decoder.layers.{index}");
            Ok(Layer {
                reading: Attention::load(weights, &name, "self_attn", own)?,
                listening: Attention::load(weights, &name, "encoder_attn", cross)?,
                mlp: Mlp::load(weights, &name, own)?,
                cache: None,
            })
        };
        let layers = (0..config.decoder_layers).map(layer).collect::<Result<_>>()?;
        let words = weights.take("decoder.embed_tokens.weight")?;
        Ok(Self {
            head: Linear { weight: weights.take("proj_out.weight").unwrap_or_else(|_| words.clone()), bias: None },
            words,
            positions: weights.take_f32("decoder.embed_positions.weight")?,
            layers,
            norm: LayerNorm::load(weights, "decoder.layer_norm", EPSILON)?,
            heard: Vec::new(),
        })
    }

    fn read(&mut self, tokens: &[u32], start: usize) -> Result<Vec<Vec<f32>>> {
        if self.heard.len() != self.layers.len() {
            candle_core::bail!("nothing has been encoded");
        }
        let mask = causal_mask(start..start + tokens.len(), None)?;
        let mut x = (lookup(&self.words, tokens)? + self.positions.narrow(0, start, tokens.len())?)?;
        for (layer, heard) in self.layers.iter_mut().zip(&self.heard) {
            let new = layer.reading.remember(&layer.reading.norm.apply(&x)?)?;
            let memory = extended(layer.cache.take(), start, new)?;
            x = layer.reading.add_to(&x, &memory, Some(&mask))?;
            x = layer.mlp.add_to(&layer.listening.add_to(&x, heard, None)?)?;
            layer.cache = Some(memory);
        }
        self.head.apply(&self.norm.apply(&x)?)?.to_vec2()
    }
}
