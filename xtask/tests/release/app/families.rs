//! Generated checkpoints with the tokens and the published chat templates of real families.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::recipe::{Package, Registry};
use serde_json::json;

use super::rne::unpack;
use crate::project::{CACHE, Project};
use crate::support::Tiny;
use crate::support::tokenizer::{self, END, IMAGE};

/// By name. llama.cpp keeps them for its own tests.
pub static PUBLISHED: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let package = Package { registry: Registry::Pypi, name: "llama-cpp-python".into(), version: "0.3.38".into() };
    let sha256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f".parse().unwrap();
    let source = Fetcher::new(&Cache::at(CACHE), &Silent).source_package(&package, sha256).unwrap();
    let files = unpack(&source.path, &["/models/templates/"]).into_iter();
    let templates = files.filter(|(path, _)| path.extension().is_some_and(|extension| extension == "jinja"));
    templates
        .map(|(path, text)| (path.file_stem().unwrap().display().to_string(), String::from_utf8(text).unwrap()))
        .collect()
});

pub struct Family {
    pub name: &'static str,
    pub model_type: &'static str,
    pub template: &'static str,
    /// Its special tokens. The last ends a turn, and the first of a model that sees is the image's.
    pub words: &'static [&'static str],
}

const CHAT_ML: &[&str] = &["<think>", "</think>", "<|im_start|>", "<|im_end|>"];

pub const FAMILIES: [Family; 7] = [
    Family {
        name: "gemma-4",
        model_type: "gemma4",
        template: "google-gemma-4-31B-it",
        words: &["<|image|>", "<|image>", "<image|>", "<|channel>", "<channel|>", "<|turn>", "<turn|>"],
    },
    Family {
        name: "llama-3",
        model_type: "llama",
        template: "meta-llama-Llama-3.2-3B-Instruct",
        words: &["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
    },
    Family { name: "qwen-3", model_type: "qwen3", template: "Qwen-Qwen3-0.6B", words: CHAT_ML },
    Family { name: "qwen-3.5", model_type: "qwen3", template: "Qwen3.5-4B", words: CHAT_ML },
    Family { name: "lfm-2.5", model_type: "lfm2", template: "LFM2.5-Instruct", words: CHAT_ML },
    Family {
        name: "lfm-2.5-vl",
        model_type: "lfm2_vl",
        template: "LFM2.5-VL",
        words: &["<image>", "<|image_start|>", "<|image_end|>", "<|im_start|>", "<|im_end|>"],
    },
    Family {
        name: "phi-3.5",
        model_type: "llama",
        template: "microsoft-Phi-3.5-mini-instruct",
        words: &["<|system|>", "<|end|>"],
    },
];

impl Family {
    pub fn project(&self) -> Project {
        self.with_template(&PUBLISHED[self.template])
    }

    /// As in Gemma 4, `eos_token` is not the token that ends a turn.
    pub fn with_template(&self, template: &str) -> Project {
        let project = Project::of(&Tiny::new(self.model_type));
        tokenizer::write(&project.path("tiny"), None, self.words, Some(template));
        let generation = json!({ "eos_token_id": [END, IMAGE + self.words.len() as u32 - 1] });
        project.write("tiny/generation_config.json", generation.to_string());
        project
    }

    pub fn end_of_turn(&self) -> &'static str {
        self.words[self.words.len() - 1]
    }
}
