//! `modelcut diff` between two bundles.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use modelcut_bundle::Bundle;
use modelcut_fleet::milliseconds;
use modelcut_manifests::document::Document;
use modelcut_manifests::fleet::Band;
use modelcut_manifests::fleet::bench::Bench;
use modelcut_manifests::smoke::Quality;
use modelcut_report::Section;
use modelcut_report::diff::Change;
use modelcut_report::diff::tags::{Aspect, Finding, TagDiff, Tolerances, check_benches};
use schemars::JsonSchema;
use serde::Serialize;

use crate::status::Status;
use crate::terminal::{Table, Terminal, bytes};

const KINDS: [&str; 6] = ["size", "quality", "speed", "interface", "fixes", "any"];

#[derive(clap::Args)]
#[command(next_help_heading = "Between two bundles")]
pub struct Gates {
    /// Exit with 1 on a regression of these kinds, and with 3 if one cannot be ruled out
    #[arg(long, value_name = "KIND", value_parser = KINDS, value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<String>,
    /// How much a file may grow
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = share)]
    max_growth: f64,
    /// How much the error may grow: the KL divergence, or 1 minus the mean cosine
    #[arg(long, value_name = "PERCENT", default_value = "25", value_parser = share)]
    max_error_growth: f64,
    /// How many times longer a run may take
    #[arg(long, value_name = "RATIO", default_value_t)]
    max_slowdown: Band,
    /// The results of `bench` for each tag, from one machine
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], action = clap::ArgAction::Set)]
    bench: Vec<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    version: u32,
    pub status: Status,
    #[serde(flatten)]
    pub diff: TagDiff,
}

fn share(percent: &str) -> Result<f64, String> {
    let number =
        percent.trim().trim_end_matches('%').parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    number.map(|number| number / 100.0).ok_or_else(|| "write a percentage of 0 or more, as in 5".to_owned())
}

impl Gates {
    pub fn is_asked_for(&self) -> bool {
        !(self.fail_on.is_empty() && self.bench.is_empty())
    }

    pub fn compare(&self, old: &Path, new: &Path, terminal: &Terminal) -> Result<Report> {
        let opened = modelcut_io::side_by_side([old, new], |path| Bundle::open(path, terminal))?;
        let bundles = Change { old: &opened[0], new: &opened[1] };
        let releases = bundles.map(|bundle| bundle.release());
        let mut benches = None;
        if let [old, new] = self.bench.as_slice() {
            let read = |path| Bench::parse(&Document::read(path)?);
            check_benches(&releases, benches.insert(Change { old: read(old)?, new: read(new)? })).map_err(|cause| {
                anyhow!("{} and {}: {cause}\nhint: run `modelcut bench` on each tag, on one machine, and name the old first", old.display(), new.display())
            })?;
        }
        let tolerances =
            Tolerances { growth: self.max_growth, error_growth: self.max_error_growth, slowdown: self.max_slowdown };
        let diff = TagDiff::between(&bundles, benches.as_ref(), tolerances)?;
        let status = match (self.gated(&diff.regressions).next(), self.gated(&diff.unproved).next()) {
            (Some(_), _) => Status::Fail,
            (None, Some(_)) => Status::Undecided,
            (None, None) => Status::Pass,
        };
        Ok(Report { version: 1, status, diff })
    }

