//! `modelcut verify BUNDLE`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use modelcut_audit::PackageSpec;
use modelcut_bundle::sign::PublicKey;
use modelcut_bundle::{Bundle, Check, Published, Trust, Verification, Waived, listed};
use modelcut_fetch::redact;
use modelcut_io::one_line;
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
    pub fn read(&self) -> Result<Option<PublicKey>> {
        Ok(self.key.as_deref().map(PublicKey::read).transpose()?)
    }
}

/// Where a bundle is.
pub enum Place<'a> {
    Path(&'a Path),
    Address(&'a str),
}

impl<'a> Place<'a> {
    /// `None` for what can only be a package.
    pub fn of(target: &'a PackageSpec) -> Option<Self> {
        match target {
            PackageSpec::Url(url) => Some(Self::Address(url)),
            PackageSpec::Path(path) => {
                let in_bucket = path.to_str().filter(|path| path.to_lowercase().starts_with("s3://"));
                Some(in_bucket.map_or(Self::Path(path), Self::Address))
            }
            _ => None,
        }
    }

    pub fn seems_a_bundle(&self) -> bool {
        match self {
            Self::Path(path) => Bundle::is_at(path),
            Self::Address(address) => Published::seems_at(address),
        }
    }
}

pub fn run(
    place: Place,
    signer: &Signer,
    signature: Option<&Path>,
    format: Format,
    terminal: &Terminal,
) -> Result<Status> {
    let key = signer.read()?;
    let trust = Trust { key: key.as_ref(), signature, origin: None };
    let (name, verification) = match place {
        Place::Path(path) => (path.display().to_string(), Verification::of(path, trust, terminal)?.0),
        Place::Address(address) => {
            let (copy, name) = (Published::fetch(address, terminal)?, redact(address));
            let trust = Trust { origin: Some(&copy), ..trust };
            let mut verification = Verification::of(copy.path(), trust, terminal).with_context(|| name.clone())?.0;
            let temporary = copy.path().display().to_string();
            verification.objections.iter_mut().for_each(|it| *it = it.replace(&temporary, name.trim_end_matches('/')));
            (name, verification)
        }
    };
    terminal.report(format, &verification, || text(&name, &verification))?;
    Ok(verification.status)
}

fn text(bundle: &str, report: &Verification) -> String {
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

    let name = format!("{bundle} ({})", one_line(report.tag.as_deref().unwrap_or("no tag")));
    let name = excuses.iter().fold(name, |name, excuses| format!("{name}, with {excuses},"));
    sections.extend(match (report.status, report.key, report.signed) {
        (audit::Status::Pass, Some(key), _) => Some(format!("{name} is intact, and signed by the key {key:.16}.")),
        (audit::Status::Pass, None, true) => Some(format!("{name} is intact. To learn who signed it, pass --key.")),
        (audit::Status::Pass, None, false) => Some(format!("{name} is intact. It is not signed.")),
        _ => listed(&format!("{bundle} FAILED:"), &report.objections),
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

fn waiver(Waived { waiver, packages }: &Waived) -> String {
    let place = if packages.is_empty() { String::new() } else { format!(" in {}", packages.join(", ")) };
    let term = if waiver.expires < Waiver::today() { "EXPIRED after" } else { "until" };
    format!("{}{place}, {term} {}: {}", waiver.fix, waiver.expires, waiver.reason)
}
