//! Rewrites a chat template so that both versions of the app make the checkpoint's prompts with it.
//!
//! What must go around the template is found by trying it on sample conversations, so no family of models is named
//! here. If nothing makes it right, the smoke test says what is wrong.

mod portable;
mod repairs;

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::smoke::Conversation;
use serde_json::Value;

use self::portable::{portable, quoted};
pub use self::repairs::JOINER;
use self::repairs::Repairs;
use crate::app::{AppTemplate, Fault, Piece};
use crate::chat::{self, LAST, Message, NEXT, Role};
use crate::image_marks::ImageMarks;
use crate::samples;
use crate::tokenizer::Tokenizer;

/// How a version of the app comes by the prompt of a conversation.
type Version = fn(&AppTemplate, &[Message]) -> Result<Vec<Piece>, Fault>;

/// The template for `config`, which is the bundle's, as is the tokenizer `in_app`. That one `joins` if it obeys
/// [`JOINER`]. `None` if the checkpoint's template holds no chat.
pub fn for_app(
    checkpoint: &Tokenizer,
    in_app: &tokenizers::Tokenizer,
    config: &Value,
    image: Option<ImageMarks>,
    joins: bool,
) -> Option<String> {
    let mut template = portable(chat::template(&checkpoint.config, "default")?).ok()?;
    // 0.9 takes no list of named templates.
    if let Some(with_tools) = chat::template(&checkpoint.config, "tool_use").and_then(|it| portable(it).ok()) {
        template = format!("{{%- if tools -%}}\n{with_tools}{{%- else -%}}\n{template}{{%- endif -%}}\n");
    }
    let samples = samples::conversations(checkpoint, image.is_some()).ok()?;
    let [system, user, assistant] = [Role::System, Role::User, Role::Assistant].map(|role| role.says(LAST));
    let with_no_tools = |nothing| Repairs {
        variables: variables(&template, &checkpoint.config, config, nothing),
        image,
        refuses_system: checkpoint.encode_as_published(&[system.clone(), user.clone()], None).is_err(),
        takes_only_parts: checkpoint.takes_only_parts(),
        added_tokens: added_tokens(checkpoint, &samples, joins),
        joins,
        ..Repairs::default()
    };
    let encode = |piece: &Piece| match piece {
        Piece::Text(text) => Some(in_app.encode_fast(&**text, false).ok()?.get_ids().to_vec()),
        Piece::Image => Some(vec![checkpoint.image_token().ok()?]),
    };
    let suits = |repairs: &Repairs, version: Version| {
        let mut app = AppTemplate { config: config.clone(), ..checkpoint.for_app() };
        app.config["chat_template"] = repairs.around(&template).into();
        samples.iter().all(|sample| {
            app.image = image.filter(|_| sample.has_image);
            let pieces = version(&app, &samples::messages(sample)).unwrap_or_default();
            pieces.iter().map(encode).collect::<Option<Vec<_>>>().is_some_and(|tokens| tokens.concat() == sample.tokens)
        })
    };
    // The app's engine can do less with `none` than with an empty list, but some templates tell them apart.
    let needed =
        Some(with_no_tools("[]")).filter(|it| suits(it, AppTemplate::whole)).unwrap_or_else(|| with_no_tools("none"));

    let before_reply = endings(checkpoint, std::slice::from_ref(&user));
    let before_question = endings(checkpoint, &[user, assistant, Role::User.says(NEXT)]);
    for forgets_reasoning in [false, true] {
        for before_reply in &before_reply {
            for before_question in &before_question {
                let (before_reply, before_question) = (before_reply.clone(), before_question.clone());
                let repaired = Repairs { forgets_reasoning, before_reply, before_question, ..needed.clone() };
                if suits(&repaired, AppTemplate::stepwise) {
                    return Some(repaired.around(&template));
                }
            }
        }
    }
    Some(needed.around(&template))
}

/// Statements for each variable that the template names, and that the app would not give it as `transformers` does.
fn variables(template: &str, checkpoint: &Value, bundled: &Value, nothing: &str) -> String {
    let statement = |(name, value): (String, Value)| {
        let statement = format!("set {name} = {}", value.as_str().map_or(nothing.to_owned(), quoted));
        match bundled.get(&name).is_some_and(|other| *other != value) {
            true => format!("{{%- {statement} -%}}\n"),
            false => format!("{{%- if {name} is not defined %}}{{% {statement} %}}{{% endif -%}}\n"),
        }
    };
    chat::variables(checkpoint).into_iter().filter(|(name, _)| template.contains(name)).map(statement).collect()
}

/// The added tokens of the prompts beside which the app would read other white space, as the items of a list.
fn added_tokens(checkpoint: &Tokenizer, samples: &[Conversation], joins: bool) -> String {
    let added = BTreeMap::from_iter(checkpoint.library().get_added_tokens_decoder());
    let used = added.into_iter().filter(|(id, _)| samples.iter().any(|sample| sample.tokens.contains(id)));
    let misread = used.map(|(_, token)| token).filter(|token| joins || token.lstrip || token.rstrip);
    misread.map(|it| format!("[{}, {}, {}], ", quoted(&it.content), it.lstrip, it.rstrip)).collect()
}

/// The ends of the text after a message which could be withheld, shortest first. Each begins with an added token or a line.
fn endings(tokenizer: &Tokenizer, messages: &[Message]) -> Vec<String> {
    let tail = tokenizer.tail(messages).unwrap_or_default();
    let added = tokenizer.library().get_added_vocabulary().get_vocab().keys();
    let lines = tail.match_indices('\n').map(|(place, _)| place + 1).chain([0, tail.len()]);
    let starts = added.filter_map(|token| tail.rfind(token.as_str())).chain(lines);
    BTreeSet::from_iter(starts).into_iter().rev().map(|start| tail[start..].to_owned()).collect()
}
