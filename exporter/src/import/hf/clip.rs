//! CLIP's two encoders. Each becomes a file of its own, and gives an embedding of length 1.

use modelcut_manifests::export::{Encoder, Interface, WeightRole};
use serde_json::json;

use super::parts::{Form, Names, Patches, Stack, Stem, TextInput};
use super::{Builder, Checkpoint, Config, Request};
use crate::error::Result;
use crate::ir::{Attention, AttentionMask, DistanceBias, MASKED, Model, Op, Value};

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
        None => Err(checkpoint.error(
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

    let mut b = Builder::new(checkpoint);
    let x = patches.embed(&mut b, &STEM, stack.width)?;
    // So it is spelled in every checkpoint.
    let x = b.layer_norm("vision_model.pre_layrnorm", x, stack.epsilon)?;
    let x = stack.encode(&mut b, "vision_model.encoder.layers", &Names::CLIP, x)?;
    let class = b.first_row(x);
    let normed = b.layer_norm("vision_model.post_layernorm", class, stack.epsilon)?;
    let width = project(&mut b, "visual_projection", normed)?;
    Ok(b.finish(Interface::ImageEmbedding { image: patches.image, width }))
}

pub fn text(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = tower(checkpoint, "text_config")?.with_defaults(json!({
        "hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "num_hidden_layers": 12,
        "vocab_size": 49408, "max_position_embeddings": 77, "eos_token_id": 49407,
    }));
    let stack = Stack::read(&config, Stack::KEYS, "quick_gelu", 1e-5)?;
    let (vocabulary, trained) = (config.size("vocab_size")?, config.size("max_position_embeddings")?);
    let mut b = Builder::new(checkpoint);
    let TextInput { tokens, max_tokens, .. } = TextInput::declare(&mut b, request, Form::Clip, trained, trained)?;
    checkpoint.check_vocabulary(vocabulary, None)?;
    // The first configurations say 2, for which transformers takes the highest id: the tokenizer's end token.
    let token = match config.required("eos_token_id")? {
        2 => checkpoint.tokenizer.as_ref().and_then(|tokenizer| tokenizer.token("<|endoftext|>")),
        stated => Some(stated),
    };
    let token = token.unwrap_or(vocabulary as u32 - 1);

    let positions = b.apply(Op::Positions, &[tokens]);
    let words = b.matrix("text_model.embeddings.token_embedding", WeightRole::Vocabulary, [vocabulary, stack.width])?;
    let places = b.tensors.matrix("text_model.embeddings.position_embedding.weight", &[trained, stack.width])?;
    let x = b.embed_at([tokens, positions], words, "text_model.embeddings.position_embedding", places);

    let causal = DistanceBias::new(1, max_tokens, |_, distance| if distance > 0 { MASKED } else { 0.0 });
    let attention = Attention { bias: Some(causal), ..Attention::new(stack.heads, AttentionMask::None) };
    let x = stack.build(&mut b, "text_model.encoder.layers", &Names::CLIP, (&attention, Some(tokens)), x)?;
    let end = b.apply(Op::EndRow(token), &[x, tokens]);
    let normed = b.layer_norm("text_model.final_layer_norm", end, stack.epsilon)?;
    let width = project(&mut b, "text_projection", normed)?;
    Ok(b.finish(Interface::TextEmbedding { max_tokens, width, pooling: None }))
}

/// An encoder's settings, which have a section of their own where there are two.
fn tower(checkpoint: &Checkpoint, section: &str) -> Result<Config> {
    let config = &checkpoint.config;
    config
        .expect_class(&["CLIPModel", "WithProjection"], "a CLIP model, or one of its encoders with its projection")?;
    if checkpoint.architecture != "clip" {
        return Ok(config.clone());
    }
    // An older spelling, which transformers lets win.
    let older = config.section(&format!("{section}_dict"))?;
    if older.is_empty() { config.section(section) } else { Ok(older) }
}

/// Ends the method in the space that both encoders share, and returns its width.
fn project(b: &mut Builder, name: &str, x: Value) -> Result<usize> {
    let width = b.checkpoint.config.size_or("projection_dim", 512)?;
    let projected = b.linear(name, x, width, false)?;
    let embedding = b.apply(Op::Normalize, &[projected]);
    b.method("forward", embedding);
    Ok(width)
}
