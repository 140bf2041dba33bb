//! The parts of a layer, which each generation puts together in its own way.

use std::f32::consts::FRAC_1_SQRT_2;

use modelcut_manifests::export::WeightRole;

use super::settings::Gemma;
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::parts::{self, KvCache};
use crate::ir::{DecoderConfig, Norm, Op, Storage, Value, Weight};

/// The layers' embeddings travel beside the word's, so a runner needs to know nothing of them.
pub fn embed(gemma: &Gemma, b: &mut Builder, decoder: &DecoderConfig, [tokens, words]: [Value; 2]) -> Result<Value> {
    let Some((name, shape @ [_, width])) = gemma.per_layer_table(decoder) else { return Ok(words) };
    let storage = Storage::Extended(b.tensors.take(&format!("{name}.weight"), &shape)?);
    let table = b.weights.add(Weight::new(&name, WeightRole::Vocabulary, storage, [decoder.vocabulary, width]));
    b.weights[table].is_per_layer = true;
    let own = b.embed(tokens, table);
    Ok(b.concatenate(&[words, own]))
}

/// What the layers have in common. Each method takes a layer's number.
pub struct Layers<'a> {
    gemma: &'a Gemma,
    decoder: &'a DecoderConfig,
    cache: KvCache,
    /// Each layer's own input, if they have any.
    per_layer: Vec<Value>,
    /// The latest keys and values of a full layer and of a sliding one.
    remembered: [Option<[Value; 2]>; 2],
}

impl<'a> Layers<'a> {
    /// Also gives what the first layer reads.
    pub fn begin(
        (gemma, decoder): (&'a Gemma, &'a DecoderConfig),
        b: &mut Builder,
        embedding: Value,
        cache: KvCache,
    ) -> Result<(Self, Value)> {
        let words = b.columns(embedding, 0, decoder.width);
        let x = b.scale(words, (decoder.width as f32).sqrt());
        let per_layer = per_layer_inputs(b, decoder, gemma.per_layer_width, [embedding, x])?;
        Ok((Self { gemma, decoder, cache, per_layer, remembered: [None; 2] }, x))
    }

    pub fn name(&self, layer: usize, part: &str) -> String {
        self.decoder.name(&format!("layers.{layer}.{part}"))
    }

    pub fn norm(&self, b: &mut Builder, layer: usize, part: &str, x: Value) -> Result<Value> {
        self.scaled_norm(b, &self.name(layer, part), x, self.decoder.width, 1.0)
    }

    /// In runs of `length`, and times `factor`.
    pub fn scaled_norm(&self, b: &mut Builder, name: &str, x: Value, length: usize, factor: f32) -> Result<Value> {
        let stored = b.tensors.vector(&format!("{name}.weight"), length)?;
        // Gemma 3 stores each gain less one.
        let gain = stored.iter().map(|gain| factor * if self.gemma.is_third { gain + 1.0 } else { *gain }).collect();
        Ok(b.norm(name, x, Norm { centred: false, gain, bias: None, epsilon: self.decoder.epsilon }))
    }

    /// `x`, plus what attention makes of its `normed` form.
    pub fn attend(&mut self, b: &mut Builder, layer: usize, x: Value, normed: Value) -> Result<Value> {
        let Self { gemma, decoder, cache, .. } = *self;
        let block = &decoder.blocks[layer];
        let (heads, kind) = (block.heads, usize::from(block.mixer.window().is_some()));
        let project = |b: &mut Builder, part: &str, count: usize| {
            let name = self.name(layer, &format!("self_attn.{part}_proj"));
            b.linear(&name, normed, count * heads.size, gemma.attention_bias)
        };
        let placed = |b: &mut Builder, part: &str, count: usize, factor: f32| -> Result<_> {
            let y = project(b, part, count)?;
            let y = self.scaled_norm(b, &self.name(layer, &format!("self_attn.{part}_norm")), y, heads.size, factor)?;
            Ok(b.rope(y, cache.positions, &block.rope.frequencies))
        };
        // Attention divides by the root of the head's size, where Gemma has a scale of its own.
        let q = placed(b, "q", heads.queries, gemma.score_scale * (heads.size as f32).sqrt())?;
        let [k, v] = match self.remembered[kind].filter(|_| block.mixer.reuses()) {
            Some(earlier) => earlier,
            None => {
                let (k, v) = (placed(b, "k", heads.keys, 1.0)?, project(b, "v", heads.keys)?);
                [k, if gemma.is_third { v } else { b.plain_norm(v, heads.size, decoder.epsilon) }]
            }
        };
        self.remembered[kind] = Some([k, v]);
        let mixed = cache.attend(b, block, [q, k, v]);
        let update = b.linear(&self.name(layer, "self_attn.o_proj"), mixed, decoder.width, gemma.attention_bias)?;
        self.norm(b, layer, "post_attention_layernorm", update).map(|update| b.add(x, update))
    }

    /// `x`, plus what the feed-forward layers make of it. The gate's activation reads what `sieve` leaves.
    pub fn feed_forward(
        &self,
        b: &mut Builder,
        layer: usize,
        x: Value,
        sieve: impl Fn(&mut Builder, Value) -> Value,
    ) -> Result<Value> {
        let normed = self.norm(b, layer, "pre_feedforward_layernorm", x)?;
        let names = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"].map(|part| self.name(layer, part));
        let linear = |b: &mut Builder, name: &str, x, width| {
            b.linear(name, x, width, false).map(|y| if name == names[0] { sieve(b, y) } else { y })
        };
        let block = (normed, self.decoder.blocks[layer].inner, self.decoder.activation);
        let update = parts::gated(b, names.clone(), block, linear)?;
        self.norm(b, layer, "post_feedforward_layernorm", update).map(|update| b.add(x, update))
    }

    /// What the layer's own input adds, through a gate that reads `x`.
    pub fn own_update(&self, b: &mut Builder, layer: usize, x: Value) -> Result<Option<Value>> {
        let Some(&own) = self.per_layer.get(layer) else { return Ok(None) };
        let gate = b.linear(&self.name(layer, "per_layer_input_gate"), x, b.width(own), false)?;
        let gate = b.activate(gate, self.decoder.activation);
        let gated = b.multiply(gate, own);
        let update = b.linear(&self.name(layer, "per_layer_projection"), gated, self.decoder.width, false)?;
        self.norm(b, layer, "post_per_layer_input_norm", update).map(Some)
    }

    /// The last token's normalized state, once every layer is built.
    pub fn end(self, b: &mut Builder, x: Value) -> Result<Value> {
        let DecoderConfig { blocks, width, .. } = self.decoder;
        // Up to the first layer that the configuration lacks.
        for layer in 0..=blocks.len() {
            let (prefix, reuses) = (self.name(layer, ""), blocks.get(layer).is_some_and(|it| it.mixer.reuses()));
            // The first checkpoints kept keys and values for the layers that never compute any.
            let is_spare = |it: &str| reuses && (it.contains("self_attn.k_") || it.contains("self_attn.v_"));
            b.tensors.check_all_taken(|tensor| tensor.starts_with(&prefix) && !is_spare(tensor))?;
        }
        let last = b.apply(Op::LastToken, &[x]);
        self.scaled_norm(b, &self.decoder.name("norm"), last, *width, 1.0)
    }
}

/// For each layer, the token's own embedding there, which is so wide, mixed with a projection of `x`.
fn per_layer_inputs(b: &mut Builder, decoder: &DecoderConfig, width: usize, inputs: [Value; 2]) -> Result<Vec<Value>> {
    let ([embedding, x], half) = (inputs, FRAC_1_SQRT_2);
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
