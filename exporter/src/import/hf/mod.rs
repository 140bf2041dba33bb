//! Hugging Face checkpoints: one short file for each family of models, on the blocks in `parts`.

mod builder;
mod checkpoint;
mod embedding_space;
mod parts;
mod tokenizer_match;

// The families.
mod bert;
mod clip;
mod gemma;
mod lfm2;
mod llama;
mod mpnet;
mod qwen35;
mod smolvlm;
mod vit;
mod whisper;

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_manifests::export::Encoder;
use serde_json::{Value, json};

use self::builder::Builder;
use self::checkpoint::{Checkpoint, Config};
pub use self::embedding_space::embedding_space;
use super::importer::{Importer, Request};
use crate::error::Result;
use crate::ir::Model;

type Build = fn(&Checkpoint, Request) -> Result<Model>;

/// By `model_type`.
const ARCHITECTURES: &[(&str, Build)] = &[
    ("bert", bert::bert),
    ("camembert", bert::roberta),
    ("clip", clip::either),
    ("clip_text_model", clip::text),
    ("clip_vision_model", clip::image),
    ("distilbert", bert::distilbert),
    ("gemma3_text", gemma::gemma3),
    ("gemma3n", gemma::gemma3n),
    ("gemma3n_text", gemma::gemma3n),
    ("gemma4", gemma::gemma4),
    ("gemma4_text", gemma::gemma4),
    ("idefics3", smolvlm::smolvlm),
    ("lfm2", lfm2::lfm2),
    ("lfm2-vl", lfm2::lfm2),
    ("lfm2_vl", lfm2::lfm2),
    ("llama", llama::llama),
    ("ministral", llama::mistral),
    ("mistral", llama::mistral),
    ("mpnet", mpnet::mpnet),
    ("phi3", llama::phi3),
    ("qwen2", llama::qwen2),
    ("qwen3", llama::qwen3),
    ("qwen3_5", qwen35::qwen35),
    ("qwen3_5_text", qwen35::qwen35),
    ("roberta", bert::roberta),
    ("smolvlm", smolvlm::smolvlm),
    ("vit", vit::classifier),
    ("whisper", whisper::whisper),
    ("xlm-roberta", bert::roberta),
];

/// Families whose own code has since joined transformers, and what its classes are known by.
const ADOPTED: [(&str, &str); 2] = [("lfm2", "_lfm2_vl.Lfm2Vl"), ("phi3", "_phi3.Phi3")];

pub struct HuggingFace;

impl Importer for HuggingFace {
    fn recognizes(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn import(&self, folder: &Path, request: Request) -> Result<Model> {
        let checkpoint = &Checkpoint::open(folder)?;
        let (config, model_type) = (&checkpoint.config, &checkpoint.architecture);
        let Some((_, build)) = ARCHITECTURES.iter().find(|(name, _)| name == model_type) else {
            let known = ARCHITECTURES.iter().map(|row| row.0);
            return Err(config.unsupported("model_type", &format!("one of {}", Vec::from_iter(known).join(", "))));
        };
        // `auto_map` swaps in the publisher's own code, which may compute anything.
        let is_adopted = |(key, class): (&String, &Value)| {
            let mut adopted = ADOPTED.iter().filter(|(family, _)| model_type.starts_with(family));
            // Phi-4 names a repository for its tokenizer, and no code.
            adopted.any(|(_, mark)| class.as_str().is_some_and(|class| class.contains(mark) || key == "AutoTokenizer"))
        };
        let own_code: BTreeMap<String, Value> = config.or("auto_map", BTreeMap::new())?;
        if !own_code.iter().all(is_adopted) {
            return Err(config.unsupported("auto_map", "absent"));
        }
        config.expect("pruned_heads", json!({}))?;

        let model = build(checkpoint, request)?;
        let drops_tower = request.encoder == Some(Encoder::Text) && config.raw("vision_config").is_some();
        if request.encoder.is_some() && model_type != "clip" && !drops_tower {
            return Err(checkpoint.error("this model has no choice of encoder", "leave that setting out"));
        }
        tokenizer_match::check(&model).map(|()| model)
    }
}
