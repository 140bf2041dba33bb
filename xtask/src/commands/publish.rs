//! `modelcut publish`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use modelcut_bundle::publish::{self, Bucket, Decision, Folder, HubOptions, HubRepository, Publication, Site, Tree};
use modelcut_bundle::sign::{PublicKey, SigningKey};
use modelcut_bundle::{Bundle, Private, Trust, Verification, listed};
use modelcut_fetch::{Cache, Hub, WebFolder, redact};
use modelcut_manifests::Location;
use modelcut_manifests::manifest::HubModel;
use schemars::JsonSchema;
use serde::Serialize;

use super::options::output_path;
use super::verify_bundle::Signer;
use crate::pipeline::public_pages;
use crate::status::Status;
use crate::terminal::{self, Format, Table, Terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("site").required(true))]
pub struct Args {
    /// A release's folder or zip
    bundle: PathBuf,
    /// The folder that gets TAG/: a path, or s3://BUCKET/FOLDER
    #[arg(long, value_name = "FOLDER", visible_alias = "folder", group = "site")]
    to: Option<String>,
    /// The URL at which apps find that folder. Every file is read back from there
    #[arg(long, value_name = "URL", conflicts_with = "hub")]
    public_url: Option<String>,
    /// The Hugging Face repository that gets the tag
    #[arg(long, value_name = "ORG/NAME", group = "site")]
    hub: Option<HubModel>,
    /// If the repository has to be made, open it to all [default: private]
    #[arg(long, conflicts_with = "to")]
    public: bool,
    /// Replace files on the repository's main branch that no release put there
    #[arg(long, conflicts_with = "to")]
    overwrite: bool,
    /// Publish even if some variants were released without being run
    #[arg(long)]
    allow_untested: bool,
    /// Send the bundle as it is, with your own smoke cases, reasons and notes
    #[arg(long)]
    include_private: bool,
    /// The private key that signed the bundle, if it holds private text and no signed public edition
    #[arg(long, value_name = "PEM", allow_hyphen_values = true, conflicts_with = "include_private")]
    signing_key: Option<PathBuf>,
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
    /// The kinds of private text that the bundle holds, and that are not sent.
    withheld: BTreeSet<Private>,
    #[serde(flatten)]
    publication: Publication,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let hub = args.hub.as_ref().map(|_| anyhow::Ok((Hub::from_env()?, Cache::from_env()?))).transpose()?;
    let (mut site, key) = (args.site(hub.as_ref(), terminal)?, args.signer.read()?);
    let trust = Trust { key: key.as_ref(), ..Trust::default() };
    let (Verification { tag, objections, untested, .. }, bundle) = Verification::of(&args.bundle, trust, terminal)?;
    let refusal = |status, objections| (status, Publication::refused(tag.unwrap_or_default(), objections));
    let mut withheld = BTreeSet::new();
    let (status, publication) = match bundle {
        None => refusal(Status::Fail, objections),
        Some(_) if !untested.is_empty() && !args.allow_untested => {
            let mut objections = Vec::from_iter(untested.iter().map(|file| format!("{file} was never run")));
            objections.push("release it tested, or pass --allow-untested".to_owned());
            refusal(Status::Undecided, objections)
        }
        Some(bundle) => {
            if !args.include_private {
                withheld = bundle.redaction()?.withheld;
            }
            match if withheld.is_empty() { Ok(bundle) } else { args.public_edition(bundle, key.as_ref(), terminal)? } {
                Ok(bundle) => args.send(bundle, site.as_mut(), terminal)?,
                Err(objections) => refusal(Status::Fail, objections),
            }
        }
    };
    let report = Report { version: 1, status, untested, withheld, publication };
    terminal.report(args.format, &report, || text(&report))?;
    Ok(status)
}

