//! Keeps text from acting: on a terminal, or on a CI system that takes commands from its log.
//!
//! What could act is spelt as in JSON, so JSON stays valid and keeps its meaning.

use std::fmt::Write;

/// Spells out the characters that could move the cursor, or break or reorder a line.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut rest = text;
    // Nearly all text is printable ASCII, and a report may be many megabytes of it.
    while let Some(place) = rest.bytes().position(|byte| !matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
        let mut letters = rest[place..].chars();
        shown += &rest[..place];
        match letters.next() {
            Some('\r') if letters.as_str().starts_with('\n') => {}
            Some(c) if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
                spell(c, &mut shown);
            }
            c => shown.extend(c),
        }
        rest = letters.as_str();
    }
    shown + rest
}

/// These are obeyed anywhere in a line: by GitHub Actions and Azure Pipelines, and by TeamCity.
const MARKS: [&str; 3] = ["##", "##vso", "##teamcity"];

/// One output stream. It remembers its unfinished line, since a command could arrive in pieces.
#[derive(Default)]
pub struct Log {
    line: String,
}

impl Log {
    /// As [`inert`], and with no line that a CI system would obey, such as one that begins with `::error::`.
    pub fn admit(&mut self, text: &str) -> String {
        let mut shown = String::with_capacity(text.len());
        for piece in inert(text).split_inclusive('\n') {
            let start = self.line.len();
            self.line += piece;
            if self.line.trim_start().starts_with("::") {
                self.line = self.line.replacen("::", ":\\u003a", 1);
            }
            if self.line.contains("##") {
                for mark in MARKS {
                    self.line = self.line.replace(&format!("{mark}["), &format!("{mark}\\u005b"));
                }
            }
            shown += &self.line[start..];
            if piece.ends_with('\n') {
                self.line.clear();
            }
        }
        shown
    }
}

fn spell(c: char, shown: &mut String) {
    write!(shown, "\\u{:04x}", u32::from(c)).ok();
}
