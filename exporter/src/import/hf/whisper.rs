//! Whisper: `encode` from raw samples, and `decode` a token at a time.

use modelcut_manifests::export::{Interface, WeightRole};

use super::parts::{self, Names, Stack};
use super::{Builder, Checkpoint, Request};
use crate::error::Result;
use crate::ir::DType::{F32, I64};
use crate::ir::{Activation, Attention, AttentionMask, Edit, Model, Op, Port, Storage, Value, Weight};
use crate::math::Matrix;

const NAMES: Names = Names {
    attention: [
        "self_attn_layer_norm",
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.out_proj",
    ],
    biased: [true, false, true],
    feed_forward: ["final_layer_norm", "fc1", "fc2"],
};
const ENCODER_KEYS: [&str; 5] =
    ["d_model", "encoder_ffn_dim", "encoder_attention_heads", "encoder_layers", "activation_function"];
const DECODER_KEYS: [&str; 5] =
    ["d_model", "decoder_ffn_dim", "decoder_attention_heads", "decoder_layers", "activation_function"];

pub fn whisper(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (config, tensors) = (&checkpoint.config, &checkpoint.tensors);
    config.expect_class(&["ForConditionalGeneration"], "a model that transcribes")?;
    let [encoder, decoder] = [ENCODER_KEYS, DECODER_KEYS].map(|keys| Stack::read(config, keys, "gelu", 1e-5));
    let (encoder, decoder) = (encoder?, decoder?);
    let (width, vocabulary) = (encoder.width, config.size("vocab_size")?);
    let (frames, trained_positions) = (config.size("max_source_positions")?, config.size("max_target_positions")?);
    let context = checkpoint.length_within(request.max_tokens, trained_positions, trained_positions)?;
    checkpoint.check_vocabulary(vocabulary, None)?;

    let mut b = Builder::new(checkpoint);
    let extractor = checkpoint.preprocessor("feature_extractor")?;
    let (x, max_samples) = parts::log_mel(&mut b, &extractor, 2 * frames, config.size("num_mel_bins")?)?;
    let x = convolve(&mut b, "model.encoder.conv1", x, [2 * frames, 1], width)?;
    let x = convolve(&mut b, "model.encoder.conv2", x, [2 * frames, 2], width)?;
    let places = tensors.matrix("model.encoder.embed_positions.weight", &[frames, width])?;
    let x = b.add_table("model.encoder.embed_positions", x, places);
    let x = encoder.encode(&mut b, "model.encoder.layers", &NAMES, x)?;
    let x = b.layer_norm("model.encoder.layer_norm", x, encoder.epsilon)?;
    b.method("encode", x);

    let (tokens, start) = (b.token_input(Port::Tokens, 1), b.input(Port::Start, I64.of([1])));
    let encoded = b.input(Port::Rows, F32.of([1, frames, width]));
    let positions = b.apply(Op::Positions, &[tokens, start]);
    let table = b.matrix("model.decoder.embed_tokens", WeightRole::Vocabulary, [vocabulary, width])?;
    let places = tensors.matrix("model.decoder.embed_positions.weight", &[trained_positions, width])?;
    let mut x = b.embed_at([tokens, positions], table, "model.decoder.embed_positions", places.slice(0..context));
    let attention = Attention::new(decoder.heads, AttentionMask::Causal { context, window: None });
    for layer in 0..decoder.layers {
        let layer = format!("model.decoder.layers.{layer}");
        x = decoder.attend(&mut b, &layer, &NAMES, (&attention, Some(positions)), x)?;
        x = cross_attend(&mut b, &decoder, &format!("{layer}.encoder_attn"), x, encoded)?;
        x = decoder.feed_forward(&mut b, &layer, &NAMES, x)?;
    }
    tensors.check_all_taken(|name| name.starts_with("model.decoder.layers"))?;
    let normed = b.layer_norm("model.decoder.layer_norm", x, decoder.epsilon)?;
    let head = parts::output_projection(&mut b, config.or("tie_word_embeddings", true)?, "proj_out", table)?;
    let logits = b.project(normed, head, None);
    b.method("decode", logits);

    let start_token = config.optional("decoder_start_token_id")?.filter(|&id: &u32| (id as usize) < vocabulary);
    let interface = Interface::SpeechToText { max_samples, frames, width, context, vocabulary };
    Ok(Model { start_token, ..b.finish(interface) })
}

/// A convolution over three of `rows` rows, centred on every `stride`th, and its GELU.
fn convolve(b: &mut Builder, name: &str, x: Value, [rows, stride]: [usize; 2], width: usize) -> Result<Value> {
    let channels = b.width(x);
    let stored = b.tensors.matrix(&format!("{name}.weight"), &[width, channels, 3])?;
    let filters = Matrix::from_fn(width, 3 * channels, |row, i| stored.row(row)[i % channels * 3 + i / channels]);
    let bias = b.tensors.vector(&format!("{name}.bias"), width)?;
    let around = |centre: usize| vec![centre.checked_sub(1), Some(centre), (centre + 1 < rows).then_some(centre + 1)];
    let windows = b.gather(x, channels, &(0..rows).step_by(stride).map(around).collect::<Vec<_>>());
    let y = b.exact_linear(name, windows, filters, Some(bias));
    Ok(b.activate(y, Activation::Gelu))
}

/// Attention to the encoder's output, which `decode` is given anew with every token.
///
/// Projecting all of it to keys and values each time would cost 60 times the attention itself. So each head's query
/// goes backwards through the key projection, mixes the unprojected rows, and only that mixture is projected to a value.
fn cross_attend(b: &mut Builder, stack: &Stack, name: &str, x: Value, encoded: Value) -> Result<Value> {
    let Stack { width, heads, epsilon, .. } = *stack;
    let normed = b.layer_norm(&format!("{name}_layer_norm"), x, epsilon)?;
    let queries = b.linear(&format!("{name}.q_proj"), normed, width, true)?;
    let queries = b.apply(Op::SplitHeads(heads), &[queries]);

    let keys = b.tensors.take(&format!("{name}.k_proj.weight"), &[width, width])?;
    let mut backwards =
        Weight::new(&format!("{name}.k_proj"), WeightRole::Layer, Storage::Transposed(keys), [width; 2]);
    // Attention divides by the root of its head's size, which here is the whole width.
    backwards.edit(Edit::ScaleColumns(vec![(heads as f32).sqrt(); width]));
    let backwards = b.weights.add(backwards);
    let queries = b.project(queries, backwards, None);

    let mixed = b.apply(Op::Attention(Attention::new(1, AttentionMask::None)), &[queries, encoded, encoded]);
    let values = b.linear(&format!("{name}.v_proj"), mixed, width, true)?;
    let values = b.apply(Op::JoinHeads(heads), &[values]);
    let update = b.linear(&format!("{name}.out_proj"), values, width, true)?;
    Ok(b.add(x, update))
}
