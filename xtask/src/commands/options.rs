//! Arguments that several commands share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use modelcut_manifests::manifest::{FILE_NAME, Manifest, Tag};

use crate::pipeline::Plan;
use crate::terminal::{Format, Terminal};

#[derive(clap::Args)]
pub struct ManifestChoice {
    /// The manifest [default: ./modelcut.toml if there is one, else the built-in default]
    manifest: Option<PathBuf>,
}

impl ManifestChoice {
    pub fn load(&self, terminal: &Terminal) -> Result<Manifest> {
        if let Some(path) = &self.manifest {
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
    out: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl ReleaseOptions {
    pub fn plan(&self, terminal: &Terminal) -> Result<Plan> {
        Plan::new(self.manifest.load(terminal)?, self.tag.clone(), self.out.clone())
    }
}
