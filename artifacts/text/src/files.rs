//! Reads a model's JSON files, and its tokenizer as `transformers` sets it up.

use std::path::Path;

use modelcut_formats::{settings, word_list};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::release::TOKENIZER;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::{AddedToken, NormalizedString, Normalizer, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use crate::charsmap;

/// The class of `transformers` that takes a `tokenizer.json` as it is.
pub(crate) const PLAIN_CLASS: &str = "PreTrainedTokenizerFast";
/// The keys of `tokenizer_config.json` that overrule a `BertNormalizer`, and its own names for them.
const BERT_SETTINGS: [(&str, &str); 3] = [
    ("do_lower_case", "lowercase"),
    ("strip_accents", "strip_accents"),
    ("tokenize_chinese_chars", "handle_chinese_chars"),
];

/// Reads one of a model's JSON files. A tokenizer can be larger than any document that a person writes.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    read(path, |text| Ok(serde_json::from_str(text)?))
}

fn read<T>(path: &Path, parse: impl FnOnce(&str) -> tokenizers::Result<T>) -> Result<T, Error> {
    parse(&encoding_rs::UTF_8.decode(&std::fs::read(path).at(path)?).0)
        .map_err(|error| Error::new(path.display(), error, "restore the file, or correct it at that place"))
}

/// The text of a `tokenizer.json`. The library by itself panics on a damaged `Precompiled` normalizer.
pub fn parse_tokenizer(text: &str) -> tokenizers::Result<Tokenizer> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        normalizer: Value,
    }
    for step in steps(serde_json::from_str::<File>(text)?.normalizer).iter().filter(|it| it["type"] == "Precompiled") {
        charsmap::check(&step["precompiled_charsmap"]).ok_or("the normalizer's `precompiled_charsmap` is damaged")?;
    }
    text.parse()
}

/// Normalizers, pre-tokenizers or decoders, out of their lists and sequences.
pub fn steps(mut step: Value) -> Vec<Value> {
    let list = ["normalizers", "pretokenizers", "decoders"].iter().find_map(|key| step.get_mut(key).map(Value::take));
    match list.unwrap_or(step) {
        Value::Null => Vec::new(),
        Value::Array(list) => list.into_iter().flat_map(steps).collect(),
        step => vec![step],
    }
}

pub fn normalized(normalizer: &impl Normalizer, text: &str) -> String {
    let mut result = NormalizedString::from(text);
    normalizer.normalize(&mut result).map_or(text, |()| result.get()).to_owned()
}

/// `transformers` and sentence-transformers let their settings overrule `tokenizer.json`. An app has only that file.
/// The list holds those of `config` that changed it.
pub(crate) fn configured_tokenizer(folder: &Path, config: &Value) -> Result<(Tokenizer, Vec<Value>), Error> {
    let lowers_first = settings::sentence(folder)?["do_lower_case"] == true;
    let configure = |text: &str| -> tokenizers::Result<_> {
        let (mut tokenizer, mut changes) = (parse_tokenizer(text)?, Vec::new());
        let (mut normalizer, mut splitter) = (json!(tokenizer.get_normalizer()), json!(tokenizer.get_pre_tokenizer()));
        if !matches!(config["tokenizer_class"].as_str(), Some(PLAIN_CLASS | "TokenizersBackend")) {
            changes.extend(BERT_SETTINGS.iter().filter_map(|(key, own)| overrule(&mut normalizer, own, &config[key])));
            changes.extend(overrule(&mut splitter, "add_prefix_space", &config["add_prefix_space"]));
        }
        let lowers = |step: &Value| step["type"] == "Lowercase" || step["lowercase"] == true;
        if lowers_first && !steps(normalizer.clone()).iter().any(lowers) {
            if normalizer["type"] == "BertNormalizer" {
                // Left unset, this would follow `lowercase`.
                normalizer["strip_accents"] = (normalizer["strip_accents"] == true).into();
                normalizer["lowercase"] = true.into();
            } else {
                let normalizers = steps(json!([{ "type": "Lowercase" }, normalizer]));
                normalizer = json!({ "type": "Sequence", "normalizers": normalizers });
            }
        }
        tokenizer.with_normalizer(serde_json::from_value::<Option<NormalizerWrapper>>(normalizer)?)?;
        tokenizer.with_pre_tokenizer(serde_json::from_value::<Option<PreTokenizerWrapper>>(splitter)?);
        let listed = config["added_tokens_decoder"].as_object().into_iter().flatten();
        let mut listed = Vec::from_iter(listed.filter_map(|(id, it)| Some((id.parse::<u32>().ok()?, it))));
        listed.sort_by_key(|&(id, _)| id);
        let listed = listed.into_iter().filter_map(|(_, token)| AddedToken::deserialize(token).ok());
        let unknown = Vec::from_iter(listed.filter(|token| tokenizer.token_to_id(&token.content).is_none()));
        changes.extend(unknown.iter().map(|token| json!(token)));
        tokenizer.add_tokens(unknown)?;
        // Many files keep the padding and truncation that they were trained with.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok((tokenizer, changes))
    };
    let Some(made) = word_list::tokenizer(folder)? else { return read(&folder.join(TOKENIZER), configure) };
    let refusal =
        |error| Error::new(folder.join(word_list::VOCABULARY).display(), error, "restore the tokenizer's files");
    configure(&made.to_string()).map_err(refusal)
}

/// Changes a switch of `step`, if `setting` is one and says otherwise. Left unset, a switch follows `lowercase`.
fn overrule(step: &mut Value, key: &str, setting: &Value) -> Option<Value> {
    let was = step.get(key)?.as_bool().unwrap_or(step["lowercase"] == true);
    step[key] = setting.as_bool().filter(|&wanted| wanted != was)?.into();
    Some(json!([key, setting]))
}
