//! Qwen3.5, in which most blocks mix tokens by a gated delta rule. It has no graph here, so nothing calibrates it.

mod projector;

use modelcut_artifacts::gguf::Value;
use modelcut_manifests::export::{ExportOptions, Interface, WeightRole};
use serde_json::json;

use super::beyond_llama_cpp;
use super::contents::{Contents, Order, Tiling};
use super::decoder::{self, Take};
use crate::arch::{Generation, Request, layer_types};
use crate::checkpoint::{Checkpoint, Config};
use crate::error::Result;
use crate::graph::{Model, Weight, Weights};
use crate::quant::GROUP;

const PREFILL_CHUNK: usize = 128;

struct Qwen<'a> {
    checkpoint: &'a Checkpoint,
    /// The decoder's own.
    config: Config,
    prefix: &'static str,
    /// For each block, whether it has the delta rule in place of attention.
    recurs: Vec<bool>,
    /// How the delta rule's heads of values share those of keys, and the size of each.
    tiling: Tiling,
    state_size: usize,
}

/// Handles to the matrices, with no method that uses them.
pub fn model(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (qwen, mut weights) = (Qwen::read(checkpoint)?, Weights::default());
    let Generation { context, prefill_chunk, vocabulary, start_token, stop_tokens, .. } =
        Generation::read(checkpoint, &qwen.config, request, PREFILL_CHUNK)?;
    qwen.add_tables(&mut weights, vocabulary)?;
    (0..qwen.recurs.len()).try_for_each(|block| qwen.add_matrices(&mut weights, block))?;

    let interface = if qwen.sees() {
        let width = qwen.config.size("hidden_size")?;
        let (image, image_tokens) = projector::add_matrices(checkpoint, &mut weights, width)?;
        Interface::VisionLanguage { image, image_tokens, width, context, prefill_chunk, vocabulary, stop_tokens }
    } else {
        Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens }
    };
    let architecture = checkpoint.config.required("model_type")?;
    Ok(Model { architecture, interface, start_token, weights, methods: Vec::new() })
}

pub fn contents(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let qwen = Qwen::read(checkpoint)?;
    let (config, width) = (&qwen.config, qwen.config.size("hidden_size")?);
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
    checkpoint.tensors.check_all_taken(|name| name.starts_with(&qwen.name("layers.")))?;
    file.vector("output_norm.weight", qwen.gain("norm", width)?);
    decoder::add_output(&mut file, model);
    file.projector = qwen.sees().then(|| projector::contents(checkpoint, model, width)).transpose()?.map(Box::new);
    Ok(file)
}

