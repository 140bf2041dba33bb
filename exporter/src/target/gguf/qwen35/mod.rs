//! Qwen3.5. It has no graph here, so its small tensors come straight from the source.

mod projector;

use modelcut_formats::gguf::Value;
use modelcut_manifests::export::ExportOptions;

use super::contents::Tiling;
use super::decoder::{self, FEED_FORWARD, Take};
use super::{Contents, Order, beyond_llama_cpp};
use crate::error::Result;
use crate::ir::{Block, DecoderConfig, Heads, Mixer, Model};
use crate::quant::GROUP;

const ATTENTION: [(&str, Take, &str); 4] = [
    ("attn_q", Take::Matrix, "self_attn.q_proj"),
    ("attn_k", Take::Matrix, "self_attn.k_proj"),
    ("attn_v", Take::Matrix, "self_attn.v_proj"),
    ("attn_output", Take::Matrix, "self_attn.o_proj"),
];

pub fn contents(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (mut file, config @ &DecoderConfig { width, .. }) = decoder::begin("qwen35", model, options)?;
    let Some(rule) = config.blocks.iter().find_map(delta_rule).filter(|rule| rule.0.size.is_multiple_of(GROUP)) else {
        return Err(beyond_llama_cpp(model, "a Qwen3.5 without a delta rule whose heads are a multiple of 32"));
    };
    set_sizes(&mut file, config, rule);
    // The checkpoint stores each less one.
    let gain = |norm: &str, length| -> Result<Vec<f32>> {
        let stored = model.source.tensors.vector(&config.name(&format!("{norm}.weight")), length)?;
        Ok(stored.into_iter().map(|gain| gain + 1.0).collect())
    };
    for (index, block @ &Block { heads: Heads { size, .. }, .. }) in config.blocks.iter().enumerate() {
        let mut norms =
            vec![("attn_norm", "input_layernorm", width), ("post_attention_norm", "post_attention_layernorm", width)];
        if delta_rule(block).is_some() {
            add_delta_rule(&mut file, model, (index, &config.name(&format!("layers.{index}.linear_attn"))), rule)?;
        } else {
            norms.extend([("attn_q_norm", "self_attn.q_norm", size), ("attn_k_norm", "self_attn.k_norm", size)]);
            decoder::add_block(&mut file, model, index, &ATTENTION)?;
        }
        for (name, source, length) in norms {
            file.vector(&format!("blk.{index}.{name}.weight"), gain(&format!("layers.{index}.{source}"), length)?);
        }
        decoder::add_block(&mut file, model, index, &FEED_FORWARD[1..])?;
    }
    // What is left out elsewhere is the head that drafts several tokens at once.
    model.source.tensors.check_all_taken(|name| name.starts_with(&config.name("layers.")))?;
    file.vector("output_norm.weight", gain("norm", width)?);
    decoder::add_output(&mut file, model);
    file.projector =
        config.vision.as_ref().map(|it| projector::contents(model, it, width).map(Box::new)).transpose()?;
    Ok(file)
}

/// Its heads, and the taps of its convolution.
fn delta_rule(block: &Block) -> Option<(Heads, usize)> {
    if let Mixer::DeltaRule { heads, taps } = block.mixer { Some((heads, taps)) } else { None }
}

fn set_sizes(file: &mut Contents, config: &DecoderConfig, (rule, taps): (Heads, usize)) {
    let Block { heads, rope, inner, .. } = &config.blocks[0];
    let recurs = Vec::from_iter(config.blocks.iter().map(|block| delta_rule(block).is_some()));
    // Older versions know only the period, and not a list.
    let period = recurs.iter().position(|recurs| !recurs).unwrap_or(recurs.len()) + 1;
    if recurs.iter().zip(1..).any(|(&recurs, number)| recurs == (number % period == 0)) {
        file.set("attention.recurrent_layers", Value::Bools(recurs));
    }
    file.set_sizes([
        ("feed_forward_length", *inner),
        ("full_attention_interval", period),
        ("attention.head_count", heads.queries),
        ("attention.head_count_kv", heads.keys),
        ("attention.key_length", heads.size),
        ("attention.value_length", heads.size),
        ("rope.dimension_count", 2 * rope.frequencies.len()),
        ("ssm.conv_kernel", taps),
        ("ssm.state_size", rule.size),
        ("ssm.group_count", rule.keys),
        ("ssm.time_step_rank", rule.queries),
        ("ssm.inner_size", rule.queries * rule.size),
    ]);
    let sections = rope.sections.into_iter().flatten().map(i32::from).chain([0]);
    file.set("rope.dimension_sections", Value::I32s(sections.collect()));
    file.set("rope.freq_base", rope.base);
    file.set("attention.layer_norm_rms_epsilon", config.epsilon);
}

fn add_delta_rule(
    file: &mut Contents,
    model: &Model,
    (block, source): (usize, &str),
    rule: (Heads, usize),
) -> Result<()> {
    let ((Heads { queries: heads, keys, size }, taps), tensors) = (rule, &model.source.tensors);
    let tiling = Tiling { groups: keys, members: heads / keys };
    let (ours, theirs) = (|part: &str| format!("{source}.{part}"), |part: &str| format!("blk.{block}.{part}"));
    for (name, source) in [("attn_qkv", "qkv"), ("attn_gate", "z"), ("ssm_alpha", "a"), ("ssm_beta", "b")] {
        // Its last parts are the heads of values.
        let mut layer = decoder::in_block(model, block, &format!("linear_attn.in_proj_{source}"))?;
        let by_head = layer.parts.split_off(layer.parts.len() - heads);
        layer.parts.extend(tiling.apply(&by_head));
        file.layer(&theirs(name), layer, Order::Kept);
    }
    file.layer(
        &theirs("ssm_out"),
        decoder::in_block(model, block, "linear_attn.out_proj")?,
        Order::TiledColumns(tiling),
    );
    let (shared, channels) = (2 * keys * size, (2 * keys + heads) * size);
    let filter = tensors.values(&ours("conv1d.weight"), &[channels, 1, taps])?;
    let (of_keys, of_values) = filter.split_at(shared * taps);
    file.floats(&theirs("ssm_conv1d.weight"), &[taps, channels], [of_keys, &tiling.apply(of_values)].concat());

    let decays = Vec::from_iter(tensors.vector(&ours("A_log"), heads)?.into_iter().map(|log| -libm::expf(log)));
    file.vector(&theirs("ssm_a"), tiling.apply(&decays));
    file.vector(&theirs("ssm_dt.bias"), tiling.apply(&tensors.vector(&ours("dt_bias"), heads)?));
    file.vector(&theirs("ssm_norm.weight"), tensors.vector(&ours("norm.weight"), size)?);
    Ok(())
}
