//! Between text and tokens with nothing but a GGUF file, as an app on llama.cpp goes.

use std::path::Path;

use modelcut_formats::gguf::{Header, keys};
use modelcut_io::Error;
use modelcut_text::{Message, chat};
use serde_json::json;

use crate::{Failure, Session};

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
        session.tokenize(text, true)
    }

    /// The tokens of a conversation, up to where the assistant's reply begins.
    pub fn encode_chat(&self, session: &mut Session, messages: &[Message]) -> Result<Vec<u32>, Failure> {
        let template = self.chat_template.as_deref();
        let template = template.ok_or_else(|| Failure::Contract("the file has no chat template".to_owned()))?;
        let mut name = |token: Option<u32>| token.map(|token| session.detokenize(&[token], true)).transpose();
        let tokens = json!({ "bos_token": name(self.start_token)?, "eos_token": name(self.end_token)? });
        let text = chat::render(template, &tokens, json!(messages), chat::FIXED_DATE, Some(false))
            .map_err(|error| Failure::Contract(format!("cannot render the file's chat template: {error}")))?;
        session.tokenize(&text, false)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, session: &mut Session, tokens: &[u32]) -> Result<String, Failure> {
        session.detokenize(tokens, false)
    }
}
