//! Gemma 3n, which keeps several streams for each token (AltUp).
//!
//! A layer predicts each stream as a mix of them all, computes one, and corrects them all by how far off that one was.

use std::f32::consts::FRAC_1_SQRT_2;

use modelcut_manifests::export::WeightRole;

use super::layers::{self, Layers};
use super::settings::Gemma;
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::parts::{Decoder, KvCache};
use crate::ir::{Activation, DecoderConfig, Op, Streams, Value, Weight, WeightId};
use crate::math::Matrix;

/// A projection with a smaller mean square is not scaled all the way up.
const LEAST_MEAN_SQUARE: f32 = 1e-5;
/// Lost beside that, and yet it keeps a row of zeros finite.
const EPSILON: f32 = 1e-12;

pub struct Gemma3n(pub Gemma, pub Streams);

impl Decoder for Gemma3n {
    fn extend_embedding(&self, b: &mut Builder, decoder: &DecoderConfig, tokens: Value, words: Value) -> Result<Value> {
        layers::embed(&self.0, b, decoder, [tokens, words])
    }

    fn last_state(&self, b: &mut Builder, decoder: &DecoderConfig, embedding: Value, cache: KvCache) -> Result<Value> {
        let (mut layers, x) = Layers::begin((&self.0, decoder), b, embedding, cache)?;
        let mut streams = projected(b, &decoder.name("altup_projections"), vec![x; self.1.count])?;
        for layer in 0..decoder.blocks.len() {
            streams = self.layer(b, &mut layers, layer, &streams)?;
        }
        let streams = projected(b, &decoder.name("altup_unembed_projections"), streams)?;
        let total = sum(b, &streams);
        let mean = b.scale(total, (streams.len() as f32).recip());
        layers.end(b, mean)
    }
}

impl Gemma3n {
    fn layer(&self, b: &mut Builder, layers: &mut Layers, layer: usize, streams: &[Value]) -> Result<Vec<Value>> {
        let (&Streams { count, active, scales_output, .. }, width) = (&self.1, b.width(streams[0]));
        let name = layers.name(layer, "altup.modality_router");
        let router =
            b.weights.add(Weight::auxiliary(&name, b.tensors.matrix(&format!("{name}.weight"), &[count, width])?));

        // Each stream keeps itself, besides its share of each.
        let prediction = Routing::of(b, (layers, layer), router, streams[active], ("prediction_coefs", count * count))?;
        let predict = |to: usize| {
            let term = |(from, &stream)| prediction.weigh(b, stream, to * count + from, f32::from(from == to));
            let terms = Vec::from_iter(streams.iter().enumerate().map(term));
            sum(b, &terms)
        };
        let predicted = Vec::from_iter((0..count).map(predict));
        let computed = self.compute(b, layers, layer, predicted[active])?;

        let correction = Routing::of(b, (layers, layer), router, computed, ("correction_coefs", count))?;
        let negated = b.scale(predicted[active], -1.0);
        let miss = b.add(computed, negated);
        let correct = |(index, stream)| {
            let change = correction.weigh(b, miss, index, 1.0);
            b.add(stream, change)
        };
        let mut streams = Vec::from_iter(predicted.into_iter().enumerate().map(correct));

        // The checkpoint has these factors whether or not they are used.
        let factors = b.tensors.vector(&layers.name(layer, "altup.correct_output_scale"), width)?;
        let gate = if scales_output { b.apply(Op::Scale(factors), &[streams[active]]) } else { streams[active] };
        if let Some(update) = layers.own_update(b, layer, gate)? {
            streams[1..].iter_mut().for_each(|stream| *stream = b.add(*stream, update));
        }
        Ok(streams)
    }

    /// An ordinary layer, with a path of low rank beside its attention (LAuReL).
    fn compute(&self, b: &mut Builder, layers: &mut Layers, layer: usize, x: Value) -> Result<Value> {
        let normed = layers.norm(b, layer, "input_layernorm", x)?;
        let attended = layers.attend(b, layer, x, normed)?;
        let narrow = b.linear(&layers.name(layer, "laurel.linear_left"), normed, self.1.laurel_rank, false)?;
        let wide = b.linear(&layers.name(layer, "laurel.linear_right"), narrow, b.width(x), false)?;
        let update = layers.norm(b, layer, "laurel.post_laurel_norm", wide)?;
        let total = sum(b, &[attended, normed, update]);
        let x = b.scale(total, FRAC_1_SQRT_2);
        layers.feed_forward(b, layer, x, |b, gate| self.1.cutoffs[layer].map_or(gate, |it| excess(b, gate, it)))
    }
}

