//! Which fixes a release has a stake in: those whose lack can hurt its own files, on its own systems.

use std::collections::BTreeSet;
use std::path::Path;

use modelcut_artifacts::Error;
use modelcut_artifacts::pte::read::Summary;
use modelcut_manifests::Backend;
use modelcut_manifests::ledger::{FileKind, Fix, Hurts, Ledger, System, wildcard_matches};
use modelcut_manifests::manifest::PlannedFile;

use super::compat::EXECUTORCH;
use crate::binary::Abi;

const GGML: &str = "ggml";

#[derive(Clone, Default)]
pub struct Exposure {
    /// Each is required only where its lack can hurt one of `files`.
    pub fixes: Vec<String>,
    pub files: Vec<ShippedFile>,
    /// Whether the files that have not been read will be, and then be judged again. If not, they may hold anything.
    pub is_provisional: bool,
}

/// One variant of a model.
#[derive(Clone)]
pub struct ShippedFile {
    plan: PlannedFile,
    program: Option<Program>,
}

/// What only the bytes of a `.pte` tell.
#[derive(Clone)]
struct Program {
    schema_version: u32,
    /// By the names that the file gives them.
    backends: BTreeSet<String>,
    operators: BTreeSet<String>,
}

impl From<PlannedFile> for ShippedFile {
    fn from(plan: PlannedFile) -> Self {
        Self { plan, program: None }
    }
}

impl ShippedFile {
    /// The file that `plan` has become, at `path`.
    pub fn read(plan: PlannedFile, path: &Path) -> Result<Self, Error> {
        let summary = (plan.backend != Backend::Gguf).then(|| Summary::read(path)).transpose()?;
        let program = summary.map(|summary| {
            let delegated = summary.delegates().flat_map(|delegate| delegate.operators.iter().flatten());
            let kernels = summary.kernels().into_iter().map(str::to_owned);
            Program {
                schema_version: summary.schema_version,
                backends: summary.delegates().map(|delegate| delegate.backend.clone()).collect(),
                operators: delegated.map(|(name, _)| name.clone()).chain(kernels).collect(),
            }
        });
        Ok(Self { plan, program })
    }

    /// Whether it runs on the code that `fix` changes. Which of its backends llama.cpp uses is up to the app.
    fn runs_on(&self, fix: &Fix, ledger: &Ledger) -> bool {
        let Some(component) = fix.component.as_deref() else { return true };
        if self.plan.backend == Backend::Gguf {
            return component == GGML;
        }
        let uses = |backend: &String| {
            let id = ledger.components().get(EXECUTORCH).and_then(|known| known.backends.get(backend)?.id.as_ref());
            backend == self.plan.backend.name()
                || (self.plan.has_cpu_methods && backend == Backend::Xnnpack.name())
                || self.program.as_ref().zip(id).is_some_and(|(program, id)| program.backends.contains(id))
        };
        component == EXECUTORCH && fix.backend.as_ref().is_none_or(uses)
    }
}

impl Exposure {
    /// Why the lack of `fix` can hurt none of the files, if that is so.
    pub(super) fn harmless(&self, fix: &Fix, ledger: &Ledger) -> Option<String> {
        let Hurts { files: kind, operators, .. } = &fix.hurts;
        let has = |file: &ShippedFile, test: &dyn Fn(&Program) -> bool| match &file.program {
            Some(program) => test(program),
            None => !self.is_provisional || file.plan.backend == Backend::Gguf,
        };
        let mut files = Vec::from_iter(self.files.iter().filter(|file| file.runs_on(fix, ledger)));
        if files.is_empty() {
            return Some(format!("no file runs on {}", fix.backend.as_ref().or(fix.component.as_ref())?));
        }
        if let Some(kind) = kind {
            files.retain(|file| match kind {
                FileKind::Damaged => false,
                FileKind::Brought => file.plan.is_brought,
                FileKind::NewerSchema => file.plan.is_brought && has(file, &|program| program.schema_version > 0),
            });
            if files.is_empty() {
                return Some(format!("it hurts only {kind} files"));
            }
        }
        let is_named = |called: &String| operators.iter().any(|pattern| wildcard_matches(pattern, called));
        files.retain(|file| operators.is_empty() || has(file, &|program| program.operators.iter().any(is_named)));
        files.is_empty().then(|| format!("no file calls {}", operators.join(" or ")))
    }

    /// Those of `abis` that must load the file of this name.
    ///
    /// No Apple device is offered a Vulkan file, so there another variant of the model may stand in for it.
    pub(super) fn abis_for(&self, name: &str, abis: &[String]) -> Vec<String> {
        let plans = || self.files.iter().map(|file| &file.plan);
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
