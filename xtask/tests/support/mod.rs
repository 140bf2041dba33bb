//! Seeded checkpoints, small enough to export and run in a moment, laid out as `transformers` saves real ones.

// Each test binary uses its own part of this.
#![allow(dead_code)]

pub mod derived;
mod hybrids;
pub mod onnx;
pub mod qwen35;
pub mod speech;
mod tensors;
pub mod tokenizer;
mod towers;
pub mod vision;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use candle_core::{DType, Tensor};
use serde_json::{Value, json};

pub use self::hybrids::HYBRIDS;
use self::tensors::Tensors;
pub use self::towers::TOWERS;

pub const ENCODERS: [&str; 6] = ["bert", "roberta", "xlm-roberta", "camembert", "distilbert", "mpnet"];
pub const DECODERS: [&str; 5] = ["llama", "mistral", "phi3", "qwen2", "qwen3"];

#[derive(Clone, Copy, Debug)]
pub enum Dtype {
    F32,
    F16,
    Bf16,
}

/// A sentence-transformers module that follows the encoder.
#[derive(Clone, Copy, Debug)]
pub enum Module {
    /// Flags such as `mean_tokens`, without their `pooling_mode_`.
    Pooling(&'static [&'static str]),
    Dense {
        outputs: usize,
        activation: &'static str,
        bias: bool,
    },
    Normalize,
}

#[derive(Clone)]
pub struct Tiny {
    pub config: Value,
    seed: u64,
    dtype: Dtype,
    shards: usize,
    legacy_names: bool,
    modules: Vec<Module>,
    chat: bool,
    recital: Vec<(u32, u32)>,
    changes: Vec<fn(&Path)>,
}

impl Tiny {
    /// Two layers of width 64. An encoder takes 48 tokens, pools by mean and normalizes; a decoder holds 160.
    pub fn new(model_type: &str) -> Self {
        Self {
            config: match model_type {
                _ if TOWERS.contains(&model_type) => towers::config(model_type),
                _ if HYBRIDS.contains(&model_type) => hybrids::config(model_type),
                _ if qwen35::QWEN35.contains(&model_type) => qwen35::config(model_type),
                _ => Self::text_config(model_type),
            },
            seed: 1,
            dtype: Dtype::F32,
            shards: 1,
            legacy_names: false,
            modules: vec![Module::Pooling(&["mean_tokens"]), Module::Normalize],
            chat: true,
            recital: vec![],
            changes: vec![],
        }
    }

    /// A DistilBERT with a head for these labels.
    pub fn text_classifier(labels: &[&str]) -> Self {
        let labels = Value::from_iter(labels.iter().enumerate().map(|(class, &label)| (class.to_string(), label)));
        let encoder = Self::new("distilbert").legacy_names().modules(&[]);
        encoder.set("architectures", json!(["DistilBertForSequenceClassification"])).set("id2label", labels)
    }

    /// An encoder of any family, saved from its class with this ending.
    pub fn with_head(model_type: &str, class: &str, labels: &[&str]) -> Self {
        let config = Self::text_config(model_type);
        let id2label = Self::text_classifier(labels).config["id2label"].clone();
        let head = Self { config, ..Self::text_classifier(labels) }.set("id2label", id2label);
        head.set("architectures", json!([format!("Tiny{class}")])).then(derived::read_pairs)
    }

    /// A decoder without its head, which sentence-transformers follows with these modules.
    pub fn decoder_embedder(model_type: &str, modules: &[Module]) -> Self {
        Self::new(model_type)
            .set("architectures", json!(["TinyModel"]))
            .set("max_position_embeddings", 48)
            .modules(modules)
    }

    /// Changes the folder once it is written.
    pub fn then(mut self, change: fn(&Path)) -> Self {
        self.changes.push(change);
        self
    }

    fn text_config(model_type: &str) -> Value {
        let mut config = match model_type {
            "mpnet" => json!({
                "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
                "layer_norm_eps": 1e-5, "max_position_embeddings": 152,
            }),
            "distilbert" => json!({
                "dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4, "activation": "gelu",
                "max_position_embeddings": 48,
            }),
            _ if ENCODERS.contains(&model_type) => json!({
                "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
                "hidden_act": "gelu", "layer_norm_eps": 1e-5, "type_vocab_size": 2,
                "max_position_embeddings": if model_type == "bert" { 48 } else { 50 },
            }),
            _ => json!({
                "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
                "num_key_value_heads": 2, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 500.0,
                "tie_word_embeddings": false, "max_position_embeddings": 160,
                "bos_token_id": tokenizer::BEGIN, "eos_token_id": tokenizer::END,
            }),
        };
        config["model_type"] = model_type.into();
        config["vocab_size"] = tokenizer::VOCABULARY.into();
        config["pad_token_id"] = tokenizer::PAD.into();
        if model_type == "qwen3" {
            config["head_dim"] = 32.into();
        }
        config
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub fn dtype(self, dtype: Dtype) -> Self {
        Self { dtype, ..self }
    }

    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Sets a key of `config.json`, which may be `section.key`. The tensors follow it.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        *key.split('.').fold(&mut self.config, |section, key| &mut section[key]) = value.into();
        self
    }

