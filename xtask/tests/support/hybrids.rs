//! Gemma and LFM2, whose layers are of several kinds: their configurations and tensors.

use std::path::Path;

use serde_json::{Value, json};

use super::tensors::{Tensors, size};
use super::tokenizer::{self, BEGIN, CHAT_TEMPLATE, END, IMAGE, PAD, VOCABULARY, byte};
use super::towers::{CLIP_PARTS, IMAGE_TEMPLATE};
use super::{Tiny, write_json};

pub const HYBRIDS: [&str; 7] = ["gemma3_text", "gemma3n_text", "gemma3n", "gemma4_text", "gemma4", "lfm2", "lfm2_vl"];

/// Windows are 12 tokens long. The last two layers of Gemma 3n and 4 reuse keys and values. Gemma 3n has no embeddings
/// for each layer past the lower-case `u`, and no weights for its towers. Gemma 4's image is 64 tokens.
pub fn config(model_type: &str) -> Value {
    let (sliding, full) = ("sliding_attention", "full_attention");
    let text = |own: Value| {
        let mut config = json!({
            "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2,
            "max_position_embeddings": 160, "vocab_size": VOCABULARY,
            "bos_token_id": BEGIN, "eos_token_id": END, "pad_token_id": PAD,
        });
        config.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        config
    };
    let mut config = match model_type {
        "gemma3_text" => text(json!({
            "num_hidden_layers": 3, "sliding_window": 12, "sliding_window_pattern": 2, "head_dim": 32,
            "query_pre_attn_scalar": 48, "rope_theta": 900.0, "rope_local_base_freq": 50.0,
        })),
        "gemma3n_text" => text(json!({
            "num_hidden_layers": 4, "layer_types": [sliding, full, sliding, full], "sliding_window": 12, "head_dim": 16,
            "num_kv_shared_layers": 2, "intermediate_size": [192, 128, 96, 96], "laurel_rank": 32,
            "activation_sparsity_pattern": [0.8, 0.6, 0.0, 0.0], "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": byte(b'v'), "final_logit_softcapping": 6.0,
        })),
        "gemma3n" => json!({ "text_config": self::config("gemma3n_text"), "vision_config": {}, "audio_config": {} }),
        "gemma4_text" => text(json!({
            "num_hidden_layers": 5, "layer_types": [sliding, sliding, full, sliding, full], "sliding_window": 12,
            "num_key_value_heads": 1, "head_dim": 16, "global_head_dim": 32, "num_kv_shared_layers": 2,
            "use_double_wide_mlp": true, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCABULARY,
            "final_logit_softcapping": 6.0,
        })),
        "lfm2" => text(json!({
            "num_hidden_layers": 3, "layer_types": ["conv", full, "conv"], "rope_theta": 500.0,
            "intermediate_size": 130, "block_multiple_of": 32,
        })),
        "gemma4" => json!({
            "text_config": self::config("gemma4_text"), "image_token_id": IMAGE,
            "boi_token_id": IMAGE + 1, "eoi_token_id": IMAGE + 2,
            "vision_config": {
                "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
                "num_key_value_heads": 4, "head_dim": 16, "patch_size": 4, "pooling_kernel_size": 2,
                "position_embedding_size": 20, "use_clipped_linears": true,
            },
        }),
        _ => json!({
            "text_config": self::config("lfm2"), "image_token_id": IMAGE, "projector_hidden_size": 96,
            "vision_config": {
                "model_type": "siglip2_vision_model", "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
                "num_attention_heads": 4, "patch_size": 8, "num_patches": 9, "vision_use_head": false,
            },
        }),
    };
    config["model_type"] = model_type.into();
    config
}

