//! One tiny checkpoint for each architecture, and for each setting that changes the maths.

use safetensors::Dtype::{F8_E4M3, I8};
use serde_json::json;

use crate::support::Module::{Dense, Normalize, Pooling};
use crate::support::{Dtype, Tiny, derived};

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
        ("gemma3n-text", Tiny::new("gemma3n_text")),
        ("lfm2", Tiny::new("lfm2")),
        ("lfm2-biased", Tiny::new("lfm2").set("conv_bias", true).set("conv_L_cache", 4)),
        ("lfm2-vl", Tiny::new("lfm2_vl")),
        (
            "lfm2-vl-shrunk",
            Tiny::new("lfm2_vl").set("vision_config.num_patches", 49).set("projector_use_layernorm", false),
        ),
    ]
}

/// With the settings of the published models, which are mostly left to their defaults, and which llama.cpp assumes.
pub fn published_gemma3n() -> Tiny {
    let usual = ["layer_types", "activation_sparsity_pattern"]
        .iter()
        .fold(Tiny::new("gemma3n_text"), |tiny, key| tiny.set(key, json!(null)));
    let deep = usual.set("num_hidden_layers", 25).set("num_kv_shared_layers", 5).set("intermediate_size", 256);
    deep.set("laurel_rank", 64).set("hidden_size_per_layer_input", 256).set("final_logit_softcapping", 30.0)
}

/// As Phi-4-mini, with a window besides: three quarters of each head turn, and it names code that transformers has too.
pub fn phi4() -> Tiny {
    let stretches = |step: f64| Vec::from_iter((0..12).map(|pair| 1.0 + step * f64::from(pair)));
    let rope = json!({ "type": "longrope", "short_factor": stretches(0.1), "long_factor": stretches(2.0) });
    let own_code = json!({ "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM", "AutoTokenizer": "Xenova/gpt-4o" });
    let heads = Tiny::new("phi3").set("num_attention_heads", 2).set("num_key_value_heads", 1).set("auto_map", own_code);
    let long = heads.set("max_position_embeddings", 8192).set("original_max_position_embeddings", 256);
    long.set("rope_scaling", rope).set("partial_rotary_factor", 0.75).set("sliding_window", 8192)
}

