//! Llama, and the Qwen decoders that differ from it only in biases and head norms.

use modelcut_manifests::export::WeightRole;

use super::Lengths;
use super::parts::{self, Generation};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::graph::{Attention, Builder, Model, Op, Port, Sight, Weights};

#[derive(Default)]
struct Flavour {
    projection_bias: bool,
    output_bias: bool,
    feed_forward_bias: bool,
    /// Queries and keys are normalized head by head.
    head_norms: bool,
    /// The head size if none is configured and it is not the width over the heads.
    head_size: Option<usize>,
}

pub fn llama(checkpoint: &Checkpoint, lengths: Lengths) -> Result<Model> {
    let (bias, feed_forward_bias) =
        (checkpoint.config.or("attention_bias", false)?, checkpoint.config.or("mlp_bias", false)?);
    decoder(
        checkpoint,
        lengths,
        Flavour { projection_bias: bias, output_bias: bias, feed_forward_bias, ..Flavour::default() },
    )
}

pub fn qwen2(checkpoint: &Checkpoint, lengths: Lengths) -> Result<Model> {
    decoder(checkpoint, lengths, Flavour { projection_bias: true, ..Flavour::default() })
}

pub fn qwen3(checkpoint: &Checkpoint, lengths: Lengths) -> Result<Model> {
    let bias = checkpoint.config.or("attention_bias", false)?;
    let flavour = Flavour {
        projection_bias: bias,
        output_bias: bias,
        head_norms: true,
        head_size: Some(128),
        ..Flavour::default()
    };
    decoder(checkpoint, lengths, flavour)
}

fn decoder(checkpoint: &Checkpoint, lengths: Lengths, flavour: Flavour) -> Result<Model> {
    let Checkpoint { config, tensors, .. } = checkpoint;
    config.expect("use_sliding_window", false)?;
    config.expect("is_causal", true)?;
    if config.or("layer_types", Vec::<String>::new())?.iter().any(|kind| kind != "full_attention") {
        return Err(config.unsupported("layer_types", "\"full_attention\" throughout"));
    }
    let (width, inner) = (config.size("hidden_size")?, config.size("intermediate_size")?);
    let heads = config.size("num_attention_heads")?;
    let key_heads = config.size_or("num_key_value_heads", heads)?;
    if heads % key_heads != 0 {
        return Err(config.invalid("num_key_value_heads", "does not divide `num_attention_heads`"));
    }
    let head_size = config.size_or("head_dim", flavour.head_size.unwrap_or(width / heads))?;
    let frequencies = parts::rope_frequencies(config, head_size)?;
    let activation = parts::activation(config, "hidden_act", "silu")?;
    let epsilon = config.positive("rms_norm_eps", Some(1e-6))?;
    let generation = Generation::read(checkpoint, lengths)?;

    let mut weights = Weights::default();
    let mut b = Builder::new(tensors, &mut weights);
    let (tokens, start) = (b.input(Port::Tokens), b.input(Port::Start));
    let positions = b.apply(Op::Positions, &[tokens, start]);
    // Of two tied tensors, a checkpoint may have kept either.
    let only_head = config.or("tie_word_embeddings", false)? && !tensors.has("model.embed_tokens.weight");
    let table_name = if only_head { "lm_head" } else { "model.embed_tokens" };
    let table = b.matrix(table_name, WeightRole::Vocabulary, [generation.vocabulary, width])?;
    let mut x = b.embed(tokens, table);

    let attention = Attention { heads, key_heads, sight: Sight::Past { context: generation.context } };
    for layer in 0..config.size("num_hidden_layers")? {
        let name = |part: &str| format!("model.layers.{layer}.{part}");

        let normed = b.rms_norm(&name("input_layernorm"), x, width, epsilon)?;
        let mut placed = |part: &str, heads: usize| -> Result<_> {
            let mut y = b.linear(&name(&format!("{part}_proj")), normed, heads * head_size, flavour.projection_bias)?;
            if flavour.head_norms {
                y = b.rms_norm(&name(&format!("{part}_norm")), y, head_size, epsilon)?;
            }
            Ok(b.apply(Op::Rope { frequencies: frequencies.clone() }, &[y, positions]))
        };
        let (q, k) = (placed("self_attn.q", heads)?, placed("self_attn.k", key_heads)?);
        let v = b.linear(&name("self_attn.v_proj"), normed, key_heads * head_size, flavour.projection_bias)?;
        let mixed = b.apply(Op::Attention(attention), &[q, k, v, positions]);
        let update = b.linear(&name("self_attn.o_proj"), mixed, width, flavour.output_bias)?;
        x = b.add(x, update);

        let normed = b.rms_norm(&name("post_attention_layernorm"), x, width, epsilon)?;
        let gate = b.linear(&name("mlp.gate_proj"), normed, inner, flavour.feed_forward_bias)?;
        let gate = b.activate(gate, activation);
        let up = b.linear(&name("mlp.up_proj"), normed, inner, flavour.feed_forward_bias)?;
        let gated = b.apply(Op::Multiply, &[gate, up]);
        let update = b.linear(&name("mlp.down_proj"), gated, width, flavour.feed_forward_bias)?;
        x = b.add(x, update);
    }
    // Old checkpoints stored RoPE's frequencies, which the configuration gives anyway.
    tensors.check_all_taken(|name| name.starts_with("model.layers.") && !name.ends_with("inv_freq"))?;

    let last = b.apply(Op::LastToken, &[x]);
    let normed = b.rms_norm("model.norm", last, width, epsilon)?;
    let head = parts::output_projection(&mut b, config, "lm_head", table)?;
    b.project(normed, head, None);

    Ok(Model {
        architecture: config.required("model_type")?,
        methods: vec![b.finish("forward", generation.prefill_chunk)],
        start_token: generation.start_token,
        interface: generation.into_interface(),
        weights,
    })
}