    fn gated<'a>(&self, findings: &'a [Finding]) -> impl Iterator<Item = &'a Finding> {
        findings.iter().filter(|finding| self.covers(finding.aspect))
    }

    fn covers(&self, aspect: Aspect) -> bool {
        self.fail_on.iter().any(|word| [&*kind(aspect), "any"].contains(&&*word.to_lowercase()))
    }

    pub fn sections(&self, report: &Report) -> Vec<Section> {
        let (diff, (title, verdict)) = (&report.diff, self.verdict(report));
        let line = |finding: &Finding| format!("{}: {}", kind(finding.aspect), finding.detail);
        let times = timings(diff).map(|[name, old, new, ratio]| format!("{name}: {old} -> {new} ({ratio})"));
        vec![
            Section::of_table(format!("{} -> {}", diff.tags.old, diff.tags.new), &variants(diff)),
            Section::new("Times, from a bench of each tag", times),
            Section::new("Other changes", diff.changes.iter().cloned()),
            Section::new("Regressions", diff.regressions.iter().map(line)),
            Section::new("Not ruled out", self.doubts(diff).map(line)),
            Section::new(title, [verdict.to_owned()]),
        ]
    }

    /// The verdict comes first, since a pull request is read from the top.
    pub fn markdown(&self, report: &Report) -> [String; 4] {
        let (diff, (title, verdict)) = (&report.diff, self.verdict(report));
        let mut findings = Table::new(["finding", "kind", "what"]);
        let regressions = diff.regressions.iter().map(|finding| ("regression", finding));
        for (word, finding) in regressions.chain(self.doubts(diff).map(|finding| ("not ruled out", finding))) {
            findings.row([word.to_owned(), kind(finding.aspect), finding.detail.clone()]);
        }
        diff.changes.iter().for_each(|change| findings.row(["change".to_owned(), String::new(), change.clone()]));
        let mut times = Table::new(["timed", "old", "new", "ratio"]).right([1, 2, 3]);
        timings(diff).for_each(|row| times.row(row));
        [format!("**{title}**: {verdict}."), variants(diff).markdown(), findings.markdown(), times.markdown()]
    }

    /// Speed is in doubt whenever a byte changes, so that is said only to those who ask.
    fn doubts<'a>(&self, diff: &'a TagDiff) -> impl Iterator<Item = &'a Finding> {
        diff.unproved.iter().filter(|finding| finding.aspect != Aspect::Speed || self.covers(Aspect::Speed))
    }

    fn verdict(&self, Report { status, diff, .. }: &Report) -> (&'static str, &'static str) {
        match status {
            Status::Fail => ("FAILED", "there is a regression of a kind that --fail-on names"),
            Status::Undecided if self.gated(&diff.unproved).any(|finding| finding.aspect == Aspect::Speed) => {
                ("UNDECIDED", "a regression cannot be ruled out; speed needs --bench OLD.json NEW.json")
            }
            Status::Undecided => ("UNDECIDED", "a regression of a kind that --fail-on names cannot be ruled out"),
            Status::Pass if diff.regressions.is_empty() && self.doubts(diff).next().is_none() => {
                ("Passed", "no regression was found")
            }
            Status::Pass => ("Passed", "only the kinds that --fail-on names would fail"),
        }
    }
}

fn kind(aspect: Aspect) -> String {
    format!("{aspect:?}").to_lowercase()
}

/// What was timed, the two times, and their ratio.
fn timings(diff: &TagDiff) -> impl Iterator<Item = [String; 4]> {
    diff.timings.iter().map(|timing| {
        let at = timing.length.map(|length| format!(" at {length} tokens")).unwrap_or_default();
        let Change { old, new } = timing.median_ms;
        [format!("{}{at}", timing.name), milliseconds(old), milliseconds(new), format!("{:.2}x", new / old)]
    })
}

fn variants(diff: &TagDiff) -> Table<5> {
    let mut table = Table::new(["variant", "bytes", "size", "quality", "smoke latency"]);
    for variant in &diff.variants {
        let state = match variant.bytes {
            Change { old: None, .. } => "new",
            Change { new: None, .. } => "gone",
            _ if variant.same_bytes => "same",
            _ => "differ",
        };
        table.row([
            variant.name.clone(),
            state.to_owned(),
            arrow(&variant.bytes, bytes),
            arrow(&variant.quality, Quality::headline),
            arrow(&variant.cost, |cost| cost.to_string()),
        ]);
    }
    table
}

/// One value if both sides show the same. A word that both have before or after their figure is said once.
fn arrow<T: Copy>(change: &Change<Option<T>>, show: impl Fn(T) -> String) -> String {
    let Change { old, new } = change.map(|side| side.map_or_else(|| "-".to_owned(), &show));
    match (old.split_once(' '), new.split_once(' ')) {
        _ if old == new => new,
        (Some((figure, unit)), Some((_, same))) if unit == same => format!("{figure} -> {new}"),
        (Some((name, _)), Some((same, figure))) if name == same && name.starts_with(char::is_alphabetic) => {
            format!("{old} -> {figure}")
        }
        _ => format!("{old} -> {new}"),
    }
}
