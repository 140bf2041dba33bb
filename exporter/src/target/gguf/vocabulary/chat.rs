//! The chat templates, which apps on llama.cpp take from the file.

use std::collections::BTreeMap;
use std::fs;

use modelcut_formats::gguf::{Metadata, Value, keys};
use modelcut_formats::settings;
use modelcut_manifests::document::Document;
use serde::Deserialize;

use crate::error::{Result, refusal};
use crate::ir::Source;

const KEY: &str = "chat_template";
const DEFAULT: &str = "default";

#[derive(Deserialize)]
#[serde(untagged, expecting = "a template, or a list of templates with their names")]
enum Configured {
    One(String),
    Several(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

pub fn describe(metadata: &mut Metadata, checkpoint: &Source) -> Result<()> {
    let mut templates = templates(checkpoint)?;
    templates.remove(DEFAULT).into_iter().for_each(|template| metadata.set(keys::CHAT_TEMPLATE, Value::Text(template)));
    if !templates.is_empty() {
        metadata.set("tokenizer.chat_templates", Value::Texts(templates.keys().cloned().collect()));
    }
    for (name, template) in templates {
        metadata.set(&format!("{}.{name}", keys::CHAT_TEMPLATE), Value::Text(template));
    }
    Ok(())
}

/// By name: those that a bundle would ship, and any others in files of their own.
fn templates(checkpoint: &Source) -> Result<BTreeMap<String, String>> {
    let configured = Option::deserialize(&settings::tokenizer(&checkpoint.folder)?[KEY]).map_err(|error| {
        let file = checkpoint.folder.join("tokenizer_config.json");
        refusal(&file, format!("`{KEY}` is wrong: {error}"), "correct it, or save the tokenizer again")
    })?;
    let mut templates: BTreeMap<String, String> = match configured {
        None => BTreeMap::new(),
        Some(Configured::One(template)) => BTreeMap::from([(DEFAULT.to_owned(), template)]),
        Some(Configured::Several(list)) => list.into_iter().map(|named| (named.name, named.template)).collect(),
    };
    let additional = fs::read_dir(checkpoint.folder.join("additional_chat_templates")).into_iter().flatten().flatten();
    let additional = additional
        .filter_map(|entry| Some((entry.file_name().to_str()?.strip_suffix(".jinja")?.to_owned(), entry.path())));
    for (name, file) in additional {
        templates.insert(name, Document::read(&file)?.text().replace("\r\n", "\n"));
    }
    Ok(templates)
}
