//! `modelcut release`

use anyhow::Result;
use modelcut_fetch::Cache;
use modelcut_io::one_line;
use modelcut_manifests::audit::{self, Audit, Verdict};
use modelcut_manifests::release::REPORT;
use modelcut_manifests::share::Share;
use modelcut_report::refusal;

use super::options::{BudgetOptions, KeyOption, ReleaseOptions};
use crate::pipeline::{self, Decision, Options, Outcome, Plan};
use crate::status::Status;
use crate::summary;
use crate::terminal::{Format, Table, Terminal, paragraphs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    release: ReleaseOptions,
    #[command(flatten)]
    key: KeyOption,
    /// Export and test only this share of the variants, as in 2/3, for `modelcut merge` to finish
    #[arg(long, value_name = "K/N", conflicts_with = "key")]
    share: Option<Share>,
    /// Run each smoke test, even one that has passed on this machine before
    #[arg(long)]
    retest: bool,
    #[command(flatten)]
    budget: BudgetOptions,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let options = Options {
        key: args.key.read(terminal)?,
        retest: args.retest,
        budget: args.budget.budget(),
        ..Options::default()
    };
    let plan = args.release.plan(options, terminal)?.only(args.share)?;
    report(&plan, &pipeline::release(&plan, &Cache::from_env()?, terminal)?, args.release.format, terminal)
}

pub fn report(plan: &Plan, outcome: &Outcome, format: Format, terminal: &Terminal) -> Result<Status> {
    terminal.note("");
    terminal.report(format, outcome, || text(plan, outcome))?;
    Ok(outcome.status)
}

/// The evidence against any package, then the tables, and last the decision, which stays on the screen.
fn text(plan: &Plan, outcome: &Outcome) -> String {
    let audits: Vec<Audit> = outcome.all_audits().cloned().collect();
    let refused = audits.iter().filter(|audit| audit.status != audit::Status::Pass);
    let mut sections: Vec<String> = refused.map(refusal::evidence).collect();
    if !audits.is_empty() {
        sections.push(packages(&audits));
    }
    if !outcome.models.is_empty() {
        sections.push(summary::variants(&outcome.models));
        sections.push(summary::not_hosted(&outcome.shipped));
    }
    sections.extend(outcome.warnings.iter().map(|warning| format!("warning: {}", one_line(warning))));

    let (tag, folder, zip) = (&outcome.destination.tag, &outcome.destination.folder, &outcome.destination.zip);
    let places = match &outcome.share {
        Some(share) => share.display().to_string(),
        None => format!("{} and {}", folder.display(), zip.display()),
    };
    if matches!(outcome.decision, Decision::Tagged | Decision::Kept) && folder.join(REPORT).exists() {
        sections.push(format!("Report: {}", folder.join(REPORT).display()));
    }
    let signed = outcome.signed_by.map(|key| format!(", signed by the key {key:.16}")).unwrap_or_default();
    let caveat = summary::caveat(&outcome.models) + &signed;
    sections.push(match outcome.decision {
        Decision::Tagged => format!("Tagged {tag}{caveat}: {places}"),
        Decision::Kept => format!("Kept {tag}, which already holds these artifacts{caveat}: {places}"),
        Decision::Shared => format!("Built a share of {tag}{caveat}, for `modelcut merge`: {places}"),
        Decision::Refused => format!("Refused {tag}; nothing was written.\n  {}", outcome.objections.join("\n  ")),
    });
    sections.push(refusal::remedy(&audits, "audit.waivers", plan.manifest.name()));
    paragraphs(&sections)
}

fn packages(audits: &[Audit]) -> String {
    let mut table = Table::new(["package", "required checks", "verdict"]);
    for (index, audit) in audits.iter().enumerate() {
        let counts = [Verdict::Present, Verdict::NotApplicable, Verdict::Unknown, Verdict::Missing].map(|verdict| {
            let count = audit.required.iter().filter(|check| audit.checks.get(*check) == Some(&verdict)).count();
            (count > 0).then(|| format!("{count} {verdict}"))
        });
        let is_waived = audit.waivers.iter().any(|waiver| waiver.state == audit::WaiverState::Used);
        let verdict = match audit.status {
            audit::Status::Pass if is_waived => "pass, by waiver".to_owned(),
            audit::Status::Pass => "pass".to_owned(),
            other => other.to_string().to_uppercase(),
        };
        let parts = [&audit.target.name].into_iter().chain(audit.target.followed.iter().map(|part| &part.name));
        // The runtime comes first, and is named with the libraries that it loads.
        let name = parts.take(if index == 0 { usize::MAX } else { 1 }).cloned().collect::<Vec<_>>().join(" + ");
        table.row([name, counts.into_iter().flatten().collect::<Vec<_>>().join(", "), verdict]);
    }
    table.to_string()
}
