//! Gemma 4's image tower, at the square size that its processor would choose.

use modelcut_manifests::export::ImageSize;
use serde_json::json;

use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::parts::{self, Patches};
use crate::ir::{Attention, AttentionMask, Op, Value};
use crate::math::Matrix;

const TOWER: &str = "model.vision_tower";

/// From the image to its tokens, each of `text_width`.
pub fn tower(b: &mut Builder, text_width: usize) -> Result<(Value, ImageSize)> {
    let config = b.checkpoint.config.section("vision_config")?.with_defaults(json!({
        "patch_size": 16, "pooling_kernel_size": 3, "position_embedding_size": 10_240, "head_dim": 64,
    }));
    let (width, inner, heads) =
        (config.size("hidden_size")?, config.size("intermediate_size")?, parts::read_heads(&config)?);
    let activation = config.activation("hidden_activation", "gelu_pytorch_tanh")?;
    let (epsilon, clipped) = (config.positive("rms_norm_eps", Some(1e-6))?, config.or("use_clipped_linears", false)?);
    config.expect("num_key_value_heads", heads.queries)?;
    let rope = config.section("rope_parameters")?;
    if !["axial", "default"].contains(&rope.or("rope_type", "axial".to_owned())?.as_str()) {
        return Err(rope.unsupported("rope_type", "axial"));
    }
    let frequencies = parts::plain_frequencies(&config, rope.positive("rope_theta", Some(100.0))?, heads.size / 2)?;

    let processor = b.checkpoint.preprocessor("image_processor")?.with_defaults(json!({ "do_normalize": false }));
    let across = processor.size_or("max_soft_tokens", 280)?.isqrt() * config.size("pooling_kernel_size")?;
    let side = across.saturating_mul(config.size("patch_size")?);
    let patches = Patches::sized(&processor, &config, [side; 2], 255)?.rescaled(2.0, -1.0);
    let trained = config.size("position_embedding_size")?;
    let axes = b.tensors.take(&format!("{TOWER}.patch_embedder.position_embedding_table"), &[2, trained, width])?;
    if across > trained {
        return Err(config.invalid("position_embedding_size", "is too small for the processor's `max_soft_tokens`"));
    }
    let [by_column, by_row] = [0, trained].map(|first| axes.read(first * width..(first + across) * width));
    let (by_column, by_row) = (Matrix::new(width, by_column?), Matrix::new(width, by_row?));
    let places =
        Matrix::from_fn(across * across, width, |n, i| by_column.row(n % across)[i] + by_row.row(n / across)[i]);
    let mut x = patches.embed_by_pixel(b, &format!("{TOWER}.patch_embedder.input_proj"), places)?;

    let mut axis = |of: fn(u32, u32) -> u32| {
        let indices = (0..(across * across) as u32).map(|patch| of(patch, across as u32)).collect();
        b.apply(Op::Indices(indices), &[])
    };
    let axes = [axis(|patch, across| patch % across), axis(|patch, across| patch / across)];
    let linear = |b: &mut Builder, name: &str, x, width| clipped_linear(b, name, x, width, clipped);
    for layer in 0..config.size("num_hidden_layers")? {
        let name = |part: &str| format!("{TOWER}.encoder.layers.{layer}.{part}");
        let add_normed = |b: &mut Builder, norm, x, y| b.rms_norm(&name(norm), y, width, epsilon).map(|y| b.add(x, y));

        let normed = b.rms_norm(&name("input_layernorm"), x, width, epsilon)?;
        let mut placed = |part: &str, factor: f32| -> Result<_> {
            let y = linear(b, &name(&format!("self_attn.{part}_proj")), normed, heads.queries * heads.size)?;
            let y = b.rms_norm(&name(&format!("self_attn.{part}_norm")), y, heads.size, epsilon)?;
            Ok(turn_by_axes(b, y, axes, &frequencies, factor))
        };
        // Gemma does not divide scores by the root of the head's size.
        let (q, k) = (placed("q", (heads.size as f32).sqrt())?, placed("k", 1.0)?);
        let v = linear(b, &name("self_attn.v_proj"), normed, heads.queries * heads.size)?;
        let v = b.plain_norm(v, heads.size, epsilon);
        let mixed = b.apply(Op::Attention(Attention::new(heads.queries, AttentionMask::None)), &[q, k, v]);
        let update = linear(b, &name("self_attn.o_proj"), mixed, width)?;
        x = add_normed(b, "post_attention_layernorm", x, update)?;

        let normed = b.rms_norm(&name("pre_feedforward_layernorm"), x, width, epsilon)?;
        let names = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"].map(name);
        let update = parts::gated(b, names, (normed, inner, activation), linear)?;
        x = add_normed(b, "post_feedforward_layernorm", x, update)?;
    }

    let squares = patches.squares(&config, "pooling_kernel_size", 3)?;
    let corner = |index: usize| squares.iter().map(|square| vec![square[index]]).collect::<Vec<_>>();
    let corners: Vec<Value> = (0..squares[0].len()).map(|index| b.gather(x, width, &corner(index))).collect();
    let sum = corners[1..].iter().fold(corners[0], |sum, &corner| b.add(sum, corner));
    let mut x = b.scale(sum, (width as f32).sqrt() / corners.len() as f32);
    if config.or("standardize", false)? {
        let centre = b.tensors.vector(&format!("{TOWER}.std_bias"), width)?;
        x = b.add_table(&format!("{TOWER}.std_bias"), x, Matrix::new(width, centre.iter().map(|mean| -mean).collect()));
        x = b.apply(Op::Scale(b.tensors.vector(&format!("{TOWER}.std_scale"), width)?), &[x]);
    }
    b.tensors.check_all_taken(|name| name.starts_with(TOWER))?;
    let normed = b.plain_norm(x, width, epsilon);
    Ok((b.linear("model.embed_vision.embedding_projection", normed, text_width, false)?, patches.image))
}

/// The first half of each head turns with its patch's column, and the second with its row. Both are times `factor`.
fn turn_by_axes(b: &mut Builder, x: Value, axes: [Value; 2], frequencies: &[f32], factor: f32) -> Value {
    let (width, half) = (b.width(x), 2 * frequencies.len());
    let [first, second] = [0, 1].map(|axis| {
        let turned = b.rope(x, axes[axis], frequencies);
        b.apply(Op::Scale((0..width).map(|i| if i / half % 2 == axis { factor } else { 0.0 }).collect()), &[turned])
    });
    b.add(first, second)
}

/// A layer whose input and output may be held within bounds that training recorded.
fn clipped_linear(b: &mut Builder, name: &str, x: Value, width: usize, clipped: bool) -> Result<Value> {
    let clip = |b: &mut Builder, side: &str, x: Value| -> Result<_> {
        if !clipped {
            return Ok(x);
        }
        let [low, high] = ["min", "max"].map(|end| b.tensors.bound(&format!("{name}.{side}_{end}")));
        Ok(b.apply(Op::Clamp { low: low?, high: high? }, &[x]))
    };
    let x = clip(b, "input", x)?;
    let y = b.linear(&format!("{name}.linear"), x, width, false)?;
    clip(b, "output", y)
}
