//! What another exporter's chat template shows of how LiteRT-LM will render it. It is not run, since it is not trusted.

use minijinja::machinery::{Token, tokenize};

use crate::chat;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// It uses a message's `content`, and never the `text` of a part. Given parts, it fails or prints them as JSON.
    pub takes_only_strings: bool,
    /// It calls `.get()`, which the runtime lacks, though perhaps only for tools.
    pub calls_get: bool,
    pub is_malformed: bool,
}

impl Reading {
    pub fn of(template: &str) -> Self {
        let (template, Ok(syntax)) = (chat::without_extensions(template), chat::syntax()) else {
            return Self::default();
        };
        let is_malformed = minijinja::machinery::parse(&template, "template", syntax.clone()).is_err();
        let tokens = Vec::from_iter(tokenize(&template, false, syntax).map_while(Result::ok).map(|(token, _)| token));
        let is_attribute =
            |name: &str| tokens.array_windows().any(|it| matches!(it, [Token::Dot, Token::Ident(it)] if *it == name));
        let names =
            |name: &str| is_attribute(name) || tokens.iter().any(|it| matches!(it, Token::Str(it) if *it == name));
        Self { takes_only_strings: names("content") && !names("text"), calls_get: is_attribute("get"), is_malformed }
    }
}
