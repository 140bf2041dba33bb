//! `--runtime`: a runtime that was built from source, for the commands that run a bundle's artifacts.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::release::Release;
use modelcut_runtime::source::Built;

use crate::terminal::Terminal;

/// The builds that were given, with their digests checked.
pub struct GivenBuilds(Vec<Built>);

impl GivenBuilds {
    pub fn open(folders: &[PathBuf]) -> Result<Self> {
        let open = |folder: &PathBuf| {
            let (built, hint) = (Built::open(folder)?, "name the `host` target of a build that has `smoke`");
            ensure!(built.receipt.smoke.is_some(), "{}: is no smoke runtime\nhint: {hint}", folder.display());
            Ok(built)
        };
        folders.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// The one for `kind`. There must be one if `release` was tested on a build.
    pub fn of(&self, kind: RuntimeKind, release: &Release, terminal: &Terminal) -> Result<Option<&Built>> {
        let given = self.0.iter().find(|built| built.receipt.smoke == Some(kind));
        let (tag, tested) = (&release.tag, release.smoke_build(kind).map(|build| &build.receipt));
        match (&given, tested) {
            (None, Some(receipt)) => bail!(
                "{tag}: was tested on {kind} built from {}\n\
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
