//! SmolVLM and Idefics3: a SigLIP tower whose patches become tokens of a Llama.

use serde_json::json;

use super::llama::{self, Llama};
use super::parts::{Names, Patches, Stack, Stem};
use super::{Checkpoint, Request};
use crate::error::Result;
use crate::ir::Model;

const STEM: Stem = Stem {
    prefix: "model.vision_model.embeddings",
    convolution: "patch_embedding",
    biased: true,
    positions: "position_embedding.weight",
    class: None,
    batched: false,
};

pub fn smolvlm(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = &checkpoint.config;
    let vision = config.section("vision_config")?.with_defaults(json!({
        "hidden_size": 1152, "intermediate_size": 3072, "num_attention_heads": 16, "num_hidden_layers": 12,
        "image_size": 224, "patch_size": 32,
    }));
    let text = config.section("text_config")?.with_defaults(json!({ "num_attention_heads": 32 }));
    text.expect("model_type", "llama")?;

    llama::language(checkpoint, request, &text)?.vision_model(&Llama::read(&text)?, |b, decoder| {
        let stack = Stack::read(&vision, Stack::KEYS, "gelu_pytorch_tanh", 1e-6)?;
        let patches = Patches::read(checkpoint, &vision, 255)?;
        let x = patches.embed(b, &STEM, stack.width)?;
        let x = stack.encode(b, "model.vision_model.encoder.layers", &Names::CLIP, x)?;
        let x = b.layer_norm("model.vision_model.post_layernorm", x, stack.epsilon)?;
        let x = b.gather(x, stack.width, &patches.squares(config, "scale_factor", 2)?);
        Ok((b.linear("model.connector.modality_projection.proj", x, decoder.width, false)?, patches.image))
    })
}
