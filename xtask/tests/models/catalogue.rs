//! One tiny checkpoint for each architecture, and for each setting that changes the maths.

use serde_json::json;

use crate::support::Module::{Dense, Normalize, Pooling};
use crate::support::{Dtype, Tiny};

pub fn embedders() -> Vec<(&'static str, Tiny)> {
    let all_modes = Pooling(&["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens"]);
    let tanh = Dense { outputs: 32, activation: "Tanh", bias: true };
    let plain = Dense { outputs: 40, activation: "Identity", bias: false };
    vec![
        ("bert", Tiny::new("bert")),
        ("bert-legacy-bare", Tiny::new("bert").legacy_names().modules(&[]).set("hidden_act", "gelu_new")),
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
