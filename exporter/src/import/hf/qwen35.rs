//! Qwen3.5, in which most blocks mix tokens by a gated delta rule. It has no graph here: only settings and matrices.

use modelcut_manifests::export::{ImageSize, WeightRole};
use serde_json::json;

use super::parts::{self, Language};
use super::{Builder, Checkpoint, Config, Request};
use crate::error::Result;
use crate::ir::{Activation, Block, DecoderConfig, Heads, Mixer, Model, Rope, VisionConfig, Weight};

/// The most tokens along a side of the square image that a release tests. An app may pass an image of any shape.
const TOKENS_ACROSS: usize = 16;

pub fn qwen35(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = checkpoint.decoder_config()?.with_defaults(json!({
        "head_dim": 256, "num_key_value_heads": 4, "linear_conv_kernel_dim": 4, "partial_rotary_factor": 0.25,
        "linear_key_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32, "rope_theta": 1e4,
    }));
    config.expect("hidden_act", "silu")?;
    config.expect("attention_bias", false)?;
    let layers = (blocks(&config)?, Activation::Silu, config.positive("rms_norm_eps", Some(1e-6))?);
    let tied = checkpoint.config.or("tie_word_embeddings", config.or("tie_word_embeddings", false)?)?;
    let mut language = Language::read((checkpoint, request), &config, layers, tied)?;

    let mut b = Builder::new(checkpoint);
    let words = language.word_table(&mut b)?;
    language.head(&mut b, words)?;
    (0..language.decoder.blocks.len()).try_for_each(|index| add_matrices(&mut b, &language.decoder, index))?;
    let width = language.decoder.width;
    language.decoder.vision = language.has_vision.then(|| tower(&mut b, width)).transpose()?;
    let vision = language.decoder.vision.as_ref().map(|tower| {
        // Not the size of the position table, so that the test covers its resizing.
        let across = (tower.grid / 3).clamp(2, TOKENS_ACROSS);
        let side = across * tower.merged * tower.patch;
        (ImageSize { height: side, width: side }, across * across, width)
    });
    Ok(language.finish(b, vision))
}

fn blocks(config: &Config) -> Result<Vec<Block>> {
    let (queries, keys) = (config.size("linear_num_value_heads")?, config.size("linear_num_key_heads")?);
    let (size, taps) = (config.size("linear_key_head_dim")?, config.size("linear_conv_kernel_dim")?);
    if config.size_or("linear_value_head_dim", 128)? != size || !queries.is_multiple_of(keys) {
        return Err(config.unsupported("linear_value_head_dim", "that of the keys, which the values share evenly"));
    }
    let delta_rule = Mixer::DeltaRule { heads: Heads { queries, keys, size }, taps };

    let (inner, heads) = (config.size("intermediate_size")?, parts::read_heads(config)?);
    let rope = parts::rope_parameters(config)?;
    ["rope_type", "type"].into_iter().try_for_each(|key| rope.expect(key, "default"))?;
    let setting = |key| rope.positive(key, Some(config.positive(key, None)?));
    let (base, turning) = (setting("rope_theta")?, setting("partial_rotary_factor")?.min(1.0));
    let frequencies = parts::plain_frequencies(config, base, (heads.size as f32 * turning) as usize)?;
    let rope = Rope { sections: Some(rope.or("mrope_section", [11, 11, 10])?), ..Rope::new(base, frequencies) };

    let period = config.size_or("full_attention_interval", 4)?;
    let kinds = parts::layer_types(config, Some("linear_attention"), |block| (block + 1) % period != 0)?;
    let mixers = kinds.into_iter().map(|recurs| if recurs { delta_rule } else { Mixer::FULL_ATTENTION });
    Ok(mixers.map(|mixer| Block { mixer, heads, rope: rope.clone(), inner }).collect())
}

