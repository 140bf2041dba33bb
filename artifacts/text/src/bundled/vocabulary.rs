//! Stands in for what the app's tokenizer ignores of a model and its added tokens.

use std::cmp::Reverse;

use serde_json::{Value, json};
use tokenizers::normalizers::ByteLevel;
use tokenizers::utils::SysRegex;
use tokenizers::{Decoder, Model, Tokenizer};

use super::normalizers::{characters, replace};
use crate::charsmap;
use crate::files::{normalized, steps};

/// Characters that Unicode sets aside for a program's own use.
const START: char = '\u{fdd1}';
const BOUND: char = '\u{fdd2}';
/// A letter of no living script.
const WHOLE: char = '\u{2e2f}';

/// Where one added token begins another, as Gemma 3's runs of line ends do, the app takes either and not the longer.
/// They need not be added tokens if the model makes the same of them by itself.
pub fn without_runs_of_white_space(file: &Value, _: &Tokenizer) -> Option<Value> {
    let is_run = |token: &Value| token["special"] != true && token["content"].as_str().is_some_and(is_blank);
    let (runs, others): (Vec<Value>, Vec<Value>) = file["added_tokens"].as_array()?.iter().cloned().partition(is_run);
    let mut file = (runs.len() > 1).then(|| file.clone())?;
    file["added_tokens"] = others.into();
    Some(file)
}

/// The app finds an added token only as it is spelled, and also inside a word. So the normalizer finds those of a BERT,
/// and puts in the place of each a private character, which is then a word of the vocabulary.
pub fn with_added_words_normalized(file: &Value, tokenizer: &Tokenizer) -> Option<Value> {
    let is_word = |token: &Value| token["special"] != true && token["normalized"] == true;
    let (mut words, others): (Vec<_>, Vec<_>) = file["added_tokens"].as_array()?.iter().cloned().partition(is_word);
    let mut file = (file["model"]["type"] == "WordPiece" && !words.is_empty()).then(|| file.clone())?;
    words.sort_by_key(|token| Reverse(token["content"].as_str().map(str::len)));
    for (token, private) in words.iter().zip('\u{f0000}'..) {
        let (content, vocabulary) = (token["content"].as_str()?, &mut file["model"]["vocab"]);
        let name = if vocabulary[content].is_null() { private.to_string() } else { content.to_owned() };
        vocabulary[&name] = token["id"].clone();
        let text = normalized(tokenizer.get_normalizer()?, content);
        let literal = String::from_iter(text.chars().map(|it| format!(r"\x{{{:x}}}", u32::from(it))));
        let pattern = if token["single_word"] == true { format!(r"(?<!\w){literal}(?!\w)") } else { literal };
        add_normalizers(&mut file, [replace(&pattern, &format!(" {name} "))]);
    }
    file["added_tokens"] = others.into();
    Some(file)
}