    /// Gives an encoder's tensors the model's prefix, and its norms the names `gamma` and `beta`.
    pub fn legacy_names(self) -> Self {
        Self { legacy_names: true, ..self }
    }

    /// With none, there is no `modules.json`.
    pub fn modules(self, modules: &[Module]) -> Self {
        Self { modules: modules.to_vec(), ..self }
    }

    pub fn without_chat_template(self) -> Self {
        Self { chat: false, ..self }
    }

    /// Teaches an untied decoder to follow the first token of each pair with the second, whatever came before.
    pub fn reciting(self, pairs: &[(u32, u32)]) -> Self {
        Self { recital: pairs.to_vec(), ..self }
    }

    pub fn write(&self, folder: impl AsRef<Path>) {
        self.write_plain(folder.as_ref());
        self.changes.iter().for_each(|change| change(folder.as_ref()));
    }

    fn write_plain(&self, folder: &Path) {
        let is_decoder = DECODERS.iter().any(|name| self.config["model_type"] == *name);
        write_json(&folder.join("config.json"), &self.config);
        if TOWERS.iter().any(|name| self.config["model_type"] == *name) {
            return self.write_weights(folder, towers::write(folder, self).named, self.shards);
        }
        if HYBRIDS.iter().any(|name| self.config["model_type"] == *name) {
            return self.write_weights(folder, hybrids::write(folder, self).named, self.shards);
        }
        if qwen35::QWEN35.iter().any(|name| self.config["model_type"] == *name) {
            return self.write_weights(folder, qwen35::write(folder, self).named, self.shards);
        }
        let is_bare = self.config["architectures"][0] == "TinyModel";
        let template = (is_decoder && self.chat && !is_bare).then_some(tokenizer::CHAT_TEMPLATE);
        tokenizer::write(folder, (!is_decoder).then_some(tokenizer::END), &[], template);

        let mut tensors = Tensors::new(self.seed);
        if is_decoder {
            tensors.decoder(&self.config, &self.recital);
            if is_bare {
                tensors.named.remove("lm_head.weight");
                tensors.rename(|name| name.replace("model.", ""));
                self.write_modules(folder);
            }
        } else {
            tensors.encoder(&self.config, self.legacy_names);
            self.write_modules(folder);
        }
        self.write_weights(folder, tensors.named, self.shards);
    }

    fn write_modules(&self, folder: &Path) {
        let mut width = self.config.get("dim").unwrap_or(&self.config["hidden_size"]).as_u64().unwrap() as usize;
        let mut list =
            vec![json!({ "idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer" })];
        for (index, module) in (1..).zip(&self.modules) {
            let class = match module {
                Module::Pooling(_) => "Pooling",
                Module::Dense { .. } => "Dense",
                Module::Normalize => "Normalize",
            };
            let path = format!("{index}_{class}");
            let config_file = folder.join(&path).join("config.json");
            match *module {
                Module::Pooling(flags) => {
                    let mut config = json!({ "word_embedding_dimension": width, "pooling_mode_mean_tokens": false });
                    flags.iter().for_each(|flag| config[format!("pooling_mode_{flag}")] = true.into());
                    write_json(&config_file, &config);
                    width *= flags.len();
                }
                Module::Dense { outputs, activation, bias } => {
                    let kind = if activation == "Identity" { "linear" } else { "activation" };
                    let config = json!({
                        "in_features": width, "out_features": outputs, "bias": bias,
                        "activation_function": format!("torch.nn.modules.{kind}.{activation}"),
                    });
                    write_json(&config_file, &config);
                    let mut tensors = Tensors::new(self.seed + 1000 * index);
                    tensors.linear("linear", [outputs, width], 1.0, bias);
                    self.write_weights(&folder.join(&path), tensors.named, 1);
                    width = outputs;
                }
                Module::Normalize => {}
            }
            let class = format!("sentence_transformers.models.{class}");
            list.push(json!({ "idx": index, "name": index.to_string(), "path": path, "type": class }));
        }
        if !self.modules.is_empty() {
            write_json(&folder.join("modules.json"), &list.into());
        }
    }

    fn write_weights(&self, folder: &Path, tensors: BTreeMap<String, Tensor>, shards: usize) {
        let dtype = match self.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::Bf16 => DType::BF16,
        };
        let mut files: BTreeMap<String, HashMap<String, Tensor>> = BTreeMap::new();
        let mut index = json!({ "metadata": {}, "weight_map": {} });
        for ((name, tensor), shard) in tensors.into_iter().zip((1..=shards).cycle()) {
            let file = match shards {
                1 => "model.safetensors".to_owned(),
                _ => format!("model-{shard:05}-of-{shards:05}.safetensors"),
            };
            index["weight_map"][&name] = file.as_str().into();
            files.entry(file).or_default().insert(name, tensor.to_dtype(dtype).unwrap());
        }
        for (file, tensors) in files {
            candle_core::safetensors::save(&tensors, folder.join(file)).unwrap();
        }
        if shards > 1 {
            write_json(&folder.join("model.safetensors.index.json"), &index);
        }
    }
}

fn write_json(path: &Path, value: &Value) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("{value:#}\n")).unwrap();
}