fn add_matrices(b: &mut Builder, decoder: &DecoderConfig, index: usize) -> Result<()> {
    let (width, Block { mixer, heads, inner, .. }) = (decoder.width, &decoder.blocks[index]);
    // Each of a matrix's `runs` of rows is a weight of its own, so that a target can put the heads in its order.
    let mut add = |part: &str, runs: &[usize], columns: usize| -> Result<()> {
        let name = decoder.name(&format!("layers.{index}.{part}"));
        let mut rest = b.tensors.take(&format!("{name}.weight"), &[runs.iter().sum(), columns])?;
        for &rows in runs {
            b.weights.add(Weight::stored(&name, WeightRole::Layer, rest.clone(), [rows, columns]));
            rest = rest.after(rows * columns);
        }
        Ok(())
    };
    if let &Mixer::DeltaRule { heads: Heads { queries, keys, size }, .. } = mixer {
        add("linear_attn.in_proj_qkv", &[vec![2 * keys * size], vec![size; queries]].concat(), width)?;
        add("linear_attn.in_proj_z", &vec![size; queries], width)?;
        add("linear_attn.in_proj_a", &vec![1; queries], width)?;
        add("linear_attn.in_proj_b", &vec![1; queries], width)?;
        add("linear_attn.out_proj", &[width], queries * size)?;
    } else {
        // Each head's query is followed by the gate of its output.
        add("self_attn.q_proj", &[2 * heads.queries * heads.size], width)?;
        add("self_attn.k_proj", &[heads.keys * heads.size], width)?;
        add("self_attn.v_proj", &[heads.keys * heads.size], width)?;
        add("self_attn.o_proj", &[width], heads.queries * heads.size)?;
    }
    add("mlp.gate_proj", &[*inner], width)?;
    add("mlp.up_proj", &[*inner], width)?;
    add("mlp.down_proj", &[width], *inner)
}

/// Adds its matrices, the last of which gives the decoder's `text_width`.
fn tower(b: &mut Builder, text_width: usize) -> Result<VisionConfig> {
    let (config, processor) =
        (b.checkpoint.config.section("vision_config")?, b.checkpoint.preprocessor("image_processor")?);
    let (merged, frames) = (2, 2);
    config.expect("hidden_act", "gelu_pytorch_tanh")?;
    config.expect("deepstack_visual_indexes", json!([]))?;
    config.section("rope_parameters")?.expect("rope_theta", 10_000)?;
    config.expect("spatial_merge_size", merged)?;
    config.expect("temporal_patch_size", frames)?;
    config.expect("in_channels", 3)?;
    processor.expect("do_rescale", true)?;
    processor.expect("do_normalize", true)?;
    processor.expect("rescale_factor", 1.0 / 255.0)?;
    let (width, inner) = (config.size_or("hidden_size", 1152)?, config.size_or("intermediate_size", 4304)?);
    let (heads, blocks) = (config.size_or("num_heads", 16)?, config.size_or("depth", 27)?);
    let (patch, grid) = (config.size_or("patch_size", 16)?, config.size_or("num_position_embeddings", 2304)?.isqrt());

    let mut add = |name: String, shape| b.matrix(&format!("model.visual.{name}"), WeightRole::Auxiliary, shape);
    for block in 0..blocks {
        add(format!("blocks.{block}.attn.qkv"), [3 * width, width])?;
        add(format!("blocks.{block}.attn.proj"), [width, width])?;
        add(format!("blocks.{block}.mlp.linear_fc1"), [inner, width])?;
        add(format!("blocks.{block}.mlp.linear_fc2"), [width, inner])?;
    }
    add("merger.linear_fc1".to_owned(), [width * merged * merged; 2])?;
    add("merger.linear_fc2".to_owned(), [text_width, width * merged * merged])?;
    let normalization = [processor.required("image_mean")?, processor.required("image_std")?];
    Ok(VisionConfig { width, inner, heads, blocks, patch, grid, merged, frames, normalization })
}