impl Args {
    fn site<'a>(&'a self, hub: Option<&'a (Hub, Cache)>, terminal: &'a Terminal) -> Result<Box<dyn Site + 'a>> {
        if let Some((repository, (hub, cache))) = self.hub.as_ref().zip(hub) {
            let hint = "hint: name only the repository; the tag is the bundle's own";
            ensure!(repository.revision() == "main", "{repository}: names a revision\n{hint}");
            let options = HubOptions { public: self.public, overwrite: self.overwrite };
            return Ok(Box::new(HubRepository::new(hub, repository, options, cache, terminal)?));
        }
        let to = self.to.as_deref().unwrap_or_default();
        let (to, shown) = (to.strip_prefix("file://").filter(|path| path.starts_with('/')).unwrap_or(to), redact(to));
        Ok(match Location::of_repository(to, Path::new("")) {
            Location::Url(_) if to.to_lowercase().starts_with("s3:") => Box::new(Bucket::at(to, terminal)?),
            Location::Url(_) => bail!(
                "{shown}: is neither a path nor an s3:// address\n\
                 hint: for any store that speaks S3, write s3://BUCKET/FOLDER and set AWS_ENDPOINT_URL; for the Hub, \
                 pass --hub; for anything else, publish to a folder and copy that"
            ),
            Location::Path(_) => {
                let path =
                    output_path(to).map_err(|cause| anyhow!("{shown}: {cause}\nhint: publish to another folder"))?;
                Box::new(Folder { path, progress: terminal })
            }
        })
    }

    /// The bundle without its private text and as well signed as it is, or else the objections.
    fn public_edition(
        &self,
        bundle: Bundle,
        required: Option<&PublicKey>,
        terminal: &Terminal,
    ) -> Result<Result<Bundle, Vec<String>>> {
        let key = self.signing_key.as_deref().map(SigningKey::read).transpose()?;
        let objections = |lines: &[&str]| Ok(Err(lines.iter().map(|line| line.to_string()).collect()));
        if key.as_ref().is_some_and(|key| !bundle.is_signed_by(key.public())) {
            return objections(&["the key of --signing-key did not sign this bundle"]);
        }
        let edition = match bundle.public_edition()?.filter(|edition| edition.is_signed() || !bundle.is_signed()) {
            Some(edition) => edition,
            None if bundle.is_signed() && key.is_none() => {
                return objections(&[
                    "the bundle holds private text, and its signature covers no edition without it",
                    "pass its private key as --signing-key to sign one, or --include-private to send the text too",
                ]);
            }
            None => bundle.make_public_edition(key.as_ref(), public_pages)?,
        };
        let public = bundle.into_edition(&edition, terminal)?;
        match required.is_none_or(|key| public.is_signed_by(key)) {
            true => Ok(Ok(public)),
            false => objections(&["the bundle's public edition is not signed with the key given"]),
        }
    }

    fn send(&self, bundle: Bundle, site: &mut dyn Site, terminal: &Terminal) -> Result<(Status, Publication)> {
        let (is_signed, public) = (bundle.is_signed(), self.public_url.as_deref().map(WebFolder::at).transpose()?);
        let mut publication = publish::publish(&Tree::of(bundle)?, site, public.as_ref(), self.dry_run, terminal)?;
        if !is_signed && publication.decision != Decision::Refused {
            let warning = "the bundle is not signed, and a published tag never can be; `release --key` signs";
            publication.warnings.push(warning.to_owned());
        }
        Ok((if publication.objections.is_empty() { Status::Pass } else { Status::Fail }, publication))
    }
}

fn text(Report { publication, untested, withheld, .. }: &Report) -> String {
    let Publication { decision, tag, files, objections, .. } = publication;
    let mut sections = Vec::new();
    if *decision != Decision::Refused {
        sections.push(table(publication));
        sections.extend(listed("UNTESTED, at the manifest's word:", untested));
        let withheld = Vec::from_iter(withheld.iter().map(Private::to_string));
        sections.extend(listed("Withheld, unless --include-private is given:", &withheld));
    }
    sections.extend(publication.warnings.iter().map(|warning| format!("warning: {warning}")));

    let address = publication.address.as_deref().unwrap_or_default();
    let size = terminal::bytes(files.iter().filter(|file| !file.present).map(|file| file.bytes).sum());
    let checked = format!("all {} files read back with their digests", files.len());
    sections.extend(match decision {
        Decision::Published => Some(format!("Published {tag}; {checked}: {address}")),
        Decision::Kept => Some(format!("Kept {tag}, which was published already; {checked}: {address}")),
        Decision::Planned => Some(format!("Nothing was changed. Publishing {tag} would send up to {size}: {address}")),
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
