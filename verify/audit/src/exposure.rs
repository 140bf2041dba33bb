//! Which fixes a release has a stake in: those whose lack can hurt its own files, on its own systems.

use std::collections::BTreeSet;

use modelcut_formats::pte::read::VULKAN;
use modelcut_manifests::audit::{Need, NeedKind};
use modelcut_manifests::ledger::{FileKind, Fix, Hurts, Ledger, System, wildcard_matches};
use modelcut_manifests::manifest::PlannedFile;
use modelcut_manifests::{RuntimeKind, Target};

use crate::binary::Abi;
use crate::{EXECUTORCH, Facts, Loader, Model};

#[derive(Clone, Default)]
pub struct Exposure {
    /// Each is required only where its lack can hurt one of `files`, or another of the audit's models.
    pub fixes: Vec<String>,
    /// The audit's model of the same name, if there is one, says what is in each.
    pub files: Vec<PlannedFile>,
    /// The ABIs that the release is for. If there are none, it is for all.
    pub abis: Vec<String>,
    /// Whether the files that have not been read will be, and then be judged again. If not, they may hold anything.
    pub is_provisional: bool,
}

/// A file that ships. One with no plan is from elsewhere.
struct File<'a> {
    plan: Option<&'a PlannedFile>,
    model: Option<&'a Model>,
}

impl File<'_> {
    /// Its runtime, as the ledger calls it.
    fn component(&self) -> &'static str {
        let planned = self.plan.map(|plan| plan.backend.runtime().component());
        planned.or(self.model.map(|it| it.loader.component())).unwrap_or(EXECUTORCH)
    }

    fn is_prebuilt(&self) -> bool {
        self.plan.is_none_or(|plan| plan.is_prebuilt)
    }

    /// Whether it runs on the code that `fix` changes. Outside ExecuTorch, the app chooses the backend.
    fn runs_on(&self, fix: &Fix, ledger: &Ledger) -> bool {
        let Some(component) = fix.component.as_deref() else { return true };
        if self.component() != EXECUTORCH {
            return component == self.component();
        }
        let uses = |backend: &String| {
            let is_planned = |plan: &PlannedFile| {
                backend == plan.backend.name() || plan.has_cpu_methods && backend == Target::Xnnpack.name()
            };
            let id = ledger.components().get(EXECUTORCH).and_then(|known| known.backends.get(backend)?.id.clone());
            let need = id.map(|name| Need { kind: NeedKind::Backend, name });
            self.plan.is_some_and(is_planned)
                || self.model.zip(need).is_some_and(|(model, need)| model.needs.contains(&need))
        };
        component == EXECUTORCH && fix.backend.as_ref().is_none_or(uses)
    }
}

impl Exposure {
    /// Why the lack of `fix` can hurt none of the files, if that is so.
    pub(super) fn harmless(&self, fix: &Fix, ledger: &Ledger, models: &[Model]) -> Option<String> {
        let Hurts { files: kind, operators, .. } = &fix.hurts;
        let made = |plan: &PlannedFile| models.iter().find(|it| it.name == plan.name);
        let planned = self.files.iter().map(|plan| File { plan: Some(plan), model: made(plan) });
        let is_planned = |model: &Model| self.files.iter().any(|plan| plan.name == model.name);
        let others = models.iter().filter(|it| it.loader != Loader::Tokenizer && !is_planned(it));
        let files = planned.chain(others.map(|model| File { plan: None, model: Some(model) }));
        let mut files = Vec::from_iter(files.filter(|file| file.runs_on(fix, ledger)));
        if files.is_empty() {
            return Some(format!("no file runs on {}", fix.backend.as_ref().or(fix.component.as_ref())?));
        }
        let may_be = |file: &File, test: &dyn Fn(&Model) -> bool| {
            file.component() != EXECUTORCH || file.model.map_or(!self.is_provisional, test)
        };
        if let Some(kind) = kind {
            files.retain(|file| match kind {
                FileKind::Damaged => false,
                FileKind::Prebuilt => file.is_prebuilt(),
                FileKind::NewerSchema => file.is_prebuilt() && may_be(file, &|model| model.schema_version > 0),
            });
            if files.is_empty() {
                return Some(format!("it hurts only {kind} files"));
            }
        }
        let is_named = |need: &Need| operators.iter().any(|pattern| wildcard_matches(pattern, &need.name));
        files.retain(|file| operators.is_empty() || may_be(file, &|model| model.needs.iter().any(is_named)));
        files.is_empty().then(|| format!("no file calls {}", operators.join(" or ")))
    }

    /// Those of its ABIs that must load `model`.
    ///
    /// No Apple device is offered a Vulkan file, so there another variant may stand in for it. Of a file from
    /// elsewhere, it is not known which others there are.
    pub(super) fn abis_for(&self, model: &Model) -> impl Iterator<Item = &String> {
        let has_stand_in = match self.files.iter().find(|plan| plan.name == model.name) {
            Some(own) => {
                own.backend.needs_gpu() && self.files.iter().any(|it| it.model == own.model && !it.backend.needs_gpu())
            }
            None => model.needs.contains(&Need { kind: NeedKind::Backend, name: VULKAN.to_owned() }),
        };
        self.abis.iter().filter(move |abi| !(has_stand_in && system_of(abi) == Some(System::Apple)))
    }

    /// Whether the lack of `fix` hurts the release on that system.
    pub(super) fn reaches(&self, fix: &Fix, system: Option<System>) -> bool {
        system.is_none_or(|system| {
            (fix.hurts.systems.is_empty() || fix.hurts.systems.contains(&system))
                && (self.abis.is_empty() || self.abis.iter().any(|named| system_of(named) == Some(system)))
        })
    }

    /// Each backend that its files need and that `binaries` lack, where no check of the files will follow.
    ///
    /// An ABI that is named must have it too, if the target is for that system and the system is offered such files.
    pub(super) fn absent_backends(&self, binaries: &[Facts]) -> BTreeSet<Target> {
        let is_held = |backend: &Target| {
            let holders = Vec::from_iter(binaries.iter().filter(|binary| match backend.runtime() {
                RuntimeKind::LlamaCpp => binary.llama.is_some(),
                RuntimeKind::Executorch => binary.holds(EXECUTORCH, Some(backend.name())),
                RuntimeKind::LitertLm => binary.holds(backend.runtime().component(), None),
            }));
            let is_offered = |abi: &Abi| !(backend.needs_gpu() && abi.system() == System::Apple);
            let is_targeted = |abi: &Abi| binaries.iter().any(|binary| binary.abi.system() == abi.system());
            let mut named = self.abis.iter().filter_map(|name| Abi::named(name)).filter(is_offered).filter(is_targeted);
            !holders.is_empty() && named.all(|abi| holders.iter().any(|binary| binary.abi == abi))
        };
        self.files.iter().map(|file| file.backend).filter(|backend| !self.is_provisional && !is_held(backend)).collect()
    }
}

pub fn system_of(abi: &str) -> Option<System> {
    Abi::named(abi).map(Abi::system)
}
