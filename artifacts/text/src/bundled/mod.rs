//! A checkpoint's tokenizer files, written for an app, which obeys every setting in them and has none of its own.

mod normalizers;
mod vocabulary;

use std::path::Path;

use modelcut_io::Error;
use modelcut_manifests::export::{Interface, OutputKind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::token_text;
use crate::files::{PLAIN_CLASS, steps};
use crate::tokenizer::Tokenizer;
use crate::{app, samples, template};

/// What will read the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    App,
    /// One whose tokenizer lacks the step `Precompiled`, as that of react-native-executorch 0.7 and 0.8 does.
    OlderApp,
    /// No app: a GGUF file holds its own tokenizer and template.
    Transformers,
}

pub struct Files {
    /// It never pads. An encoder's cuts a text to the model's limit, and any other leaves it whole.
    pub tokenizer: Value,
    /// That of a model which writes text tells the app how to hold a chat.
    pub config: Value,
}

pub fn files(checkpoint: &Path, interface: &Interface, reader: Reader) -> Result<Files, Error> {
    let checkpoint = Tokenizer::open(checkpoint)?;
    let (mut tokenizer, mut config) = (json!(checkpoint.library()), checkpoint.config.clone());
    // These have gone into the tokenizer, and must not be applied to it again.
    config["tokenizer_class"] = PLAIN_CLASS.into();
    config.as_object_mut().map(|config| config.shift_remove("added_tokens_decoder"));
    if reader != Reader::Transformers {
        tokenizer = mended(tokenizer, checkpoint.library(), reader == Reader::App);
    }
    let contract = interface.contract();
    let cut = |length| json!({ "direction": "Right", "max_length": length, "strategy": "LongestFirst", "stride": 0 });
    tokenizer["truncation"] = contract.encoder_tokens().map_or(Value::Null, cut);
    if let OutputKind::Transcript { vocabulary } = contract.output {
        let added = tokenizer["added_tokens"].as_array_mut();
        added.into_iter().for_each(|added| vocabulary::add_timestamps(added, vocabulary));
    }
    let Some(stop_tokens) = interface.stop_tokens() else { return Ok(Files { tokenizer, config }) };
    keep_leading_space(&mut tokenizer["decoder"]);
    name_tokens(&mut config, &checkpoint, stop_tokens);
    let image = checkpoint.image_marks().ok().filter(|_| interface.image().is_some());
    image.into_iter().for_each(|marks| config["image_token"] = marks.placeholder.into());
    if checkpoint.has_chat_template() && reader != Reader::Transformers {
        let joins = obey_joiner(&mut tokenizer["pre_tokenizer"]);
        let in_app = app::tokenizer(tokenizer.clone()).map_err(|error| checkpoint.error(error))?;
        let template = template::for_app(&checkpoint, &in_app, &config, image, joins);
        template.into_iter().for_each(|template| config["chat_template"] = template.into());
    }
    Ok(Files { tokenizer, config })
}

/// A file that means the same to `tokenizers`, and to the app too. What cannot be mended fails the smoke test.
fn mended(mut file: Value, original: &tokenizers::Tokenizer, has_tables: bool) -> Value {
    let normalizers = steps(file["normalizer"].take()).into_iter().flat_map(|step| normalizers::mend(step, has_tables));
    vocabulary::add_normalizers(&mut file, normalizers);
    // In the app, `\w` and `\s` are those of ASCII.
    if file["pre_tokenizer"]["type"] == "Whitespace" {
        let word = r"\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}";
        let pattern = json!({ "Regex": format!(r"[{word}]+|[^{word}\s\p{{Z}}]+") });
        file["pre_tokenizer"] = json!({ "type": "Split", "pattern": pattern, "behavior": "Removed", "invert": true });
    }
    // Its Unigram throws at any other added token.
    let is_unigram = file["model"]["type"] == "Unigram";
    let added = file["added_tokens"].as_array_mut().filter(|_| is_unigram);
    added.into_iter().flatten().for_each(|token| token["special"] = true.into());

    let rewrites: [fn(&Value, &tokenizers::Tokenizer) -> Option<Value>; 4] = [
        vocabulary::without_runs_of_white_space,
        vocabulary::with_added_words_normalized,
        vocabulary::with_space_as_suffix,
        vocabulary::with_unmerged_words,
    ];
    let mut texts = samples::awkward_texts(original, samples::is_word);
    texts.extend(original.get_added_vocabulary().get_vocab().keys().cloned());
    let ids = |tokenizer: &tokenizers::Tokenizer| {
        Vec::from_iter(texts.iter().map(|it| Some(tokenizer.encode_fast(&**it, false).ok()?.get_ids().to_vec())))
    };
    let means_the_same =
        |file: &Value| tokenizers::Tokenizer::deserialize(file).is_ok_and(|it| ids(&it) == ids(original));
    let usable = &rewrites[..if has_tables { 4 } else { 2 }];
    usable.iter().fold(file, |file, rewrite| rewrite(&file, original).filter(means_the_same).unwrap_or(file))
}

fn name_tokens(config: &mut Value, tokenizer: &Tokenizer, stop_tokens: &[u32]) {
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
}

/// An app decodes a reply as it comes. A decoder that drops the space before a text would drop those between words.
fn keep_leading_space(decoder: &mut Value) {
    if decoder["type"] == "Metaspace" {
        *decoder = json!({ "type": "Replace", "pattern": { "String": decoder["replacement"] }, "content": " " });
    } else if let Some(steps) = decoder.get_mut("decoders").and_then(Value::as_array_mut) {
        // In the app, this one also throws on a token that is part of a character.
        steps.retain(|step| step["type"] != "Strip");
        steps.iter_mut().for_each(keep_leading_space);
    }
}

/// Where only a prompt's first text is to get a space before it, the app also puts one after every special token.
/// If so, the template is to write a joiner there, which these steps take out with that space.
fn obey_joiner(pre_tokenizer: &mut Value) -> bool {
    let mut list = steps(pre_tokenizer.clone());
    let Some(space) = list.iter().find(|it| it["prepend_scheme"] == "first").and_then(|it| it["replacement"].as_str())
    else {
        return false;
    };
    let remove =
        |text| json!({ "type": "Split", "pattern": { "String": text }, "behavior": "Removed", "invert": false });
    list.extend([[space, template::JOINER].concat(), template::JOINER.to_owned()].map(remove));
    *pre_tokenizer = json!({ "type": "Sequence", "pretokenizers": list });
    true
}
