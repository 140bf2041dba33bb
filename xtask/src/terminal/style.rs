//! Colour for the word that begins an error, a warning or a hint. Nothing relies on it.

use std::env;
use std::io::{self, IsTerminal};

/// Each label, with its ANSI style.
const LABELS: [(&str, &str); 4] = [("error:", "1;31"), ("warning:", "1;33"), ("hint:", "1;36"), ("note:", "1")];

pub(super) fn is_wanted_on_stderr() -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    io::stderr().is_terminal() && !is_set("NO_COLOR") && env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Whether a message begins with a label, as those do that are more than progress.
pub(super) fn is_labelled(text: &str) -> bool {
    LABELS.iter().any(|(label, _)| text.starts_with(label))
}

pub(super) fn paint(text: &str) -> String {
    let painted = |line: &str| {
        let styled = |(label, style)| Some(format!("\x1b[{style}m{label}\x1b[0m{}", line.strip_prefix(label)?));
        LABELS.into_iter().find_map(styled).unwrap_or_else(|| line.to_owned())
    };
    text.split_inclusive('\n').map(painted).collect()
}
