//! sentence-transformers can lower-case a text before its tokenizer sees it. An app has only the tokenizer.

use std::path::Path;

use modelcut_formats::settings;
use modelcut_io::Error;
use serde_json::{Value, json};

/// The normalizer that also lower-cases, if `checkpoint` asks for that and `normalizer` does not do it.
pub(super) fn lower_casing(checkpoint: &Path, normalizer: &Value) -> Result<Option<Value>, Error> {
    if settings::sentence(checkpoint)?["do_lower_case"] != true || lowers(normalizer) {
        return Ok(None);
    }
    let (mut normalizer, lower) = (normalizer.clone(), json!({ "type": "Lowercase" }));
    Ok(Some(match normalizer["type"].as_str() {
        None => lower,
        Some("BertNormalizer") => {
            // Left unset, this would follow `lowercase`.
            normalizer["strip_accents"] = (normalizer["strip_accents"] == true).into();
            normalizer["lowercase"] = true.into();
            normalizer
        }
        Some(_) => json!({ "type": "Sequence", "normalizers": [lower, normalizer] }),
    }))
}

fn lowers(normalizer: &Value) -> bool {
    let mut steps = normalizer["normalizers"].as_array().into_iter().flatten();
    normalizer["type"] == "Lowercase" || normalizer["lowercase"] == true || steps.any(lowers)
}
