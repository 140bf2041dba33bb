//! Keeps text from acting: on a terminal, or on a CI system that takes commands from its log.
//!
//! What could act is spelt as in JSON, so JSON stays valid and keeps its meaning.

use std::sync::LazyLock;

use regex::{Captures, Regex};

static CONTROL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\r\n|[\x00-\x08\x0b-\x1f\x7f-\x9f\u{2028}-\u{202e}\u{2066}-\u{2069}]").expect("a valid pattern")
});

/// GitHub Actions obeys the first at the start of a line. It, Azure Pipelines and TeamCity obey the others anywhere.
static COMMAND: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^[^\S\n]*::|##(?:vso|teamcity)?\[").expect("a valid pattern"));

/// Spells out the characters that could move the cursor, or break or reorder a line.
pub fn inert(text: &str) -> String {
    CONTROL
        .replace_all(text, |found: &Captures| if &found[0] == "\r\n" { "\n".to_owned() } else { spell_last(&found[0]) })
        .into_owned()
}

/// One output stream. It remembers its unfinished line, since a command could arrive in pieces.
#[derive(Default)]
pub struct Log {
    line: String,
}

impl Log {
    /// As [`inert`], and with no line that a CI system would obey, such as one that begins with `::error::`.
    pub fn admit(&mut self, text: &str) -> String {
        let (shown, text) = (self.line.len(), format!("{}{}", self.line, inert(text)));
        let text = COMMAND.replace_all(&text, |found: &Captures| spell_last(&found[0]));
        text.rsplit('\n').next().unwrap_or_default().clone_into(&mut self.line);
        text[shown..].to_owned()
    }
}

fn spell_last(text: &str) -> String {
    let mut letters = text.chars();
    let last = letters.next_back().map_or(0, u32::from);
    format!("{}\\u{last:04x}", letters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_arrives_a_letter_at_a_time_is_spelt_out_too() {
        let (text, mut log) = ("a::b\n\u{a0}::error::x ##vso[y\n", Log::default());
        let shown = String::from_iter(text.chars().map(|letter| log.admit(&letter.to_string())));
        assert_eq!(shown, "a::b\n\u{a0}:\\u003aerror::x ##vso\\u005by\n");
        assert_eq!(Log::default().admit(text), shown);
    }
}
