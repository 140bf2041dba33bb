//! What to look for in a binary.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Probe {
    /// A defined symbol's demangled name, without parameters; `*` matches any run of characters.
    Symbol(String),
    /// Text within a string.
    String(String),
    /// A regular expression that matches within a string; `^` and `$` are the string's ends.
    Pattern(String),
}

/// One piece of evidence, in every wording that it has had. Any of them will do.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Wordings")]
pub struct Trace(Vec<Probe>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wordings {
    #[serde(default)]
    symbols: Vec<String>,
    #[serde(default)]
    strings: Vec<String>,
    #[serde(default)]
    patterns: Vec<String>,
}

impl Trace {
    pub fn probes(&self) -> &[Probe] {
        &self.0
    }
}

impl TryFrom<Wordings> for Trace {
    type Error = String;

    fn try_from(Wordings { symbols, strings, patterns }: Wordings) -> Result<Self, String> {
        let probes = symbols.into_iter().map(Probe::Symbol);
        let probes =
            probes.chain(strings.into_iter().map(Probe::String)).chain(patterns.into_iter().map(Probe::Pattern));
        let probes: Vec<Probe> = probes.collect();
        if probes.is_empty() {
            return Err("a trace needs `symbols`, `strings` or `patterns`".to_owned());
        }
        for probe in &probes {
            probe.check().map_err(|cause| format!("{probe} {cause}"))?;
        }
        Ok(Self(probes))
    }
}

impl Probe {
    /// Shorter runs of printable bytes are everywhere in a binary, and are not taken for strings.
    pub const MIN_STRING_BYTES: usize = 4;

    /// Refuses a probe that would match everything or nothing: either could prove a fix that is not there.
    fn check(&self) -> Result<(), String> {
        let (Self::Symbol(text) | Self::String(text) | Self::Pattern(text)) = self;
        let cause = match self {
            _ if !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => "must be printable ASCII on one line",
            Self::Symbol(name)
                if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:*.$".contains(&byte)) =>
            {
                "must be a qualified name without parameters; write `*` for template arguments"
            }
            Self::Symbol(name) if name.starts_with("_Z") || name.starts_with("__Z") => "must be demangled",
            Self::Symbol(name) if !name.contains(|c: char| c.is_ascii_alphanumeric()) => "names nothing",
            Self::String(text) if text.trim().len() < Self::MIN_STRING_BYTES => "is shorter than 4 characters",
            Self::Pattern(pattern) => match regex::bytes::RegexBuilder::new(pattern).unicode(false).build() {
                Ok(regex) if regex.is_match(b"") => "matches empty text",
                Ok(_) => return Ok(()),
                Err(error) => {
                    return Err(format!("does not compile: {}", error.to_string().lines().last().unwrap_or("")));
                }
            },
            Self::Symbol(_) | Self::String(_) => return Ok(()),
        };
        Err(cause.to_owned())
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(name) => write!(f, "symbol {name}"),
            Self::String(text) => write!(f, "string \"{text}\""),
            Self::Pattern(pattern) => write!(f, "pattern /{pattern}/"),
        }
    }
}

/// Whether all of `text` matches `pattern`, in which `*` stands for any run of characters.
pub fn wildcard_matches(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)).is_some_and(|rest| rest.ends_with(last))
}
