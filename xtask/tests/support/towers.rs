//! The checkpoints that take images or sound: their configurations and tensors.

use std::path::Path;

use serde_json::{Value, json};

use super::tensors::{Tensors, size};
use super::tokenizer::{self, BEGIN, END, END_OF_TEXT, IMAGE, PAD, VOCABULARY};
use super::{Tiny, write_json};

pub const TOWERS: [&str; 7] = ["vit", "clip", "clip_vision_model", "clip_text_model", "whisper", "idefics3", "smolvlm"];

pub const IMAGE_TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}<|{{ message.role }}|>\
    {% for part in message.content %}{% if part.type == 'image' %}<image>{% else %}{{ part.text }}{% endif %}{% endfor %}\
    </s>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}";

pub const CLIP_PARTS: [&str; 8] = [
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.out_proj",
    "mlp.fc1",
    "mlp.fc2",
    "layer_norm1",
    "layer_norm2",
];
const VIT_PARTS: [&str; 8] = [
    "attention.attention.query",
    "attention.attention.key",
    "attention.attention.value",
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
    "layernorm_before",
    "layernorm_after",
];

/// Images are 32 pixels square, in patches of 8. Whisper hears one second.
pub fn config(model_type: &str) -> Value {
    let with = |more: Value| {
        let mut stack =
            json!({ "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4 });
        stack.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        stack
    };
    let vision = with(json!({ "image_size": 32, "patch_size": 8, "projection_dim": 32 }));
    let text = with(json!({
        "vocab_size": VOCABULARY, "max_position_embeddings": 48, "projection_dim": 32,
        "bos_token_id": BEGIN, "pad_token_id": PAD, "eos_token_id": END_OF_TEXT,
    }));
    let mut config = match model_type {
        "vit" => {
            let labels: Value = (0..10).map(|class| (class.to_string(), format!("class {class}"))).collect();
            with(json!({ "image_size": 32, "patch_size": 8, "id2label": labels }))
        }
        "clip" => json!({ "vision_config": vision, "text_config": text, "projection_dim": 32 }),
        "clip_vision_model" => vision,
        "clip_text_model" => text,
        "whisper" => json!({
            "d_model": 64, "num_mel_bins": 80, "max_source_positions": 50, "max_target_positions": 48,
            "encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 320,
            "decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 320,
            "vocab_size": VOCABULARY, "decoder_start_token_id": BEGIN, "begin_suppress_tokens": [END],
            "bos_token_id": END, "eos_token_id": END, "pad_token_id": PAD,
        }),
        _ => json!({
            "vision_config": vision, "text_config": Tiny::new("llama").config, "scale_factor": 2,
            "image_token_id": IMAGE, "pad_token_id": PAD, "tie_word_embeddings": false,
        }),
    };
    config["model_type"] = model_type.into();
    config
}

/// Writes the tokenizer and the preprocessor's settings, and returns the tensors.
pub fn write(folder: &Path, Tiny { config, seed, recital, .. }: &Tiny) -> Tensors {
    let mut tensors = Tensors::new(*seed);
    let mut preprocessor = json!({ "image_mean": [0.48, 0.45, 0.4], "image_std": [0.27, 0.26, 0.3], "size": 32 });
    match config["model_type"].as_str().unwrap() {
        "vit" => tensors.vit(config),
        "whisper" => {
            tokenizer::write(folder, None, &[], None);
            preprocessor = json!({ "feature_size": size(config, "num_mel_bins"), "chunk_length": 1 });
            let generation = json!({ "decoder_start_token_id": BEGIN, "eos_token_id": END });
            write_json(&folder.join("generation_config.json"), &generation);
            tensors.whisper(config);
        }
        "idefics3" | "smolvlm" => {
            let words = ["<image>", "<fake_token_around_image>", "<global-img>"];
            tokenizer::write(folder, None, &words, Some(IMAGE_TEMPLATE));
            let edge = json!({ "longest_edge": config["vision_config"]["image_size"] });
            (preprocessor["size"], preprocessor["max_image_size"]) = (edge.clone(), edge);
            tensors.smolvlm(config, recital);
        }
        kind => {
            tokenizer::write(folder, Some(END_OF_TEXT), &["<|endoftext|>"], None);
            preprocessor["crop_size"] = 32.into();
            if kind != "clip_text_model" {
                tensors.clip_image(config.get("vision_config").unwrap_or(config));
            }
            if kind != "clip_vision_model" {
                tensors.clip_text(config.get("text_config").unwrap_or(config));
            }
        }
    }
    write_json(&folder.join("preprocessor_config.json"), &preprocessor);
    tensors
}

impl Tensors {
    pub fn layers(&mut self, prefix: &str, parts: [&str; 8], config: &Value) {
        let [width, inner] = ["hidden_size", "intermediate_size"].map(|key| size(config, key));
        for layer in 0..size(config, "num_hidden_layers") {
            let [q, k, v, output, up, down, first, second] = parts.map(|part| format!("{prefix}.{layer}.{part}"));
            for name in [q, k, v] {
                self.linear(&name, [width, width], 1.1, config["qkv_bias"] != false);
            }
            self.linear(&output, [width, width], 0.7, true);
            self.linear(&up, [inner, width], 1.0, true);
            self.linear(&down, [width, inner], 0.7, true);
            [first, second].iter().for_each(|name| self.norm(name, width, true));
        }
    }

    /// Returns the width and the number of patches.
    fn patches(&mut self, name: &str, config: &Value, bias: bool) -> (usize, usize) {
        let [width, image, patch] = ["hidden_size", "image_size", "patch_size"].map(|key| size(config, key));
        self.convolution(name, &[width, 3, patch, patch], bias);
        (width, (image / patch).pow(2))
    }

    pub fn convolution(&mut self, name: &str, shape: &[usize], bias: bool) {
        self.add(format!("{name}.weight"), shape, 0.0, 1.5 / (shape[1..].iter().product::<usize>() as f32).sqrt());
        if bias {
            self.add(format!("{name}.bias"), &shape[..1], 0.0, 0.2);
        }
    }

    fn vit(&mut self, config: &Value) {
        let (width, patches) = self.patches("vit.embeddings.patch_embeddings.projection", config, true);
        self.add("vit.embeddings.cls_token".to_owned(), &[1, 1, width], 0.0, 0.3);
        self.add("vit.embeddings.position_embeddings".to_owned(), &[1, patches + 1, width], 0.0, 0.3);
        self.layers("vit.encoder.layer", VIT_PARTS, config);
        self.norm("vit.layernorm", width, true);
        self.linear("classifier", [config["id2label"].as_object().unwrap().len(), width], 2.5, true);
    }

    fn clip_image(&mut self, config: &Value) {
        let (width, patches) = self.patches("vision_model.embeddings.patch_embedding", config, false);
        self.add("vision_model.embeddings.class_embedding".to_owned(), &[width], 0.0, 0.3);
        self.add("vision_model.embeddings.position_embedding.weight".to_owned(), &[patches + 1, width], 0.0, 0.3);
        self.norm("vision_model.pre_layrnorm", width, true);
        self.layers("vision_model.encoder.layers", CLIP_PARTS, config);
        self.norm("vision_model.post_layernorm", width, true);
        self.linear("visual_projection", [size(config, "projection_dim"), width], 1.0, false);
    }

    fn clip_text(&mut self, config: &Value) {
        let width = size(config, "hidden_size");
        for (table, rows) in [("token", "vocab_size"), ("position", "max_position_embeddings")] {
            self.add(format!("text_model.embeddings.{table}_embedding.weight"), &[size(config, rows), width], 0.0, 0.5);
        }
        self.layers("text_model.encoder.layers", CLIP_PARTS, config);
        self.norm("text_model.final_layer_norm", width, true);
        self.linear("text_projection", [size(config, "projection_dim"), width], 1.0, false);
    }

    fn smolvlm(&mut self, config: &Value, recital: &[(u32, u32)]) {
        let (vision, text) = (&config["vision_config"], &config["text_config"]);
        self.decoder(text, recital);
        self.rename(|name| name.replacen("model.", "model.text_model.", 1));

        let (width, patches) = self.patches("model.vision_model.embeddings.patch_embedding", vision, true);
        self.add("model.vision_model.embeddings.position_embedding.weight".to_owned(), &[patches, width], 0.0, 0.3);
        self.layers("model.vision_model.encoder.layers", CLIP_PARTS, vision);
        self.norm("model.vision_model.post_layernorm", width, true);
        let shape = [size(text, "hidden_size"), width * size(config, "scale_factor").pow(2)];
        self.linear("model.connector.modality_projection.proj", shape, 1.0, false);
    }

    fn whisper(&mut self, config: &Value) {
        let width = size(config, "d_model");
        self.convolution("model.encoder.conv1", &[width, size(config, "num_mel_bins"), 3], true);
        self.convolution("model.encoder.conv2", &[width, width, 3], true);
        self.add("model.decoder.embed_tokens.weight".to_owned(), &[size(config, "vocab_size"), width], 0.0, 0.3);
        for (side, positions, attentions) in [
            ("encoder", "max_source_positions", &["self_attn"][..]),
            ("decoder", "max_target_positions", &["self_attn", "encoder_attn"]),
        ] {
            self.add(format!("model.{side}.embed_positions.weight"), &[size(config, positions), width], 0.0, 0.3);
            self.norm(&format!("model.{side}.layer_norm"), width, true);
            let inner = size(config, &format!("{side}_ffn_dim"));
            for layer in 0..size(config, &format!("{side}_layers")) {
                let path = |name: &str| format!("model.{side}.layers.{layer}.{name}");
                for attention in attentions {
                    for (part, gain) in [("q", 1.2), ("k", 1.2), ("v", 1.0), ("out", 0.7)] {
                        self.linear(&path(&format!("{attention}.{part}_proj")), [width, width], gain, part != "k");
                    }
                    self.norm(&path(&format!("{attention}_layer_norm")), width, true);
                }
                self.linear(&path("fc1"), [inner, width], 1.0, true);
                self.linear(&path("fc2"), [width, inner], 0.7, true);
                self.norm(&path("final_layer_norm"), width, true);
            }
        }
    }
}
