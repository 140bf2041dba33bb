//! A bundle's `tokenizer.json` as an app reads it: with whatever padding and truncation the file asks for.

use std::cell::RefCell;
use std::path::Path;

use modelcut_text::read_json;

use crate::{Failure, Session};

pub struct AppTokenizer(Engine);

enum Engine {
    /// The C++ tokenizer inside the app's own library.
    Shipped(Box<RefCell<Session>>),
    /// The Rust library, which that one imitates.
    Modelled(Box<tokenizers::Tokenizer>),
}

impl AppTokenizer {
    pub fn read(file: &Path) -> Result<Self, Failure> {
        Ok(Self(Engine::Modelled(read_json(file).map_err(refusal)?)))
    }

    pub(crate) fn shipped(session: Session) -> Self {
        Self(Engine::Shipped(RefCell::new(session).into()))
    }

    pub fn is_shipped(&self) -> bool {
        matches!(self.0, Engine::Shipped(_))
    }

    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>, Failure> {
        match &self.0 {
            Engine::Shipped(session) => session.borrow_mut().tokenize(text, add_special),
            Engine::Modelled(tokenizer) => {
                Ok(tokenizer.encode_fast(text, add_special).map_err(refusal)?.get_ids().to_vec())
            }
        }
    }

    pub fn decode(&self, tokens: &[u32], skip_special: bool) -> Result<String, Failure> {
        match &self.0 {
            Engine::Shipped(session) => session.borrow_mut().detokenize(tokens, !skip_special),
            Engine::Modelled(tokenizer) => tokenizer.decode(tokens, skip_special).map_err(refusal),
        }
    }
}

fn refusal(error: impl ToString) -> Failure {
    Failure::Contract(error.to_string())
}