pub fn yarn(model_type: &str) -> Tiny {
    Tiny::new(model_type)
        .set("rope_scaling", json!({ "type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64 }))
}

/// As Qwen3-Embedding.
pub fn last_token_embedder() -> Tiny {
    Tiny::decoder_embedder("qwen3", &[Pooling(&["lasttoken"]), Normalize])
}

pub fn reranker(model_type: &str) -> Tiny {
    Tiny::with_head(model_type, "ForSequenceClassification", &["LABEL_0"])
}

pub fn tagger(model_type: &str) -> Tiny {
    Tiny::with_head(model_type, "ForTokenClassification", &["O", "B-PER", "I-PER", "B-LOC", "I-LOC"])
}

/// Settings and heads that add little to the graphs above, and so are run in fewer precisions.
pub fn variations() -> Vec<(&'static str, Tiny)> {
    let ramp = json!({
        "rope_type": "yarn", "factor": 3.0, "beta_fast": 8, "beta_slow": 0.5, "truncate": false, "mscale": 1.5,
        "mscale_all_dim": 0.5,
    });
    let sliding = |model_type| Tiny::new(model_type).set("use_sliding_window", true).set("sliding_window", 12);
    let bare = Tiny::new("llama").set("architectures", ["TinyModel"]).set("tie_word_embeddings", true).modules(&[]);
    let classifier = |model_type| Tiny::with_head(model_type, "ForSequenceClassification", &["no", "maybe", "yes"]);
    let rearranged = Tiny::new("gemma3n_text").set("altup_num_inputs", 3).set("altup_active_idx", 1);
    vec![
        ("phi3", Tiny::new("phi3").set("sliding_window", 12).dtype(Dtype::Bf16)),
        ("phi4", phi4()),
        ("mistral", Tiny::new("mistral").set("sliding_window", 12)),
        ("qwen2-sliding", sliding("qwen2").set("max_window_layers", 1)),
        ("qwen3-sliding", sliding("qwen3").set("layer_types", ["sliding_attention", "full_attention"])),
        ("qwen3-yarn", yarn("qwen3")),
        ("llama-yarn", Tiny::new("llama").set("rope_scaling", ramp)),
        ("llama-bare", bare),
        ("gemma3n", Tiny::new("gemma3n").dtype(Dtype::Bf16)),
        ("gemma3n-rearranged", rearranged.set("altup_correct_scale", false).set("attention_bias", true)),
        ("gemma3n-published", published_gemma3n()),
        ("qwen3-embedder", last_token_embedder().then(derived::close_with_padding)),
        (
            "llama-embedder",
            Tiny::decoder_embedder("llama", &[Pooling(&["mean_tokens"])]).then(derived::prompt_and_truncate),
        ),
        ("bert-prompted", Tiny::new("bert").then(derived::prompt_and_truncate)),
        ("bert-last", Tiny::new("bert").modules(&[Pooling(&["lasttoken"])])),
        ("bert-reranker", reranker("bert")),
        ("xlm-roberta-reranker", reranker("xlm-roberta").set("type_vocab_size", 1)),
        ("mpnet-classifier", classifier("mpnet")),
        ("bert-tagger", tagger("bert")),
        ("roberta-tagger", tagger("roberta")),
    ]
}

/// Those whose weights are packed, or changed by an adapter.
pub fn derivatives() -> Vec<(&'static str, Tiny)> {
    use derived::adapt;
    let (llama, tied) = (Tiny::new("llama"), Tiny::new("llama").set("tie_word_embeddings", true));
    let of_llama = |change| llama.clone().then(change);
    let lora = |folder: &_| {
        let settings = json!({
            "target_modules": ["q_proj", "down_proj", "embed_tokens"], "use_rslora": true, "task_type": "CAUSAL_LM",
            "rank_pattern": { "down_proj": 2 }, "alpha_pattern": { "layers\\.[1-9]\\..*q_proj": 5, "proj": 99 },
        });
        adapt(folder, settings);
    };
    let dora = |folder: &_| {
        let modules = ["qkv_proj", "embed_tokens"];
        adapt(folder, json!({ "target_modules": modules, "modules_to_save": ["lm_head"], "use_dora": true }));
    };
    let new_head = |folder: &_| {
        adapt(
            folder,
            json!({ "target_modules": ["query"], "modules_to_save": ["classifier"], "task_type": "TOKEN_CLS" }),
        );
    };
    vec![
        ("gptq-4", of_llama(|folder| derived::gptq(folder, 4, false))),
        ("gptq-3", of_llama(|folder| derived::gptq(folder, 3, false))),
        ("gptq-symmetric", of_llama(|folder| derived::gptq(folder, 4, true))),
        ("awq", Tiny::new("qwen2").then(derived::awq)),
        ("compressed-int4", Tiny::new("phi3").then(derived::compressed_int4)),
        ("compressed-int8", of_llama(|folder| derived::compressed_bytes(folder, I8))),
        ("compressed-fp8", of_llama(|folder| derived::compressed_bytes(folder, F8_E4M3))),
        ("fine-grained-fp8", Tiny::new("qwen3").then(derived::fine_grained_fp8)),
        ("llm-int8", of_llama(derived::llm_int8)),
        ("mlx", tied.clone().then(derived::mlx)),
        ("torchao", of_llama(derived::torchao)),
        ("lora", tied.then(lora)),
        ("dora", Tiny::new("phi3").then(dora)),
        ("qlora", of_llama(derived::nf4).then(|folder| adapt(folder, json!({ "target_modules": ["q_proj"] })))),
        ("lora-embedder", Tiny::new("bert").then(|folder| adapt(folder, json!({ "target_modules": ["value"] })))),
        ("lora-new-head", Tiny::new("bert").legacy_names().modules(&[]).then(new_head)),
    ]
}
