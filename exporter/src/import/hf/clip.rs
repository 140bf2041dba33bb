//! CLIP's two encoders. Each becomes a file of its own, and gives an embedding of length 1.

use modelcut_manifests::export::{Encoder, Interface, WeightRole};
use serde_json::json;

use super::Request;
use super::parts::{Names, Patches, Stack, Stem, Text};
use crate::error::{Error, Result};
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::ir::{Attention, AttentionMask, DistanceBias, MASKED, Model, Op, Value, Weight, Weights};

const STEM: Stem = Stem {
    prefix: "vision_model.embeddings",
    convolution: "patch_embedding",
    biased: false,
    positions: "position_embedding.weight",
    class: Some("class_embedding"),
    batched: false,
};

pub fn either(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    match request.encoder {
        Some(Encoder::Image) => image(checkpoint, request),
        Some(Encoder::Text) => text(checkpoint, request),
        None => Err(Error::new(
            &checkpoint.folder,
            "it holds an image encoder and a text encoder, and a file has room for one",
            "set `encoder` (--encoder) to image or text; a manifest can list the model twice",
        )),
    }
}

pub fn image(checkpoint: &Checkpoint, _: Request) -> Result<Model> {
    let config = tower(checkpoint, "vision_config")?.with_defaults(json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12,
        "image_size": 224, "patch_size": 32,
    }));
    let stack = Stack::read(&config, Stack::KEYS, "quick_gelu", 1e-5)?;
    let patches = Patches::read(checkpoint, &config, 1)?;

    let mut weights = Weights::default();
    let mut b = Builder::new(&checkpoint.tensors, &mut weights);
    let x = patches.embed(&mut b, &STEM, stack.width)?;
    // So it is spelled in every checkpoint.
    let x = b.layer_norm("vision_model.pre_layrnorm", x, stack.epsilon)?;
    let attention = Attention::new(stack.heads, AttentionMask::None);
    let x = stack.build(&mut b, "vision_model.encoder.layers", &Names::CLIP, (&attention, None), x)?;
    let class = b.first_row(x);
    let normed = b.layer_norm("vision_model.post_layernorm", class, stack.epsilon)?;
    let width = project(&mut b, checkpoint, "visual_projection", normed)?;

    let (methods, interface) =
        (vec![b.finish("forward", 0)], Interface::ImageEmbedding { image: patches.image, width });
    Ok(Model { interface, start_token: None, weights, methods })
}

pub fn text(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = tower(checkpoint, "text_config")?.with_defaults(json!({
        "hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "num_hidden_layers": 12,
        "vocab_size": 49408, "max_position_embeddings": 77, "eos_token_id": 49407,
    }));
    let stack = Stack::read(&config, Stack::KEYS, "quick_gelu", 1e-5)?;
    let (vocabulary, trained_positions) = (config.size("vocab_size")?, config.size("max_position_embeddings")?);
    let mut text = Text::read(checkpoint, request, trained_positions, trained_positions)?;
    // Some of its tokenizers pad with `!`, the token 0, which is also text.
    text.frame.padding.take_if(|token| *token == 0);
    let max_tokens = text.max_tokens;
    checkpoint.check_vocabulary(vocabulary)?;
    // The first configurations say 2, for which transformers takes the highest id: the tokenizer's end token.
    let token = match config.required("eos_token_id")? {
        2 => checkpoint.tokenizer.as_ref().and_then(|tokenizer| tokenizer.token("<|endoftext|>")),
        stated => Some(stated),
    };
    let token = token.unwrap_or(vocabulary as u32 - 1);

    let mut weights = Weights::default();
    let mut b = Builder::new(&checkpoint.tensors, &mut weights);
    let tokens = text.tokens(&mut b);
    let positions = b.apply(Op::Positions, &[tokens]);
    let words = b.matrix("text_model.embeddings.token_embedding", WeightRole::Vocabulary, [vocabulary, stack.width])?;
    let places =
        b.tensors.matrix("text_model.embeddings.position_embedding.weight", &[trained_positions, stack.width])?;
    let places = b.weights.add(Weight::auxiliary("text_model.embeddings.position_embedding", places));
    let (words, places) = (b.embed(tokens, words), b.embed(positions, places));
    let x = b.add(words, places);

    let causal = DistanceBias::new(1, max_tokens, |_, distance| if distance > 0 { MASKED } else { 0.0 });
    let attention = Attention { bias: Some(causal), ..Attention::new(stack.heads, AttentionMask::None) };
    let x = stack.build(&mut b, "text_model.encoder.layers", &Names::CLIP, (&attention, Some(tokens)), x)?;
    let end = b.apply(Op::EndRow { token }, &[x, tokens]);
    let normed = b.layer_norm("text_model.final_layer_norm", end, stack.epsilon)?;
    let width = project(&mut b, checkpoint, "text_projection", normed)?;

    let (methods, interface) =
        (vec![b.finish("forward", max_tokens)], Interface::TextEmbedding { max_tokens, width, pooling: None });
    Ok(Model { interface, start_token: None, weights, methods })
}

/// An encoder's settings, which have a section of their own where there are two.
fn tower(checkpoint: &Checkpoint, section: &str) -> Result<Config> {
    let config = &checkpoint.config;
    config
        .expect_class(&["CLIPModel", "WithProjection"], "a CLIP model, or one of its encoders with its projection")?;
    if checkpoint.model_type != "clip" {
        return Ok(config.clone());
    }
    // An older spelling, which transformers lets win.
    let older = config.section(&format!("{section}_dict"))?;
    if older.is_empty() { config.section(section) } else { Ok(older) }
}

/// Into the space that both encoders share. Returns its width.
fn project(b: &mut Builder, checkpoint: &Checkpoint, name: &str, x: Value) -> Result<usize> {
    let width = checkpoint.config.size_or("projection_dim", 512)?;
    let projected = b.linear(name, x, width, false)?;
    b.apply(Op::Normalize, &[projected]);
    Ok(width)
}
