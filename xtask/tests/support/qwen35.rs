//! Qwen3.5, with and without its tower.

use std::path::Path;

use serde_json::{Value, json};

use super::tensors::{Tensors, size};
use super::tokenizer::{self, BEGIN, END, IMAGE, VOCABULARY};
use super::{Tiny, write_json};

pub const QWEN35: [&str; 2] = ["qwen3_5", "qwen3_5_text"];

/// As the real one does, it takes a message as text or as parts.
const TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}<|{{ message.role }}|>\
    {% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}\
    {% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}\
    {% endfor %}{% endif %}</s>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}";

/// Three heads of values share each head of keys. The image is 16 tokens, and smaller than the position table.
pub fn config(model_type: &str) -> Value {
    let text = json!({
        "model_type": "qwen3_5_text", "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4,
        "full_attention_interval": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
        "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
        "rope_parameters": {
            "rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.5,
            "mrope_section": [3, 3, 2], "mrope_interleaved": true,
        },
        "max_position_embeddings": 160, "vocab_size": VOCABULARY, "bos_token_id": BEGIN, "eos_token_id": END,
    });
    if model_type == "qwen3_5_text" {
        return text;
    }
    json!({
        "model_type": model_type, "text_config": text, "tie_word_embeddings": true,
        "image_token_id": IMAGE, "vision_start_token_id": IMAGE + 1, "vision_end_token_id": IMAGE + 2,
        "vision_config": {
            "depth": 2, "hidden_size": 64, "intermediate_size": 80, "num_heads": 4, "patch_size": 4,
            "num_position_embeddings": 144, "out_hidden_size": 64,
        },
    })
}

/// Writes the tokenizer and any preprocessor's settings, and returns the tensors.
pub fn write(folder: &Path, Tiny { config, seed, .. }: &Tiny) -> Tensors {
    let mut tensors = Tensors::new(*seed);
    tokenizer::write(folder, None, &["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"], Some(TEMPLATE));
    let (prefix, text) = config.get("text_config").map_or(("model", config), |text| ("model.language_model", text));
    let (shape, is_tied) =
        ([size(text, "vocab_size"), size(text, "hidden_size")], config["tie_word_embeddings"] == true);
    tensors.add(format!("{prefix}.embed_tokens.weight"), &shape, 0.0, if is_tied { 0.2 } else { 1.0 });
    if !is_tied {
        tensors.linear("lm_head", shape, 2.5, false);
    }
    tensors.add(format!("{prefix}.norm.weight"), &shape[1..], 0.0, 0.15);
    (0..size(text, "num_hidden_layers"))
        .for_each(|block| tensors.qwen35_block(&format!("{prefix}.layers.{block}"), text, block));

    if let Some(vision) = config.get("vision_config") {
        let settings = json!({
            "image_processor_type": "Qwen2VLImageProcessor", "patch_size": 4, "merge_size": 2, "temporal_patch_size": 2,
            "size": { "shortest_edge": 256, "longest_edge": 65536 },
            "image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.4, 0.3],
        });
        write_json(&folder.join("preprocessor_config.json"), &settings);
        tensors.qwen35_tower(vision);
    }
    tensors
}

impl Tensors {
    fn qwen35_block(&mut self, block: &str, config: &Value, index: usize) {
        let [width, inner, head, state, keys, values] = [
            "hidden_size",
            "intermediate_size",
            "head_dim",
            "linear_key_head_dim",
            "linear_num_key_heads",
            "linear_num_value_heads",
        ]
        .map(|key| size(config, key));
        let mut layers =
            vec![("mlp.gate_proj", [inner, width]), ("mlp.up_proj", [inner, width]), ("mlp.down_proj", [width, inner])];
        let mut vectors = vec![("input_layernorm.weight", width, 0.0), ("post_attention_layernorm.weight", width, 0.0)];
        if (index + 1).is_multiple_of(size(config, "full_attention_interval")) {
            let (queries, keys) =
                (size(config, "num_attention_heads") * head, size(config, "num_key_value_heads") * head);
            layers.extend([("self_attn.q_proj", [2 * queries, width]), ("self_attn.o_proj", [width, queries])]);
            layers.extend([("self_attn.k_proj", [keys, width]), ("self_attn.v_proj", [keys, width])]);
            vectors.extend([("self_attn.q_norm.weight", head, 0.2), ("self_attn.k_norm.weight", head, 0.2)]);
        } else {
            let channels = (2 * keys + values) * state;
            layers.extend([
                ("linear_attn.in_proj_qkv", [channels, width]),
                ("linear_attn.in_proj_z", [values * state, width]),
            ]);
            layers.extend([("linear_attn.in_proj_a", [values, width]), ("linear_attn.in_proj_b", [values, width])]);
            layers.push(("linear_attn.out_proj", [width, values * state]));
            vectors.extend([("linear_attn.norm.weight", state, 1.0), ("linear_attn.dt_bias", values, -1.0)]);
            // Slow enough that a token is still remembered some dozens later.
            self.add(format!("{block}.linear_attn.A_log"), &[values], -2.0, 1.0);
            self.add(format!("{block}.linear_attn.conv1d.weight"), &[channels, 1, 4], 0.0, 0.5);
        }
        layers.into_iter().for_each(|(name, shape)| self.linear(&format!("{block}.{name}"), shape, 0.8, false));
        vectors.into_iter().for_each(|(name, length, mean)| self.add(format!("{block}.{name}"), &[length], mean, 0.15));
    }

    fn qwen35_tower(&mut self, config: &Value) {
        let [width, inner, patch] = ["hidden_size", "intermediate_size", "patch_size"].map(|key| size(config, key));
        let name = |part: &str| format!("model.visual.{part}");
        self.add(name("patch_embed.proj.weight"), &[width, 3, 2, patch, patch], 0.0, 0.1);
        self.add(name("patch_embed.proj.bias"), &[width], 0.0, 0.2);
        self.add(name("pos_embed.weight"), &[size(config, "num_position_embeddings"), width], 0.0, 0.5);
        for block in 0..size(config, "depth") {
            let name = |part: &str| name(&format!("blocks.{block}.{part}"));
            for (part, shape) in [
                ("attn.qkv", [3 * width, width]),
                ("attn.proj", [width, width]),
                ("mlp.linear_fc1", [inner, width]),
                ("mlp.linear_fc2", [width, inner]),
            ] {
                self.linear(&name(part), shape, 1.0, true);
            }
            ["norm1", "norm2"].into_iter().for_each(|norm| self.norm(&name(norm), width, true));
        }
        self.norm(&name("merger.norm"), width, true);
        self.linear(&name("merger.linear_fc1"), [4 * width, 4 * width], 1.0, true);
        self.linear(&name("merger.linear_fc2"), [size(config, "out_hidden_size"), 4 * width], 1.0, true);
    }
}
