//! Gemma 3 and Gemma 4. Most layers see only a window of tokens, and each branch ends in a norm as it starts with one.
//!
//! Gemma 4 adds layers that reuse earlier keys and values, and a small embedding of each token for each layer.

mod settings;
mod vision;

use modelcut_manifests::export::WeightRole;

use self::settings::Gemma;
use super::Request;
use super::parts::{self, Decoder, Language, Place};
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::{Activation, Model, Norm, Op, Value};

pub fn gemma3(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (gemma, language) = Gemma::third(checkpoint)?;
    language.text_model(checkpoint, request, &gemma)
}

/// Text, and images if it has a tower for them. An audio tower is left out.
pub fn gemma4(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (gemma, language) = Gemma::fourth(checkpoint)?;
    language.vision_model(checkpoint, request, &gemma, |b| {
        let (x, image) = vision::tower(b, checkpoint, gemma.width)?;
        // The decoder scales up every row that it is given, as it must a word's.
        let x = b.scale(x, (gemma.width as f32).sqrt().recip());
        if let Some((name, shape @ [rows, width])) = gemma.per_layer_table(&language) {
            // In the layers' own embeddings, an image is a run of padding tokens.
            let padding = language.config.or("pad_token_id", 0usize)?.min(rows - 1);
            let row =
                b.tensors.take(&format!("{name}.weight"), &shape)?.read(padding * width..(padding + 1) * width)?;
            b.append(x, row);
        }
        Ok(image)
    })
}

impl Decoder for Gemma {
    /// The layers' embeddings travel beside the word's, so a runner needs to know nothing of them.
    fn extend_embedding(&self, b: &mut Builder, language: &Language, tokens: Value, words: Value) -> Result<Value> {
        let Some((name, shape)) = self.per_layer_table(language) else { return Ok(words) };
        let table = b.matrix(&name, WeightRole::Vocabulary, shape)?;
        let own = b.embed(tokens, table);
        Ok(b.concatenate(&[words, own]))
    }

    fn last_state(&self, b: &mut Builder, language: &Language, embedding: Value, place: Place) -> Result<Value> {
        let words = b.columns(embedding, 0, self.width);
        let mut x = b.scale(words, (self.width as f32).sqrt());
        let hints = self.per_layer_inputs(b, language, embedding, x)?;
        // The latest keys and values of a full layer and of a sliding one.
        let mut remembered = [None; 2];

        for (index, layer) in self.layers.iter().enumerate() {
            let name = |part: &str| language.name(&format!("layers.{index}.{part}"));
            let (heads, slot) = (layer.heads, &mut remembered[usize::from(layer.window.is_some())]);

            let normed = self.norm(b, &name("input_layernorm"), x, self.width, 1.0)?;
            let project = |b: &mut Builder, part: &str, count: usize| {
                b.linear(&name(&format!("self_attn.{part}_proj")), normed, count * heads.size, self.attention_bias)
            };
            let placed = |b: &mut Builder, part: &str, count: usize, factor: f32| -> Result<_> {
                let y = project(b, part, count)?;
                let y = self.norm(b, &name(&format!("self_attn.{part}_norm")), y, heads.size, factor)?;
                Ok(b.rope(y, place.positions, &layer.frequencies))
            };
            // Attention divides by the root of the head's size, where Gemma has a scale of its own.
            let q = placed(b, "q", heads.queries, self.score_scale * (heads.size as f32).sqrt())?;
            let [k, v] = match slot.filter(|_| layer.reuses_keys) {
                Some(earlier) => earlier,
                None => {
                    let (k, v) = (placed(b, "k", heads.keys, 1.0)?, project(b, "v", heads.keys)?);
                    *slot.insert([k, if self.is_fourth { b.plain_norm(v, heads.size, self.epsilon) } else { v }])
                }
            };
            let mixed = heads.attend(b, [q, k, v], place, layer.window);
            let update = b.linear(&name("self_attn.o_proj"), mixed, self.width, self.attention_bias)?;
            x = self.add_normed(b, &name("post_attention_layernorm"), x, update)?;

            let normed = self.norm(b, &name("pre_feedforward_layernorm"), x, self.width, 1.0)?;
            let names = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"].map(name);
            let linear = |b: &mut Builder, name: &str, x, width| b.linear(name, x, width, false);
            let update = parts::gated(b, names, (normed, layer.inner, self.activation), linear)?;
            x = self.add_normed(b, &name("post_feedforward_layernorm"), x, update)?;

            if let Some(&hint) = hints.get(index) {
                let gate = b.linear(&name("per_layer_input_gate"), x, self.per_layer_width, false)?;
                let gate = b.activate(gate, self.activation);
                let gated = b.apply(Op::Multiply, &[gate, hint]);
                let update = b.linear(&name("per_layer_projection"), gated, self.width, false)?;
                x = self.add_normed(b, &name("post_per_layer_input_norm"), x, update)?;
            }
            if self.is_fourth {
                x = b.apply(Op::Scale(b.tensors.vector(&name("layer_scalar"), 1)?), &[x]);
            }
            // The first checkpoints kept keys and values for the layers that never compute any.
            let is_spare = |tensor: &str| {
                layer.reuses_keys && ["self_attn.k_", "self_attn.v_"].iter().any(|part| tensor.contains(part))
            };
            b.tensors.check_all_taken(|tensor| tensor.starts_with(&name("")) && !is_spare(tensor))?;
        }
        b.tensors
            .check_all_taken(|tensor| tensor.starts_with(&language.name(&format!("layers.{}.", self.layers.len()))))?;

        let last = b.apply(Op::LastToken, &[x]);
        self.norm(b, &language.name("norm"), last, self.width, 1.0)
    }

