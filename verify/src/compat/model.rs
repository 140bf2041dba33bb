//! The names that a `.pte` file needs of its runtime.

use std::collections::BTreeSet;
use std::path::Path;

use modelcut_artifacts::progress::Silent;
use modelcut_artifacts::pte::read::{Summary, VULKAN, XNNPACK};
use modelcut_artifacts::{Error, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Need, NeedKind};

use super::EXECUTORCH;

#[derive(Clone, Debug)]
pub struct Model {
    /// What reports call it.
    pub name: String,
    pub sha256: Digest,
    pub needs: BTreeSet<Need>,
}

impl Model {
    pub fn read(path: &Path, name: impl Into<String>) -> Result<Self, Error> {
        let summary = Summary::read(path)?;
        let need = |kind, name: &str| Need { kind, name: name.to_owned() };
        let mut needs = BTreeSet::from([need(NeedKind::Runtime, EXECUTORCH)]);
        needs.extend(summary.kernels().into_iter().map(|kernel| need(NeedKind::Kernel, kernel)));
        for delegate in summary.delegates() {
            needs.insert(need(NeedKind::Backend, &delegate.backend));
            let kind = match delegate.backend.as_str() {
                VULKAN => NeedKind::VulkanOperator,
                XNNPACK => NeedKind::XnnpackNode,
                _ => continue,
            };
            needs.extend(delegate.operators.iter().flatten().map(|(name, _)| need(kind, name)));
        }
        Ok(Self { name: name.into(), sha256: disk::sha256(path, &Silent)?, needs })
    }
}