/// CLIP's last token of a word has a suffix, which the app never adds. So each word gets a space, to serve as that.
pub fn with_space_as_suffix(file: &Value, _: &Tokenizer) -> Option<Value> {
    const SPACE: &str = "Ġ";
    let suffix = file["model"]["end_of_word_suffix"].as_str().filter(|suffix| !suffix.is_empty())?;
    let (mut file, letter) = (file.clone(), SysRegex::new(r"\p{L}").ok()?);
    let model = &mut file["model"];
    let last_letters = model["vocab"].as_object()?.keys().filter_map(|token| token.strip_suffix(suffix));
    let first_merges = last_letters.filter(|it| it.chars().count() == 1).map(|it| json!([it, SPACE]));
    model["merges"] = first_merges.chain(model["merges"].as_array()?.clone()).collect();
    model["end_of_word_suffix"] = Value::Null;
    *model = serde_json::from_str(&model.to_string().replace(suffix, SPACE)).ok()?;

    // A pattern that matches nothing but a place fails in the app, so a table marks the places and patterns weed them out.
    let signs = characters().filter(|it| it != " " && letter.find_iter(it).next().is_none());
    let bounded = signs.map(|it| (it.clone(), if is_blank(&it) { " ".into() } else { format!("{BOUND}{it}{BOUND}") }));
    let sign = format!(r"[^ \p{{L}}\p{{N}}{BOUND}]");
    let contraction = |end| replace(&format!("(?<!{sign})'{BOUND}{end}"), &format!("'{end} "));
    add_normalizers(&mut file, [charsmap::normalizer(bounded), replace(&format!("(?<={sign}){BOUND}+(?={sign})"), "")]);
    add_normalizers(&mut file, ["s", "t", "re", "ve", "m", "ll", "d"].map(contraction));
    add_normalizers(&mut file, [replace(&BOUND.to_string(), " "), replace(r"(?<=[^ ])(?![\s\S])", " ")]);
    file["pre_tokenizer"] = json!({ "type": "Sequence", "pretokenizers": [
        { "type": "Split", "pattern": { "Regex": "[^ ]+ " }, "behavior": "Removed", "invert": true },
        { "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false },
    ] });
    Some(file)
}

/// Llama 3 takes a word that is a token whole, and its merges cannot make 588 of those, such as " Việt". The app only
/// merges, but it looks for special tokens within each word too. So such a word is marked, and added with that mark.
/// `tokenizers` finds none of the table's keys, and goes on as before.
pub fn with_unmerged_words(file: &Value, tokenizer: &Tokenizer) -> Option<Value> {
    const WORD: &str = r"|[^\r\n\p{L}\p{N}]?\p{L}+|";
    let pattern = file.pointer("/pre_tokenizer/pretokenizers/0/pattern/Regex")?.as_str()?;
    let (true, tokenizers::ModelWrapper::BPE(model)) = (pattern.contains(WORD), tokenizer.get_model()) else {
        return None;
    };
    let (mut merging, letters) = (model.ignore_merges.then(|| model.clone())?, SysRegex::new(r"\A ?\p{L}{2,}\z").ok()?);
    merging.ignore_merges = false;
    let unmerged = model.get_vocab().into_iter().filter(|(it, _)| merging.tokenize(it).is_ok_and(|it| it.len() > 1));
    let words = unmerged.filter_map(|(token, id)| Some((id, tokenizer.get_decoder()?.decode(vec![token]).ok()?)));
    let mut words = Vec::from_iter(words.filter(|(_, word)| letters.find_iter(word).next().is_some()));
    words.sort();
    let mut file = (!words.is_empty()).then(|| file.clone())?;
    let spelled = |word: &str| normalized(&ByteLevel::new(), &format!("{word}{WHOLE}"));
    file["added_tokens"].as_array_mut()?.extend(words.iter().map(|(id, word)| added_token(*id, spelled(word), true)));
    let marked = |(_, word): (u32, String)| {
        (word.clone(), if word.starts_with(' ') { format!("{word}{WHOLE}") } else { format!("{START}{word}{WHOLE}") })
    };
    // A sign goes with the word after it, unless it follows a space or another sign.
    let sign = r"[^\s\p{L}\p{N}]";
    let lead = format!(r"[\p{{L}}\p{{Z}}\t]|(?<! )(?<!{sign}){sign}");
    let within_word = [format!(r"{WHOLE}(?=[\p{{L}}{START}])"), format!(r"(?:{lead}){START}\p{{L}}+\K{WHOLE}")];
    add_normalizers(&mut file, [charsmap::normalizer(words.into_iter().map(marked))]);
    add_normalizers(&mut file, within_word.into_iter().chain([START.to_string()]).map(|mark| replace(&mark, "")));
    let unmark = json!({ "type": "Replace", "pattern": { "String": WHOLE }, "content": "" });
    file["decoder"] = json!({ "type": "Sequence", "decoders": steps(json!([file["decoder"], unmark])) });
    Some(file)
}

/// Older Whisper tokenizers end where the timestamps begin. 0.9 looks for the first, and 0.10 counts them all.
pub fn add_timestamps(added: &mut Vec<Value>, vocabulary: usize) {
    let last = added.iter().max_by_key(|token| token["id"].as_u64()).filter(|it| it["content"] == "<|notimestamps|>");
    let Some(last) = last.and_then(|token| token["id"].as_u64()) else { return };
    added.extend((last as u32 + 1..vocabulary as u32).zip((0..).step_by(2)).map(|(id, hundredths): (u32, u32)| {
        added_token(id, format!("<|{}.{:02}|>", hundredths / 100, hundredths % 100), false)
    }));
}

pub fn add_normalizers(file: &mut Value, added: impl IntoIterator<Item = Value>) {
    let all = Vec::from_iter(steps(file["normalizer"].take()).into_iter().chain(added));
    // The app refuses an empty sequence.
    file["normalizer"] =
        if all.len() > 1 { json!({ "type": "Sequence", "normalizers": all }) } else { json!(all.first()) };
}

fn added_token(id: u32, content: String, special: bool) -> Value {
    json!({
        "id": id, "content": content, "special": special,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    })
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
