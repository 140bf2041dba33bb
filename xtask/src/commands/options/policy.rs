//! Arguments that choose a manifest's `[audit]` as the policy of `verify`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use modelcut_audit::{self as audit, Exposure, Package, PackageSpec, Policy};
use modelcut_manifests::manifest::{AuditPolicy, FILE_NAME, PlannedFile};

use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct PolicyChoice {
    /// Judge by this manifest's [audit], as `release` does [default: for your project's folder, the nearest modelcut.toml]
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Leave the project's manifest aside
    #[arg(long, conflicts_with = "manifest")]
    no_manifest: bool,
}

/// The policy of one manifest, and the files that it is for.
pub struct ManifestPolicy {
    pub path: PathBuf,
    pub audit: AuditPolicy,
    files: Vec<PlannedFile>,
}

impl PolicyChoice {
    /// A manifest counts unasked only where the user stands. One inside the target would be the target's own word.
    pub fn load(&self, target: &PackageSpec, terminal: &Terminal) -> Result<Option<ManifestPolicy>> {
        let read = |path: PathBuf| AuditPolicy::read(&path).map(|(audit, files)| ManifestPolicy { path, audit, files });
        let shared = match (&self.manifest, target) {
            (Some(path), _) => Some(read(path.clone())?),
            (None, PackageSpec::Path(folder)) if !self.no_manifest && audit::is_project(folder) => {
                let nearest = nearest_manifest().map(|way| read(way.join(FILE_NAME))).transpose()?;
                let (shared, own) = (nearest.filter(|shared| shared.is_for(folder)), folder.join(FILE_NAME));
                if own.exists()
                    && shared.as_ref().is_none_or(|it| it.path.canonicalize().ok() != own.canonicalize().ok())
                {
                    terminal
                        .note(format!("note: to judge by the project's own policy, add --manifest {}", own.display()));
                }
                shared
            }
            _ => None,
        };
        shared.iter().for_each(|shared| terminal.note(format!("Using the policy of {}", shared.path.display())));
        Ok(shared)
    }
}

impl ManifestPolicy {
    fn is_for(&self, project: &Path) -> bool {
        let Ok(project) = project.canonicalize() else { return false };
        let named = self.audit.ships.iter().filter_map(|ship| ship.project.clone());
        let mut homes = named.chain([self.path.with_file_name(".")]).filter_map(|folder| folder.canonicalize().ok());
        homes.any(|home| project.starts_with(&home) || home.starts_with(&project))
    }

    /// Adds the manifest's receipts and waivers to what the command line asks for and, unless that names checks, its fixes.
    pub fn apply(&self, policy: &mut Policy, package: &mut Package) {
        let AuditPolicy { ledger, required, waivers, ships, receipts } = &self.audit;
        receipts.iter().for_each(|receipt| package.trust_if_recorded(receipt));
        policy.waivers.extend(waivers.iter().cloned());
        if !policy.required.is_empty() {
            return;
        }
        // A release looks at a runtime's package. An app has other libraries too, and these fixes are for all of them.
        let of_any_library = ledger.fixes().filter(|fix| fix.component.is_none()).map(|fix| &fix.id);
        policy.required.extend(ships.iter().flat_map(|ship| &ship.required).chain(of_any_library).cloned());
        policy.release_backends = Some(self.files.iter().map(|file| file.backend).collect());
        policy.needs_runtime = true;
        policy.models.extend(package.models.iter().cloned());
        if self.files.is_empty() {
            policy.required.extend(required.iter().cloned());
        } else {
            let is_for_all = ships.iter().any(|ship| ship.abis.is_empty());
            let abis = ships.iter().filter(|_| !is_for_all).flat_map(|ship| ship.abis.iter().cloned()).collect();
            let (fixes, files) = (required.clone(), self.files.clone());
            policy.exposure = Some(Exposure { fixes, files, abis, is_provisional: false });
        }
    }
}

/// The way up to the nearest manifest. The search ends at the top of a git repository.
pub(super) fn nearest_manifest() -> Option<PathBuf> {
    let mut way = PathBuf::new();
    for folder in std::env::current_dir().ok()?.ancestors() {
        // A dangling link is a manifest that cannot be read, and not the lack of one.
        if folder.join(FILE_NAME).symlink_metadata().is_ok() {
            return Some(way);
        } else if folder.join(".git").exists() {
            break;
        }
        way.push("..");
    }
    None
}
