//! LFM2 and LFM2.5, in which most layers mix tokens by a short gated convolution, and their vision-language models.

use modelcut_manifests::export::ImageSize;
use serde_json::json;

use super::llama::Llama;
use super::parts::{self, Language, Names, Patches, Stack};
use super::{Builder, Checkpoint, Config, Request};
use crate::error::Result;
use crate::ir::{Activation, Block, DecoderConfig, Mixer, Model, Value};
use crate::math::{self, Matrix};

const LONGEST_CONVOLUTION: usize = 16;

const LFM2: Llama = Llama {
    norms: ["operator_norm", "ffn_norm", "embedding_norm"],
    head_norms: Some("layernorm"),
    output: "self_attn.out_proj",
    feed_forward: ["feed_forward.w1", "feed_forward.w3", "feed_forward.w2"],
    ..Llama::PLAIN
};

pub fn lfm2(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let outer = &checkpoint.config;
    let config = checkpoint.decoder_config()?.with_defaults(json!({ "rope_theta": 1e6, "num_key_value_heads": 8 }));
    config.expect("model_type", "lfm2")?;
    let (inner, heads) = (feed_forward_width(&config)?, parts::read_heads(&config)?);
    let (taps, biased) = (config.size_or("conv_L_cache", 3)?, config.or("conv_bias", false)?);
    if taps > LONGEST_CONVOLUTION {
        return Err(config.unsupported("conv_L_cache", &format!("at most {LONGEST_CONVOLUTION}")));
    }
    let attending: Option<Vec<usize>> = config.optional("full_attn_idxs")?;
    let usual = |layer| attending.as_ref().is_some_and(|attending| !attending.contains(&layer));
    let mixer = |convolves| if convolves { Mixer::Convolution { taps, biased } } else { Mixer::FULL_ATTENTION };
    let rope = parts::read_rope(&config, heads.size)?;
    let block = |convolves| Block { mixer: mixer(convolves), heads, rope: rope.clone(), inner };
    let blocks = parts::layer_types(&config, Some("conv"), usual)?.into_iter().map(block).collect();
    let layers = (blocks, Activation::Silu, config.positive("norm_eps", Some(1e-5))?);
    let tied = outer.or("tie_embedding", outer.or("tie_word_embeddings", true)?)?;
    Language::read((checkpoint, request), &config, layers, tied)?.vision_model(&LFM2, tower)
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

/// SigLIP 2 on one tile, and the projector to the decoder's width.
fn tower(b: &mut Builder, decoder: &DecoderConfig) -> Result<(Value, ImageSize)> {
    let (config, processor) = (&b.checkpoint.config, b.checkpoint.preprocessor("image_processor")?);
    let vision = config.section("vision_config")?.with_defaults(json!({ "patch_size": 16, "num_patches": 256 }));
    vision.expect("model_type", "siglip2_vision_model")?;
    // transformers ignores it, and the code that these models were first published with does not.
    config.expect("vision_feature_layer", -1)?;
    let stack = Stack::read(&vision, Stack::KEYS, "gelu_pytorch_tanh", 1e-6)?;
    let patches = Patches::sized(&processor, &vision, [processor.size_or("tile_size", 512)?; 2], 255)?;
    let nested = b.tensors.has("model.vision_tower.vision_model.post_layernorm.weight");
    let name = |part: &str| format!("model.vision_tower.{}{part}", if nested { "vision_model." } else { "" });

    let trained = vision.size("num_patches")?.isqrt();
    let places = b.tensors.matrix(&name("embeddings.position_embedding.weight"), &[trained * trained, stack.width])?;
    let mut places = resized(&places, trained, patches.grid()[0]);
    places.add_to_rows(&b.tensors.vector(&name("embeddings.patch_embedding.bias"), stack.width)?);
    let x = patches.embed_by_pixel(b, &name("embeddings.patch_embedding"), places)?;
    let x = stack.encode(b, &name("encoder.layers"), &Names::CLIP, x)?;
    let x = b.layer_norm(&name("post_layernorm"), x, stack.epsilon)?;

    let mut x = b.gather(x, stack.width, &patches.squares(config, "downsample_factor", 2)?);
    if config.or("projector_use_layernorm", true)? {
        x = b.layer_norm("model.multi_modal_projector.layer_norm", x, 1e-5)?;
    }
    let (inner, biased) = (config.size_or("projector_hidden_size", 2560)?, config.or("projector_bias", true)?);
    let x = b.linear("model.multi_modal_projector.linear_1", x, inner, biased)?;
    let x = b.activate(x, config.activation("projector_hidden_act", "gelu")?);
    let x = b.linear("model.multi_modal_projector.linear_2", x, decoder.width, biased)?;
    b.tensors.check_all_taken(|name| name.starts_with("model.multi_modal_projector."))?;
    Ok((x, patches.image))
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
