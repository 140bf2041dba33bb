//! Whisper: an encoder of a spectrogram, and a decoder that attends to its own tokens and to that.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use modelcut_io::Error;
use serde::Deserialize;
use serde_json::json;

use super::config::{Fault, parse, section, within};
use super::language_model::SpeechModel;
use super::layers::{Activation, KeyValues, Linear, causal_mask, extended, lookup};
use super::mel::log_spectrogram;
use super::tower::{Attention, Names, Settings, Tower};
use super::weights::Weights;

const ENCODER: Names = Names {
    layers: "encoder.layers",
    attention: [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.out_proj",
        "self_attn_layer_norm",
    ],
    biases: [true, false, true],
    mlp: ["fc1", "fc2", "final_layer_norm"],
};
const DECODER: Names = Names { layers: "decoder.layers", ..ENCODER };
const CROSS_ATTENTION: [&str; 5] = [
    "encoder_attn.q_proj",
    "encoder_attn.k_proj",
    "encoder_attn.v_proj",
    "encoder_attn.out_proj",
    "encoder_attn_layer_norm",
];

#[derive(Deserialize)]
struct Config {
    encoder_layers: usize,
    decoder_layers: usize,
    encoder_attention_heads: NonZeroUsize,
    decoder_attention_heads: NonZeroUsize,
    activation_function: Activation,
}

pub struct Whisper {
    folder: PathBuf,
    /// Each with its stride.
    convolutions: [(Linear, usize); 2],
    frame_positions: Tensor,
    encoder: Tower,
    words: Tensor,
    positions: Tensor,
    decoder: Tower,
    /// For each layer of the decoder: its attention to the recording, the recording as that sees it, and its own cache.
    cross: Vec<(Attention, Option<KeyValues>, Option<KeyValues>)>,
    head: Linear,
    /// Starts as the length of the checkpoint's position table.
    pub context: usize,
}

impl Whisper {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        within(folder, || Self::assemble(folder, &mut Weights::read(folder, "model.")?))
    }

    fn assemble(folder: &Path, weights: &mut Weights) -> Result<Self, Fault> {
        let defaults = json!({
            "encoder_layers": 4, "decoder_layers": 4, "encoder_attention_heads": 6, "decoder_attention_heads": 6,
            "activation_function": "gelu",
        });
        let config: Config = parse(folder, &section(folder, "", defaults)?)?;
        let (hidden_act, layer_norm_eps) = (config.activation_function, 1e-5);
        let settings = |num_hidden_layers, num_attention_heads| Settings {
            num_hidden_layers,
            num_attention_heads,
            hidden_act,
            layer_norm_eps,
        };
        let of_encoder = settings(config.encoder_layers, config.encoder_attention_heads);
        let of_decoder = settings(config.decoder_layers, config.decoder_attention_heads);
        let names = Names { attention: CROSS_ATTENTION, ..DECODER };
        let cross = (0..config.decoder_layers)
            .map(|layer| Ok((Attention::load(weights, names, layer, of_decoder)?, None, None)));
        let cross = cross.collect::<Result<_, Fault>>()?;
        let (words, positions) =
            (weights.take("decoder.embed_tokens.weight")?, weights.take_f32("decoder.embed_positions.weight")?);
        Ok(Self {
            folder: folder.to_owned(),
            convolutions: [
                (Linear::load(weights, "encoder.conv1", true)?, 1),
                (Linear::load(weights, "encoder.conv2", true)?, 2),
            ],
            frame_positions: weights.take_f32("encoder.embed_positions.weight")?,
            encoder: Tower::load(weights, ENCODER, "encoder.layer_norm", of_encoder)?,
            decoder: Tower::load(weights, DECODER, "decoder.layer_norm", of_decoder)?,
            head: Linear::new(weights.take("proj_out.weight").unwrap_or_else(|_| words.clone()), None),
            context: positions.dim(0)?,
            words,
            positions,
            cross,
        })
    }

    /// Reads `tokens` from `start` on, and returns the logits after each.
    pub fn read(&mut self, tokens: &[u32], start: usize) -> Result<Vec<Vec<f32>>, Error> {
        within(&self.folder, || {
            let mask = causal_mask(start..start + tokens.len(), None)?;
            let mut x = (lookup(&self.words, tokens)? + self.positions.narrow(0, start, tokens.len())?)?;
            for ((attention, mlp), (cross, heard, cache)) in self.decoder.layers.iter().zip(&mut self.cross) {
                let heard = heard.as_ref().ok_or_else(|| candle_core::Error::msg("nothing has been encoded"))?;
                let memory = extended(cache.take(), start, attention.remember(&attention.norm.apply(&x)?)?)?;
                x = attention.add_to(&x, cache.insert(memory), Some(&mask))?;
                x = mlp.add_to(&cross.add_to(&x, heard, None)?)?;
            }
            Ok(self.head.apply(&self.decoder.norm.apply(&x)?)?.to_vec2()?)
        })
    }
}

impl SpeechModel for Whisper {
    type Error = Error;

    fn context(&self) -> usize {
        self.context
    }

    fn listen(&mut self, samples: &[f32]) -> Result<(), Error> {
        within(&self.folder, || {
            let (bands, frames) = (self.convolutions[0].0.weight.dim(1)?, 2 * self.frame_positions.dim(0)?);
            let mut x = log_spectrogram(samples, bands, frames)?.unsqueeze(0)?;
            for (Linear { weight, bias, .. }, stride) in &self.convolutions {
                x = x.conv1d(&weight.to_dtype(x.dtype())?, 1, *stride, 1, 1)?;
                x = bias.iter().try_fold(x, |x, bias| x.broadcast_add(&bias.unsqueeze(1)?))?.gelu_erf()?;
            }
            let states = self.encoder.apply((x.squeeze(0)?.t()?.contiguous()? + &self.frame_positions)?, None)?;
            for (cross, heard, _) in &mut self.cross {
                *heard = Some(cross.remember(&states)?);
            }
            Ok(())
        })
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Error> {
        Ok(self.read(tokens, position)?.pop().unwrap_or_default())
    }
}
