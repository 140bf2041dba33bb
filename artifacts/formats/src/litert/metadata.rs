//! The fields of LiteRT-LM's `LlmMetadata` that modelcut reads or writes.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    /// It goes before the first prompt, whatever that starts with.
    #[prost(message, optional, tag = "1")]
    pub start_token: Option<Token>,
    #[prost(message, repeated, tag = "2")]
    pub stop_tokens: Vec<Token>,
    /// For a file without a `template`.
    #[prost(message, optional, tag = "3")]
    pub affixes: Option<Roles>,
    #[prost(int32, tag = "5")]
    pub max_tokens: i32,
    /// Without one, the runtime guesses it from the tokenizer.
    #[prost(message, optional, tag = "6")]
    pub family: Option<Family>,
    /// In Jinja.
    #[prost(string, optional, tag = "7")]
    pub template: Option<String>,
    #[prost(string, optional, tag = "14")]
    pub min_runtime_version: Option<String>,
}

/// Whose way with images and tool calls the runtime is to follow.
#[derive(Clone, PartialEq, Message)]
pub struct Family {
    #[prost(message, optional, tag = "1")]
    pub generic: Option<()>,
}

/// It has one of the two.
#[derive(Clone, PartialEq, Message)]
pub struct Token {
    #[prost(message, optional, tag = "1")]
    pub ids: Option<Ids>,
    #[prost(string, optional, tag = "2")]
    pub text: Option<String>,
}

impl Token {
    pub fn of(id: u32) -> Self {
        Self { ids: Some(Ids { ids: vec![id as i32] }), text: None }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Ids {
    #[prost(int32, repeated, tag = "1")]
    pub ids: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Roles {
    #[prost(message, optional, tag = "1")]
    pub user: Option<Affixes>,
    #[prost(message, optional, tag = "2")]
    pub model: Option<Affixes>,
    #[prost(message, optional, tag = "3")]
    pub system: Option<Affixes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Affixes {
    #[prost(string, tag = "1")]
    pub prefix: String,
    #[prost(string, tag = "2")]
    pub suffix: String,
}
