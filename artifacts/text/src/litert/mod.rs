//! Rewrites a chat template so that LiteRT-LM makes the checkpoint's prompts with it.
//!
//! That runtime keeps what the model has read and written. For each turn it renders the chat twice, without the new
//! message and with it, and reads only what the second adds to the first.

mod dialect;
pub mod reading;

use modelcut_io::Error;
use serde_json::Value;

use crate::chat::{self, NEXT, Role};
use crate::tokenizer::Tokenizer;

pub struct Prompting {
    /// What the runtime is to put before the first text, to which its tokenizer adds nothing.
    pub start_token: Option<u32>,
    pub template: Option<String>,
}

pub fn prompting(tokenizer: &Tokenizer, stop_tokens: &[u32]) -> Result<Prompting, Error> {
    // The only token of an empty text may be one that closes it.
    let first = tokenizer.encode("a")?.first().copied();
    let opening = tokenizer.encode("")?.first().copied().filter(|&token| Some(token) == first);
    let Some(template) = chat::template(&tokenizer.config, "default") else {
        return Ok(Prompting { start_token: opening, template: None });
    };
    let question = Role::User.says("Hello");
    let prompt = tokenizer.encode_as_published(std::slice::from_ref(&question), None)?;
    let start_token = opening.filter(|token| prompt.first() == Some(token));
    let spelled = |token: Option<u32>| token.and_then(|it| tokenizer.library().id_to_token(it)).unwrap_or_default();
    let end_of_turn = tokenizer.end_of_turn(stop_tokens);
    let takes_spaces = end_of_turn.and_then(|it| Some(tokenizer.library().get_added_tokens_decoder().get(&it)?.rstrip));

    let mut body = dialect::translated(template).map_err(|error| tokenizer.error(error.into()))?;
    if let Some(Ok(with_tools)) = chat::template(&tokenizer.config, "tool_use").map(dialect::translated) {
        body = format!("{{% if tools %}}{with_tools}{{% else %}}{body}{{% endif %}}");
    }
    let refuses_system = tokenizer.encode_as_published(&[Role::System.says("Be brief."), question], None).is_err();
    let settings: [(&str, Value); 6] = [
        ("start", spelled(start_token).into()),
        ("stop", spelled(end_of_turn).into()),
        ("stop_takes_spaces", takes_spaces.unwrap_or(false).into()),
        ("next", NEXT.into()),
        ("takes_parts", tokenizer.takes_only_parts().into()),
        ("refuses_system", refuses_system.into()),
    ];
    let settings = settings.map(|(name, value)| format!("{{%- set modelcut_{name} = {value} -%}}\n"));
    // The runtime's own special tokens are empty, and its list of no tools is not `none`.
    let variables = chat::variables(&tokenizer.config).into_iter().filter(|(name, _)| body.contains(name));
    let variables = String::from_iter(variables.map(|(name, value)| match value {
        Value::Null => format!("{{%- set {name} = {name} or none -%}}\n"),
        text => format!("{{%- set {name} = {text} -%}}\n"),
    }));
    let [before, after] = [include_str!("before.jinja"), include_str!("after.jinja")].map(|it| it.replace('\r', ""));
    let template = [settings.concat(), variables, before, body, after].concat();
    Ok(Prompting { start_token, template: Some(template) })
}
