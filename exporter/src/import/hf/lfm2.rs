//! LFM2 and LFM2.5, in which most layers mix tokens by a short gated convolution, and their vision-language models.

use modelcut_manifests::export::ImageSize;
use serde_json::json;

use super::Request;
use super::parts::{self, Decoder, Heads, Language, Names, Patches, Place, Stack};
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::ir::{Activation, Attention, AttentionMask, Model, Op, TokenShift, Value};
use crate::math::{self, Matrix};

const LONGEST_CONVOLUTION: usize = 16;

struct Lfm2;

pub fn lfm2(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let outer = &checkpoint.config;
    let config = checkpoint.decoder_config()?.with_defaults(json!({ "rope_theta": 1e6, "num_key_value_heads": 8 }));
    config.expect("model_type", "lfm2")?;
    let language =
        Language::new(checkpoint, config, outer.or("tie_embedding", outer.or("tie_word_embeddings", true)?)?);
    language.vision_model(checkpoint, request, &Lfm2, |b| tower(b, checkpoint, language.config.size("hidden_size")?))
}

impl Decoder for Lfm2 {
    fn last_state(&self, b: &mut Builder, language: &Language, mut x: Value, place: Place) -> Result<Value> {
        let config = &language.config;
        let (width, inner, heads) = (b.width(x), feed_forward_width(config)?, Heads::read(config)?);
        let (frequencies, epsilon) =
            (parts::rope_frequencies(config, heads.size)?, config.positive("norm_eps", Some(1e-5))?);
        let attending: Option<Vec<usize>> = config.optional("full_attn_idxs")?;
        let usual = |layer| attending.as_ref().is_some_and(|attending| !attending.contains(&layer));

        for (layer, convolves) in parts::layer_types(config, "conv", usual)?.into_iter().enumerate() {
            let name = |part: &str| language.name(&format!("layers.{layer}.{part}"));

            let normed = b.rms_norm(&name("operator_norm"), x, width, epsilon)?;
            let update = if convolves {
                convolve(b, config, &name("conv"), normed, place)?
            } else {
                let mut placed = |part: &str, count: usize| -> Result<_> {
                    let y = b.linear(&name(&format!("{part}_proj")), normed, count * heads.size, false)?;
                    let y = b.rms_norm(&name(&format!("{part}_layernorm")), y, heads.size, epsilon)?;
                    Ok(b.rope(y, place.positions, &frequencies))
                };
                let (q, k) = (placed("self_attn.q", heads.queries)?, placed("self_attn.k", heads.keys)?);
                let v = b.linear(&name("self_attn.v_proj"), normed, heads.keys * heads.size, false)?;
                let mixed = heads.attend(b, [q, k, v], place, None);
                b.linear(&name("self_attn.out_proj"), mixed, width, false)?
            };
            x = b.add(x, update);

            let normed = b.rms_norm(&name("ffn_norm"), x, width, epsilon)?;
            let names = ["feed_forward.w1", "feed_forward.w3", "feed_forward.w2"].map(name);
            let update = parts::gated(b, names, (normed, inner, Activation::Silu), |b, name, x, width| {
                b.linear(name, x, width, false)
            })?;
            x = b.add(x, update);
        }
        b.tensors.check_all_taken(|name| name.starts_with(&language.name("layers.")))?;

        let last = b.apply(Op::LastToken, &[x]);
        b.rms_norm(&language.name("embedding_norm"), last, width, epsilon)
    }
}

fn feed_forward_width(config: &Config) -> Result<usize> {
    let stated =
        config.size(if config.raw("block_ff_dim").is_some() { "block_ff_dim" } else { "intermediate_size" })?;
    if !config.or("block_auto_adjust_ff_dim", true)? {
        return Ok(stated);
    }
    let scaled = (2 * stated / 3) as f64 * config.or("block_ffn_dim_multiplier", 1.0f64)?.clamp(0.01, 100.0);
    Ok((scaled as usize).max(1).next_multiple_of(config.size_or("block_multiple_of", 256)?))
}

