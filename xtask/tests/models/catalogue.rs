//! One tiny checkpoint for each architecture, and for each setting that changes the maths.

use serde_json::json;

use crate::support::Module::{Dense, Normalize, Pooling};
use crate::support::{Dtype, Tiny};

pub fn embedders() -> Vec<(&'static str, Tiny)> {
    let all_modes = Pooling(&["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens"]);
    let mean = [Pooling(&["mean_tokens"])];
    let tanh = Dense { outputs: 32, activation: "Tanh", bias: true };
    let plain = Dense { outputs: 40, activation: "Identity", bias: false };
    vec![
        ("bert", Tiny::new("bert")),
        ("bert-legacy-bare", Tiny::new("bert").legacy_names().modules(&mean).set("hidden_act", "gelu_new")),
        ("bert-cls-relu", Tiny::new("bert").modules(&[Pooling(&["cls_token"]), Normalize]).set("hidden_act", "relu")),
        (
            "bert-all-modes",
            Tiny::new("bert").modules(&[all_modes]).set("hidden_act", "silu").set("layer_norm_eps", 0.01),
        ),
        ("roberta", Tiny::new("roberta").legacy_names().dtype(Dtype::F16).set("type_vocab_size", 1)),
        ("xlm-roberta", Tiny::new("xlm-roberta").shards(3).set("hidden_act", "gelu_pytorch_tanh")),
        ("camembert", Tiny::new("camembert").dtype(Dtype::Bf16).modules(&[Pooling(&["max_tokens"]), Normalize, plain])),
        ("distilbert", Tiny::new("distilbert").modules(&[Pooling(&["mean_tokens"]), tanh, plain, Normalize])),
        ("distilbert-relu", Tiny::new("distilbert").legacy_names().set("activation", "relu")),
        ("mpnet", Tiny::new("mpnet")),
        ("mpnet-prefixed", Tiny::new("mpnet").legacy_names().modules(&mean).set("num_attention_heads", 2)),
        ("clip-text", Tiny::new("clip_text_model")),
        ("clip-text-legacy", Tiny::new("clip_text_model").set("eos_token_id", 2).set("hidden_act", "gelu")),
    ]
}

pub fn decoders() -> Vec<(&'static str, Tiny)> {
    // With heads of 16 and a base of 500, some waves are kept, some stretched and some blended.
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    });
    let biased = Tiny::new("llama").set("attention_bias", true).set("mlp_bias", true).set("head_dim", 24);
    vec![
        ("llama", Tiny::new("llama").set("tie_word_embeddings", true).dtype(Dtype::Bf16)),
        ("llama-3", Tiny::new("llama").set("rope_scaling", llama3).set("num_key_value_heads", 1).shards(2)),
        ("llama-linear", Tiny::new("llama").set("rope_scaling", json!({ "type": "linear", "factor": 2.0 }))),
        ("llama-biased", biased.set("num_key_value_heads", 4).set("rms_norm_eps", 0.01).without_chat_template()),
        ("qwen2", Tiny::new("qwen2").dtype(Dtype::F16)),
        ("qwen3", Tiny::new("qwen3").set("tie_word_embeddings", true)),
        ("qwen3-biased", Tiny::new("qwen3").set("attention_bias", true).shards(3)),
    ]
}

/// Those that take an image or sound.
pub fn towers() -> Vec<(&'static str, Tiny)> {
    // Two pixels at the right and at the bottom belong to no patch.
    let ragged = Tiny::new("smolvlm").set("vision_config.image_size", 26).set("vision_config.patch_size", 6);
    vec![
        ("vit", Tiny::new("vit")),
        ("vit-unbiased", Tiny::new("vit").set("qkv_bias", false).set("patch_size", 16).dtype(Dtype::F16)),
        ("clip-image", Tiny::new("clip_vision_model")),
        ("whisper", Tiny::new("whisper")),
        ("whisper-128", Tiny::new("whisper").set("num_mel_bins", 128).set("decoder_attention_heads", 2).shards(2)),
        ("idefics3", Tiny::new("idefics3")),
        ("smolvlm", ragged.set("scale_factor", 4).dtype(Dtype::Bf16)),
    ]
}

/// Those whose layers are of several kinds.
pub fn hybrids() -> Vec<(&'static str, Tiny)> {
    let stretched = Tiny::new("gemma3_text").set("rope_scaling", json!({ "rope_type": "linear", "factor": 8.0 }));
    let plain = Tiny::new("gemma4_text").set("hidden_size_per_layer_input", 0).set("num_kv_shared_layers", 0);
    let standardized = Tiny::new("gemma4").set("vision_config.standardize", true);
    vec![
        ("gemma3", Tiny::new("gemma3_text").dtype(Dtype::Bf16)),
        ("gemma3-stretched", stretched.set("final_logit_softcapping", 5.0).set("attention_bias", true)),
        ("gemma4-text", Tiny::new("gemma4_text")),
        ("gemma4-plain", plain.set("num_key_value_heads", 2)),
        ("gemma4", Tiny::new("gemma4").dtype(Dtype::Bf16)),
        ("gemma4-standardized", standardized.set("vision_config.use_clipped_linears", false).shards(2)),
        ("lfm2", Tiny::new("lfm2")),
        ("lfm2-biased", Tiny::new("lfm2").set("conv_bias", true).set("conv_L_cache", 4)),
        ("lfm2-vl", Tiny::new("lfm2_vl")),
        (
            "lfm2-vl-shrunk",
            Tiny::new("lfm2_vl").set("vision_config.num_patches", 49).set("projector_use_layernorm", false),
        ),
    ]
}
