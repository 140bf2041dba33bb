//! Chat templates, rendered as `transformers` renders them.

use jiff::Timestamp;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// A template comes with the model, so its work is bounded. Real ones take a few hundred steps a message.
const FUEL: u64 = 10_000_000;

/// What a template takes for today unless it is told, so that stored tokens stay right: 26 July 2024, which is also
/// the date that Llama's templates fall back on.
pub const FIXED_DATE: Timestamp = Timestamp::constant(1_721_952_000, 0);

/// The words of messages that are only there to show what a template writes after the one and before the other.
pub(crate) const LAST: &str = "\u{fffc}__LAST__";
pub(crate) const NEXT: &str = "\u{fffc}__NEXT__";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
}

impl Role {
    pub fn says(self, words: &str) -> Message {
        Message { role: self, content: words.to_owned() }
    }
}

/// Messages as a template takes them. An image opens the user's first, which is then a list of parts, as `all` may be.
pub(crate) fn in_parts(messages: &[Message], mut has_image: bool, all: bool) -> Value {
    let message = |Message { role, content }: &Message| {
        let image = (*role == Role::User && std::mem::take(&mut has_image)).then(|| json!({ "type": "image" }));
        let parts: Vec<Value> = image.into_iter().chain([json!({ "type": "text", "text": content })]).collect();
        json!({ "role": role, "content": if all || parts.len() > 1 { json!(parts) } else { json!(content) } })
    };
    messages.iter().map(message).collect()
}

/// `transformers` uses the one called `default`, or `tool_use` if there are tools.
pub(crate) fn template<'a>(config: &'a Value, name: &str) -> Option<&'a str> {
    match &config["chat_template"] {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
        template => template.as_str().filter(|_| name == "default"),
    }
}

/// With `thinking` false, reasoning is switched off where a template offers that, so that the answer comes first.
pub fn render(
    template: &str,
    config: &Value,
    messages: Value,
    now: Timestamp,
    thinking: Option<bool>,
) -> Result<String, minijinja::Error> {
    let mut context = Value::Object(variables(config));
    (context["messages"], context["add_generation_prompt"]) = (messages, true.into());
    thinking.into_iter().for_each(|thinking| context["enable_thinking"] = thinking.into());
    environment(now)?.render_str(&without_extensions(template), Serde(context))
}

/// What every template is given: each special token that has a name, and no tools or documents.
pub(crate) fn variables(config: &Value) -> Map<String, Value> {
    let entries = [config, &config["extra_special_tokens"]].into_iter().filter_map(Value::as_object).flatten();
    let named = entries.filter(|(key, _)| key.ends_with("_token"));
    let tokens = named.filter_map(|(key, token)| Some((key.clone(), token_text(token)?.into())));
    tokens.chain(["tools", "documents"].map(|name| (name.to_owned(), Value::Null))).collect()
}

/// A configuration names a token by its text, or by an object that holds the text.
pub(crate) fn token_text(entry: &Value) -> Option<&str> {
    entry.get("content").unwrap_or(entry).as_str()
}

pub(crate) fn syntax() -> Result<SyntaxConfig, minijinja::Error> {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()
}

pub(crate) fn environment(now: Timestamp) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(syntax()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(FUEL));
    environment.add_function("raise_exception", |message: String| -> Result<String, _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", move |format: String| {
        jiff::fmt::strtime::format(format, now)
            .map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    Ok(environment)
}

pub(crate) fn without_extensions(template: &str) -> String {
    // Jinja reads every kind of line ending as a line feed.
    let mut template = template.replace("\r\n", "\n");
    // `transformers` adds a block that marks the assistant's words for training, and renders as its contents.
    for opening in ["{% ", "{%- "] {
        template = template.replace(&format!("{opening}generation "), &format!("{opening}if true "));
        template = template.replace(&format!("{opening}endgeneration "), &format!("{opening}endif "));
    }
    template
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greet(template: &str) -> Result<String, minijinja::Error> {
        let config = json!({ "bos_token": { "content": "<s>" }, "eos_token": "</s>" });
        render(template, &config, json!([{ "role": "user", "content": " {{ 1 + 1 }} <b> " }]), FIXED_DATE, Some(false))
    }

    #[test]
    fn a_template_can_ask_for_the_date() {
        assert_eq!(greet("{{ strftime_now('%d %b %Y, %B %-d') }}").unwrap(), "26 Jul 2024, July 26");
    }

    #[test]
    fn templates_get_python_methods_special_tokens_and_trimmed_blocks() {
        let template = "{{ bos_token }}\n  {% for m in messages %}\n{{ m.role }}:{{ m.content.strip() }}{{ eos_token }}\n{% endfor %}";
        assert_eq!(greet(template).unwrap(), "<s>\nuser:{{ 1 + 1 }} <b></s>\n");
        assert_eq!(greet(&template.replace('\n', "\r\n")).unwrap(), greet(template).unwrap());
    }

    #[test]
    fn a_generation_block_renders_as_its_contents() {
        assert_eq!(greet("a {%- generation %}b{% endgeneration -%} c").unwrap(), "abc");
    }

    #[test]
    fn a_template_can_refuse_and_cannot_run_for_ever() {
        assert!(greet("{{ raise_exception('no users') }}").unwrap_err().to_string().contains("no users"));
        let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{{ '' }}{% endfor %}{% endfor %}";
        assert_eq!(greet(endless).unwrap_err().kind(), ErrorKind::OutOfFuel);
    }

    #[test]
    fn the_default_is_chosen_from_named_templates() {
        let named =
            json!({ "chat_template": [{ "name": "tools", "template": "a" }, { "name": "default", "template": "b" }] });
        assert_eq!(template(&named, "default"), Some("b"));
    }
}
