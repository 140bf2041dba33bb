//! `modelcut verify`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use modelcut_audit::{Loader, Model, PackageSpec, Policy};
use modelcut_bundle::Bundle;
use modelcut_io::AtPath;
use modelcut_io::os_metadata::is_os_metadata;
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::release::TOKENIZER;
use modelcut_report as report;
use walkdir::WalkDir;

use super::options::{PolicyChoice, Reading};
use super::verify_bundle::{self, Place, Signer};
use crate::status::Status;
use crate::terminal::{self, Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, a URL, npm:NAME@VERSION, pypi:NAME==VERSION or maven:GROUP:NAME:VERSION; or a bundle, as a folder, a zip or a published tag's URL
    target: PackageSpec,
    /// Let only this check decide, and pass only if it is present
    #[arg(long, value_name = "FIX", value_delimiter = ',')]
    require: Vec<String>,
    /// Also require that the target has all that this .pte, GGUF or tokenizer.json needs; a folder means all those in it
    #[arg(long, value_name = "FILE|FOLDER")]
    model: Vec<PathBuf>,
    /// An ABI that must have the models' backends, such as android-arm64-v8a
    #[arg(long, requires = "model", value_delimiter = ',')]
    abi: Vec<String>,
    /// A TOML file of [[waivers]]
    #[arg(long, value_name = "FILE")]
    waivers: Vec<PathBuf>,
    #[command(flatten)]
    policy: PolicyChoice,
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

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    // A question about fixes or models is for an audit, whatever the target looks like.
    let asks_for_audit = !(args.require.is_empty() && args.model.is_empty() && args.waivers.is_empty())
        || args.policy.manifest.is_some();
    let target = &args.target;
    match (Place::of(target), args.signer.key.is_some()) {
        (Some(place), has_key) if !asks_for_audit && (has_key || place.seems_a_bundle()) => {
            let format = match args.format {
                Format::Text => terminal::Format::Text,
                Format::Json => terminal::Format::Json,
                _ => bail!("{target}: is a bundle, not a package\nhint: choose --format text or json"),
            };
            verify_bundle::run(place, &args.signer, args.signature.as_deref(), format, terminal)
        }
        (_, true) => {
            bail!(
                "{target}: an audit checks no signature\nhint: give --key a bundle's folder, zip or URL, and nothing to audit"
            )
        }
        // Asking about its libraries must not hide that a bundle is damaged.
        (Some(Place::Path(path)), false) if Bundle::is_at(path) => {
            Bundle::open(path, terminal)?;
            audit(args, terminal)
        }
        (_, false) => audit(args, terminal),
    }
}

fn audit(args: Args, terminal: &Terminal) -> Result<Status> {
    let shared = args.policy.load(&args.target, terminal)?;
    let ledger = shared.as_ref().map_or_else(|| args.reading.ledger(), |it| args.reading.added_to(&it.audit.ledger))?;
    let mut policy = Policy { required: args.require, abis: args.abi, ..Policy::default() };
    for file in &args.waivers {
        policy.waivers.extend(Waiver::read_all(file, &ledger)?);
    }
    for path in &args.model {
        policy.models.extend(models(path)?);
    }
    // A misspelt fix should not cost a download.
    policy.required_checks(&ledger)?;

    let mut package = args.reading.scan(&args.target, &ledger, terminal)?;
    // An app may tokenize by itself, so a tokenizer that was not named counts only where something reads it.
    let is_named = |model: &Model| args.model.iter().any(|path| *path == Path::new(&model.name));
    policy.models.retain(|model| model.loader != Loader::Tokenizer || is_named(model) || package.may_load(model));
    shared.iter().for_each(|shared| shared.apply(&mut policy, &mut package));
    let audit = package.audit(&policy)?;
    terminal.print(match args.format {
        Format::Text => report::text(&audit),
        Format::Json => serde_json::to_string_pretty(&audit)?,
        Format::Markdown => report::markdown(&audit),
        Format::Sarif => serde_json::to_string_pretty(&report::sarif(&audit))?,
        Format::Junit => report::junit(&audit)?,
    })?;
    let is_waivable = audit.gaps.is_empty();
    let remedy = shared
        .filter(|_| is_waivable)
        .map(|it| report::refusal::remedy([&audit], "audit.waivers", &it.path.display().to_string()));
    remedy.filter(|remedy| !remedy.is_empty()).into_iter().for_each(|remedy| terminal.note(format!("\n{remedy}")));
    Ok(audit.status)
}

/// A folder stands for every `.pte`, GGUF and `.litertlm` file below it and, if it has a `.pte`, for every `tokenizer.json`.
fn models(path: &Path) -> Result<Vec<Model>> {
    let read = |file: &Path| Model::read(file, file.display().to_string());
    if !path.is_dir() {
        return Ok(vec![read(path)?]);
    }
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let file = entry.map_err(Into::into).at(path)?.into_path();
        let name = file.strip_prefix(path).unwrap_or(&file).to_string_lossy().into_owned();
        files.extend((file.is_file() && !is_os_metadata(&name)).then(|| (name.to_lowercase(), file)));
    }
    let has_pte = files.iter().any(|(name, _)| name.ends_with(".pte"));
    files.retain(|(name, _)| {
        [".pte", ".gguf", ".litertlm"].iter().any(|ending| name.ends_with(ending))
            || (has_pte && name.ends_with(TOKENIZER))
    });
    let hint = "name a model's file, or a folder with some";
    ensure!(!files.is_empty(), "{}: holds no .pte or GGUF file, and no .litertlm\nhint: {hint}", path.display());
    let mut models = files.iter().map(|(_, file)| read(file)).collect::<Result<Vec<_>, _>>()?;
    let later_parts = Vec::from_iter(models.iter().filter_map(Model::later_parts).flatten());
    models.retain(|model| !later_parts.contains(&model.name));
    Ok(models)
}
