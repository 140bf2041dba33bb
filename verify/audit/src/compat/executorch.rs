//! A `.pte` against one build of ExecuTorch, which may be several binaries.

use std::collections::BTreeSet;

use modelcut_manifests::audit::{Need, NeedKind, Verdict};
use modelcut_manifests::ledger::EXECUTORCH;

use super::builds::Build;
use crate::model::pte;
use crate::{Facts, Package, receipts};

pub struct Runtime<'a> {
    pub package: &'a Package,
    pub build: Build<'a>,
}

impl Runtime<'_> {
    fn binaries(&self) -> impl Iterator<Item = &Facts> {
        self.build.core.into_iter().chain(self.build.libraries.iter().copied())
    }

    pub fn has(&self, need: &Need) -> Verdict {
        match need.kind {
            NeedKind::Runtime if self.build.core.is_some() => Verdict::Present,
            NeedKind::Runtime => Verdict::Unknown,
            NeedKind::Backend => self.has_backend(&need.name),
            // Any library may register a kernel, and the core may be in another package.
            NeedKind::Kernel => match best(self.binaries(), need) {
                Verdict::Missing if self.build.core.is_none() => Verdict::Unknown,
                verdict => verdict,
            },
            NeedKind::VulkanOperator | NeedKind::Shader => self.in_every_copy("vulkan", |copy| best([copy], need)),
            NeedKind::XnnpackNode => self.in_every_copy("xnnpack", |copy| best([copy], need)),
            // Nothing shows those types, but the handler of this node came later than they did.
            NeedKind::Feature if need.name == pte::LATER_XNNPACK_TYPES => {
                let later = Need { kind: NeedKind::XnnpackNode, name: "XNNSin".to_owned() };
                self.has(&later).min(Verdict::Unknown)
            }
            // The backend has read them since 1.0, which also dropped this operator for another.
            NeedKind::Feature if need.name == pte::NAMED_VULKAN_DATA => {
                let [dropped, added] = ["et_vk.linear_weight_int4.default", "et_vk.linear_q4gsw.default"]
                    .map(|name| self.has(&Need { kind: NeedKind::VulkanOperator, name: name.to_owned() }));
                if dropped == Verdict::Present { added } else { Verdict::Present }
            }
            NeedKind::Feature if need.name == pte::FOUR_BIT_BIAS => {
                self.in_every_copy("vulkan", |copy| self.by_receipt(pte::FOUR_BIT_BIAS_FIX, copy))
            }
            NeedKind::Feature => self.build.core.map_or(Verdict::Unknown, |core| best([core], need)),
            NeedKind::Flaw => Verdict::Missing,
            _ => Verdict::NotApplicable,
        }
    }

    /// For a fix that leaves no trace.
    fn by_receipt(&self, fix: &str, binary: &Facts) -> Verdict {
        let settle = |fix| self.package.receipts.settle(fix, binary, Some(receipts::traceless(fix)));
        self.package.ledger.fix(fix).ok().and_then(settle).map_or(Verdict::Unknown, |finding| finding.verdict)
    }

    fn has_backend(&self, id: &str) -> Verdict {
        let mut known =
            self.package.ledger.components().get(EXECUTORCH).into_iter().flat_map(|component| &component.backends);
        match known.find(|(_, backend)| backend.id.as_deref() == Some(id)) {
            Some((name, _)) if self.binaries().any(|binary| binary.holds(EXECUTORCH, Some(name))) => Verdict::Present,
            Some((name, _)) if matches!(name.as_str(), "vulkan" | "xnnpack") => Verdict::Missing,
            // Its name alone may be an app's mention of it.
            _ if self.binaries().filter_map(|binary| binary.names.as_deref()).any(|names| names.mention(id)) => {
                Verdict::Unknown
            }
            _ => Verdict::Missing,
        }
    }

    /// Looks in the core's own copy of `backend`, or else in each library that could be loaded as it.
    fn in_every_copy(&self, backend: &str, has: impl Fn(&Facts) -> Verdict) -> Verdict {
        let holds = |binary: &&Facts| binary.holds(EXECUTORCH, Some(backend));
        match self.build.core.filter(holds) {
            Some(core) => has(core),
            None => self.binaries().filter(holds).map(has).max().unwrap_or(Verdict::Missing),
        }
    }
}

/// The best that any of `binaries` has of `need`.
pub fn best<'a>(binaries: impl IntoIterator<Item = &'a Facts>, need: &Need) -> Verdict {
    let names = binaries.into_iter().filter_map(|binary| binary.names.as_deref());
    names.map(|names| names.has(need)).min().unwrap_or(Verdict::Missing)
}

/// The kernels, Vulkan operators and XNNPACK node types that any of `binaries` can list.
pub fn operators(binaries: &[Facts]) -> BTreeSet<Need> {
    binaries.iter().filter_map(|binary| binary.names.as_deref()).flat_map(|it| it.operators()).collect()
}
