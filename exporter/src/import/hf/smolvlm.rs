//! SmolVLM and Idefics3: a SigLIP tower whose patches become tokens of a Llama.

use serde_json::json;

use super::Request;
use super::llama::Llama;
use super::parts::{Language, Names, Patches, Stack, Stem};
use crate::error::Result;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::{Attention, AttentionMask, Model};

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
    let (llama, width) = (Llama::read(&text)?, text.size("hidden_size")?);
    let language = Language::new(checkpoint, text, config.or("tie_word_embeddings", false)?);

    language.vision_model(checkpoint, request, &llama, |b| {
        let stack = Stack::read(&vision, Stack::KEYS, "gelu_pytorch_tanh", 1e-6)?;
        let patches = Patches::read(checkpoint, &vision, 255)?;
        let x = patches.embed(b, &STEM, stack.width)?;
        let attention = Attention::new(stack.heads, AttentionMask::None);
        let x = stack.build(b, "model.vision_model.encoder.layers", &Names::CLIP, (&attention, None), x)?;
        let x = b.layer_norm("model.vision_model.post_layernorm", x, stack.epsilon)?;
        let x = b.gather(x, stack.width, &patches.squares(config, "scale_factor", 2)?);
        b.linear("model.connector.modality_projection.proj", x, width, false)?;
        Ok(patches.image)
    })
}
