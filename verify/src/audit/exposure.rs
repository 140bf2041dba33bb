//! Which fixes a release has a stake in: those whose lack can hurt its own files, on its own systems.

use modelcut_manifests::Backend;
use modelcut_manifests::audit::{Need, NeedKind};
use modelcut_manifests::ledger::{FileKind, Fix, Hurts, Ledger, System, wildcard_matches};
use modelcut_manifests::manifest::PlannedFile;

use super::compat::{EXECUTORCH, Loader, Model};
use crate::binary::Abi;

pub const GGML: &str = "ggml";

#[derive(Clone, Default)]
pub struct Exposure {
    /// Each is required only where its lack can hurt one of `files`, or another of the audit's models.
    pub fixes: Vec<String>,
    /// The audit's model of the same name, if there is one, says what is in each.
    pub files: Vec<PlannedFile>,
    /// Whether the files that have not been read will be, and then be judged again. If not, they may hold anything.
    pub is_provisional: bool,
}

/// A file that ships. One with no plan is from elsewhere.
struct File<'a> {
    plan: Option<&'a PlannedFile>,
    model: Option<&'a Model>,
}

impl File<'_> {
    fn is_gguf(&self) -> bool {
        self.plan.is_some_and(|plan| plan.backend == Backend::Gguf)
            || self.model.is_some_and(|it| it.loader == Loader::LlamaCpp)
    }

    fn is_brought(&self) -> bool {
        self.plan.is_none_or(|plan| plan.is_brought)
    }

    /// Whether it runs on the code that `fix` changes. Which of its backends llama.cpp uses is up to the app.
    fn runs_on(&self, fix: &Fix, ledger: &Ledger) -> bool {
        let Some(component) = fix.component.as_deref() else { return true };
        if self.is_gguf() {
            return component == GGML;
        }
        let uses = |backend: &String| {
            let is_planned = |plan: &PlannedFile| {
                backend == plan.backend.name() || plan.has_cpu_methods && backend == Backend::Xnnpack.name()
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
        let planned = self
            .files
            .iter()
            .map(|plan| File { plan: Some(plan), model: models.iter().find(|it| it.name == plan.name) });
        let others = models
            .iter()
            .filter(|it| it.loader != Loader::Tokenizer && self.files.iter().all(|plan| plan.name != it.name));
        let files = planned.chain(others.map(|model| File { plan: None, model: Some(model) }));
        let mut files = Vec::from_iter(files.filter(|file| file.runs_on(fix, ledger)));
        if files.is_empty() {
            return Some(format!("no file runs on {}", fix.backend.as_ref().or(fix.component.as_ref())?));
        }
        let may_be = |file: &File, test: &dyn Fn(&Model) -> bool| {
            file.is_gguf() || file.model.map_or(!self.is_provisional, test)
        };
        if let Some(kind) = kind {
            files.retain(|file| match kind {
                FileKind::Damaged => false,
                FileKind::Brought => file.is_brought(),
                FileKind::NewerSchema => file.is_brought() && may_be(file, &|model| model.schema_version > 0),
            });
            if files.is_empty() {
                return Some(format!("it hurts only {kind} files"));
            }
        }
        let is_named = |need: &Need| operators.iter().any(|pattern| wildcard_matches(pattern, &need.name));
        files.retain(|file| operators.is_empty() || may_be(file, &|model| model.needs.iter().any(is_named)));
        files.is_empty().then(|| format!("no file calls {}", operators.join(" or ")))
    }

    /// Those of `abis` that must load the file of this name.
    ///
    /// No Apple device is offered a Vulkan file, so there another variant of the model may stand in for it.
    pub(super) fn abis_for(&self, name: &str, abis: &[String]) -> Vec<String> {
        let plans = || self.files.iter();
        let has_stand_in = plans()
            .filter(|own| own.name == name && own.backend == Backend::Vulkan)
            .any(|own| plans().any(|other| other.model == own.model && other.backend != Backend::Vulkan));
        abis.iter().filter(|abi| !(has_stand_in && system_of(abi) == Some(System::Apple))).cloned().collect()
    }
}

/// Whether a binary of `abi` that lacks `fix` can hurt a release for `abis`, which if empty are all.
pub(super) fn reaches(fix: &Fix, abi: &str, abis: &[String]) -> bool {
    system_of(abi).is_none_or(|system| {
        (fix.hurts.systems.is_empty() || fix.hurts.systems.contains(&system))
            && (abis.is_empty() || abis.iter().any(|named| system_of(named) == Some(system)))
    })
}

fn system_of(abi: &str) -> Option<System> {
    Abi::named(abi).map(Abi::system)
}
