//! Gemma 3 and Gemma 4. Most layers see only a window of tokens, and each branch ends in a norm as it starts with one.
//!
//! Gemma 4 adds layers that reuse earlier keys and values, and a small embedding of each token for each layer.

mod settings;
mod vision;

use modelcut_manifests::export::WeightRole;

use self::settings::Gemma;
use super::parts::{self, Decoder, KvCache};
use super::{Builder, Checkpoint, Request};
use crate::error::Result;
use crate::ir::{DecoderConfig, Mixer, Model, Norm, Op, Value};

pub fn gemma3(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (gemma, language) = Gemma::third(checkpoint, request)?;
    language.text_model(&gemma)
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
    /// The layers' embeddings travel beside the word's, so a runner needs to know nothing of them.
    fn extend_embedding(&self, b: &mut Builder, decoder: &DecoderConfig, tokens: Value, words: Value) -> Result<Value> {
        let Some((name, shape)) = self.per_layer_table(decoder) else { return Ok(words) };
        let table = b.matrix(&name, WeightRole::Vocabulary, shape)?;
        b.weights[table].is_per_layer = true;
        let own = b.embed(tokens, table);
        Ok(b.concatenate(&[words, own]))
    }

    fn last_state(&self, b: &mut Builder, decoder: &DecoderConfig, embedding: Value, cache: KvCache) -> Result<Value> {
        let &DecoderConfig { width, epsilon, .. } = decoder;
        let norm = |b: &mut Builder, name: &str, x, length, factor: f32| -> Result<_> {
            let stored = b.tensors.vector(&format!("{name}.weight"), length)?;
            // Gemma 3 stores each gain less one.
            let gain = stored.iter().map(|gain| factor * if self.is_fourth { *gain } else { gain + 1.0 }).collect();
            Ok(b.norm(name, x, Norm { centred: false, gain, bias: None, epsilon }))
        };
        let add_normed =
            |b: &mut Builder, name: &str, x, update| norm(b, name, update, width, 1.0).map(|it| b.add(x, it));
        let words = b.columns(embedding, 0, width);
        let mut x = b.scale(words, (width as f32).sqrt());
        let per_layer = self.per_layer_inputs(b, decoder, [embedding, x])?;
        // The latest keys and values of a full layer and of a sliding one.
        let mut remembered = [None; 2];

        for (index, layer) in decoder.blocks.iter().enumerate() {
            let name = |part: &str| decoder.name(&format!("layers.{index}.{part}"));
            let (heads, slot) = (layer.heads, &mut remembered[usize::from(layer.mixer.window().is_some())]);
            let reuses = matches!(layer.mixer, Mixer::Attention { reuses: true, .. });

            let normed = norm(b, &name("input_layernorm"), x, width, 1.0)?;
            let project = |b: &mut Builder, part: &str, count: usize| {
                b.linear(&name(&format!("self_attn.{part}_proj")), normed, count * heads.size, self.attention_bias)
            };
            let placed = |b: &mut Builder, part: &str, count: usize, factor: f32| -> Result<_> {
                let y = project(b, part, count)?;
                let y = norm(b, &name(&format!("self_attn.{part}_norm")), y, heads.size, factor)?;
                Ok(b.rope(y, cache.positions, &layer.rope.frequencies))
            };
            // Attention divides by the root of the head's size, where Gemma has a scale of its own.
            let q = placed(b, "q", heads.queries, self.score_scale * (heads.size as f32).sqrt())?;
            let [k, v] = match slot.filter(|_| reuses) {
                Some(earlier) => earlier,
                None => {
                    let (k, v) = (placed(b, "k", heads.keys, 1.0)?, project(b, "v", heads.keys)?);
                    *slot.insert([k, if self.is_fourth { b.plain_norm(v, heads.size, epsilon) } else { v }])
                }
            };
            let mixed = cache.attend(b, layer, [q, k, v]);
            let update = b.linear(&name("self_attn.o_proj"), mixed, width, self.attention_bias)?;
            x = add_normed(b, &name("post_attention_layernorm"), x, update)?;

            let normed = norm(b, &name("pre_feedforward_layernorm"), x, width, 1.0)?;
            let names = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"].map(name);
            let linear = |b: &mut Builder, name: &str, x, width| b.linear(name, x, width, false);
            let update = parts::gated(b, names, (normed, layer.inner, decoder.activation), linear)?;
            x = add_normed(b, &name("post_feedforward_layernorm"), x, update)?;

            if let Some(&own) = per_layer.get(index) {
                let gate = b.linear(&name("per_layer_input_gate"), x, self.per_layer_width, false)?;
                let gate = b.activate(gate, decoder.activation);
                let gated = b.apply(Op::Multiply, &[gate, own]);
                let update = b.linear(&name("per_layer_projection"), gated, width, false)?;
                x = add_normed(b, &name("post_per_layer_input_norm"), x, update)?;
            }
            if self.is_fourth {
                x = b.apply(Op::Scale(b.tensors.vector(&name("layer_scalar"), 1)?), &[x]);
            }
            // The first checkpoints kept keys and values for the layers that never compute any.
            let is_spare = |it: &str| reuses && (it.contains("self_attn.k_") || it.contains("self_attn.v_"));
            b.tensors.check_all_taken(|tensor| tensor.starts_with(&name("")) && !is_spare(tensor))?;
        }
        let next = decoder.name(&format!("layers.{}.", decoder.blocks.len()));
        b.tensors.check_all_taken(|tensor| tensor.starts_with(&next))?;

        let last = b.apply(Op::LastToken, &[x]);
        norm(b, &decoder.name("norm"), last, width, 1.0)
    }
}

impl Gemma {
    fn per_layer_table(&self, decoder: &DecoderConfig) -> Option<(String, [usize; 2])> {
        let shape = [decoder.vocabulary, decoder.blocks.len() * self.per_layer_width];
        (self.per_layer_width > 0).then(|| (decoder.name("embed_tokens_per_layer"), shape))
    }

    /// For each layer, the token's own embedding there, mixed with a projection of `x`.
    fn per_layer_inputs(&self, b: &mut Builder, decoder: &DecoderConfig, inputs: [Value; 2]) -> Result<Vec<Value>> {
        let ([embedding, x], width, half) = (inputs, self.per_layer_width, std::f32::consts::FRAC_1_SQRT_2);
        if width == 0 {
            return Ok(Vec::new());
        }
        let projected =
            b.linear_parts(&decoder.name("per_layer_model_projection"), x, &vec![width; decoder.blocks.len()], false)?;
        let gain = b.tensors.vector(&decoder.name("per_layer_projection_norm.weight"), width)?;
        // Dividing by the root of the model's width before a norm only makes its epsilon count for more.
        let epsilon = decoder.epsilon * decoder.width as f32;
        let norm = Norm { centred: false, gain: gain.iter().map(|gain| gain * half).collect(), bias: None, epsilon };
        let mix = |(layer, projected): (usize, Value)| {
            let normed = b.apply(Op::Norm(norm.clone()), &[projected]);
            let own = b.columns(embedding, decoder.width + layer * width, width);
            let own = b.scale(own, half * (width as f32).sqrt());
            b.add(normed, own)
        };
        Ok(projected.into_iter().enumerate().map(mix).collect())
    }
}