/// A few numbers for each token, of which the coefficients that weigh its streams are linear functions.
struct Routing {
    modalities: Value,
    name: String,
    /// A row for each coefficient.
    functions: Matrix,
}

impl Routing {
    fn of(
        b: &mut Builder,
        (layers, layer): (&Layers, usize),
        router: WeightId,
        x: Value,
        (part, coefficients): (&str, usize),
    ) -> Result<Self> {
        let (name, width) = (layers.name(layer, &format!("altup.{part}")), b.width(x));
        let normed =
            layers.scaled_norm(b, &layers.name(layer, "altup.router_norm"), x, width, (width as f32).recip())?;
        let routed = b.project(normed, router, None);
        let functions = b.tensors.matrix(&format!("{name}.weight"), &[coefficients, b.width(routed)])?;
        Ok(Self { modalities: b.activate(routed, Activation::Tanh), name, functions })
    }

    /// `x`, times this coefficient plus `offset`. Each is a layer of its own, since no delegate takes `Columns`.
    fn weigh(&self, b: &mut Builder, x: Value, index: usize, offset: f32) -> Value {
        let (name, function) = (format!("{}.{index}", self.name), self.functions.slice(index..index + 1));
        let coefficient = b.exact_linear(&name, self.modalities, function, (offset != 0.0).then(|| vec![offset]));
        b.multiply(x, coefficient)
    }
}

/// Every stream but the first goes through one of the layers `name`, and is brought to the first's magnitude.
fn projected(b: &mut Builder, name: &str, mut streams: Vec<Value>) -> Result<Vec<Value>> {
    let (shape, wanted) = ([b.width(streams[0]); 2], magnitude(b, streams[0]));
    for (index, stream) in streams[1..].iter_mut().enumerate() {
        // Under one name they get one precision, which a runtime that stacks them needs.
        let tensor = b.tensors.take(&format!("{name}.{index}.weight"), &shape)?;
        let weight = b.weights.add(Weight::stored(name, WeightRole::Layer, tensor, shape));
        let y = b.project(*stream, weight, None);
        let own = magnitude(b, y);
        let share = b.scale(own, LEAST_MEAN_SQUARE.sqrt().recip());
        let share = b.apply(Op::Clamp { low: 0.0, high: 1.0 }, &[share]);
        let (unit, factor) = (b.plain_norm(y, shape[0], EPSILON), b.multiply(wanted, share));
        *stream = b.multiply(unit, factor);
    }
    b.tensors.check_all_taken(|tensor| tensor.starts_with(name))?;
    Ok(streams)
}

/// How far each element lies beyond so many `deviations` above its row's mean. For most that is zero.
fn excess(b: &mut Builder, x: Value, deviations: f32) -> Value {
    let negated_mean = mean(b, x, -1.0);
    let centred = b.add(x, negated_mean);
    let deviation = magnitude(b, centred);
    let negated_cutoff = b.scale(deviation, -deviations);
    let beyond = b.add(centred, negated_cutoff);
    b.activate(beyond, Activation::Relu)
}

/// Each row's root mean square.
fn magnitude(b: &mut Builder, x: Value) -> Value {
    let squares = b.multiply(x, x);
    let mean = mean(b, squares, 1.0);
    b.apply(Op::Sqrt, &[mean])
}

/// Each row's, times `factor`.
fn mean(b: &mut Builder, x: Value, factor: f32) -> Value {
    let (name, width) = (format!("{}.mean", b.graph[x].name), b.width(x));
    b.exact_linear(&name, x, Matrix::new(width, vec![factor / width as f32; width]), None)
}

fn sum(b: &mut Builder, terms: &[Value]) -> Value {
    terms[1..].iter().fold(terms[0], |sum, &term| b.add(sum, term))
}
