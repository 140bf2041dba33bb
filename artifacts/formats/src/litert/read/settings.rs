//! A file's two messages of metadata, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use prost::Message;
use schemars::JsonSchema;
use serde::Serialize;

use super::names;
use crate::litert::metadata::{self, Metadata};

/// `LlmMetadata`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Settings {
    /// It chooses how the runtime prepares a chat, and the template of a file that has none.
    pub model_type: Option<String>,
    pub start_token: Option<Token>,
    pub stop_tokens: Vec<Token>,
    pub max_tokens: Option<u32>,
    pub sampler: Option<Sampler>,
    pub min_runtime_version: Option<String>,
    /// By role.
    pub affixes: BTreeMap<&'static str, Affixes>,
    /// In Jinja.
    pub template: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Token {
    Ids(Vec<i32>),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Affixes {
    pub prefix: String,
    pub suffix: String,
}

#[derive(Clone, PartialEq, Message, Serialize, JsonSchema)]
pub struct Sampler {
    /// 1 is top-k, 2 is top-p and 3 is greedy.
    #[prost(int32, tag = "1")]
    pub r#type: i32,
    #[prost(int32, tag = "2")]
    pub k: i32,
    #[prost(float, tag = "3")]
    pub p: f32,
    #[prost(float, tag = "4")]
    pub temperature: f32,
}

/// `ExecutorMetadata`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Executor {
    /// The inputs that the runtime carries from one call to the next.
    pub states: BTreeSet<String>,
    /// The tokens that a local mask lets a token see.
    pub window: Option<u32>,
}

/// The fields of `LlmMetadata` that only other exporters write.
#[derive(Message)]
struct Rest {
    #[prost(message, optional, tag = "4")]
    sampler: Option<Sampler>,
    /// A message of one field, whose number is the type.
    #[prost(bytes = "vec", tag = "6")]
    model_type: Vec<u8>,
}

#[derive(Message)]
struct ExecutorMetadata {
    #[prost(message, optional, tag = "1")]
    decoder: Option<DecoderMetadata>,
}

#[derive(Message)]
struct DecoderMetadata {
    #[prost(message, repeated, tag = "2")]
    states: Vec<State>,
    #[prost(message, optional, tag = "3")]
    masks: Option<Masks>,
}

#[derive(Message)]
struct State {
    #[prost(string, optional, tag = "1")]
    prefill_input: Option<String>,
    #[prost(string, optional, tag = "3")]
    decode_input: Option<String>,
}

#[derive(Message)]
struct Masks {
    #[prost(uint32, optional, tag = "3")]
    window: Option<u32>,
}

impl Settings {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, prost::DecodeError> {
        let (metadata, rest) = (Metadata::decode(bytes)?, Rest::decode(bytes)?);
        let token = |it: metadata::Token| it.ids.map(|ids| Token::Ids(ids.ids)).or(it.text.map(Token::Text));
        let roles = metadata.affixes.unwrap_or_default();
        let affixes = [("user", roles.user), ("model", roles.model), ("system", roles.system)].into_iter();
        let key = prost::encoding::decode_key(&mut &rest.model_type[..]).ok();
        Ok(Self {
            model_type: key.map(|(field, _)| names::model_type(field)),
            start_token: metadata.start_token.and_then(token),
            stop_tokens: metadata.stop_tokens.into_iter().filter_map(token).collect(),
            max_tokens: u32::try_from(metadata.max_tokens).ok().filter(|tokens| *tokens > 0),
            sampler: rest.sampler,
            min_runtime_version: metadata.min_runtime_version.filter(|version| !version.is_empty()),
            affixes: affixes
                .filter_map(|(role, it)| it.map(|it| (role, Affixes { prefix: it.prefix, suffix: it.suffix })))
                .collect(),
            template: metadata.template.filter(|template| !template.is_empty()),
        })
    }
}

impl Executor {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, prost::DecodeError> {
        let DecoderMetadata { states, masks } = ExecutorMetadata::decode(bytes)?.decoder.unwrap_or_default();
        let states = states.into_iter().flat_map(|it| [it.prefill_input, it.decode_input]).flatten().collect();
        Ok(Self { states, window: masks.and_then(|masks| masks.window) })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ids(ids) => f.write_str(&Vec::from_iter(ids.iter().map(i32::to_string)).join("+")),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

impl fmt::Display for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { r#type, k, p, temperature } = self;
        match r#type {
            1 => write!(f, "top-k {k}, temperature {temperature}"),
            2 => write!(f, "top-p {p}, top-k {k}, temperature {temperature}"),
            3 => f.write_str("greedy"),
            other => write!(f, "of type {other}"),
        }
    }
}
