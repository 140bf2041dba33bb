//! `modelcut publish`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use modelcut_artifacts::fetch::{Cache, Hub};
use modelcut_artifacts::publish::{self, Decision, Folder, HubOptions, HubRepository, Publication, Site, Tree};
use modelcut_manifests::manifest::HubModel;
use schemars::JsonSchema;
use serde::Serialize;

use super::verify_bundle::{Signer, listed};
use crate::status::Status;
use crate::terminal::{self, Format, Table, Terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("site").required(true))]
pub struct Args {
    /// A release's folder or zip
    bundle: PathBuf,
    /// The folder that gets TAG/
    #[arg(long, value_name = "DIR", group = "site")]
    folder: Option<PathBuf>,
    /// The Hugging Face repository that gets the tag
    #[arg(long, value_name = "ORG/NAME", group = "site")]
    hub: Option<HubModel>,
    /// If the repository has to be made, open it to all [default: private]
    #[arg(long, conflicts_with = "folder")]
    public: bool,
    /// Replace files on the repository's main branch that no release put there
    #[arg(long, conflicts_with = "folder")]
    overwrite: bool,
    /// Publish even if some variants were released without being run
    #[arg(long)]
    allow_untested: bool,
    #[command(flatten)]
    signer: Signer,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    version: u32,
    status: Status,
    /// The artifacts that were released without being run.
    untested: Vec<String>,
    #[serde(flatten)]
    publication: Publication,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    if let Some(repository) = &args.hub {
        let hint = "hint: name only the repository; the tag is the bundle's own";
        ensure!(repository.revision() == "main", "{repository}: names a revision\n{hint}");
    }
    let (verification, bundle) = args.signer.verify(&args.bundle, None, terminal)?;
    let (tag, untested) = (verification.tag.unwrap_or_default(), verification.untested);
    let (status, publication) = match bundle {
        None => (Status::Failed, Publication::refused(tag, verification.objections)),
        Some(_) if !untested.is_empty() && !args.allow_untested => {
            let objections = untested.iter().map(|file| format!("{file} was never run"));
            let advice = "release it tested, or pass --allow-untested".to_owned();
            (Status::Undecided, Publication::refused(tag, objections.chain([advice]).collect()))
        }
        Some(bundle) => {
            let mut publication = args.publish(&Tree::of(bundle)?, terminal)?;
            if !verification.signed && publication.decision != Decision::Refused {
                let warning = "the bundle is not signed, and a published tag never can be; `release --key` signs";
                publication.warnings.push(warning.to_owned());
            }
            (if publication.objections.is_empty() { Status::Passed } else { Status::Failed }, publication)
        }
    };
    let report = Report { version: 1, status, untested, publication };
    terminal.report(args.format, &report, || text(&report))?;
    Ok(status)
}

impl Args {
    fn publish(&self, tree: &Tree, terminal: &Terminal) -> Result<Publication> {
        let to = |site: &mut dyn Site| Ok(publish::publish(tree, site, self.dry_run, terminal)?);
        let Some(repository) = &self.hub else {
            return to(&mut Folder { path: self.folder.clone().unwrap_or_default(), progress: terminal });
        };
        let options = HubOptions { public: self.public, overwrite: self.overwrite };
        to(&mut HubRepository::new(&Hub::from_env()?, repository, options, &Cache::from_env()?, terminal)?)
    }
}

fn text(Report { publication, untested, .. }: &Report) -> String {
    let Publication { decision, tag, files, objections, .. } = publication;
    let mut sections = Vec::new();
    if *decision != Decision::Refused {
        sections.push(table(publication));
        sections.extend(listed("UNTESTED, at the manifest's word:", untested));
    }
    sections.extend(publication.warnings.iter().map(|warning| format!("warning: {warning}")));

    let address = publication.address.as_deref().unwrap_or_default();
    let to_send = terminal::bytes(files.iter().filter(|file| !file.present).map(|file| file.bytes).sum());
    let checked = format!("all {} files read back with their digests", files.len());
    sections.extend(match decision {
        Decision::Published => Some(format!("Published {tag}; {checked}: {address}")),
        Decision::Kept => Some(format!("Kept {tag}, which was published already; {checked}: {address}")),
        Decision::Planned => {
            Some(format!("Nothing was changed. Publishing {tag} would send up to {to_send}: {address}"))
        }
        Decision::Refused => listed("Refused; nothing was published.", objections),
        Decision::Damaged => listed(&format!("{tag} is there, but FAILED to read back:"), objections),
    });
    terminal::paragraphs(&sections)
}

fn table(publication: &Publication) -> String {
    let is_plan = publication.decision == Decision::Planned;
    let mut table = Table::new(["file", "size", "step"]).right([1]);
    for file in &publication.files {
        let step = match (file.present, is_plan) {
            _ if !is_plan && !file.read_back => "FAILED",
            (true, _) => "already there",
            (false, true) => "send",
            (false, false) => "sent",
        };
        table.row([file.path.clone(), terminal::bytes(file.bytes), step.to_owned()]);
    }
    for file in &publication.superseded {
        let step = if is_plan { "remove from main" } else { "removed from main" };
        table.row([file.clone(), String::new(), step.to_owned()]);
    }
    table.to_string()
}
