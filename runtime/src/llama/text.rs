//! Between text and tokens with nothing but a GGUF file, as an app on llama.cpp goes.

use std::path::Path;

use modelcut_artifacts::Error;
use modelcut_artifacts::gguf::{Header, keys};
use modelcut_artifacts::text::{Message, chat};
use serde_json::json;

use crate::{Failure, Session, Tensor, Value};

/// Each call takes the session in which the same file is loaded.
pub struct FileTokenizer {
    chat_template: Option<String>,
    start_token: Option<u32>,
    end_token: Option<u32>,
}

impl FileTokenizer {
    pub fn open(file: &Path) -> Result<Self, Error> {
        let header = Header::read(file)?;
        let [start_token, end_token] =
            [keys::START_TOKEN, keys::END_TOKEN].map(|key| header.integer(key).and_then(|id| id.try_into().ok()));
        Ok(Self { chat_template: header.text(keys::CHAT_TEMPLATE).map(str::to_owned), start_token, end_token })
    }

    pub fn has_chat_template(&self) -> bool {
        self.chat_template.is_some()
    }

    /// The tokens of a text, with those that the file asks for around it.
    pub fn encode(&self, session: &mut Session, text: &str) -> Result<Vec<u32>, Failure> {
        tokenize(session, text, true)
    }

    /// The tokens of a conversation, up to where the assistant's reply begins.
    pub fn encode_chat(&self, session: &mut Session, messages: &[Message]) -> Result<Vec<u32>, Failure> {
        let template = self.chat_template.as_deref();
        let template = template.ok_or_else(|| Failure::Contract("the file has no chat template".to_owned()))?;
        let mut name = |token: Option<u32>| token.map(|token| detokenize(session, &[token], true)).transpose();
        let tokens = json!({ "bos_token": name(self.start_token)?, "eos_token": name(self.end_token)? });
        let text = chat::render(template, &tokens, json!(messages), chat::FIXED_DATE)
            .map_err(|error| Failure::Contract(format!("cannot render the file's chat template: {error}")))?;
        tokenize(session, &text, false)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, session: &mut Session, tokens: &[u32]) -> Result<String, Failure> {
        detokenize(session, tokens, false)
    }
}

fn tokenize(session: &mut Session, text: &str, is_framed: bool) -> Result<Vec<u32>, Failure> {
    let inputs = [Tensor::row(text.bytes().map(u32::from)), Tensor::row([is_framed.into()])];
    let token = |value| if let Value::Int(token) = value { u32::try_from(token).ok() } else { None };
    let tokens: Option<_> = session.call("tokenize", &inputs)?.values.into_iter().map(token).collect();
    tokens.ok_or_else(|| Failure::Contract("llama.cpp's tokenizer gives something other than tokens".to_owned()))
}

fn detokenize(session: &mut Session, tokens: &[u32], shows_special: bool) -> Result<String, Failure> {
    let inputs = [Tensor::row(tokens.iter().copied()), Tensor::row([shows_special.into()])];
    match session.call("detokenize", &inputs)?.values.pop() {
        Some(Value::Text(text)) => Ok(text),
        _ => Err(Failure::Contract("llama.cpp's tokenizer gives no text".to_owned())),
    }
}
