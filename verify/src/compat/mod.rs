//! Will a model load on a runtime? Compares the names that one needs with those that the other holds.
//!
//! Names are necessary, not sufficient: a pass means "nothing missing", never "will work".

mod immediates;
mod model;
mod names;
mod runtimes;

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::{ModelCheck, Need, NeedKind, RuntimeCheck, Verdict};

pub use self::model::Model;
pub use self::names::Names;
use crate::audit::{Facts, Package};
use crate::binary::Abi;

pub const EXECUTORCH: &str = "executorch";

/// Binaries that are loaded together: at most one core, and libraries of backends and kernels.
struct Runtime<'a> {
    package: &'a Package,
    core: Option<&'a Facts>,
    libraries: Vec<&'a Facts>,
}

/// Judges each ABI that has the model's backends, and each of `required_abis` in any case.
pub fn check(package: &Package, model: &Model, required_abis: &[String]) -> ModelCheck {
    let mut groups: BTreeMap<(Abi, &str), Vec<&Facts>> = BTreeMap::new();
    for binary in package.binaries.iter().filter(|binary| binary.names.is_some()) {
        groups.entry((binary.abi, &binary.home)).or_default().push(binary);
    }
    groups.retain(|_, binaries| binaries.iter().any(|binary| binary.parts.contains_key(EXECUTORCH)));

    let is_in_doubt = package.gaps.iter().any(|gap| gap.may_hide(Some(EXECUTORCH)));
    let mut runtimes = Vec::new();
    for ((abi, _), binaries) in &groups {
        let is_required = required_abis.iter().any(|name| abi.is_called(name));
        runtimes
            .extend(runtimes::among(package, binaries).iter().map(|runtime| runtime.check(*abi, model, is_required)));
    }
    for name in required_abis.iter().filter(|name| !groups.keys().any(|(abi, _)| abi.is_called(name))) {
        let missing = vec![Need { kind: NeedKind::Runtime, name: EXECUTORCH.to_owned() }];
        runtimes.push(RuntimeCheck {
            abi: name.clone(),
            path: None,
            verdict: Verdict::Missing,
            missing,
            unknown: Vec::new(),
        });
    }
    // What could not be read may be the very runtime or backend that an ABI lacks.
    for runtime in runtimes.iter_mut().filter(|runtime| is_in_doubt && runtime.verdict == Verdict::Missing) {
        if runtime.missing.iter().all(|need| matches!(need.kind, NeedKind::Runtime | NeedKind::Backend)) {
            runtime.verdict = Verdict::Unknown;
            runtime.unknown.append(&mut runtime.missing);
        }
    }

    let verdict = match Verdict::worst(runtimes.iter().map(|runtime| runtime.verdict)) {
        Verdict::NotApplicable | Verdict::Present if is_in_doubt => Verdict::Unknown,
        Verdict::NotApplicable => Verdict::Missing,
        verdict => verdict,
    };
    ModelCheck { path: model.name.clone(), sha256: model.sha256, verdict, runtimes }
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
        let verdict = match (missing.is_empty(), unknown.is_empty()) {
            _ if lacks_backend && !is_required => Verdict::NotApplicable,
            (false, _) => Verdict::Missing,
            (true, false) => Verdict::Unknown,
            (true, true) => Verdict::Present,
        };
        RuntimeCheck { abi: abi.to_string(), path: self.core.map(|core| core.path.clone()), verdict, missing, unknown }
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
            NeedKind::VulkanOperator => self.in_every_copy("vulkan", need),
            NeedKind::XnnpackNode => self.in_every_copy("xnnpack", need),
        }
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
    fn in_every_copy(&self, backend: &str, need: &Need) -> Verdict {
        let holds = |binary: &&Facts| binary.holds(EXECUTORCH, Some(backend));
        let copies = self
            .core
            .filter(holds)
            .map_or_else(|| self.libraries.iter().copied().filter(holds).collect(), |core| vec![core]);
        copies.into_iter().map(|copy| best([copy], need)).max().unwrap_or(Verdict::Missing)
    }
}

/// The best that any of `binaries` has of `need`.
pub fn best<'a>(binaries: impl IntoIterator<Item = &'a Facts>, need: &Need) -> Verdict {
    let names = binaries.into_iter().filter_map(|binary| binary.names.as_deref());
    names.map(|names| names.has(need)).min().unwrap_or(Verdict::Missing)
}

/// The kernels, Vulkan operators and XNNPACK node types that any of `binaries` can list.
pub fn operators(binaries: &[Facts]) -> BTreeSet<Need> {
    binaries.iter().filter_map(|binary| binary.names.as_deref()).flat_map(Names::operators).collect()
}
