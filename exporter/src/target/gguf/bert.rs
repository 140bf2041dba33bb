//! BERT and its close relatives, all of which llama.cpp runs as `bert`.

use modelcut_formats::gguf::keys;
use modelcut_manifests::export::{ExportOptions, Interface};

use super::beyond_llama_cpp;
use super::contents::{Contents, Order};
use super::layer::{Layer, activates_only_by, operations};
use crate::error::Result;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::{Activation, Model, Norm, Op, Pooling};

const LAYERS: [&str; 6] = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"];
const NORMS: [&str; 2] = ["attn_output_norm", "layer_output_norm"];

// llama.cpp's numbers for the ways to pool.
const MEAN: u32 = 1;
const FIRST: u32 = 2;

pub fn bert(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let layers = [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
    ];
    encoder(checkpoint, model, options, layers, checkpoint.config.size("num_attention_heads")?)
}

pub fn distilbert(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let layers = ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "ffn.lin1", "ffn.lin2"];
    encoder(checkpoint, model, options, layers, checkpoint.config.size("n_heads")?)
}

/// `layers` are the checkpoint's names for [`LAYERS`].
fn encoder(
    checkpoint: &Checkpoint,
    model: &Model,
    options: &ExportOptions,
    layers: [&str; 6],
    heads: usize,
) -> Result<Contents> {
    let (pooling, is_normalized) = head(checkpoint, model)?;
    // Its GELU is the one with tanh, which differs from the exact one by less than fp16 does.
    if !activates_only_by(model, &[Activation::Gelu, Activation::GeluTanh]) {
        return Err(beyond_llama_cpp(checkpoint, "config.json", "an encoder whose activation is not GELU"));
    }
    let norms: Vec<&Norm> =
        operations(model).filter_map(|op| if let Op::Norm(norm) = op { Some(norm) } else { None }).collect();
    let (&Interface::TextEmbedding { max_tokens, width, .. }, [first_norm, norms @ ..]) =
        (&model.interface, &norms[..])
    else {
        return Err(beyond_llama_cpp(checkpoint, "config.json", "this encoder"));
    };

    let mut file = Contents::new("bert", "model", options.precision);
    file.set_sizes([
        ("block_count", norms.len() / NORMS.len()),
        ("context_length", max_tokens),
        ("embedding_length", width),
        ("feed_forward_length", Layer::named(model, layers[4])?.rows),
        ("attention.head_count", heads),
    ]);
    file.set("attention.layer_norm_epsilon", first_norm.epsilon);
    file.set("attention.causal", false);
    file.set("pooling_type", pooling);
    file.metadata.set(keys::NORMALIZE, is_normalized);
    file.metadata.set("tokenizer.ggml.token_type_count", 1);

    file.layer("token_embd", Layer::named(model, "word_embeddings")?, Order::Kept);
    // The row of a single sentence's token type is already in the positions, and RoBERTa's first rows are never read.
    let positions = &model.weights[Layer::named(model, "position_embeddings")?.parts[0]];
    let positions = positions.read(positions.rows - max_tokens..positions.rows)?;
    file.floats("position_embd.weight", &[width, max_tokens], positions.values().to_vec());
    file.floats("token_types.weight", &[width, 1], vec![0.0; width]);
    add_norm(&mut file, "token_embd_norm", first_norm);
    for (block, norms) in norms.chunks(NORMS.len()).enumerate() {
        for (theirs, ours) in LAYERS.into_iter().zip(layers) {
            let layer = Layer::named(model, &format!(".layer.{block}.{ours}"))?;
            file.layer(&format!("blk.{block}.{theirs}"), layer, Order::Kept);
        }
        NORMS.iter().zip(norms).for_each(|(name, norm)| add_norm(&mut file, &format!("blk.{block}.{name}"), norm));
    }
    Ok(file)
}

/// How the tokens are pooled, and whether the result is normalized. Nothing else may follow the encoder.
fn head(checkpoint: &Checkpoint, model: &Model) -> Result<(u32, bool)> {
    let steps: Vec<&Op> = operations(model).skip_while(|op| !matches!(op, Op::Pool(_))).collect();
    let is_normalized = matches!(steps.last(), Some(Op::Normalize));
    let refuse = |what| Err(beyond_llama_cpp(checkpoint, "modules.json", what));
    match steps[..steps.len() - usize::from(is_normalized)] {
        [Op::Pool(Pooling::Mean)] => Ok((MEAN, is_normalized)),
        [Op::Pool(Pooling::First)] => Ok((FIRST, is_normalized)),
        _ if steps.iter().any(|op| matches!(op, Op::Linear { .. })) => refuse("a Dense module after a BERT"),
        _ => refuse("any pooling but the mean alone or the first token alone"),
    }
}

fn add_norm(file: &mut Contents, name: &str, norm: &Norm) {
    file.vector(&format!("{name}.weight"), norm.gain.clone());
    norm.bias.iter().for_each(|bias| file.vector(&format!("{name}.bias"), bias.clone()));
}
