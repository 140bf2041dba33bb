//! What react-native-executorch makes of a `tokenizer_config.json` and a `tokenizer.json`.
//!
//! Version 0.9 renders a whole conversation for each reply. Version 0.10 keeps the model's cache between turns: it
//! renders the conversation again after each message, and reads only the text that has been added.

use std::collections::HashSet;

use jiff::Timestamp;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, ErrorKind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::{self, Message, Role, token_text};
use crate::files::steps;
use crate::image_marks::ImageMarks;

/// What 0.10 puts in a message for an image, before its number and two underscores.
pub(crate) const MEDIA: &str = "\u{fffc}__ET_MEDIA_";

/// The keys of the configuration that 0.9 gives to a template. 0.10 gives none.
const VARIABLES: [&str; 8] =
    ["bos_token", "eos_token", "eot_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// Of Jinja and Python, what `@huggingface/jinja` lacks, and the methods that it has.
const ABSENT_FILTERS: &str = "attr batch chain count d dictsort e escape format groupby lines max min pprint reject round select \
                              slice split sum urlencode zip";
const ABSENT_TESTS: &str = "!= < <= == > >= divisibleby endingwith escaped filter float ge greaterthan gt in int le \
                            lessthan lt ne safe sameas startingwith test";
const METHODS: &str =
    "capitalize endswith get items keys lower lstrip replace rstrip split startswith strip title upper values";

/// A part of a prompt, which the app encodes by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Image,
}