impl<'a> Qwen<'a> {
    fn read(checkpoint: &'a Checkpoint) -> Result<Self> {
        let outer = &checkpoint.config;
        outer.expect_class(&["ForCausalLM", "ForConditionalGeneration"], "a model that generates text")?;
        let (own, prefix) = match outer.required::<String>("model_type")?.as_str() {
            "qwen3_5" => (outer.section("text_config")?, "model.language_model"),
            _ => (outer.clone(), "model"),
        };
        let config = own.with_defaults(json!({
            "head_dim": 256, "num_key_value_heads": 4, "linear_conv_kernel_dim": 4,
            "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        }));
        config.expect("hidden_act", "silu")?;
        config.expect("attention_bias", false)?;
        let period = config.size_or("full_attention_interval", 4)?;
        let recurs = layer_types(&config, "linear_attention", |block| (block + 1) % period != 0)?;

        let [keys, values, state_size, value_size] =
            ["linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"]
                .map(|key| config.size(key));
        let (keys, values, state_size) = (keys?, values?, state_size?);
        if value_size? != state_size || !state_size.is_multiple_of(GROUP) || !values.is_multiple_of(keys) {
            let what = "a delta rule whose heads differ in size, or are no multiple of 32, or share keys unevenly";
            return Err(beyond_llama_cpp(&checkpoint.folder.join("config.json"), what));
        }
        Ok(Self {
            checkpoint,
            config,
            prefix,
            recurs,
            tiling: Tiling { groups: keys, members: values / keys },
            state_size,
        })
    }

    fn sees(&self) -> bool {
        self.prefix != "model"
    }

    fn name(&self, part: &str) -> String {
        format!("{}.{part}", self.prefix)
    }

    /// The rows of all queries and keys of the delta rule, and of all its values.
    fn mixed_rows(&self) -> (usize, usize) {
        (2 * self.tiling.groups * self.state_size, self.tiling.heads() * self.state_size)
    }

    fn add_tables(&self, weights: &mut Weights, vocabulary: usize) -> Result<()> {
        let (tensors, shape) = (&self.checkpoint.tensors, [vocabulary, self.config.size("hidden_size")?]);
        let is_tied =
            self.checkpoint.config.or("tie_word_embeddings", self.config.or("tie_word_embeddings", false)?)?;
        let head = (!is_tied || tensors.has("lm_head.weight")).then(|| "lm_head".to_owned());
        for name in [self.name("embed_tokens")].into_iter().chain(head) {
            weights.add(Weight::stored(
                &name,
                WeightRole::Vocabulary,
                tensors.take(&format!("{name}.weight"), &shape)?,
                shape,
            ));
        }
        Ok(())
    }

    fn add_matrices(&self, weights: &mut Weights, block: usize) -> Result<()> {
        let size = |key| self.config.size(key);
        let (width, inner, (shared, values)) = (size("hidden_size")?, size("intermediate_size")?, self.mixed_rows());
        // The rows of a matrix from `tiled` on are those of the values' heads, which are taken in llama.cpp's order.
        let mut add = |part: &str, [rows, columns]: [usize; 2], tiled: usize| -> Result<()> {
            let name = self.name(&format!("layers.{block}.{part}"));
            let tensor = self.checkpoint.tensors.take(&format!("{name}.weight"), &[rows, columns])?;
            let head = (rows - tiled) / self.tiling.heads();
            let runs = [(0, tiled)].into_iter().chain(self.tiling.order().map(|index| (tiled + index * head, head)));
            for (first, count) in runs.filter(|&(_, count)| count > 0) {
                weights.add(Weight::stored(&name, WeightRole::Layer, tensor.after(first * columns), [count, columns]));
            }
            Ok(())
        };
        let mut whole =
            vec![("mlp.gate_proj", [inner, width]), ("mlp.up_proj", [inner, width]), ("mlp.down_proj", [width, inner])];
        if self.recurs[block] {
            add("linear_attn.in_proj_qkv", [shared + values, width], shared)?;
            add("linear_attn.in_proj_z", [values, width], 0)?;
            add("linear_attn.in_proj_a", [self.tiling.heads(), width], 0)?;
            add("linear_attn.in_proj_b", [self.tiling.heads(), width], 0)?;
            whole.push(("linear_attn.out_proj", [width, values]));
        } else {
            let (queries, keys) =
                (size("num_attention_heads")? * size("head_dim")?, size("num_key_value_heads")? * size("head_dim")?);
            // Each head's query is followed by the gate of its output.
            whole.extend([("self_attn.q_proj", [2 * queries, width]), ("self_attn.o_proj", [width, queries])]);
            whole.extend([("self_attn.k_proj", [keys, width]), ("self_attn.v_proj", [keys, width])]);
        }
        whole.into_iter().try_for_each(|(part, shape)| add(part, shape, shape[0]))
    }

    fn set_sizes(&self, file: &mut Contents) -> Result<()> {
        let Self { config, recurs, tiling, .. } = self;
        let scaling = config.section("rope_scaling")?;
        let rope = if scaling.is_empty() { config.section("rope_parameters")? } else { scaling };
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
            |part: &str| self.name(&format!("layers.{block}.linear_attn.{part}")),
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
        let taps = self.config.size("linear_conv_kernel_dim")?;
        let filter =
            tensors.take(&ours("conv1d.weight"), &[shared + values, 1, taps])?.read(0..(shared + values) * taps)?;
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
        let stored = self.checkpoint.tensors.vector(&self.name(&format!("{norm}.weight")), length)?;
        Ok(stored.into_iter().map(|gain| gain + 1.0).collect())
    }
}
