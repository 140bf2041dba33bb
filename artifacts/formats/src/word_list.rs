//! An older BERT has its tokenizer only as `vocab.txt`. This makes the `tokenizer.json` that `transformers` makes of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use modelcut_io::{AtPath, Error};
use modelcut_manifests::release::TOKENIZER;
use serde_json::{Map, Value, json};

use crate::settings;

/// One token a line, in the order of their ids.
pub const VOCABULARY: &str = "vocab.txt";
pub const ADDED_TOKENS: &str = "added_tokens.json";

/// Whether `folder` has a tokenizer in either form.
pub fn has_tokenizer(folder: &Path) -> Result<bool, Error> {
    Ok(folder.join(TOKENIZER).is_file() || config(folder)?.is_some())
}

/// The tokenizer's settings, if it is BERT's and has no `tokenizer.json`. Other kinds keep a `vocab.txt` too.
fn config(folder: &Path) -> Result<Option<Value>, Error> {
    if folder.join(TOKENIZER).is_file() || !folder.join(VOCABULARY).is_file() {
        return Ok(None);
    }
    let (config, model): (_, Value) = (settings::tokenizer(folder)?, settings::json(folder, settings::CONFIG)?);
    let kind = [&config["tokenizer_class"], &model["tokenizer_class"], &model["model_type"]]
        .into_iter()
        .find_map(Value::as_str);
    let kind = kind.unwrap_or_default().trim_end_matches("Fast");
    let is_bert = ["bert", "distilbert", "BertTokenizer", "DistilBertTokenizer"].contains(&kind);
    Ok((is_bert && config["do_basic_tokenize"] != false).then_some(config))
}

/// `None` where the folder has a `tokenizer.json`, or nothing to make one of.
pub fn tokenizer(folder: &Path) -> Result<Option<Value>, Error> {
    let (Some(config), file) = (config(folder)?, folder.join(VOCABULARY)) else { return Ok(None) };
    let text = fs::read_to_string(&file).at(&file)?;
    let lines = text.trim_start_matches('\u{feff}').lines();
    let vocabulary: Map<String, Value> = lines.zip(0..).map(|(word, id): (_, u32)| (word.into(), id.into())).collect();
    let later: BTreeMap<String, u64> = settings::json(folder, ADDED_TOKENS)?;
    let id = |word: &str| vocabulary.get(word).and_then(Value::as_u64).or(later.get(word).copied());

    let text_of = |token: &Value| token.get("content").unwrap_or(token).as_str().map(str::to_owned);
    let named = |key: &str| text_of(&config[format!("{key}_token")]).unwrap_or(format!("[{}]", key.to_uppercase()));
    let [unknown, opening, closing] = ["unk", "cls", "sep"].map(named);
    if let Some(lacking) = [&unknown, &opening, &closing].into_iter().find(|word| id(word).is_none()) {
        return Err(Error::new(
            file.display(),
            format!("has no token {lacking:?}"),
            "use the tokenizer that came with the model",
        ));
    }
    let more = config["additional_special_tokens"].as_array().into_iter().flatten().filter_map(text_of);
    let special = Vec::from_iter(["unk", "cls", "sep", "pad", "mask"].map(named).into_iter().chain(more));
    let added = BTreeMap::from_iter(special.iter().chain(later.keys()).filter_map(|word| Some((id(word)?, word))));
    let added = added.into_iter().map(|(id, word)| {
        let is_special = special.contains(word);
        let mut token = json!({
            "id": id, "content": word, "special": is_special, "normalized": !is_special,
            "single_word": false, "lstrip": false, "rstrip": false,
        });
        let flags = config["added_tokens_decoder"][id.to_string()].as_object().into_iter().flatten();
        flags.for_each(|(flag, value)| token[flag] = value.clone());
        token
    });

    let mark = |word: &str, kind: u32| json!({ "SpecialToken": { "id": word, "type_id": kind } });
    let part = |name: &str, kind: u32| json!({ "Sequence": { "id": name, "type_id": kind } });
    let entry = |word: &str| json!({ "id": word, "ids": [id(word)], "tokens": [word] });
    let single = [mark(&opening, 0), part("A", 0), mark(&closing, 0)];
    Ok(Some(json!({
        "version": "1.0",
        "added_tokens": Value::from_iter(added),
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "strip_accents": config["strip_accents"],
            "handle_chinese_chars": config["tokenize_chinese_chars"] != false, "lowercase": config["do_lower_case"] != false,
        },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": {
            "type": "TemplateProcessing", "single": single, "pair": ([&single[..], &[part("B", 1), mark(&closing, 1)]].concat()),
            "special_tokens": { &opening: entry(&opening), &closing: entry(&closing) },
        },
        "decoder": { "type": "WordPiece", "prefix": "##", "cleanup": true },
        "model": {
            "type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    })))
}
