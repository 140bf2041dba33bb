//! A checkpoint's tokenizer files, written for an app, which obeys every setting in them and has none of its own.

use std::path::Path;

use modelcut_formats::settings;
use modelcut_io::Error;
use modelcut_manifests::export::{Interface, OutputKind};
use modelcut_manifests::release::TOKENIZER;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tokenizer, accents, casing, read_json, template, token_text};

/// How an uncased BERT's stripping of accents is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accents {
    /// In steps that the app gets right, and that its versions 0.7 and 0.8 cannot load.
    SpelledOut,
    AsSaved,
}

/// It never pads. An encoder's cuts a text to the model's limit, and any other leaves it whole.
pub fn tokenizer(checkpoint: &Path, interface: &Interface, accents: Accents) -> Result<Value, Error> {
    let mut file = Value::Object(read_json(&checkpoint.join(TOKENIZER))?);
    file["padding"] = Value::Null;
    let contract = interface.contract();
    let cut = |length| json!({ "direction": "Right", "max_length": length, "strategy": "LongestFirst", "stride": 0 });
    file["truncation"] = contract.encoder_tokens().map_or(Value::Null, cut);
    if let Some(normalizer) = casing::lower_casing(checkpoint, &file["normalizer"])? {
        file["normalizer"] = normalizer;
    }
    file.get_mut("normalizer").filter(|_| accents == Accents::SpelledOut).into_iter().for_each(accents::spell_out);
    leave_white_space_to_merges(&mut file);
    if interface.stop_tokens().is_some() {
        file.get_mut("decoder").into_iter().for_each(keep_leading_space);
    }
    if let OutputKind::Transcript { vocabulary } = contract.output {
        file["added_tokens"].as_array_mut().into_iter().for_each(|added| add_timestamps(added, vocabulary));
    }
    Ok(file)
}

/// `tokenizer_config.json`. That of a model which writes text tells the app how to hold a chat.
pub fn config(checkpoint: &Path, interface: &Interface) -> Result<Value, Error> {
    let mut config = settings::tokenizer(checkpoint)?;
    let Some(stop_tokens) = interface.stop_tokens() else { return Ok(config) };
    let tokenizer = Tokenizer::open(checkpoint)?;
    // Version 0.9 takes a token for its text, even where it is an object that holds the text.
    for (_, token) in config.as_object_mut().into_iter().flatten().filter(|(key, _)| key.ends_with("_token")) {
        token_text(token).map(Value::from).into_iter().for_each(|text| *token = text);
    }

    // A reply keeps the token that ended it, unless that is `eos_token` or, in 0.9, `eot_token` or `pad_token`.
    let likeliest = [tokenizer.end_of_turn(stop_tokens), tokenizer.named_token("eos_token")].into_iter().flatten();
    let stops = likeliest.chain(stop_tokens.iter().copied()).filter_map(|token| tokenizer.library().id_to_token(token));
    let stops: Vec<String> = stops.collect();
    let second = stops.iter().find(|&stop| *stop != stops[0] && config["pad_token"] != **stop);
    for (key, stop) in [("eos_token", stops.first()), ("eot_token", second)] {
        stop.into_iter().for_each(|stop| config[key] = stop.as_str().into());
    }

    let sees = interface.image().is_some();
    if let Some(marks) = tokenizer.image_marks().ok().filter(|_| sees) {
        config["image_token"] = marks.placeholder.into();
    }
    if let Some(template) = template::for_app(&tokenizer, &config, sees) {
        config["chat_template"] = template.into();
    }
    Ok(config)
}

/// An app decodes a reply as it comes. A decoder that drops the space before a text would drop those between words.
fn keep_leading_space(decoder: &mut Value) {
    match decoder["type"].as_str() {
        Some("Metaspace") => {
            *decoder = json!({ "type": "Replace", "pattern": { "String": decoder["replacement"] }, "content": " " });
        }
        Some("Sequence") => {
            let Some(steps) = decoder["decoders"].as_array_mut() else { return };
            // In the app, this one also throws on a token that is part of a character.
            steps.retain(|step| step["type"] != "Strip");
            steps.iter_mut().for_each(keep_leading_space);
        }
        _ => {}
    }
}

/// Where one added token begins another, as Gemma 3's runs of line ends do, the app takes either and not the longer.
/// They need not be added tokens if the model makes the same of them by itself.
fn leave_white_space_to_merges(file: &mut Value) {
    let is_run =
        |token: &Value| token["special"] != true && token["content"].as_str().is_some_and(|it| it.trim().is_empty());
    let all = file["added_tokens"].clone();
    let (runs, others): (Vec<Value>, Vec<Value>) = all.as_array().into_iter().flatten().cloned().partition(is_run);
    if runs.len() < 2 {
        return;
    }
    file["added_tokens"] = others.into();
    let is_unchanged = |tokenizer: tokenizers::Tokenizer| {
        let encode = |run: &Value| Some(json!(tokenizer.encode_fast(run["content"].as_str()?, false).ok()?.get_ids()));
        runs.iter().all(|run| encode(run) == Some(json!([run["id"]])))
    };
    if !tokenizers::Tokenizer::deserialize(&*file).is_ok_and(is_unchanged) {
        file["added_tokens"] = all;
    }
}

/// Older Whisper tokenizers end where the timestamps begin. 0.9 looks for the first, and 0.10 counts them all.
fn add_timestamps(added: &mut Vec<Value>, vocabulary: usize) {
    let last = added.iter().max_by_key(|token| token["id"].as_u64()).filter(|it| it["content"] == "<|notimestamps|>");
    let Some(last) = last.and_then(|token| token["id"].as_u64()) else { return };
    added.extend((last + 1..vocabulary as u64).zip((0..).step_by(2)).map(|(id, hundredths): (u64, u32)| {
        json!({
            "id": id, "content": format!("<|{}.{:02}|>", hundredths / 100, hundredths % 100), "special": false,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    }));
}
