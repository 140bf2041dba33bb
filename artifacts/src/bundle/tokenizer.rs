//! Apps read `tokenizer_config.json` alone, so what a checkpoint keeps beside it is folded in.

use std::path::Path;

use modelcut_manifests::document::Document;
use modelcut_manifests::release::TOKENIZER_CONFIG;
use serde_json::{Map, Value};

use crate::Error;

const TEMPLATE: &str = "chat_template";

/// The checkpoint's tokenizer configuration, with its chat template and special tokens in it.
pub(super) fn self_contained_config(checkpoint: &Path) -> Result<String, Error> {
    let read = |name: &str| {
        let path = checkpoint.join(name);
        path.is_file().then(|| Document::read(&path)).transpose()
    };
    let object = |name: &str| match read(name)? {
        Some(document) => serde_json::from_str::<Map<String, Value>>(document.text())
            .map_err(|error| Error::new(document.name(), error, "restore the file from where the checkpoint came")),
        None => Ok(Map::new()),
    };

    let mut config = object(TOKENIZER_CONFIG)?;
    // As in `transformers`, the `.jinja` file wins, and the older `.json` serves only where there is no other.
    if let Some(template) = read("chat_template.jinja")? {
        config.insert(TEMPLATE.to_owned(), template.text().replace("\r\n", "\n").into());
    }
    let older_template = object("chat_template.json")?.remove_entry(TEMPLATE);
    for (key, value) in older_template.into_iter().chain(object("special_tokens_map.json")?) {
        if config.get(&key).is_none_or(Value::is_null) {
            config.insert(key, value.get("content").cloned().unwrap_or(value));
        }
    }
    Ok(format!("{:#}\n", Value::Object(config)))
}
