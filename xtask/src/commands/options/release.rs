//! Arguments of the commands that take a manifest.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use modelcut_bundle::sign::SigningKey;
use modelcut_manifests::manifest::{FILE_NAME, Manifest, Tag};

use super::output_path;
use super::policy::nearest_manifest;
use crate::pipeline::{Budget, Options, Plan};
use crate::terminal::{Format, Terminal};

#[derive(clap::Args)]
pub struct ManifestChoice {
    /// The manifest [default: the nearest modelcut.toml, here or above, else the built-in default]
    manifest: Option<PathBuf>,
    /// Take the built-in default manifest, which releases a demonstration model
    #[arg(long, conflicts_with = "manifest")]
    demo: bool,
}

impl ManifestChoice {
    pub fn load(&self, terminal: &Terminal) -> Result<Manifest> {
        if let Some(path) = &self.manifest {
            let shown = path.display();
            if path.is_dir() {
                let within = path.join(FILE_NAME);
                ensure!(!within.exists(), "{shown}: is a folder\nhint: name the manifest in it, {}", within.display());
                bail!(
                    "{shown}: is a folder, not a manifest\nhint: for a model's folder, run `modelcut init {shown}` first"
                );
            }
            let is_version =
                |text: &str| text.trim_start_matches('v').split('.').all(|part| part.parse::<u32>().is_ok());
            ensure!(
                path.exists() || !is_version(&shown.to_string()),
                "{shown}: there is no such manifest\nhint: a tag is given as --tag {shown}"
            );
            return Ok(Manifest::read(path)?);
        }
        if let Some(folder) = self.found() {
            let path = folder.join(FILE_NAME);
            terminal.note(format!("Using {}{}", if path == *FILE_NAME { "./" } else { "" }, path.display()));
            return Ok(Manifest::read(&path)?);
        }
        if !self.demo {
            terminal.note(format!(
                "note: there is no {FILE_NAME} here or above, so this is the built-in default: a demonstration model"
            ));
        }
        Ok(Manifest::built_in()?)
    }

    /// `dist`, beside a manifest that was found above, so that a project has one wherever a command is run.
    pub fn dist(&self) -> PathBuf {
        self.found().unwrap_or_default().join("dist")
    }

    /// The folder of the nearest manifest, if none was asked for.
    fn found(&self) -> Option<PathBuf> {
        nearest_manifest().filter(|_| self.manifest.is_none() && !self.demo)
    }
}

#[derive(clap::Args)]
pub struct ReleaseOptions {
    #[command(flatten)]
    manifest: ManifestChoice,
    /// The release's name [default: the manifest's `tag`]
    #[arg(long)]
    tag: Option<Tag>,
    /// The folder that gets TAG/ and TAG.zip [default: dist]
    #[arg(long, value_name = "DIR", value_parser = output_path)]
    out: Option<PathBuf>,
    /// Refuse any input that is not as the lock pins it, and never write the lock
    #[arg(long)]
    locked: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl ReleaseOptions {
    pub fn plan(&self, options: Options, terminal: &Terminal) -> Result<Plan> {
        let is_chosen = self.manifest.manifest.is_some() || self.manifest.demo || self.manifest.found().is_some();
        ensure!(
            options.key.is_none() || is_chosen,
            "{FILE_NAME}: there is none here or above, and the built-in demonstration is not signed unasked\n\
             hint: go to your project or name its manifest; `modelcut init` writes one, and --demo signs the demonstration"
        );
        let out = self.out.clone().unwrap_or_else(|| self.manifest.dist());
        Plan::new(self.manifest.load(terminal)?, self.tag.clone(), out, Options { locked: self.locked, ..options })
    }
}

#[derive(clap::Args)]
pub struct BudgetOptions {
    /// The most steps to run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The memory that steps which run at once may take together [default: three quarters of what is free]
    #[arg(long, value_name = "MB")]
    memory_mb: Option<NonZeroU32>,
}

impl BudgetOptions {
    pub fn budget(&self) -> Budget {
        Budget { jobs: self.jobs, memory_bytes: self.memory_mb.map(|mb| u64::from(mb.get()) * 1_000_000) }
    }
}

#[derive(clap::Args)]
pub struct KeyOption {
    /// Sign the tag with this private key: ECDSA, in a file or a pipe
    // A key that is pasted here begins with hyphens, and clap would quote it in a complaint.
    #[arg(long, value_name = "PEM", allow_hyphen_values = true)]
    key: Option<PathBuf>,
}

impl KeyOption {
    pub fn read(&self, terminal: &Terminal) -> Result<Option<SigningKey>> {
        let Some(path) = &self.key else { return Ok(None) };
        let key = SigningKey::read(path)?;
        if git_would_take(path) {
            terminal.note(format!(
                "warning: {}: git does not ignore this private key, so a commit can publish it\n\
                 hint: move it out of the repository",
                path.display()
            ));
        }
        Ok(Some(key))
    }
}

fn git_would_take(file: &Path) -> bool {
    let Ok(file) = file.canonicalize() else { return false };
    let mut git = Command::new("git");
    git.args(["check-ignore", "--quiet"]).arg(&file).current_dir(file.with_file_name("")).stderr(Stdio::null());
    // It gives 128 outside a repository.
    git.status().is_ok_and(|status| status.code() == Some(1))
}
