//! `--runtime`: a runtime that was built from source, for the commands that run a bundle's artifacts.

use std::path::PathBuf;

use anyhow::{Result, bail};
use modelcut_manifests::recipe::Role;
use modelcut_manifests::release::Release;
use modelcut_runtime::source::Built;

use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct BuiltOption {
    /// A host build that `modelcut runtime build` wrote, such as dist/runtime/NAME/host
    #[arg(long = "runtime", value_name = "FOLDER")]
    folders: Vec<PathBuf>,
}

impl BuiltOption {
    /// The build that was given for `role`, with its digests checked. It must be given if `release` was tested on one.
    pub fn open(&self, role: Role, release: &Release, terminal: &Terminal) -> Result<Option<Built>> {
        let mut given = None;
        for folder in &self.folders {
            let built = Built::open(folder)?;
            match built.receipt.smoke {
                Some(own) => given = given.or((own == role).then_some(built)),
                None => bail!(
                    "{}: is no smoke runtime\nhint: name the `host` target of a build that has `smoke`",
                    folder.display()
                ),
            }
        }
        let (tag, tested) = (&release.tag, release.smoke_build(role).map(|build| &build.receipt));
        match (&given, tested) {
            (None, Some(receipt)) => bail!(
                "{tag}: was tested on {role} built from {}\n\
                 hint: run `modelcut runtime build` on its manifest, and pass --runtime dist/runtime/{}/host",
                receipt.source,
                receipt.name
            ),
            (Some(built), tested) if tested.is_none_or(|receipt| receipt.outputs != built.receipt.outputs) => {
                terminal.note(format!("warning: {}: {tag} was tested on other binaries", built.folder.display()));
            }
            _ => {}
        }
        Ok(given)
    }
}
