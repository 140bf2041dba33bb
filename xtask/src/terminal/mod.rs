//! All that is shown to people: results on stdout, and progress and errors on stderr.

mod escape;
mod progress;
mod style;
mod table;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressDrawTarget};
use serde::Serialize;

use self::escape::Log;
pub use self::escape::inert;
pub use self::table::{Table, aligned};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone)]
pub struct Terminal {
    bars: MultiProgress,
    stdout: Arc<Mutex<Log>>,
    is_quiet: bool,
    has_colour: bool,
}

impl Terminal {
    /// A quiet one shows results, warnings and errors, and no progress.
    pub fn new(is_quiet: bool) -> Self {
        let target = if is_quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        Self {
            bars: MultiProgress::with_draw_target(target),
            stdout: Arc::default(),
            is_quiet,
            has_colour: style::is_wanted_on_stderr(),
        }
    }

    /// A line on stderr.
    pub fn note(&self, text: impl Display) {
        let text = Log::default().admit(&text.to_string());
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
        let (text, mut stdout) = (self.stdout.lock().unwrap_or_else(PoisonError::into_inner).admit(text), io::stdout());
        match self.bars.suspend(|| stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())) {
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
    Vec::from_iter(sections.iter().map(|section| section.trim_end()).filter(|section| !section.is_empty())).join("\n\n")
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
