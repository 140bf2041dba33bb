//! Llama and the Qwen decoders under llama.cpp's names.

use modelcut_manifests::export::ExportOptions;

use super::beyond_llama_cpp;
use super::contents::{Contents, Layer, RowOrder, operations};
use crate::checkpoint::{Checkpoint, Config};
use crate::error::Result;
use crate::graph::{Activation, Model, Op};

pub fn llama(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    decoder("llama", checkpoint, model, options)
}

pub fn qwen2(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    decoder("qwen2", checkpoint, model, options)
}

pub fn qwen3(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    decoder("qwen3", checkpoint, model, options)
}

fn decoder(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    model: &Model,
    options: &ExportOptions,
) -> Result<Contents> {
    let Checkpoint { config, tensors, .. } = checkpoint;
    let (width, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
    let head_size = model.weights[Layer::named(model, "self_attn.q_proj")?.weight].rows / heads;
    let refuse = |what: &str| Err(beyond_llama_cpp(&checkpoint.folder.join("config.json"), what));
    if operations(model).any(|op| matches!(op, Op::Activation(other) if *other != Activation::Silu)) {
        return refuse("a decoder whose `hidden_act` is not silu");
    }
    if architecture == "qwen2" && heads * head_size != width {
        return refuse("a qwen2 whose `head_dim` is not its width over its heads");
    }
    if architecture == "qwen3" && config.or("attention_bias", false)? {
        return refuse("a qwen3 with `attention_bias`");
    }

    let (blocks, tokens) = (config.size("num_hidden_layers")?, config.size("vocab_size")?);
    let mut file = Contents::new(architecture, tokens, options);
    file.set_sizes([
        ("block_count", blocks),
        // An app chooses its context when it loads the file, and takes this one if it does not.
        ("context_length", options.max_tokens.unwrap_or(config.size("max_position_embeddings")?)),
        ("embedding_length", width),
        ("feed_forward_length", config.size("intermediate_size")?),
        ("vocab_size", tokens),
        ("attention.head_count", heads),
        ("attention.head_count_kv", config.size_or("num_key_value_heads", heads)?),
        ("attention.key_length", head_size),
        ("attention.value_length", head_size),
        ("rope.dimension_count", head_size),
    ]);
    file.set("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", Some(1e-6))?);

    let base = rope_base(config)?;
    file.set("rope.freq_base", base);
    match &rope_stretches(model, base)[..] {
        stretches if stretches.iter().all(|&stretch| stretch == 1.0) => {}
        [first, rest @ ..] if rest.iter().all(|other| (other / first - 1.0).abs() < 1e-6) => {
            file.set("rope.scaling.type", "linear");
            file.set("rope.scaling.factor", *first);
        }
        stretches if architecture == "llama" => file.vector("rope_freqs.weight", stretches.to_vec()),
        _ => return refuse("a Qwen whose RoPE is scaled other than linearly"),
    }

    // Of two tied tables the model keeps one, and llama.cpp ties them again if it finds no output.
    let mut tables = ["embed_tokens", "lm_head"].into_iter().filter_map(|name| Layer::find(model, name));
    tables.next().iter().for_each(|table| file.layer("token_embd", table, RowOrder::Kept));
    let turned = if architecture == "llama" { RowOrder::Interleaved(head_size) } else { RowOrder::Kept };
    for block in 0..blocks {
        let (ours, theirs) =
            (|part: &str| format!("model.layers.{block}.{part}"), |part: &str| format!("blk.{block}.{part}"));
        for (norm, reader) in [("attn_norm.weight", "self_attn.q_proj"), ("ffn_norm.weight", "mlp.gate_proj")] {
            file.vector(&theirs(norm), Layer::named(model, &ours(reader))?.input_gain.to_vec());
        }
        for (name, layer, order) in [
            ("attn_q", "self_attn.q_proj", turned),
            ("attn_k", "self_attn.k_proj", turned),
            ("attn_v", "self_attn.v_proj", RowOrder::Kept),
            ("attn_output", "self_attn.o_proj", RowOrder::Kept),
            ("ffn_gate", "mlp.gate_proj", RowOrder::Kept),
            ("ffn_up", "mlp.up_proj", RowOrder::Kept),
            ("ffn_down", "mlp.down_proj", RowOrder::Kept),
        ] {
            file.layer(&theirs(name), &Layer::named(model, &ours(layer))?, order);
        }
        if architecture == "qwen3" {
            for side in ["q", "k"] {
                let gain = tensors.vector(&ours(&format!("self_attn.{side}_norm.weight")), head_size)?;
                file.vector(&theirs(&format!("attn_{side}_norm.weight")), gain);
            }
        }
    }
    file.vector("output_norm.weight", tensors.vector("model.norm.weight", width)?);
    tables.for_each(|head| file.layer("output", &head, RowOrder::Kept));
    Ok(file)
}

/// transformers 5 keeps it with the other settings of RoPE, and earlier versions beside them.
fn rope_base(config: &Config) -> Result<f32> {
    let scaling = config.section("rope_scaling")?;
    let rope = if scaling.is_empty() { config.section("rope_parameters")? } else { scaling };
    rope.positive("rope_theta", Some(config.positive("rope_theta", Some(10_000.0))?))
}

/// How many times slower than plain RoPE's each of the model's waves turns.
fn rope_stretches(model: &Model, base: f32) -> Vec<f32> {
    let frequencies =
        operations(model).find_map(|op| if let Op::Rope { frequencies } = op { Some(frequencies) } else { None });
    let frequencies = frequencies.map_or(&[][..], Vec::as_slice);
    let plain = |pair: usize| 1.0 / libm::powf(base, (2 * pair) as f32 / (2 * frequencies.len()) as f32);
    frequencies.iter().enumerate().map(|(pair, frequency)| plain(pair) / frequency).collect()
}
