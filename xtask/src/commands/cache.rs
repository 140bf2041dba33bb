//! `modelcut cache`

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use modelcut_fetch::{Cache, Retention, Stored};
use schemars::JsonSchema;
use serde::Serialize;

use crate::status::Status;
use crate::terminal::{Format, Table, Terminal, bytes};

const DAY_SECONDS: u64 = 24 * 60 * 60;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show where the cache is, and what it holds
    Info {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Remove what has not been used for a while, once no release is using the cache
    Prune {
        /// Remove what has gone unused for this many days
        #[arg(long, value_name = "DAYS", default_value_t = 30)]
        unused_for: u32,
        /// Also remove the least recently used entries, until this size is left
        #[arg(long, value_name = "MB")]
        max_mb: Option<u32>,
        /// Remove every entry
        #[arg(long, conflicts_with_all = ["unused_for", "max_mb"])]
        all: bool,
        /// Only show what would be removed
        #[arg(long)]
        dry_run: bool,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    cache: &'a Path,
    #[serde(flatten)]
    total: Tally,
    folders: BTreeMap<&'a str, Tally>,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
struct Tally {
    entries: usize,
    bytes: u64,
}

pub fn run(action: Action, terminal: &Terminal) -> Result<Status> {
    let cache = Cache::from_env()?;
    let (entries, verb, format) = match action {
        Action::Info { format } => (cache.stored()?, "There is", format),
        Action::Prune { unused_for, max_mb, all, dry_run, format } => {
            let idle = Duration::from_secs(if all { 0 } else { u64::from(unused_for) * DAY_SECONDS });
            let retention = Retention { idle, bytes: max_mb.map_or(u64::MAX, |mb| u64::from(mb) * 1_000_000) };
            match dry_run {
                true => (retention.surplus(cache.stored()?), "Would remove", format),
                false => (cache.prune(retention, terminal)?, "Removed", format),
            }
        }
    };
    let report = Report::of(cache.root(), &entries);
    terminal.report(format, &report, || report.text(verb))?;
    Ok(Status::Pass)
}

impl<'a> Report<'a> {
    fn of(cache: &'a Path, entries: &'a [Stored]) -> Self {
        let (mut total, mut folders) = (Tally::default(), BTreeMap::new());
        for entry in entries {
            for tally in [&mut total, folders.entry(entry.bucket.as_str()).or_default()] {
                *tally = Tally { entries: tally.entries + 1, bytes: tally.bytes + entry.bytes };
            }
        }
        Self { cache, total, folders }
    }

    fn text(&self, verb: &str) -> String {
        let mut table = Table::new(["folder", "entries", "size"]).right([1, 2]);
        for (folder, tally) in &self.folders {
            table.row([folder.to_string(), tally.entries.to_string(), bytes(tally.bytes)]);
        }
        match self.total.entries {
            0 => format!("{verb} nothing in {}", self.cache.display()),
            _ => format!("{table}\n{verb} {} in {}", bytes(self.total.bytes), self.cache.display()),
        }
    }
}
