//! Text files that people write, and errors that point at the line.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use modelcut_io::Error;
use regex::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::invalid::Invalid;
use super::plain;

/// Far above any manifest, ledger entry or calibration text.
const MAX_BYTES: u64 = 16 << 20;

/// The hint for a fault in a file that a person wrote, where there is no better one.
pub const CORRECT_IT: &str = "correct the marked text";
const UPGRADE: &str = "upgrade modelcut";

/// A range of bytes of a document's text.
pub type Span = Range<usize>;

/// The text of a file, with the name that errors call it by.
#[derive(Clone, Debug)]
pub struct Document {
    name: String,
    text: String,
}

impl Document {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// Reads UTF-8, or the encoding that a byte order mark names.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        let refuse = |cause: &str, hint: &str| Error::new(&name, cause, hint);
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(&error.to_string(), "check the path"))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(refuse("larger than the limit of 16 MiB", "check that this is the file you meant"));
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(Self::new(&name, text)),
            _ => Err(refuse("not UTF-8 text", "save the file as UTF-8")),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.toml(CORRECT_IT)
    }

    /// Reads TOML whose `version` must be this one. `hint` is the advice if it is malformed.
    pub fn parse_versioned_toml<T: DeserializeOwned>(&self, version: u32, hint: &str) -> Result<T, Error> {
        let begin = format!("begin the file with `version = {version}`");
        let Versioned::<Option<Spanned<toml::Value>>> { version: Some(found) } = self.toml(hint)? else {
            return Err(self.problem(0..0, "the file states no version", &begin));
        };
        match found.get_ref().as_integer() {
            Some(number) if number == i64::from(version) => self.toml(hint),
            Some(newer) if newer > i64::from(version) => {
                Err(self.problem(found.span(), &unknown_version(newer, version), UPGRADE))
            }
            _ => Err(self.problem(found.span(), "not a version of this format", &begin)),
        }
    }

    /// As [`Self::parse_versioned_toml`], for JSON.
    pub fn parse_versioned_json<T: DeserializeOwned>(&self, version: u32, hint: &str) -> Result<T, Error> {
        let malformed = |error: serde_json::Error| self.refusal(&plain::reworded(&error.to_string()), hint);
        match serde_json::from_str::<Versioned<u32>>(&self.text).map_err(malformed)?.version {
            found if found == version => serde_json::from_str(&self.text).map_err(malformed),
            found if found > version => Err(self.refusal(&unknown_version(found, version), UPGRADE)),
            found => Err(self.refusal(&unknown_version(found, version), hint)),
        }
    }

    /// An error about the whole of it.
    pub fn refusal(&self, cause: &str, hint: &str) -> Error {
        Error::new(&self.name, cause, hint)
    }

    /// An error that shows the line holding `span`.
    pub fn problem(&self, span: Span, cause: &str, hint: &str) -> Error {
        let text = masked(&self.text);
        let snippet = Snippet::source(&text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
        let report = [Level::ERROR.no_name().primary_title(masked(cause)).element(snippet)];
        Error::of(Renderer::plain().render(&report), hint)
    }

    pub fn invalid(&self, span: Span, invalid: impl Into<Invalid>) -> Error {
        let Invalid { cause, hint } = invalid.into();
        self.problem(span, &cause, hint.as_deref().unwrap_or(CORRECT_IT))
    }

    fn toml<T: DeserializeOwned>(&self, hint: &str) -> Result<T, Error> {
        toml::from_str(&self.text).map_err(|error| {
            let (span, message) = (error.span().unwrap_or(0..0), error.message());
            // It comes with text from a web page, looks like a space, and makes the parser blame something else.
            if self.text.get(span.start..).is_some_and(|rest| rest.starts_with('\u{a0}')) {
                return self.problem(span, "this is a no-break space", "type an ordinary space in its place");
            }
            if let Some((key, known)) = plain::unknown_key(message) {
                return self.problem(span, &format!("unknown key `{key}`"), &suggest(key, known));
            }
            if message == "invalid type: map, expected a sequence" {
                let advice = "head each table with double brackets, as in [[name]]";
                return self.problem(span, "this is one table, where a list belongs", advice);
            }
            // A vocabulary has a suggestion of its own.
            match message.split_once("`; ").filter(|_| message.starts_with("unknown ")) {
                Some((cause, advice)) => self.problem(span, &format!("{cause}`"), advice),
                None => self.problem(span, &plain::reworded(message), hint),
            }
        })
    }
}

/// Read first and alone: the other keys mean nothing until the version is known.
#[derive(Deserialize)]
struct Versioned<T> {
    version: T,
}

fn unknown_version(found: impl Display, known: u32) -> String {
    format!("unknown format version {found}, where this build reads {known}")
}

/// With a star for each byte of a URL's credentials and query, as errors end up in logs. Spans stay as they are.
fn masked(text: &str) -> String {
    // A mistyped address has secrets too: it may lack its scheme, or have a slash in its password.
    const CREDENTIALS: &str = r#"://([^\s"'`/]*:[^\s"'`]*|[^\s"'`/]*)@|url\s*=\s*["']([^\s"'/]*)@"#;
    const QUERY: &str = r#"(?:://[^\s"'`?]*\?([^\s"'`]*))|\?([^\s"'`=]*=[^\s"'`]*)"#;
    static SECRETS: LazyLock<Vec<Regex>> =
        LazyLock::new(|| [CREDENTIALS, QUERY].into_iter().flat_map(Regex::new).collect());
    let mut shown = text.to_owned();
    for url in SECRETS.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        for secret in url.iter().skip(1).flatten() {
            shown.replace_range(secret.range(), &"*".repeat(secret.len()));
        }
    }
    shown
}

/// Advice for a word that is not among `choices`: the near misses if there are a few, else the list.
pub fn suggest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<&str> = choices.into_iter().collect();
    match near_misses(word, &choices) {
        _ if choices.is_empty() => "nothing belongs here".to_owned(),
        near if (1..=2).contains(&near.len()) => format!("did you mean `{}`?", near.join("` or `")),
        _ => format!("choose from {}", choices.join(", ")),
    }
}

/// The choices that are most like `word`, if that is like enough for a slip of the hand.
pub fn near_misses<'a>(word: &str, choices: &[&'a str]) -> Vec<&'a str> {
    let word = word.to_lowercase();
    let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&word, &choice.to_lowercase());
    let best = choices.iter().map(|choice| likeness(choice)).fold(0.6, f64::max);
    choices.iter().copied().filter(|choice| likeness(choice) == best).collect()
}