    fn adjust_logits(&self, b: &mut Builder, _: &Language, logits: Value) -> Result<Value> {
        Ok(self.logit_cap.map_or(logits, |cap| {
            let scaled = b.scale(logits, cap.recip());
            let capped = b.activate(scaled, Activation::Tanh);
            b.scale(capped, cap)
        }))
    }
}

impl Gemma {
    fn per_layer_table(&self, language: &Language) -> Option<(String, [usize; 2])> {
        let shape = [self.vocabulary, self.layers.len() * self.per_layer_width];
        (self.per_layer_width > 0).then(|| (language.name("embed_tokens_per_layer"), shape))
    }

    /// For each layer, the token's own embedding there, mixed with a projection of `x`.
    fn per_layer_inputs(&self, b: &mut Builder, language: &Language, embedding: Value, x: Value) -> Result<Vec<Value>> {
        let (width, half) = (self.per_layer_width, std::f32::consts::FRAC_1_SQRT_2);
        if width == 0 {
            return Ok(Vec::new());
        }
        let projected =
            b.linear_parts(&language.name("per_layer_model_projection"), x, [self.layers.len(), width], false)?;
        let gain = b.tensors.vector(&language.name("per_layer_projection_norm.weight"), width)?;
        // Dividing by the root of the model's width before a norm only makes its epsilon count for more.
        let epsilon = self.epsilon * self.width as f32;
        let norm = Norm { centred: false, gain: gain.iter().map(|gain| gain * half).collect(), bias: None, epsilon };
        let mix = |(layer, projected): (usize, Value)| {
            let normed = b.apply(Op::Norm(norm.clone()), &[projected]);
            let own = b.columns(embedding, self.width + layer * width, width);
            let own = b.scale(own, half * (width as f32).sqrt());
            b.add(normed, own)
        };
        Ok(projected.into_iter().enumerate().map(mix).collect())
    }

    /// Gemma 3 stores each gain less one.
    fn norm(&self, b: &mut Builder, name: &str, x: Value, length: usize, factor: f32) -> Result<Value> {
        let stored = b.tensors.vector(&format!("{name}.weight"), length)?;
        let gain = stored.iter().map(|gain| factor * if self.is_fourth { *gain } else { gain + 1.0 }).collect();
        Ok(b.apply(Op::Norm(Norm { centred: false, gain, bias: None, epsilon: self.epsilon }), &[x]))
    }

    fn add_normed(&self, b: &mut Builder, name: &str, x: Value, update: Value) -> Result<Value> {
        let normed = self.norm(b, name, update, self.width, 1.0)?;
        Ok(b.add(x, normed))
    }
}
