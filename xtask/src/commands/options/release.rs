//! Arguments of the commands that take a manifest.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use modelcut_artifacts::sign::SigningKey;
use modelcut_manifests::manifest::{FILE_NAME, Manifest, Tag};

use crate::pipeline::{Budget, Options, Plan};
use crate::terminal::{Format, Terminal};

#[derive(clap::Args)]
pub struct ManifestChoice {
    /// The manifest [default: ./modelcut.toml if there is one, else the built-in default]
    manifest: Option<PathBuf>,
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
        // A dangling link is a manifest that cannot be read, not a request for the default.
        if Path::new(FILE_NAME).symlink_metadata().is_ok() {
            terminal.note(format!("Using ./{FILE_NAME}"));
            return Ok(Manifest::read(Path::new(FILE_NAME))?);
        }
        terminal.note(format!("Using the built-in default manifest, as there is no ./{FILE_NAME}"));
        Ok(Manifest::built_in()?)
    }
}

#[derive(clap::Args)]
pub struct ReleaseOptions {
    #[command(flatten)]
    manifest: ManifestChoice,
    /// The release's name [default: the manifest's `tag`]
    #[arg(long)]
    tag: Option<Tag>,
    /// The folder that gets TAG/ and TAG.zip
    #[arg(long, value_name = "DIR", default_value = "dist")]
    pub out: PathBuf,
    /// Refuse any input that is not as the lock pins it, and never write the lock
    #[arg(long)]
    locked: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl ReleaseOptions {
    pub fn plan(&self, options: Options, terminal: &Terminal) -> Result<Plan> {
        let options = Options { locked: self.locked, ..options };
        Plan::new(self.manifest.load(terminal)?, self.tag.clone(), self.out.clone(), options)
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
    pub fn read(&self) -> Result<Option<SigningKey>> {
        Ok(self.key.as_deref().map(SigningKey::read).transpose()?)
    }
}
