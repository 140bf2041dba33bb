//! A lock file as a tree of texts that remember their lines.

use std::sync::LazyLock;

use regex::Regex;
use saphyr_parser::{Event, Parser};

/// Far below what would overflow the stack, and far above any lock file.
const MAX_DEPTH: usize = 128;

/// Half of a character, as only JSON may escape it. No package's name or address has one.
static SURROGATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\\ud[89a-f][0-9a-f]{2}").expect("a valid pattern"));
static NOTHING: Node = Node { line: 0, key: String::new(), text: None, children: Vec::new() };

/// A text, a list or a map. Whatever is asked of the wrong kind is empty.
#[derive(Default)]
pub struct Node {
    /// Of its key, if it has one.
    pub line: usize,
    /// Empty in a list.
    pub key: String,
    pub text: Option<String>,
    pub children: Vec<Node>,
}

impl Node {
    /// Reads the last document of YAML, and so also JSON, with or without commas at the ends of its lists.
    pub fn parse(text: &str) -> Result<Self, String> {
        // Each unfinished list or map, with the key of a map's next value once that has been read.
        let mut open: Vec<(Self, bool, Option<Self>)> = Vec::new();
        let mut last = None;
        for event in Parser::new_from_str(&SURROGATE.replace_all(text, r"\ufffd")) {
            let (event, span) = event.map_err(|error| format!("line {}: {}", error.marker().line(), error.info()))?;
            let line = span.start.line();
            let mut node = match event {
                Event::Scalar(text, ..) => Self { line, text: Some(text.into_owned()), ..Self::default() },
                Event::MappingStart(..) | Event::SequenceStart(..) if open.len() < MAX_DEPTH => {
                    open.push((Self { line, ..Self::default() }, matches!(event, Event::MappingStart(..)), None));
                    continue;
                }
                Event::MappingStart(..) | Event::SequenceStart(..) => {
                    return Err(format!("line {line}: nested too deeply"));
                }
                Event::Alias(_) => return Err(format!("line {line}: an alias, which no package manager writes")),
                Event::MappingEnd | Event::SequenceEnd => open.pop().unwrap_or_default().0,
                _ => continue,
            };
            match open.last_mut() {
                Some((_, true, key @ None)) => *key = Some(node),
                Some((parent, _, key)) => {
                    if let Some(key) = key.take() {
                        (node.line, node.key) = (key.line, key.text.unwrap_or_default());
                    }
                    parent.children.push(node);
                }
                None => last = Some(node),
            }
        }
        last.ok_or_else(|| "it is empty".to_owned())
    }

    pub fn find(&self, key: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.key == key)
    }

    pub fn get(&self, key: &str) -> &Self {
        self.find(key).unwrap_or(&NOTHING)
    }

    pub fn item(&self, index: usize) -> &Self {
        self.children.get(index).unwrap_or(&NOTHING)
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key).text.as_deref()
    }

    pub fn as_str(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }

    /// The children of each of these children.
    pub fn within<'a>(&'a self, keys: &'a [&str]) -> impl Iterator<Item = &'a Self> {
        keys.iter().flat_map(|key| &self.get(key).children)
    }
}
