//! Text files that people write, and errors that point at the line.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;

/// Far above any manifest, ledger entry or calibration text.
const MAX_BYTES: u64 = 16 << 20;

/// What is wrong with a document, rendered with its name and the line at fault.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Problem(String);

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
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let name = path.display().to_string();
        let refuse = |cause: &str, hint: &str| Problem(format!("{name}: {cause}\nhint: {hint}"));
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

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            match unknown_key(error.message()) {
                Some((key, known)) => self.problem(span, &format!("unknown key `{key}`"), &suggest(key, known)),
                None => self.problem(span, error.message(), "correct the marked text"),
            }
        })
    }

    /// Reads JSON whose `version` must be this one. `hint` is the advice if it is malformed.
    pub fn parse_versioned_json<T: DeserializeOwned>(&self, version: u32, hint: &str) -> Result<T, Problem> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        let malformed = |error: serde_json::Error| self.refusal(&error.to_string(), hint);
        match serde_json::from_str::<Versioned>(&self.text).map_err(malformed)?.version {
            found if found == version => serde_json::from_str(&self.text).map_err(malformed),
            found => {
                Err(self.refusal(&format!("has version {found}, and this build reads {version}"), "upgrade modelcut"))
            }
        }
    }

    /// An error about the whole of it.
    pub fn refusal(&self, cause: &str, hint: &str) -> Problem {
        Problem(format!("{}: {cause}\nhint: {hint}", self.name))
    }

    /// An error that shows the line holding `span`, a range of bytes of the text.
    pub fn problem(&self, span: Range<usize>, cause: &str, hint: &str) -> Problem {
        let snippet = Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
        let report = [Level::ERROR.no_name().primary_title(cause).element(snippet)];
        Problem(format!("{}\nhint: {hint}", Renderer::plain().render(&report)))
    }
}

/// Advice for a word that is not among `choices`: the near miss if there is one, else the list.
pub fn suggest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let choices: Vec<&str> = choices.into_iter().collect();
    let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&word, &choice.to_lowercase());
    let best = choices.iter().map(|choice| (likeness(choice), choice)).max_by(|a, b| a.0.total_cmp(&b.0));
    let tied = |score| choices.iter().filter(|choice| likeness(choice) == score).count() > 1;
    match best {
        Some((score, choice)) if score >= 0.6 && !tied(score) => format!("did you mean `{choice}`?"),
        Some(_) => format!("choose from {}", choices.join(", ")),
        None => "nothing belongs here".to_owned(),
    }
}

/// Splits serde's "unknown field `a`, expected one of `b`, `c`" into `a` and the known keys.
fn unknown_key(message: &str) -> Option<(&str, impl Iterator<Item = &str>)> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    Some((quoted.next()?, quoted))
}