/// Writes the tokenizer and any preprocessor's settings, and returns the tensors.
pub fn write(folder: &Path, Tiny { config, seed, .. }: &Tiny) -> Tensors {
    let mut tensors = Tensors::new(*seed);
    let preprocessor = |settings: Value| write_json(&folder.join("preprocessor_config.json"), &settings);
    match config["model_type"].as_str().unwrap() {
        "gemma4" => {
            let template = IMAGE_TEMPLATE.replace("<image>", "<|image|>");
            tokenizer::write(folder, None, &["<|image|>", "<|image>", "<image|>"], Some(&template));
            preprocessor(json!({ "max_soft_tokens": 70, "patch_size": 4, "pooling_kernel_size": 2 }));
            tensors.gemma("model.language_model", &config["text_config"]);
            tensors.gemma_tower(config);
        }
        "lfm2_vl" => {
            tokenizer::write(folder, None, &["<image>", "<|image_start|>", "<|image_end|>"], Some(IMAGE_TEMPLATE));
            preprocessor(json!({ "tile_size": 32, "image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.4, 0.3] }));
            tensors.lfm2("model.language_model", &config["text_config"]);
            tensors.lfm2_tower(config);
        }
        kind => {
            tokenizer::write(folder, None, &[], Some(CHAT_TEMPLATE));
            match kind {
                "lfm2" => tensors.lfm2("model", config),
                "gemma3n" => tensors.gemma("model.language_model", &config["text_config"]),
                _ => tensors.gemma("model", config),
            }
        }
    }
    tensors
}

impl Tensors {
    fn gemma(&mut self, prefix: &str, config: &Value) {
        let [vocabulary, width, layers, heads, groups] =
            ["vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"]
                .map(|key| size(config, key));
        let optional = |key: &str| config[key].as_u64().unwrap_or(0) as usize;
        let [is_third, is_nano, is_fourth] =
            ["gemma3_text", "gemma3n_text", "gemma4_text"].map(|it| config["model_type"] == it);
        let own_width = optional("hidden_size_per_layer_input");
        let norm = |this: &mut Self, name: String, width: usize, gain: f32| {
            this.add(format!("{prefix}.{name}.weight"), &[width], if is_third { gain - 1.0 } else { gain }, 0.1);
        };
        self.add(format!("{prefix}.embed_tokens.weight"), &[vocabulary, width], 0.0, 0.06);
        norm(self, "norm".to_owned(), width, 4.0);
        if own_width > 0 {
            let shape = [size(config, "vocab_size_per_layer_input"), layers * own_width];
            self.add(format!("{prefix}.embed_tokens_per_layer.weight"), &shape, 0.0, 0.2);
            self.linear(&format!("{prefix}.per_layer_model_projection"), [layers * own_width, width], 1.0, false);
            norm(self, "per_layer_projection_norm".to_owned(), own_width, 1.0);
        }
        for layer in 0..layers {
            let is_full = is_fourth && config["layer_types"][layer] == "full_attention";
            let head = size(config, if is_full { "global_head_dim" } else { "head_dim" });
            let reuses = layer + optional("num_kv_shared_layers") >= layers;
            let listed = config["intermediate_size"][layer].as_u64().map(|it| it as usize);
            let inner = listed.unwrap_or_else(|| size(config, "intermediate_size"))
                << usize::from(reuses && config["use_double_wide_mlp"] == true);
            let mut linears = vec![
                ("self_attn.q_proj", [heads * head, width]),
                ("self_attn.o_proj", [width, heads * head]),
                ("mlp.gate_proj", [inner, width]),
                ("mlp.up_proj", [inner, width]),
                ("mlp.down_proj", [width, inner]),
            ];
            let mut norms = vec![
                ("input_layernorm", width, 1.0),
                ("pre_feedforward_layernorm", width, 1.0),
                ("post_attention_layernorm", width, 0.5),
                ("post_feedforward_layernorm", width, 0.5),
                // The others do not scale their scores down.
                ("self_attn.q_norm", head, if is_third { 1.2 } else { 0.25 }),
            ];
            if !reuses {
                linears.extend([
                    ("self_attn.k_proj", [groups * head, width]),
                    ("self_attn.v_proj", [groups * head, width]),
                ]);
                norms.push(("self_attn.k_norm", head, 1.0));
            }
            if own_width > 0 {
                linears.extend([
                    ("per_layer_input_gate", [own_width, width]),
                    ("per_layer_projection", [width, own_width]),
                ]);
                norms.push(("post_per_layer_input_norm", width, 0.3));
            }
            if is_nano {
                let rank = size(config, "laurel_rank");
                linears.extend([("laurel.linear_left", [rank, width]), ("laurel.linear_right", [width, rank])]);
                norms.extend([("laurel.post_laurel_norm", width, 0.3), ("altup.router_norm", width, 1.0)]);
            }
            for (name, shape) in linears {
                let biased = config["attention_bias"] == true && name.starts_with("self_attn");
                self.linear(&format!("{prefix}.layers.{layer}.{name}"), shape, 1.0, biased);
            }
            norms.into_iter().for_each(|(name, width, gain)| norm(self, format!("layers.{layer}.{name}"), width, gain));
            if is_fourth {
                self.add(format!("{prefix}.layers.{layer}.layer_scalar"), &[1], 1.1, 0.1);
            }
        }
        if is_nano {
            self.streams(prefix, config["altup_num_inputs"].as_u64().unwrap_or(4) as usize, [layers, width]);
        }
    }

    fn streams(&mut self, prefix: &str, count: usize, [layers, width]: [usize; 2]) {
        for end in ["altup_projections", "altup_unembed_projections"] {
            for index in 0..count - 1 {
                // One is too faint to be scaled all the way up, except in a model for llama.cpp, which knows no limit.
                let gain = if index == 0 && layers < 10 { 1e-3 } else { 0.7 };
                self.linear(&format!("{prefix}.{end}.{index}"), [width; 2], gain, false);
            }
        }
        for layer in 0..layers {
            let path = |name: &str| format!("{prefix}.layers.{layer}.altup.{name}");
            // The router's input is divided by its width.
            self.linear(&path("modality_router"), [count, width], 0.7 * width as f32, false);
            let gain = 0.8 / layers as f32;
            self.linear(&path("prediction_coefs"), [count * count, count], gain, false);
            self.linear(&path("correction_coefs"), [count, count], gain, false);
            self.add(path("correct_output_scale"), &[width], 0.8, 0.2);
        }
    }

    fn gemma_tower(&mut self, config: &Value) {
        let vision = &config["vision_config"];
        let [width, inner, head] = ["hidden_size", "intermediate_size", "head_dim"].map(|key| size(vision, key));
        let path = |name: &str| format!("model.vision_tower.{name}");
        self.linear(&path("patch_embedder.input_proj"), [width, 3 * size(vision, "patch_size").pow(2)], 2.0, false);
        let shape = [2, size(vision, "position_embedding_size"), width];
        self.add(path("patch_embedder.position_embedding_table"), &shape, 0.0, 0.3);
        for layer in 0..size(vision, "num_hidden_layers") {
            let path = |name: &str| path(&format!("encoder.layers.{layer}.{name}"));
            let attention = ["q", "k", "v", "o"].map(|part| (format!("self_attn.{part}_proj"), [width, width]));
            let mlp = [("gate", [inner, width]), ("up", [inner, width]), ("down", [width, inner])];
            for (name, shape) in
                attention.into_iter().chain(mlp.map(|(part, shape)| (format!("mlp.{part}_proj"), shape)))
            {
                self.linear(&path(&format!("{name}.linear")), shape, 1.0, false);
                let bounds =
                    [("input_min", -2.0), ("input_max", 2.5), ("output_min", -2.5), ("output_max", f32::INFINITY)];
                for (end, bound) in bounds.into_iter().filter(|_| vision["use_clipped_linears"] == true) {
                    self.add(path(&format!("{name}.{end}")), &[], bound, 0.1);
                }
            }
            for name in ["input", "post_attention", "pre_feedforward", "post_feedforward"] {
                self.norm(&path(&format!("{name}_layernorm")), width, false);
            }
            self.add(path("self_attn.q_norm.weight"), &[head], 0.3, 0.05);
            self.norm(&path("self_attn.k_norm"), head, false);
        }
        if vision["standardize"] == true {
            self.add(path("std_bias"), &[width], 0.0, 3.0);
            self.add(path("std_scale"), &[width], 1.0, 0.2);
        }
        let shape = [size(&config["text_config"], "hidden_size"), width];
        self.linear("model.embed_vision.embedding_projection", shape, 1.0, false);
    }

    fn lfm2(&mut self, prefix: &str, config: &Value) {
        let [width, heads, groups] =
            ["hidden_size", "num_attention_heads", "num_key_value_heads"].map(|key| size(config, key));
        let inner = (size(config, "intermediate_size") * 2 / 3).next_multiple_of(size(config, "block_multiple_of"));
        let (head, biased) = (width / heads, config["conv_bias"] == true);
        self.add(format!("{prefix}.embed_tokens.weight"), &[size(config, "vocab_size"), width], 0.0, 0.25);
        self.norm(&format!("{prefix}.embedding_norm"), width, false);
        for layer in 0..size(config, "num_hidden_layers") {
            let path = |name: &str| format!("{prefix}.layers.{layer}.{name}");
            if config["layer_types"][layer] == "conv" {
                self.linear(&path("conv.in_proj"), [3 * width, width], 0.8, biased);
                self.convolution(
                    &path("conv.conv"),
                    &[width, 1, config["conv_L_cache"].as_u64().unwrap_or(3) as usize],
                    biased,
                );
                self.linear(&path("conv.out_proj"), [width, width], 0.3, biased);
            } else {
                for (part, rows) in [("q", width), ("k", groups * head), ("v", groups * head), ("out", width)] {
                    self.linear(&path(&format!("self_attn.{part}_proj")), [rows, width], 1.0, false);
                }
                ["q", "k"]
                    .iter()
                    .for_each(|part| self.norm(&path(&format!("self_attn.{part}_layernorm")), head, false));
            }
            for (name, shape) in [("w1", [inner, width]), ("w3", [inner, width]), ("w2", [width, inner])] {
                self.linear(&path(&format!("feed_forward.{name}")), shape, 0.8, false);
            }
            ["operator_norm", "ffn_norm"].iter().for_each(|name| self.norm(&path(name), width, false));
        }
    }

    fn lfm2_tower(&mut self, config: &Value) {
        let vision = &config["vision_config"];
        let (width, inner) = (size(vision, "hidden_size"), size(config, "projector_hidden_size"));
        let path = |name: &str| format!("model.vision_tower.vision_model.{name}");
        self.linear(&path("embeddings.patch_embedding"), [width, 3 * size(vision, "patch_size").pow(2)], 1.5, true);
        self.add(path("embeddings.position_embedding.weight"), &[size(vision, "num_patches"), width], 0.0, 0.5);
        self.layers(&path("encoder.layers"), CLIP_PARTS, vision);
        self.norm(&path("post_layernorm"), width, true);
        if config["projector_use_layernorm"] != false {
            self.norm("model.multi_modal_projector.layer_norm", 4 * width, true);
        }
        self.linear("model.multi_modal_projector.linear_1", [inner, 4 * width], 1.0, true);
        self.linear(
            "model.multi_modal_projector.linear_2",
            [size(&config["text_config"], "hidden_size"), inner],
            1.0,
            true,
        );
    }
}
