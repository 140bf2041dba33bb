//! react-native-executorch, the app library that `.pte` files are cut for: its versions, and its tokenizer.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;

use modelcut_text::app::{self, Fault};
use modelcut_text::read_json;

use crate::{Failure, Session};

/// Its two ways of calling a file, which each task spells out. Versions from 0.5 to 0.8 are taken for 0.9.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum App {
    V0_9,
    V0_10,
}

impl App {
    pub const ALL: [Self; 2] = [Self::V0_9, Self::V0_10];
}

impl fmt::Display for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V0_9 => "0.9",
            Self::V0_10 => "0.10",
        })
    }
}

/// A bundle's `tokenizer.json` as the app reads it: with whatever padding and truncation the file asks for.
pub struct AppTokenizer(Engine);

enum Engine {
    /// The C++ tokenizer inside the app's own library.
    Shipped(Box<RefCell<Session>>),
    /// The Rust library, which that one imitates.
    Modelled(Box<tokenizers::Tokenizer>),
}

impl AppTokenizer {
    /// As a model of the app's C++ tokenizer reads it.
    pub fn read(file: &Path) -> Result<Self, Failure> {
        Ok(Self(Engine::Modelled(app::tokenizer(read_json(file).map_err(refusal)?).map_err(refusal)?.into())))
    }

    /// As the Rust library itself does.
    pub fn in_rust(file: &Path) -> Result<Self, Failure> {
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

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        refusal(fault)
    }
}