fn convolve(b: &mut Builder, config: &Config, name: &str, x: Value, place: Place) -> Result<Value> {
    let (width, length, biased) = (b.width(x), config.size_or("conv_L_cache", 3)?, config.or("conv_bias", false)?);
    if length > LONGEST_CONVOLUTION {
        return Err(config.unsupported("conv_L_cache", &format!("at most {LONGEST_CONVOLUTION}")));
    }
    let thirds = b.linear_parts(&format!("{name}.in_proj"), x, [3, width], biased)?;
    let gated = b.apply(Op::Multiply, &[thirds[0], thirds[2]]);

    let taps = b.tensors.matrix(&format!("{name}.conv.weight"), &[width, 1, length])?;
    let tap = |steps: usize| Op::Scale(taps.iter_rows().map(|taps| taps[length - 1 - steps]).collect());
    let mut sum = b.apply(tap(0), &[gated]);
    for steps in 1..length {
        let earlier = b.apply(
            Op::TokenShift(TokenShift { steps, reach: length - 1, context: place.capacity() }),
            &[gated, place.positions],
        );
        let term = b.apply(tap(steps), &[earlier]);
        sum = b.add(sum, term);
    }
    if biased {
        let bias = Matrix::new(width, b.tensors.vector(&format!("{name}.conv.bias"), width)?);
        sum = b.add_table(&format!("{name}.conv.bias"), sum, bias);
    }
    let y = b.apply(Op::Multiply, &[thirds[1], sum]);
    b.linear(&format!("{name}.out_proj"), y, width, biased)
}

/// SigLIP 2 on one tile, and the projector to the decoder's `width`.
fn tower(b: &mut Builder, checkpoint: &Checkpoint, width: usize) -> Result<ImageSize> {
    let config = &checkpoint.config;
    let tile = checkpoint.preprocessor("image_processor")?.size_or("tile_size", 512)?;
    let vision = config.section("vision_config")?.with_defaults(json!({ "patch_size": 16, "num_patches": 256 }));
    vision.expect("model_type", "siglip2_vision_model")?;
    // transformers ignores it, and the code that these models were first published with does not.
    config.expect("vision_feature_layer", -1)?;
    let stack = Stack::read(&vision, Stack::KEYS, "gelu_pytorch_tanh", 1e-6)?;
    let patches = Patches::sized(checkpoint, &vision, [tile; 2], 255)?;
    let nested = b.tensors.has("model.vision_tower.vision_model.post_layernorm.weight");
    let name = |part: &str| format!("model.vision_tower.{}{part}", if nested { "vision_model." } else { "" });

    let trained = vision.size("num_patches")?.isqrt();
    let places = b.tensors.matrix(&name("embeddings.position_embedding.weight"), &[trained * trained, stack.width])?;
    let mut places = resized(&places, trained, patches.grid()[0]);
    places.add_to_rows(&b.tensors.vector(&name("embeddings.patch_embedding.bias"), stack.width)?);
    let x = patches.embed_by_pixel(b, &name("embeddings.patch_embedding"), places)?;
    let x = stack.build(
        b,
        &name("encoder.layers"),
        &Names::CLIP,
        (&Attention::new(stack.heads, AttentionMask::None), None),
        x,
    )?;
    let x = b.layer_norm(&name("post_layernorm"), x, stack.epsilon)?;

    let mut x = b.gather(x, stack.width, &patches.squares(config, "downsample_factor", 2)?);
    if config.or("projector_use_layernorm", true)? {
        x = b.layer_norm("model.multi_modal_projector.layer_norm", x, 1e-5)?;
    }
    let (inner, biased) = (config.size_or("projector_hidden_size", 2560)?, config.or("projector_bias", true)?);
    let x = b.linear("model.multi_modal_projector.linear_1", x, inner, biased)?;
    let x = b.activate(x, parts::activation(config, "projector_hidden_act", "gelu")?);
    b.linear("model.multi_modal_projector.linear_2", x, width, biased)?;
    b.tensors.check_all_taken(|name| name.starts_with("model.multi_modal_projector."))?;
    Ok(patches.image)
}

/// A square grid of rows at another size, by antialiased bilinear interpolation.
fn resized(grid: &Matrix, from: usize, to: usize) -> Matrix {
    let scale = from as f32 / to as f32;
    let mut shares = Matrix::from_fn(to, from, |new, old| {
        (1.0 - (old as f32 + 0.5 - (new as f32 + 0.5) * scale).abs() / scale.max(1.0)).max(0.0)
    });
    shares.update_rows(|_, row| {
        let total = math::sum(row, |share| share);
        row.iter_mut().for_each(|share| *share /= total);
    });
    let mut resized = Matrix::zeros(to * to, grid.columns());
    resized.update_rows(|new, row| {
        for (old, values) in grid.iter_rows().enumerate() {
            math::add_scaled(row, shares.row(new / to)[old / from] * shares.row(new % to)[old % from], values);
        }
    });
    resized
}
