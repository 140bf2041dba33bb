//! `modelcut verify`, and the options that the other commands that read packages share with it.

use std::path::PathBuf;

use anyhow::{Result, bail};
use modelcut_artifacts::bundle::Bundle;
use modelcut_artifacts::fetch::{Cache, Fetcher};
use modelcut_manifests::audit;
use modelcut_manifests::ledger::{Ledger, Waiver};
use modelcut_manifests::receipt::Receipt;
use modelcut_verify::audit::{Model, Package, Policy, Sources, Target};
use modelcut_verify::report;

use super::verify_bundle::{self, Signer};
use crate::status::Status;
use crate::terminal::{self, Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, a URL, npm:NAME@VERSION or pypi:NAME==VERSION; or a bundle, as a folder or a zip
    target: Target,
    /// Let only this check decide, and pass only if it is present
    #[arg(long, value_name = "FIX", value_delimiter = ',')]
    require: Vec<String>,
    /// Require that the target has every name that this .pte file needs
    #[arg(long, value_name = "FILE")]
    model: Vec<PathBuf>,
    /// An ABI that must have the models' backends, such as android-arm64-v8a
    #[arg(long, requires = "model", value_delimiter = ',')]
    abi: Vec<String>,
    /// A TOML file of [[waivers]]
    #[arg(long, value_name = "FILE")]
    waivers: Vec<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    signer: Signer,
    /// A bundle's signature, if it is kept apart [default: the bundle's model.sig]
    #[arg(long, value_name = "FILE", requires = "key")]
    signature: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Sarif,
    Junit,
}

/// How a package is read.
#[derive(clap::Args)]
pub struct Reading {
    /// A folder of your own ledger entries, added to the built-in ones
    #[arg(long, value_name = "DIR")]
    ledger: Vec<PathBuf>,
    /// The receipt.json of a source build, as evidence for the binaries whose digests it records
    #[arg(long, value_name = "FILE")]
    receipt: Vec<PathBuf>,
    /// Where the libraries are that a package downloads at install [default: $RNET_BASE_URL, or its own release]
    #[arg(long, value_name = "URL")]
    native_libs_url: Option<String>,
    /// Do not fetch what a package downloads at install, or a lock file's URLs; their checks are then unknown
    #[arg(long, conflicts_with = "native_libs_url")]
    no_follow: bool,
}

impl Reading {
    pub fn ledger(&self) -> Result<Ledger> {
        Ok(Ledger::load(&self.ledger)?)
    }

    pub fn scan(&self, target: &Target, ledger: &Ledger, terminal: &Terminal) -> Result<Package> {
        let cache = Cache::from_env()?;
        let fetcher = Fetcher::new(&cache, terminal);
        let defaults = Sources::new(&fetcher);
        let native_libs_url = self.native_libs_url.clone().or(defaults.native_libs_url);
        let receipts = self.receipt.iter().map(|path| Receipt::read(path)).collect::<Result<Vec<_>, _>>()?;
        let sources = Sources { native_libs_url, follow_pins: !self.no_follow, ..defaults };
        let mut package = Package::scan(target, None, ledger, &sources)?;
        receipts.iter().for_each(|receipt| package.trust(receipt));
        Ok(package)
    }
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    // A question about fixes or models is for an audit, whatever the target looks like.
    let asks_for_audit = !(args.require.is_empty() && args.model.is_empty() && args.waivers.is_empty());
    match (&args.target, args.signer.key.is_some()) {
        (Target::Path(path), has_key) if !asks_for_audit && (has_key || Bundle::is_at(path)) => {
            let format = match args.format {
                Format::Text => terminal::Format::Text,
                Format::Json => terminal::Format::Json,
                _ => bail!("{}: is a bundle, not a package\nhint: choose --format text or json", path.display()),
            };
            let (verification, _) = args.signer.verify(path, args.signature.as_deref(), terminal)?;
            verify_bundle::report(path, &verification, format, terminal)
        }
        (target, true) => {
            bail!(
                "{target}: an audit checks no signature\nhint: give --key a bundle's folder or zip, and nothing to audit"
            )
        }
        (_, false) => audit(args, terminal),
    }
}

fn audit(args: Args, terminal: &Terminal) -> Result<Status> {
    let ledger = args.reading.ledger()?;
    let mut policy = Policy { required: args.require, abis: args.abi, ..Policy::default() };
    for file in &args.waivers {
        policy.waivers.extend(Waiver::read_all(file, &ledger)?);
    }
    for file in &args.model {
        policy.models.push(Model::read(file, file.display().to_string())?);
    }
    // A misspelt fix should not cost a download.
    policy.required_checks(&ledger)?;

    let audit = args.reading.scan(&args.target, &ledger, terminal)?.audit(&policy)?;
    terminal.print(match args.format {
        Format::Text => report::text(&audit),
        Format::Json => serde_json::to_string_pretty(&audit)?,
        Format::Markdown => report::markdown(&audit),
        Format::Sarif => serde_json::to_string_pretty(&report::sarif(&audit))?,
        Format::Junit => report::junit(&audit)?,
    })?;
    Ok(audit.status.into())
}

impl From<audit::Status> for Status {
    fn from(status: audit::Status) -> Self {
        match status {
            audit::Status::Pass => Self::Passed,
            audit::Status::Undecided => Self::Undecided,
            audit::Status::Fail => Self::Failed,
        }
    }
}
