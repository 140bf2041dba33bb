//! react-native-executorch, the app library that `.pte` files are cut for, as far as it decides how they are called.

mod chat;
mod embedding;
mod runner;
mod speech;
mod tokenizer;

use std::fmt;

pub use self::chat::{Chat, Convention, Reply};
pub use self::tokenizer::AppTokenizer;

/// Its two ways of calling a file. Versions from 0.5 to 0.8 are taken for 0.9.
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
