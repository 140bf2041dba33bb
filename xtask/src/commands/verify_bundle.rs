//! `modelcut verify BUNDLE`

use std::path::{Path, PathBuf};

use anyhow::Result;
use modelcut_artifacts::bundle::{Bundle, Check, Trust, Verification, Waived};
use modelcut_artifacts::one_line;
use modelcut_artifacts::sign::PublicKey;
use modelcut_manifests::audit::{self, Verdict};
use modelcut_manifests::ledger::Waiver;

use crate::status::Status;
use crate::terminal::{Format, Table, Terminal, paragraphs};

/// Whose signature a bundle must have.
#[derive(clap::Args)]
pub struct Signer {
    /// Require the bundle to be signed with the private half of this public key
    #[arg(long, value_name = "PEM", allow_hyphen_values = true)]
    pub key: Option<PathBuf>,
}

impl Signer {
    pub fn verify(
        &self,
        bundle: &Path,
        signature: Option<&Path>,
        terminal: &Terminal,
    ) -> Result<(Verification, Option<Bundle>)> {
        let key = self.key.as_deref().map(PublicKey::read).transpose()?;
        Ok(Verification::of(bundle, Trust { key: key.as_ref(), signature }, terminal)?)
    }
}

pub fn report(bundle: &Path, verification: &Verification, format: Format, terminal: &Terminal) -> Result<Status> {
    terminal.report(format, verification, || text(bundle, verification))?;
    Ok(verification.status.into())
}

fn text(bundle: &Path, report: &Verification) -> String {
    let excuses = excuses(report);
    let gates = match &excuses {
        Some(excuses) => format!("It records no failed gate, with {excuses}"),
        None => "It records that every gate passed".to_owned(),
    };
    let mut table = Table::new(["check", "result"]);
    for (check, verdict) in &report.checks {
        let claim = match check {
            Check::Files if !report.overlooked.is_empty() => "Every file has its digest, but for those overlooked",
            Check::Files => "Every file has its digest, and there is no other",
            Check::Record => "release.json is as it was written",
            Check::Gates => &gates,
            Check::Signature => "The key signed these files",
        };
        let result = match verdict {
            Verdict::Present => "pass",
            Verdict::Missing => "FAIL",
            Verdict::Unknown | Verdict::NotApplicable => "not checked",
        };
        table.row([claim, result].map(String::from));
    }
    let mut sections = vec![table.to_string()];
    sections.extend(listed("UNTESTED, at the manifest's word:", &report.untested));
    sections.extend(listed("WAIVED, at the manifest's word:", &Vec::from_iter(report.waivers.iter().map(waiver))));
    sections.extend(listed("Overlooked, and vouched for by nothing:", &report.overlooked));

    let name = format!("{} ({})", bundle.display(), one_line(report.tag.as_deref().unwrap_or("no tag")));
    let name = excuses.iter().fold(name, |name, excuses| format!("{name}, with {excuses},"));
    sections.extend(match (report.status, report.key, report.signed) {
        (audit::Status::Pass, Some(key), _) => Some(format!("{name} is intact, and signed by the key {key:.16}.")),
        (audit::Status::Pass, None, true) => Some(format!("{name} is intact. To learn who signed it, pass --key.")),
        (audit::Status::Pass, None, false) => Some(format!("{name} is intact. It is not signed.")),
        _ => listed(&format!("{} FAILED:", bundle.display()), &report.objections),
    });
    paragraphs(&sections)
}

/// As in "6 waivers and 1 untested variant".
fn excuses(report: &Verification) -> Option<String> {
    let counts = [(report.waivers.len(), "waiver"), (report.untested.len(), "untested variant")];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let counts = counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    counts.reduce(|first, second| format!("{first} and {second}"))
}

pub fn waiver(Waived { waiver, packages }: &Waived) -> String {
    let place = if packages.is_empty() { String::new() } else { format!(" in {}", packages.join(", ")) };
    let term = if waiver.expires < Waiver::today() { "EXPIRED after" } else { "until" };
    format!("{}{place}, {term} {}: {}", waiver.fix, waiver.expires, waiver.reason)
}

/// A heading and the first of its lines, if there are any.
pub fn listed(heading: &str, lines: &[String]) -> Option<String> {
    const SHOWN: usize = 20;
    let more = (lines.len() > SHOWN).then(|| format!("and {} more", lines.len() - SHOWN));
    let shown = lines.iter().take(SHOWN).map(|line| one_line(line)).chain(more);
    (!lines.is_empty()).then(|| shown.fold(heading.to_owned(), |text, line| format!("{text}\n  {line}")))
}
