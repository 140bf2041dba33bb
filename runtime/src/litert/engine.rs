//! Calls a `.litertlm` file, as a session that scores texts or as a conversation. Beginning either ends the last.

use std::time::Instant;

use modelcut_text::chat::FIXED_DATE;
use modelcut_text::{Message, Role};
use serde_json::{Value as Json, json};

use crate::{Failure, Output, Session, Tensor, Value};

const PLAIN_TEMPLATE: &str = "{% for message in messages %}{{ message.content[0].text }}{% endfor %}";

pub struct Engine<'a> {
    pub session: &'a mut Session,
    /// `usize::MAX` if the file leaves it to the app.
    pub context: usize,
    /// What the runtime puts before the first text.
    pub start_token: Option<u32>,
    pub stop_tokens: Vec<u32>,
    /// The tokens that the conversation holds.
    pub held: usize,
    /// What a template is told that the time is, in seconds since 1970. It starts as the date of every smoke test's cases.
    pub now: i64,
}

/// How a conversation's messages become text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Through the file's template, as in an app.
    Published,
    /// The same with reasoning switched off, where the template offers that.
    Brief,
    /// As they are.
    Plain,
}

pub struct Reply {
    pub text: String,
    /// All that came before it in the conversation, as the file's template and tokenizer make it.
    pub prompt_tokens: usize,
    /// By the runtime's own count, with any stop token.
    pub new_tokens: usize,
}

impl<'a> Engine<'a> {
    pub fn new(session: &'a mut Session) -> Result<Self, Failure> {
        let context = session.integers("get_max_context_len")?.pop().filter(|&it| it > 0).unwrap_or(usize::MAX);
        let (start_token, stop_tokens) = (session.integers("get_start_token")?.pop(), session.integers("get_eos_ids")?);
        Ok(Self { session, context, start_token, stop_tokens, held: 0, now: FIXED_DATE.as_second() })
    }

    /// It adds no special token.
    pub fn tokenize(&mut self, text: &str) -> Result<Vec<u32>, Failure> {
        self.session.tokenize(text, false)
    }

    /// Prefills texts, each tokenized apart, after the first `position` tokens. At 0 the start token comes first.
    ///
    /// Tokens that the cache holds at those positions already are not computed again.
    pub fn read(&mut self, position: usize, texts: &[String]) -> Result<Output, Failure> {
        self.call("read", position, texts)
    }

    /// The log-probability of each token of each text, were that text to follow what was just read up to `position`.
    pub fn score(&mut self, position: usize, texts: &[String]) -> Result<Output<Vec<f32>>, Failure> {
        self.call("score", position, texts)?.into_row()?.finite("the scores")
    }

    /// The token that it would choose there. A stop token has no text.
    pub fn predict(&mut self, position: usize) -> Result<String, Failure> {
        self.call("predict", position, &[])?.into_text()
    }

    /// The first message will be read with its `history`.
    pub fn converse(&mut self, history: &[Message], style: Style) -> Result<(), Failure> {
        let history =
            if history.is_empty() { String::new() } else { Json::from_iter(history.iter().map(in_parts)).to_string() };
        let mut context = json!({ "now": self.now });
        if style == Style::Brief {
            context["enable_thinking"] = false.into();
        }
        let template = if style == Style::Plain { PLAIN_TEMPLATE } else { "" };
        self.held = 0;
        self.call("converse", 0, &[history, context.to_string(), template.to_owned()]).map(drop)
    }

    /// The tokens that the conversation would read next, if the user said this.
    pub fn prompt(&mut self, words: &str) -> Result<Vec<u32>, Failure> {
        let text = self.call("render", 0, &[in_parts(&Role::User.says(words)).to_string()])?.into_text()?;
        Ok(self.start_token.filter(|_| self.held == 0).into_iter().chain(self.tokenize(&text)?).collect())
    }

    /// Decodes up to `limit` tokens greedily, and gives `watch` each piece of text as it comes.
    pub fn ask(&mut self, words: &str, limit: usize, watch: &mut dyn FnMut(&str)) -> Result<Reply, Failure> {
        let (prompt_tokens, context) = (self.held + self.prompt(words)?.len(), self.context);
        if prompt_tokens >= context {
            let cause = format!(
                "the prompt has {prompt_tokens} tokens, and leaves no room for a reply in a context of {context}"
            );
            return Err(Failure::Contract(cause));
        }
        let (mut asked, mut text) = (Some(Instant::now()), String::new());
        self.call(
            "send",
            limit.min(context - prompt_tokens).min(i32::MAX as usize),
            &[in_parts(&Role::User.says(words)).to_string()],
        )?;
        loop {
            match &self.session.call_for(asked.take().unwrap_or_else(Instant::now), "listen", &[])?.values[..] {
                [Value::Text(message)] => {
                    let piece = words_of(message);
                    watch(&piece);
                    text += &piece;
                }
                // It reports a full context as an error too.
                [Value::Text(error), Value::Int(held)] if error.is_empty() || *held as usize >= context => {
                    self.held = *held as usize;
                    return Ok(Reply { text, prompt_tokens, new_tokens: self.held.saturating_sub(prompt_tokens) });
                }
                [Value::Text(error), _] => return Err(Failure::Refused { stderr: format!("\n  {error}") }),
                _ => return Err(Failure::Contract("the reply is no text".to_owned())),
            }
        }
    }

    fn call(&mut self, method: &str, number: usize, texts: &[String]) -> Result<Output, Failure> {
        let inputs = texts.iter().map(|text| Tensor::text(text)).chain([Tensor::position(number)]);
        self.session.call(method, &Vec::from_iter(inputs))
    }
}

/// As the makers' bindings send a message.
fn in_parts(Message { role, content }: &Message) -> Json {
    json!({ "role": role, "content": [{ "type": "text", "text": content }] })
}

/// Without what it says on other channels, such as its reasoning.
fn words_of(message: &str) -> String {
    let message: Json = serde_json::from_str(message).unwrap_or_default();
    message["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect()
}