/// Why the app would throw, or read a wrong prompt.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("tokenizer_config.json has no `{0}` that the app can read")]
    Lacks(&'static str),
    #[error("the app cannot render the chat template: {0}")]
    Render(#[from] minijinja::Error),
    #[error("the chat template rewrites earlier text after message {0}, and the app can only add to what it has read")]
    Rewrites(usize),
    #[error("the chat template adds no text after message {0}, and the app must have some to read")]
    AddsNothing(usize),
    #[error("the prompt has a place for {0} images, and the conversation has one")]
    Images(usize),
}

#[derive(Clone)]
pub struct AppTemplate {
    pub(crate) config: Value,
    /// Those of the image that opens the user's first message, if one does.
    pub image: Option<ImageMarks>,
    pub now: Timestamp,
}

impl AppTemplate {
    /// Version 0.9's prompt.
    pub fn whole(&self, messages: &[Message]) -> Result<Vec<Piece>, Fault> {
        let template = self.config["chat_template"].as_str().ok_or(Fault::Lacks("chat_template"))?;
        let messages = self.written(messages, |message, _| {
            message["content"] = json!([{ "type": "image" }, { "type": "text", "text": message["content"] }]);
            message["mediaPath"] = "image".into();
        });
        let mut variables =
            json!({ "messages": messages, "add_generation_prompt": true, "tools_in_user_message": false });
        for key in VARIABLES {
            self.config.get(key).into_iter().for_each(|token| variables[key] = token.clone());
        }
        let text = self.render(template, variables)?;
        match (self.image, self.config["image_token"].as_str()) {
            (None, _) => Ok(vec![Piece::Text(text)]),
            (Some(_), None) => Err(Fault::Lacks("image_token")),
            (Some(_), Some(token)) => match text.matches(token).count() {
                1 => Ok(pieces(&text, token)),
                places => Err(Fault::Images(places)),
            },
        }
    }

    /// What 0.10 reads when it has read `read` of the messages. If it `asks`, that ends where a reply begins.
    pub fn added(&self, messages: &[Message], read: usize, asks: bool) -> Result<Vec<Piece>, Fault> {
        let first_named = || self.config["chat_template"][0]["template"].as_str();
        let template =
            chat::template(&self.config, "default").or_else(first_named).ok_or(Fault::Lacks("chat_template"))?;
        token_text(&self.config["eos_token"]).ok_or(Fault::Lacks("eos_token"))?;
        let image = format!("{MEDIA}0__");
        let render = |messages: &[Message], asks: bool| {
            let messages = self.written(messages, |message, ImageMarks { opening, closing, .. }| {
                let words = message["content"].as_str().unwrap_or_default();
                message["content"] = format!("{opening}{image}{closing}{words}").into();
            });
            self.render(template, json!({ "messages": messages, "add_generation_prompt": asks }))
        };
        let before = if read == 0 { String::new() } else { render(&messages[..read], false)? };
        match render(messages, asks)?.strip_prefix(&before) {
            None => Err(Fault::Rewrites(read)),
            Some("") => Err(Fault::AddsNothing(read)),
            Some(added) => Ok(pieces(added, &image)),
        }
    }

    /// All that 0.10 has in the cache when it begins its last reply, after a session that went message by message.
    pub fn stepwise(&self, messages: &[Message]) -> Result<Vec<Piece>, Fault> {
        let (mut kept, mut opening) = (Vec::new(), Vec::new());
        for (read, message) in messages.iter().enumerate() {
            kept.extend(self.added(&messages[..=read], read, false)?);
            if message.role == Role::User {
                opening = self.added(&messages[..=read], read + 1, true)?;
            }
        }
        Ok([kept, opening].concat())
    }

    /// What 0.9 shows of a token's text.
    pub fn shown_by_0_9(&self, text: &str) -> String {
        let hidden = ["eos_token", "eot_token", "pad_token"].into_iter().filter_map(|key| self.config[key].as_str());
        hidden.fold(text.to_owned(), |text, token| text.replace(token, ""))
    }

    /// What 0.10 shows of it.
    pub fn shown_by_0_10(&self, text: &str) -> String {
        if token_text(&self.config["eos_token"]) == Some(text) { String::new() } else { text.to_owned() }
    }

    /// The messages as a template gets them.
    fn written(&self, messages: &[Message], add_image: impl FnOnce(&mut Value, ImageMarks)) -> Value {
        let mut written = json!(messages);
        if let Some((first, marks)) = messages.iter().position(|it| it.role == Role::User).zip(self.image) {
            add_image(&mut written[first], marks);
        }
        written
    }

    fn render(&self, template: &str, variables: Value) -> Result<String, Fault> {
        Ok(engine(self.now)?.render_str(&chat::without_extensions(template), Serde(variables))?)
    }
}

/// A model of the app's C++ tokenizer: `file`, less the settings which that one ignores or gets wrong.
pub fn tokenizer(mut file: Value) -> tokenizers::Result<tokenizers::Tokenizer> {
    let mut splitters = steps(file["pre_tokenizer"].take());
    splitters
        .iter_mut()
        .filter(|it| it["prepend_scheme"] == "first")
        .for_each(|it| it["prepend_scheme"] = "always".into());
    file["pre_tokenizer"] = json!({ "type": "Sequence", "pretokenizers": splitters });
    if file["model"]["merges"].is_array() {
        (file["model"]["end_of_word_suffix"], file["model"]["fuse_unk"]) = (Value::Null, false.into());
    }
    if let Some(added) = file["added_tokens"].as_array_mut() {
        let content = |token: &Value| token["content"].as_str().unwrap_or_default().to_owned();
        // Where one token begins another, it takes either. No text holds the runs of `▁` that stand for spaces.
        let ordinary = added.iter().filter(|token| token["special"] != true).map(content);
        let starts = HashSet::<_>::from_iter(ordinary.filter(|it| !it.starts_with('▁')));
        added.retain(|token| {
            let text = content(token);
            !text.char_indices().any(|(end, _)| starts.contains(&text[..end]))
        });
        for flag in ["single_word", "normalized", "lstrip", "rstrip"] {
            added.iter_mut().for_each(|token| token[flag] = false.into());
        }
    }
    Ok(tokenizers::Tokenizer::deserialize(file)?)
}

/// A template that needs what the app's engine lacks must fail here too.
fn engine(now: Timestamp) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = chat::environment(now)?;
    ABSENT_FILTERS.split_whitespace().for_each(|name| environment.remove_filter(name));
    ABSENT_TESTS.split_whitespace().for_each(|name| environment.remove_test(name));
    environment.remove_global("dict");
    environment.set_formatter(|output, _, value| match value.kind() {
        ValueKind::None | ValueKind::Undefined => Ok(()),
        ValueKind::String | ValueKind::Number | ValueKind::Bool => Ok(write!(output, "{value}")?),
        _ => {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, "its engine prints no list or table as Python does"))
        }
    });
    // It leaves any other code as it is.
    environment.add_function("strftime_now", move |format: String| {
        let known = |text: String, code| text.replace(code, &now.strftime(code).to_string());
        ["%Y", "%m", "%d", "%b", "%B", "%H", "%M"].into_iter().fold(format, known)
    });
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        match METHODS.split_whitespace().any(|known| known == method) {
            true => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
            false => Err(ErrorKind::UnknownMethod.into()),
        }
    });
    Ok(environment)
}

fn pieces(text: &str, image: &str) -> Vec<Piece> {
    let parts = text.split(image).flat_map(|text| [Piece::Image, Piece::Text(text.to_owned())]).skip(1);
    parts.filter(|piece| !matches!(piece, Piece::Text(text) if text.is_empty())).collect()
}
