//! Rewrites a chat template so that both versions of the app make the checkpoint's prompts with it.
//!
//! The template's own text stays whole. What must go around it is found by trying it on sample conversations, so no
//! family of models is named here. If nothing makes it right, the smoke test says what is wrong.

mod repairs;

use modelcut_manifests::smoke::Conversation;
use serde_json::Value;

use self::repairs::{NEXT, Repairs};
use super::app::{AppTemplate, Fault, Piece};
use super::{Message, Role, Tokenizer, chat, samples};

/// What follows the words of a message is sought after these.
const LAST: &str = "\u{fffc}__LAST__";

/// How a version of the app comes by the prompt of a conversation.
type Version = fn(&AppTemplate, &[Message]) -> Result<Vec<Piece>, Fault>;

/// The template for `config`, which is the bundle's. `None` if the checkpoint has none.
pub(super) fn for_app(checkpoint: &Tokenizer, config: &Value, sees: bool) -> Option<String> {
    let template = portable(&as_one(&checkpoint.config)?);
    let Ok(samples) = samples::conversations(checkpoint, sees) else { return Some(template) };
    let [system, user, assistant] =
        [Role::System, Role::User, Role::Assistant].map(|role| Message { role, content: LAST.to_owned() });
    let with_no_tools = |nothing| Repairs {
        variables: variables(&template, &checkpoint.config, config, nothing),
        image: checkpoint.image_marks().ok().filter(|_| sees),
        refuses_system: checkpoint.published(&[system.clone(), user.clone()]).is_err(),
        takes_only_parts: checkpoint.takes_only_parts(),
        ..Repairs::default()
    };
    let suits = |repairs: &Repairs, version: Version| {
        let mut app = AppTemplate { config: config.clone(), ..checkpoint.for_app() };
        app.config["chat_template"] = repairs.around(&template).into();
        samples.iter().all(|sample| is_read_right(&app, version, checkpoint, sample))
    };
    // The app's engine can do less with `none` than with an empty list, but some templates tell them apart.
    let needed =
        Some(with_no_tools("[]")).filter(|it| suits(it, AppTemplate::whole)).unwrap_or_else(|| with_no_tools("none"));

    let before_reply = endings(checkpoint, std::slice::from_ref(&user));
    let next = Message { role: Role::User, content: NEXT.to_owned() };
    let before_question = endings(checkpoint, &[user.clone(), assistant, next]);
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

/// The token that closes the assistant's turn, if it is among `stop_tokens`.
pub(super) fn end_of_turn(tokenizer: &Tokenizer, stop_tokens: &[u32]) -> Option<u32> {
    let turns = [(Role::User, "Hello"), (Role::Assistant, LAST), (Role::User, NEXT)];
    let between = tail(tokenizer, &turns.map(|(role, words)| Message { role, content: words.to_owned() }))?;
    tokenizer.encode_plain(&between).ok()?.into_iter().find(|token| stop_tokens.contains(token))
}

/// 0.9 takes no list of named templates. `transformers` chooses from one by whether there are tools.
fn as_one(config: &Value) -> Option<String> {
    let usual = chat::default_template(config)?;
    let trimmed = |template: &str| template.strip_suffix('\n').unwrap_or(template).to_owned();
    let named = config["chat_template"].as_array().into_iter().flatten();
    Some(match named.filter(|entry| entry["name"] == "tool_use").find_map(|entry| entry["template"].as_str()) {
        Some(with_tools) => {
            let branches = [trimmed(with_tools), trimmed(&usual)].map(|it| ["{{ '' }}", &it, "{{ '' }}"].concat());
            ["{% if tools %}", &branches.join("{% else %}"), "{% endif %}"].concat()
        }
        None => usual,
    })
}

/// The same template, without what the oldest `@huggingface/jinja` that the app accepts gets wrong.
fn portable(template: &str) -> String {
    let template = chat::without_extensions(template);
    let template = template.replace(" is sequence", " is iterable").replace(" is not sequence", " is not iterable");
    // It trims white space before it looks for tags, and so joins a brace to the tag that follows it.
    let apart = |(place, letter): (usize, char)| {
        let after = &template[place + letter.len_utf8()..];
        let is_trimmed = || ["{%-", "{{-", "{#-"].iter().any(|tag| after.trim_start().starts_with(tag));
        match letter == '{' && after.starts_with(char::is_whitespace) && is_trimmed() {
            true => "{{ '{' }}",
            false => &template[place..place + letter.len_utf8()],
        }
    };
    template.char_indices().map(apart).collect()
}

/// Statements for each variable that the template names, and that the app would not give it as `transformers` does.
fn variables(template: &str, checkpoint: &Value, bundled: &Value, nothing: &str) -> String {
    let statement = |(name, value): (String, Value)| {
        let is_replaced = bundled.get(&name).is_some_and(|other| *other != value);
        let statement =
            format!("set {name} = {}", if value.is_null() { nothing.to_owned() } else { value.to_string() });
        match is_replaced {
            true => format!("{{%- {statement} -%}}\n"),
            false => format!("{{%- if {name} is not defined %}}{{% {statement} %}}{{% endif -%}}\n"),
        }
    };
    chat::variables(checkpoint).into_iter().filter(|(name, _)| template.contains(name)).map(statement).collect()
}

/// What the template writes after [`LAST`], up to [`NEXT`] or the prompt's end.
fn tail(tokenizer: &Tokenizer, messages: &[Message]) -> Option<String> {
    Some(tokenizer.published(messages).ok()?.split(NEXT).next()?.rsplit_once(LAST)?.1.to_owned())
}

/// The ends of that text which could be withheld, shortest first. Each begins with an added token or a line.
fn endings(tokenizer: &Tokenizer, messages: &[Message]) -> Vec<String> {
    let tail = tail(tokenizer, messages).unwrap_or_default();
    let added = tokenizer.library().get_added_vocabulary().get_vocab().keys();
    let lines = tail.match_indices('\n').map(|(place, _)| place + 1).chain([0, tail.len()]);
    let mut starts: Vec<usize> = added.filter_map(|token| tail.rfind(token.as_str())).chain(lines).collect();
    starts.sort_unstable();
    starts.dedup();
    starts.into_iter().rev().map(|start| tail[start..].to_owned()).collect()
}

fn is_read_right(app: &AppTemplate, version: Version, checkpoint: &Tokenizer, sample: &Conversation) -> bool {
    let app = AppTemplate { image: checkpoint.image_marks().ok().filter(|_| sample.has_image), ..app.clone() };
    let encode = |piece: &Piece| match piece {
        Piece::Text(text) => checkpoint.encode_plain(text),
        Piece::Image => checkpoint.image_token().map(|token| vec![token]),
    };
    version(&app, &samples::messages(sample)).is_ok_and(|pieces| {
        pieces.iter().map(encode).collect::<Result<Vec<_>, _>>().is_ok_and(|tokens| tokens.concat() == sample.tokens)
    })
}
