//! A `.pte` against each ExecuTorch runtime of a package, which may be several binaries.

use std::collections::BTreeMap;

use modelcut_manifests::audit::{Need, NeedKind, RuntimeCheck, Verdict};

use super::{EXECUTORCH, Model, best, features, judged, runtimes};
use crate::binary::Abi;
use crate::{Facts, Package, receipts};

/// Binaries that are loaded together: at most one core, and libraries of backends and kernels.
pub struct Runtime<'a> {
    pub package: &'a Package,
    pub core: Option<&'a Facts>,
    pub libraries: Vec<&'a Facts>,
}

/// A runtime that lacks the model's backend is let off, unless its ABI is among `required_abis`.
pub fn check(package: &Package, model: &Model, required_abis: &[String]) -> Vec<(Abi, RuntimeCheck)> {
    let mut groups: BTreeMap<(Abi, &str), Vec<&Facts>> = BTreeMap::new();
    for binary in package.binaries.iter().filter(|binary| binary.names.is_some()) {
        groups.entry((binary.abi, &binary.home)).or_default().push(binary);
    }
    groups.retain(|_, binaries| binaries.iter().any(|binary| binary.parts.contains_key(EXECUTORCH)));

    let mut checks = Vec::new();
    for (&(abi, _), binaries) in &groups {
        let is_required = required_abis.iter().any(|name| abi.is_called(name));
        let runtimes = runtimes::among(package, binaries);
        checks.extend(runtimes.iter().map(|runtime| (abi, runtime.check(abi, model, is_required))));
    }
    checks
}

impl Runtime<'_> {
    fn check(&self, abi: Abi, model: &Model, is_required: bool) -> RuntimeCheck {
        let with = |verdict, backends_only: bool| {
            let needs = model.needs.iter().filter(|need| !backends_only || need.kind == NeedKind::Backend);
            needs.filter(|need| self.has(need) == verdict).cloned().collect::<Vec<_>>()
        };
        // Without its backend, listing each of that backend's operators would only be noise.
        let lacks_backend = !with(Verdict::Missing, true).is_empty();
        let (missing, unknown) = (with(Verdict::Missing, lacks_backend), with(Verdict::Unknown, lacks_backend));
        let check = judged(abi, self.core, missing, unknown);
        if lacks_backend && !is_required { RuntimeCheck { verdict: Verdict::NotApplicable, ..check } } else { check }
    }

    fn binaries(&self) -> impl Iterator<Item = &Facts> {
        self.core.into_iter().chain(self.libraries.iter().copied())
    }

    fn has(&self, need: &Need) -> Verdict {
        match need.kind {
            NeedKind::Runtime if self.core.is_some() => Verdict::Present,
            NeedKind::Runtime => Verdict::Unknown,
            NeedKind::Backend => self.has_backend(&need.name),
            // Any library may register a kernel, and the core may be in another package.
            NeedKind::Kernel => match best(self.binaries(), need) {
                Verdict::Missing if self.core.is_none() => Verdict::Unknown,
                verdict => verdict,
            },
            NeedKind::VulkanOperator | NeedKind::Shader => self.in_every_copy("vulkan", |copy| best([copy], need)),
            NeedKind::XnnpackNode => self.in_every_copy("xnnpack", |copy| best([copy], need)),
            // Nothing shows those types, but the handler of this node came later than they did.
            NeedKind::Feature if need.name == features::LATER_XNNPACK_TYPES => {
                let later = Need { kind: NeedKind::XnnpackNode, name: "XNNSin".to_owned() };
                self.has(&later).min(Verdict::Unknown)
            }
            // The backend has read them since 1.0, which also dropped this operator for another.
            NeedKind::Feature if need.name == features::NAMED_VULKAN_DATA => {
                let [dropped, added] = ["et_vk.linear_weight_int4.default", "et_vk.linear_q4gsw.default"]
                    .map(|name| self.has(&Need { kind: NeedKind::VulkanOperator, name: name.to_owned() }));
                if dropped == Verdict::Present { added } else { Verdict::Present }
            }
            NeedKind::Feature if need.name == features::FOUR_BIT_BIAS => {
                self.in_every_copy("vulkan", |copy| self.by_receipt(features::FOUR_BIT_BIAS_FIX, copy))
            }
            NeedKind::Feature => self.core.map_or(Verdict::Unknown, |core| best([core], need)),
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
        let copies = self
            .core
            .filter(holds)
            .map_or_else(|| self.libraries.iter().copied().filter(holds).collect(), |core| vec![core]);
        copies.into_iter().map(has).max().unwrap_or(Verdict::Missing)
    }
}
