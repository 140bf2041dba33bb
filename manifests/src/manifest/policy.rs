//! The `[audit]` table, which is the one policy of both `release` and `verify`.

use std::path::{Path, PathBuf};

use super::Complaints;
use super::checker::Checker;
use super::written;
use crate::document::Span;
use crate::ledger::{Ledger, Waiver};
use crate::reading::spanned::Spanned;
use crate::receipt::Receipt;
use crate::{Digest, Target};

pub struct AuditPolicy {
    /// The built-in ledger with the manifest's own folders.
    pub ledger: Ledger,
    /// The fixes that the runtime must hold, and every shipped package where their lack can hurt a variant.
    pub required: Vec<String>,
    pub waivers: Vec<Waiver>,
    pub ships: Vec<Ship>,
    /// Of builds that were made elsewhere, as evidence for the packages that ship.
    pub receipts: Vec<Receipt>,
}

/// A native package that will run the release's artifacts on devices.
#[derive(Clone, Default)]
pub struct Ship {
    /// As `verify` takes it, or `npm:NAME` for the version that an app ships.
    pub package: String,
    /// The folder of that app, if it is not the manifest's or one around it.
    pub project: Option<PathBuf>,
    pub sha256: Option<Digest>,
    /// The ABIs that must hold the artifacts' backends.
    pub abis: Vec<String>,
    /// Fixes that it must hold, whether or not their lack can hurt the artifacts.
    pub required: Vec<String>,
    pub span: Span,
}

/// What is known of a variant's file before it is made.
#[derive(Clone)]
pub struct PlannedFile {
    /// Variants of one model can stand in for each other.
    pub model: String,
    /// What reports call it.
    pub name: String,
    pub backend: Target,
    /// Whether some methods of a Vulkan file run on XNNPACK.
    pub has_cpu_methods: bool,
    pub is_prebuilt: bool,
}

impl Ship {
    /// The name of the package, if its version is left to an app.
    pub fn followed(&self) -> Option<&str> {
        followed(&self.package)
    }
}

pub(super) fn followed(package: &str) -> Option<&str> {
    let (_, name) = package.trim().split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("npm"))?;
    Some(name.trim()).filter(|name| !name.is_empty() && !name.trim_start_matches('@').contains('@'))
}

/// The built-in manifest's policy.
#[derive(serde::Deserialize)]
struct Standard {
    audit: written::Audit,
}

impl Checker<'_> {
    pub(super) fn policy(&mut self, audit: written::Audit) -> Result<AuditPolicy, Complaints> {
        let folders: Vec<PathBuf> = audit.ledgers.iter().filter_map(|path| self.folder(path)).collect();
        let ledger = Ledger::load(&folders)?;
        // Saying nothing must not switch the audit off.
        let standard: Standard = written::built_in_document().parse_toml()?;
        let required = self.fixes(&audit.require.or(standard.audit.require).unwrap_or_default(), &ledger);
        for waiver in &audit.waivers {
            self.accept(waiver.span(), ledger.fix(&waiver.get_ref().fix));
        }
        Ok(AuditPolicy {
            required,
            waivers: audit.waivers.into_iter().map(Spanned::into_inner).collect(),
            ships: audit.ships.into_iter().map(|ship| self.ship(ship, &ledger)).collect(),
            receipts: audit.receipts.iter().filter_map(|path| self.receipt(path)).collect(),
            ledger,
        })
    }

    fn receipt(&mut self, path: &Spanned<PathBuf>) -> Option<Receipt> {
        let receipt = Receipt::read(&self.file(path)?);
        self.accept(path.span(), receipt)
    }

    fn ship(&mut self, ship: written::Ship, ledger: &Ledger) -> Ship {
        if let Some(project) = ship.project.as_ref().filter(|_| followed(ship.package.get_ref()).is_none()) {
            let advice = "write it as npm:NAME, with no version";
            self.complain(project.span(), "this package does not follow an app", advice);
        }
        Ship {
            project: ship.project.and_then(|folder| self.unpinned(&folder, "folder", Path::is_dir)),
            span: ship.package.span(),
            package: ship.package.into_inner(),
            sha256: ship.sha256.and_then(|word| self.parse(&word)),
            abis: ship.abis,
            required: self.fixes(&ship.require, ledger),
        }
    }
}
