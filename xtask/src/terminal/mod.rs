//! All that is shown to people: results on stdout, and progress and errors on stderr.

mod progress;
mod style;
mod table;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressDrawTarget};
use serde::Serialize;

pub use self::table::Table;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone)]
pub struct Terminal {
    bars: MultiProgress,
    is_quiet: bool,
    has_colour: bool,
}

impl Terminal {
    /// A quiet one shows results, warnings and errors, and no progress.
    pub fn new(is_quiet: bool) -> Self {
        let target = if is_quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        Self { bars: MultiProgress::with_draw_target(target), is_quiet, has_colour: style::is_wanted_on_stderr() }
    }

    /// A line on stderr.
    pub fn note(&self, text: impl Display) {
        let text = inert(&text.to_string());
        if !self.is_quiet || style::is_labelled(&text) {
            let text = if self.has_colour { style::paint(&text) } else { text };
            // With stderr gone, there is nowhere left to complain.
            self.bars.suspend(|| writeln!(io::stderr(), "{text}")).ok();
        }
    }

    /// A result on stdout, ended by one newline.
    pub fn print(&self, text: impl Display) -> Result<()> {
        self.stream(&format!("{}\n", text.to_string().trim_end_matches('\n')))
    }

    /// A piece of a result on stdout, shown at once.
    pub fn stream(&self, text: &str) -> Result<()> {
        let mut stdout = io::stdout();
        match self.bars.suspend(|| stdout.write_all(inert(text).as_bytes()).and_then(|()| stdout.flush())) {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("could not write the result to stdout"),
        }
    }

    pub fn report(&self, format: Format, data: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match format {
            Format::Text => self.print(text()),
            Format::Json => self.print(serde_json::to_string_pretty(data)?),
        }
    }
}

/// With one empty line between them.
pub fn paragraphs(sections: &[String]) -> String {
    Vec::from_iter(sections.iter().map(|section| section.trim_end())).join("\n\n")
}

/// A size in decimal units.
pub fn bytes(count: u64) -> String {
    match count as f64 {
        size if size >= 999.95e6 => format!("{:.2} GB", size / 1e9),
        size if size >= 999.95e3 => format!("{:.1} MB", size / 1e6),
        size if size >= 1e3 => format!("{:.1} kB", size / 1e3),
        _ => format!("{count} B"),
    }
}

/// Spells out the characters that could move the cursor or reorder a line, in a way that keeps JSON valid.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || c.is_control() && !matches!(c, '\n' | '\t') {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}
