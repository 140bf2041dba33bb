//! What another exporter's chat template shows of how LiteRT-LM will render it. It is not run, since it is not trusted.

use std::thread;

use minijinja::machinery::{Token, parse, tokenize};

use crate::chat;

/// Several times what the longest templates have.
const MAX_TOKENS: usize = 20_000;
/// The parser recurses along a chain such as `not not a`, for up to that many tokens.
const STACK_BYTES: usize = 256 << 20;

pub struct Reading {
    /// It uses a message's `content`, and never the `text` of a part. Given parts, it fails or prints them as JSON.
    pub takes_only_strings: bool,
    /// It calls `.get()`, which the runtime lacks, though perhaps only for tools.
    pub calls_get: bool,
    pub is_malformed: bool,
}

impl Reading {
    /// `None` for one that is too long to read.
    pub fn of(template: &str) -> Option<Self> {
        let (template, syntax) = (chat::without_extensions(template), chat::syntax().ok()?);
        let tokens = tokenize(&template, false, syntax.clone()).map_while(Result::ok).map(|(token, _)| token);
        let tokens = Some(Vec::from_iter(tokens.take(MAX_TOKENS))).filter(|tokens| tokens.len() < MAX_TOKENS)?;
        let is_malformed = thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(STACK_BYTES);
            parser.spawn_scoped(scope, || parse(&template, "template", syntax).is_err()).ok()?.join().ok()
        })?;
        let is_attribute =
            |name: &str| tokens.array_windows().any(|it| matches!(it, [Token::Dot, Token::Ident(it)] if *it == name));
        let names =
            |name: &str| is_attribute(name) || tokens.iter().any(|it| matches!(it, Token::Str(it) if *it == name));
        let takes_only_strings = names("content") && !names("text");
        Some(Self { takes_only_strings, calls_get: is_attribute("get"), is_malformed })
    }
}
