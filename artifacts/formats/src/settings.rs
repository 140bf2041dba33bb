//! What an app must know besides a model's file. A checkpoint scatters it, and a bundle keeps each kind in one file.
//!
//! Each function reads a checkpoint or a model's folder in a bundle alike, and returns what that one file holds.

use std::path::Path;

use modelcut_io::Error;
use modelcut_manifests::document::Document;
use modelcut_manifests::release::TOKENIZER_CONFIG;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub const PREPROCESSOR: &str = "preprocessor_config.json";
pub const GENERATION: &str = "generation_config.json";
pub const LABELS: &str = "labels.json";
pub const CHARSET: &str = "charset.json";
pub const PROCESSOR: &str = "processor_config.json";
pub const CONFIG: &str = "config.json";

const TEMPLATE: &str = "chat_template";

type Object = Map<String, Value>;

/// The tokenizer's configuration, with its chat template and special tokens in it.
pub fn tokenizer(folder: &Path) -> Result<Value, Error> {
    let mut config: Object = json(folder, TOKENIZER_CONFIG)?;
    let (older_template, special_tokens): (Object, Object) =
        (json(folder, "chat_template.json")?, json(folder, "special_tokens_map.json")?);
    let older_template = older_template.into_iter().find(|(key, _)| key == TEMPLATE);
    // As in `transformers`, the `.jinja` file wins. The `.json` is a processor's, and a mere tokenizer prefers its own.
    if [PROCESSOR, PREPROCESSOR].iter().any(|file| folder.join(file).is_file()) {
        config.extend(older_template.clone());
    }
    if let Some(template) = read(folder, "chat_template.jinja")? {
        config.insert(TEMPLATE.to_owned(), template.text().replace("\r\n", "\n").into());
    }
    let text = |(key, value): (String, Value)| (key, value.get("content").cloned().unwrap_or(value));
    Ok(filled(config, older_template.into_iter().chain(special_tokens).map(text)))
}

/// What sentence-transformers does to a text. Early versions named the file after the model's family.
pub fn sentence(folder: &Path) -> Result<Value, Error> {
    let names =
        ["bert", "roberta", "distilbert", "camembert", "xlm-roberta"].map(|it| format!("sentence_{it}_config.json"));
    names.iter().find(|name| folder.join(name).is_file()).map_or(Ok(Value::Null), |name| json(folder, name))
}

/// How images are prepared. It always names its class, on which the defaults of the other keys depend.
pub fn preprocessor(folder: &Path) -> Result<Value, Error> {
    let config = match json::<Object>(folder, PROCESSOR)?.remove("image_processor") {
        Some(Value::Object(nested)) => nested,
        _ => json(folder, PREPROCESSOR)?,
    };
    if config.contains_key("feature_extractor_type") {
        return Ok(config.into());
    }
    let class = match json::<Value>(folder, CONFIG)?["model_type"].as_str() {
        Some("clip" | "clip_vision_model") => "CLIPImageProcessor",
        Some("idefics3" | "smolvlm") => "Idefics3ImageProcessor",
        Some("gemma4") => "Gemma4ImageProcessor",
        Some("qwen3_5") => "Qwen2VLImageProcessor",
        Some("lfm2_vl" | "lfm2-vl") => "Lfm2VlImageProcessor",
        _ => "ViTImageProcessor",
    };
    Ok(filled(config, [("image_processor_type".to_owned(), class.into())]))
}

/// How a transcription begins and ends, and what it must not hold. Older checkpoints say so in `config.json`.
pub fn generation(folder: &Path) -> Result<Value, Error> {
    let keys =
        ["decoder_start_token_id", "eos_token_id", "forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens"];
    let older = json::<Object>(folder, CONFIG)?.into_iter().filter(|(key, _)| keys.contains(&key.as_str()));
    Ok(filled(json(folder, GENERATION)?, older))
}

/// The name of each of a classifier's `classes`.
pub fn labels(folder: &Path, classes: usize) -> Result<Vec<String>, Error> {
    let (listed, config): (Vec<String>, Value) = (json(folder, LABELS)?, json(folder, CONFIG)?);
    let label = |class: usize| {
        let named = config["id2label"][class.to_string()].as_str().or(listed.get(class).map(String::as_str));
        named.map_or_else(|| format!("LABEL_{class}"), str::to_owned)
    };
    Ok((0..classes).map(label).collect())
}

/// `transformers` notes where a checkpoint lay on the machine that saved it.
pub fn without_paths(mut contents: Value) -> Value {
    let is_path = |key: &str| key.ends_with("name_or_path") || key.ends_with("_file");
    contents.as_object_mut().into_iter().for_each(|settings| settings.retain(|key, _| !is_path(key)));
    contents
}

/// Whether a token classifier's labels are those that the app's privacy filter decodes: `O`, and then `B-`, `I-`, `E-`
/// and `S-` of each entity. That filter leaves an entity only through an `E-` or an `S-`.
pub fn are_bioes(labels: &[String]) -> bool {
    let is_whole = |label: &String| {
        let has = |role, entity| labels.contains(&format!("{role}-{entity}"));
        matches!(label.split_once('-'), Some(("B" | "I" | "E" | "S", entity)) if ["B", "E", "S"].iter().all(|role| has(role, entity)))
    };
    matches!(labels, [outside, rest @ ..] if outside == "O" && !rest.is_empty() && rest.iter().all(is_whole))
}

fn filled(mut config: Object, defaults: impl IntoIterator<Item = (String, Value)>) -> Value {
    for (key, value) in defaults {
        if config.get(&key).is_none_or(Value::is_null) {
            config.insert(key, value);
        }
    }
    config.into()
}

fn read(folder: &Path, name: &str) -> Result<Option<Document>, Error> {
    let path = folder.join(name);
    path.is_file().then(|| Document::read(&path)).transpose()
}

/// A file that is not there says nothing.
pub fn json<T: DeserializeOwned + Default>(folder: &Path, name: &str) -> Result<T, Error> {
    let Some(document) = read(folder, name)? else { return Ok(T::default()) };
    serde_json::from_str(document.text())
        .map_err(|error| Error::new(document.name(), error, "restore the file from where the checkpoint came"))
}
