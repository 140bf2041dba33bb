//! Random weights under each architecture's names. No bias is zero and no norm is one, so that leaving one out shows.

use std::collections::BTreeMap;

use candle_core::{Device, Tensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

pub struct Tensors {
    pub named: BTreeMap<String, Tensor>,
    random: ChaCha8Rng,
}

pub fn size(config: &Value, key: &str) -> usize {
    config[key].as_u64().unwrap_or_else(|| panic!("the configuration has no {key}")) as usize
}

impl Tensors {
    pub fn new(seed: u64) -> Self {
        Self { named: BTreeMap::new(), random: ChaCha8Rng::seed_from_u64(seed) }
    }

    pub fn add(&mut self, name: String, shape: &[usize], mean: f32, deviation: f32) {
        let reach = deviation * 3f32.sqrt();
        let values = (0..shape.iter().product()).map(|_| mean + self.random.random_range(-reach..reach)).collect();
        self.named.insert(name, Tensor::from_vec::<_, f32>(values, shape, &Device::Cpu).unwrap());
    }

    /// `gain` is the size of the outputs over that of the inputs.
    pub fn linear(&mut self, name: &str, [outputs, inputs]: [usize; 2], gain: f32, bias: bool) {
        self.add(format!("{name}.weight"), &[outputs, inputs], 0.0, gain / (inputs as f32).sqrt());
        if bias {
            self.add(format!("{name}.bias"), &[outputs], 0.0, 0.2);
        }
    }

    pub fn norm(&mut self, name: &str, width: usize, bias: bool) {
        self.add(format!("{name}.weight"), &[width], 1.0, 0.15);
        if bias {
            self.add(format!("{name}.bias"), &[width], 0.0, 0.1);
        }
    }

    pub fn rename(&mut self, rename: impl Fn(String) -> String) {
        self.named = std::mem::take(&mut self.named).into_iter().map(|(name, tensor)| (rename(name), tensor)).collect();
    }

    pub fn encoder(&mut self, config: &Value, legacy_names: bool) {
        let distilled = config["model_type"] == "distilbert";
        let keys = match distilled {
            true => ["dim", "hidden_dim", "n_layers"],
            false => ["hidden_size", "intermediate_size", "num_hidden_layers"],
        };
        let [width, inner, layers] = keys.map(|key| size(config, key));
        let tables = [
            ("word", "vocab_size", 1.0),
            ("position", "max_position_embeddings", 0.5),
            ("token_type", "type_vocab_size", 0.2),
        ];
        for (table, rows, deviation) in tables.into_iter().filter(|table| config.get(table.1).is_some()) {
            self.add(format!("embeddings.{table}_embeddings.weight"), &[size(config, rows), width], 0.0, deviation);
        }
        self.norm("embeddings.LayerNorm", width, true);

        let parts = [
            ("attention.self.query", "attention.q_lin", [width, width], 1.2),
            ("attention.self.key", "attention.k_lin", [width, width], 1.2),
            ("attention.self.value", "attention.v_lin", [width, width], 1.0),
            ("attention.output.dense", "attention.out_lin", [width, width], 0.7),
            ("intermediate.dense", "ffn.lin1", [inner, width], 1.0),
            ("output.dense", "ffn.lin2", [width, inner], 0.7),
        ];
        for layer in 0..layers {
            let path = |bert: &str, distilbert: &str| match distilled {
                true => format!("transformer.layer.{layer}.{distilbert}"),
                false => format!("encoder.layer.{layer}.{bert}"),
            };
            for (bert, distilbert, shape, gain) in parts {
                self.linear(&path(bert, distilbert), shape, gain, true);
            }
            self.norm(&path("attention.output.LayerNorm", "sa_layer_norm"), width, true);
            self.norm(&path("output.LayerNorm", "output_layer_norm"), width, true);
        }

        if config["model_type"] == "mpnet" {
            let names = [
                ("self.query", "attn.q"),
                ("self.key", "attn.k"),
                ("self.value", "attn.v"),
                ("attention.output.dense", "attention.attn.o"),
                ("attention.output.LayerNorm", "attention.LayerNorm"),
            ];
            self.rename(|name| names.iter().fold(name, |name, (bert, mpnet)| name.replace(bert, mpnet)));
            let shape = [32, size(config, "num_attention_heads")];
            self.add("encoder.relative_attention_bias.weight".to_owned(), &shape, 0.0, 1.0);
        }
        if legacy_names {
            let own = config["model_type"].as_str().filter(|kind| ["bert", "distilbert", "mpnet"].contains(kind));
            let prefix = own.unwrap_or("roberta");
            let rename = |name: String| {
                name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
            };
            self.rename(|name| format!("{prefix}.{}", rename(name)));
        }
        if let Some(labels) = config["id2label"].as_object() {
            let (hidden, output) = match config["model_type"].as_str() {
                _ if config["architectures"][0] == "TinyForTokenClassification" => (None, "classifier"),
                Some("bert") => (Some("bert.pooler.dense"), "classifier"),
                Some("distilbert") => (Some("pre_classifier"), "classifier"),
                _ => (Some("classifier.dense"), "classifier.out_proj"),
            };
            hidden.into_iter().for_each(|hidden| self.linear(hidden, [width, width], 1.0, true));
            self.linear(output, [labels.len(), width], 4.0, true);
        }
    }

    pub fn decoder(&mut self, config: &Value, recital: &[(u32, u32)]) {
        let [vocabulary, width, inner, heads, groups] =
            ["vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
                .map(|key| size(config, key));
        let head_size = config["head_dim"].as_u64().map_or(width / heads, |size| size as usize);
        let (attention_bias, mlp_bias) = (config["attention_bias"] == true, config["mlp_bias"] == true);
        let input_bias = attention_bias || config["model_type"] == "qwen2";

        // A tied table that outweighed the layers would only ever predict the token that it had just read.
        let tied = config["tie_word_embeddings"] == true;
        self.add("model.embed_tokens.weight".to_owned(), &[vocabulary, width], 0.0, if tied { 0.2 } else { 1.0 });
        for layer in 0..size(config, "num_hidden_layers") {
            let path = |name| format!("model.layers.{layer}.{name}");
            self.linear(&path("self_attn.q_proj"), [heads * head_size, width], 1.2, input_bias);
            self.linear(&path("self_attn.k_proj"), [groups * head_size, width], 1.2, input_bias);
            self.linear(&path("self_attn.v_proj"), [groups * head_size, width], 1.0, input_bias);
            self.linear(&path("self_attn.o_proj"), [width, heads * head_size], 0.7, attention_bias);
            self.linear(&path("mlp.gate_proj"), [inner, width], 1.0, mlp_bias);
            self.linear(&path("mlp.up_proj"), [inner, width], 1.0, mlp_bias);
            self.linear(&path("mlp.down_proj"), [width, inner], 0.7, mlp_bias);
            self.norm(&path("input_layernorm"), width, false);
            self.norm(&path("post_attention_layernorm"), width, false);
            if config["model_type"] == "phi3" {
                self.fuse(&path("self_attn"), &["q", "k", "v"], "qkv");
                self.fuse(&path("mlp"), &["gate", "up"], "gate_up");
            }
            if config["model_type"] == "qwen3" {
                self.norm(&path("self_attn.q_norm"), head_size, false);
                self.norm(&path("self_attn.k_norm"), head_size, false);
            }
        }
        self.norm("model.norm", width, false);
        if !tied {
            self.linear("lm_head", [vocabulary, width], 2.5, false);
            self.teach(recital);
        }
    }

    fn fuse(&mut self, module: &str, parts: &[&str], whole: &str) {
        let name = |part: &str| format!("{module}.{part}_proj.weight");
        let parts = Vec::from_iter(parts.iter().map(|part| self.named.remove(&name(part)).unwrap()));
        self.named.insert(name(whole), Tensor::cat(&parts, 0).unwrap());
    }

    /// A token's own row of the table is still the larger part of its last hidden state, so the head can key on it.
    fn teach(&mut self, recital: &[(u32, u32)]) {
        let (table, head) = (&self.named["model.embed_tokens.weight"], &self.named["lm_head.weight"]);
        let mut head = head.clone();
        for &(cue, next) in recital {
            let key = (table.narrow(0, cue as usize, 1).unwrap() * 0.4).unwrap();
            head = head.index_add(&Tensor::new(&[next], &Device::Cpu).unwrap(), &key, 0).unwrap();
        }
        self.named.insert("lm_head.weight".to_owned(), head);
    }
}
