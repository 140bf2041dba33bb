//! The runtimes of one release, and which of them gets a file.

use std::path::Path;

use modelcut_fetch::Fetcher;
use modelcut_io::Error;
use modelcut_manifests::export::Interface;
use modelcut_manifests::runtime::{LitertPin, RuntimePin, RuntimeRecord};
use modelcut_manifests::smoke::Limits;
use modelcut_manifests::{RuntimeKind, Target};

use crate::compiler::Compiler;
use crate::litert::LitertLm;
use crate::llama::Llama;
use crate::source::Built;
use crate::wheel::host;
use crate::{ExecuTorch, Executor, Failure, Lack, Session, Usage};

/// Each is there only if it was asked for.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub executorch: Option<ExecuTorch>,
    pub llama: Option<Llama>,
    pub litert: Option<LitertLm>,
    /// It names the first that was added.
    pub record: RuntimeRecord,
}

impl Runtime {
    /// It runs nothing yet.
    pub fn empty() -> Result<Self, Error> {
        Ok(Self { executorch: None, llama: None, litert: None, record: RuntimeRecord::not_built(host()?) })
    }

    /// With ExecuTorch's pinned SDK.
    pub fn build(pin: &RuntimePin, fetcher: &Fetcher) -> Result<Self, Error> {
        let executorch = Some(ExecuTorch::of_sdk(pin, fetcher)?);
        Self { executorch, ..Self::empty()? }.recorded(RuntimeKind::Executorch, pin.without_sources(), None)
    }

    /// With a build of ExecuTorch in place of that.
    pub fn from_source(built: &Built, fetcher: &Fetcher) -> Result<Self, Error> {
        let executorch = Some(ExecuTorch::of_build(built, fetcher)?);
        Self { executorch, ..Self::empty()? }.recorded(RuntimeKind::Executorch, built.pin(), Some(built))
    }

    /// The targets that its ExecuTorch was seen to hold, and that the SDK lacks.
    pub fn with_add_ons(mut self, add_ons: impl IntoIterator<Item = Target>) -> Self {
        if let Some(executorch) = &mut self.executorch {
            executorch.add_ons.extend(add_ons);
        }
        self
    }

    pub fn with_llama(self, built: Option<&Built>, fetcher: &Fetcher) -> Result<Self, Error> {
        let Some(built) = built else { return Ok(self) };
        let llama = Some(Llama::build(&built.folder, fetcher)?);
        Self { llama, ..self }.recorded(RuntimeKind::LlamaCpp, built.pin(), Some(built))
    }

    pub fn with_litert(self, pin: Option<&LitertPin>, fetcher: &Fetcher) -> Result<Self, Error> {
        let Some(pin) = pin else { return Ok(self) };
        let litert = Some(LitertLm::build(pin, fetcher)?);
        Ok(Self { litert, record: self.record.with_litert(pin, Compiler::find()?.version), ..self })
    }

    fn recorded(mut self, name: RuntimeKind, pin: RuntimePin, built: Option<&Built>) -> Result<Self, Error> {
        if !self.record.is_built() {
            let (build, compiler) = (built.map(Built::id), Compiler::find()?.version);
            self.record = RuntimeRecord { name, pin, build, compiler, ..self.record };
        }
        Ok(self)
    }

    fn executor(&self, backend: Target) -> Result<&dyn Executor, Failure> {
        let executor: Option<&dyn Executor> = match backend.runtime() {
            RuntimeKind::Executorch => self.executorch.as_ref().map(|it| it as _),
            RuntimeKind::LlamaCpp => self.llama.as_ref().map(|it| it as _),
            RuntimeKind::LitertLm => self.litert.as_ref().map(|it| it as _),
        };
        executor.ok_or_else(|| Failure::CannotStart(format!("there is no build of {}", backend.runtime().title())))
    }
}

impl Executor for Runtime {
    fn name(&self, backend: Target) -> String {
        self.executor(backend).map_or_else(|_| backend.runtime().title().to_owned(), |it| it.name(backend))
    }

    fn exact_name(&self, backend: Target) -> String {
        self.executor(backend).map_or_else(|_| self.name(backend), |it| it.exact_name(backend))
    }

    fn lacks(&self, backend: Target) -> Option<Lack> {
        self.executor(backend).map_or(Some(Lack::Backend), |it| it.lacks(backend))
    }

    fn open(&self, file: &Path, backend: Target, interface: &Interface, limits: &Limits) -> Result<Session, Failure> {
        self.executor(backend)?.open(file, backend, interface, limits)
    }

    fn open_as(&self, file: &Path, backend: Target, usage: &Usage, limits: &Limits) -> Result<Session, Failure> {
        self.executor(backend)?.open_as(file, backend, usage, limits)
    }
}
