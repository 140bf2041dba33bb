//! BERT and its close relatives, all of which llama.cpp runs as `bert`.

use modelcut_manifests::export::ExportOptions;

use super::layer::Layer;
use super::{Contents, Order, beyond_llama_cpp, pooling};
use crate::error::Result;
use crate::ir::{Activation, Model, Norm, Op};

const LAYERS: [&str; 6] = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"];
const NORMS: [&str; 2] = ["attn_output_norm", "layer_output_norm"];

pub fn contents(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let ops = Vec::from_iter(model.methods.iter().flat_map(|graph| &graph.nodes).map(|node| &node.op));
    let heads = ops.iter().find_map(|op| if let Op::Attention(it) = op { Some(it.heads) } else { None });
    let norms = Vec::from_iter(ops.iter().filter_map(|op| if let Op::Norm(norm) = op { Some(norm) } else { None }));
    let (Some(heads), [first_norm, norms @ ..], true) = (heads, &norms[..], model.interface.is_embedder()) else {
        return Err(beyond_llama_cpp(model, "an encoder that gives no embedding"));
    };
    // Its GELU is the one with tanh, which differs from the exact one by less than fp16 does.
    if ops.iter().any(|op| matches!(op, Op::Activation(it) if ![Activation::Gelu, Activation::GeluTanh].contains(it))) {
        return Err(beyond_llama_cpp(model, "an encoder whose activation is not GELU"));
    }
    // The graph has them in the order of `LAYERS`.
    let layers = Vec::from_iter(ops.iter().filter_map(|op| Some(&model.weights[op.layer()?])));
    let (max_tokens, width) = (model.methods[0].max_tokens(), first_norm.gain.len());

    let mut file = Contents::new("bert", "model", options.precision);
    file.set_sizes([
        ("block_count", norms.len() / NORMS.len()),
        ("context_length", max_tokens),
        ("embedding_length", width),
        ("feed_forward_length", layers[4].rows),
        ("attention.head_count", heads),
    ]);
    file.set("attention.layer_norm_epsilon", first_norm.epsilon);
    file.set("attention.causal", false);
    pooling::describe(&mut file, model)?;
    file.metadata.set("tokenizer.ggml.token_type_count", 1);

    file.layer("token_embd", Layer::named(model, "word_embeddings")?, Order::Kept);
    // The row of a single sentence's token type is already in the positions, and RoBERTa's first rows are never read.
    let positions = &model.weights[Layer::named(model, "position_embeddings")?.parts[0]];
    let positions = positions.read(positions.rows - max_tokens..positions.rows)?;
    file.floats("position_embd.weight", &[width, max_tokens], positions.values().to_vec());
    file.floats("token_types.weight", &[width, 1], vec![0.0; width]);
    add_norm(&mut file, "token_embd_norm", first_norm);
    for (block, (norms, layers)) in norms.chunks(NORMS.len()).zip(layers.chunks(LAYERS.len())).enumerate() {
        for (name, layer) in LAYERS.into_iter().zip(layers) {
            file.layer(&format!("blk.{block}.{name}"), Layer::named(model, &layer.name)?, Order::Kept);
        }
        NORMS.iter().zip(norms).for_each(|(name, norm)| add_norm(&mut file, &format!("blk.{block}.{name}"), norm));
    }
    Ok(file)
}

fn add_norm(file: &mut Contents, name: &str, norm: &Norm) {
    file.vector(&format!("{name}.weight"), norm.gain.clone());
    norm.bias.iter().for_each(|bias| file.vector(&format!("{name}.bias"), bias.clone()));
}
