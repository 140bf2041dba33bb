//! Qwen3.5, in which most blocks mix tokens by a gated delta rule. It has no graph here, so nothing calibrates it.

mod matrices;
mod projector;
mod settings;

use modelcut_formats::gguf::Value;
use modelcut_manifests::export::ExportOptions;

pub use self::matrices::model;
use self::settings::Qwen;
use super::contents::{Contents, Order};
use super::decoder::{self, Take};
use crate::error::Result;
use crate::import::hf::checkpoint::Checkpoint;
use crate::import::hf::{Language, rope_parameters};
use crate::ir::Model;

pub fn contents(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let qwen = Qwen::read(checkpoint)?;
    let (config, width) = (&qwen.language.config, qwen.language.config.size("hidden_size")?);
    let mut file = decoder::begin("qwen35", config, model, options)?;
    qwen.set_sizes(&mut file)?;
    for (block, &recurs) in qwen.recurs.iter().enumerate() {
        let mut norms =
            vec![("attn_norm", "input_layernorm", width), ("post_attention_norm", "post_attention_layernorm", width)];
        if recurs {
            qwen.add_delta_rule(&mut file, model, block)?;
        } else {
            let size = config.size("head_dim")?;
            norms.extend([("attn_q_norm", "self_attn.q_norm", size), ("attn_k_norm", "self_attn.k_norm", size)]);
            let layers = [
                ("attn_q", "self_attn.q_proj"),
                ("attn_k", "self_attn.k_proj"),
                ("attn_v", "self_attn.v_proj"),
                ("attn_output", "self_attn.o_proj"),
            ];
            decoder::add_block(&mut file, model, block, &layers.map(|(name, source)| (name, Take::Matrix, source)))?;
        }
        for (name, source, length) in norms {
            file.vector(&format!("blk.{block}.{name}.weight"), qwen.gain(&format!("layers.{block}.{source}"), length)?);
        }
        decoder::add_block(&mut file, model, block, &decoder::FEED_FORWARD[1..])?;
    }
    // What is left out elsewhere is the head that drafts several tokens at once.
    checkpoint.tensors.check_all_taken(|name| name.starts_with(&qwen.language.name("layers.")))?;
    file.vector("output_norm.weight", qwen.gain("norm", width)?);
    decoder::add_output(&mut file, model);
    file.projector =
        model.interface.image().map(|_| projector::contents(checkpoint, model, width)).transpose()?.map(Box::new);
    Ok(file)
}

impl Qwen<'_> {
    fn set_sizes(&self, file: &mut Contents) -> Result<()> {
        let Self { language: Language { config, .. }, recurs, tiling, .. } = self;
        let rope = rope_parameters(config)?;
        ["rope_type", "type"].into_iter().try_for_each(|key| rope.expect(key, "default"))?;
        let turning =
            rope.positive("partial_rotary_factor", Some(config.positive("partial_rotary_factor", Some(0.25))?))?;
        let head_size = config.size("head_dim")?;
        // Older versions know only the period, and not a list.
        let period = recurs.iter().position(|recurs| !recurs).unwrap_or(recurs.len()) + 1;
        if recurs.iter().zip(1..).any(|(&recurs, number)| recurs == (number % period == 0)) {
            file.set("attention.recurrent_layers", Value::Bools(recurs.clone()));
        }
        file.set_sizes([
            ("feed_forward_length", config.size("intermediate_size")?),
            ("full_attention_interval", period),
            ("attention.head_count", config.size("num_attention_heads")?),
            ("attention.head_count_kv", config.size("num_key_value_heads")?),
            ("attention.key_length", head_size),
            ("attention.value_length", head_size),
            ("rope.dimension_count", (head_size as f32 * turning.min(1.0)) as usize),
            ("ssm.conv_kernel", config.size("linear_conv_kernel_dim")?),
            ("ssm.state_size", self.state_size),
            ("ssm.group_count", tiling.groups),
            ("ssm.time_step_rank", tiling.heads()),
            ("ssm.inner_size", self.mixed_rows().1),
        ]);
        // The waves that follow time, an image's rows and its columns.
        let [time, rows, columns]: [u16; 3] = rope.or("mrope_section", [11, 11, 10])?;
        file.set("rope.dimension_sections", Value::I32s(vec![time.into(), rows.into(), columns.into(), 0]));
        file.set("rope.freq_base", decoder::rope_base(config, 1e4)?);
        file.set("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", Some(1e-6))?);
        Ok(())
    }

    fn add_delta_rule(&self, file: &mut Contents, model: &Model, block: usize) -> Result<()> {
        let (tensors, tiling, (shared, values)) = (&self.checkpoint.tensors, self.tiling, self.mixed_rows());
        let (ours, theirs) = (
            |part: &str| self.language.name(&format!("layers.{block}.linear_attn.{part}")),
            |part: &str| format!("blk.{block}.{part}"),
        );
        for (name, source, order) in [
            ("attn_qkv", "in_proj_qkv", Order::Kept),
            ("attn_gate", "in_proj_z", Order::Kept),
            ("ssm_alpha", "in_proj_a", Order::Kept),
            ("ssm_beta", "in_proj_b", Order::Kept),
            ("ssm_out", "out_proj", Order::TiledColumns(tiling)),
        ] {
            file.layer(&theirs(name), decoder::in_block(model, block, &format!("linear_attn.{source}"))?, order);
        }
        let taps = self.language.config.size("linear_conv_kernel_dim")?;
        let filter = tensors.values(&ours("conv1d.weight"), &[shared + values, 1, taps])?;
        let (of_keys, of_values) = filter.split_at(shared * taps);
        file.floats(
            &theirs("ssm_conv1d.weight"),
            &[taps, shared + values],
            [of_keys, &tiling.apply(of_values)].concat(),
        );

        let decays: Vec<f32> =
            tensors.vector(&ours("A_log"), tiling.heads())?.into_iter().map(|log| -libm::expf(log)).collect();
        file.vector(&theirs("ssm_a"), tiling.apply(&decays));
        file.vector(&theirs("ssm_dt.bias"), tiling.apply(&tensors.vector(&ours("dt_bias"), tiling.heads())?));
        file.vector(&theirs("ssm_norm.weight"), tensors.vector(&ours("norm.weight"), self.state_size)?);
        Ok(())
    }

    /// The checkpoint stores each less one.
    fn gain(&self, norm: &str, length: usize) -> Result<Vec<f32>> {
        let stored = self.checkpoint.tensors.vector(&self.language.name(&format!("{norm}.weight")), length)?;
        Ok(stored.into_iter().map(|gain| gain + 1.0).collect())
    }
}
