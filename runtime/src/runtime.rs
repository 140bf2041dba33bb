//! The runners of one release, and which of them gets a file.

use std::collections::BTreeSet;
use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_fetch::Fetcher;
use modelcut_formats::pte::read::Summary;
use modelcut_io::Error;
use modelcut_manifests::export::Interface;
use modelcut_manifests::runtime::{Platform, RuntimePin, RuntimeRecord};
use modelcut_manifests::smoke::Limits;
use modelcut_manifests::{RuntimeKind, Target};

use crate::compiler::Compiler;
use crate::driver::{bounds, threads};
use crate::llama::{Device, Llama, Usage};
use crate::source::Built;
use crate::{Executor, Failure, Lack, Session};

#[derive(Clone, Debug)]
pub struct Runtime {
    /// What runs `.pte` files, if there is an ExecuTorch.
    pub runner: Option<PathBuf>,
    /// ExecuTorch's libraries, which that runner links.
    pub libraries: Vec<PathBuf>,
    /// Further libraries that it opens before it loads a program.
    pub backends: Vec<PathBuf>,
    /// The targets that the SDK lacks, and that those libraries were seen to hold.
    pub add_ons: BTreeSet<Target>,
    /// What runs GGUF files, if there is a build of llama.cpp.
    pub llama: Option<Llama>,
    pub record: RuntimeRecord,
}

impl Runtime {
    /// For GGUF files alone, which need no SDK. Without a build of llama.cpp, it runs nothing.
    pub fn of_llama(built: Option<&Built>, fetcher: &Fetcher) -> Result<Self, Error> {
        let platform = host()?;
        let record = match built {
            None => RuntimeRecord::not_built(platform),
            Some(built) => RuntimeRecord {
                name: RuntimeKind::LlamaCpp,
                pin: RuntimePin::of_source(built.receipt.source.pin()),
                build: Some(built.id()),
                platform,
                compiler: Compiler::find()?.version,
                backend_libraries: Vec::new(),
            },
        };
        Self::without_runners(record).with_llama(built, fetcher)
    }

    pub(crate) fn without_runners(record: RuntimeRecord) -> Self {
        Self { runner: None, libraries: vec![], backends: vec![], add_ons: BTreeSet::new(), llama: None, record }
    }

    pub fn with_llama(self, built: Option<&Built>, fetcher: &Fetcher) -> Result<Self, Error> {
        Ok(Self { llama: built.map(|built| Llama::build(&built.folder, fetcher)).transpose()?, ..self })
    }

    /// Loads a `.pte` file.
    pub fn load(&self, program: &Path, limits: &Limits) -> Result<Session, Failure> {
        let runner = self.runner.as_ref().ok_or_else(|| lacking(RuntimeKind::Executorch))?;
        let planned_bytes = bounds::planned_bytes(Summary::read(program).ok().as_ref());
        Session::start(Command::new(runner), program, planned_bytes, limits, |command| command.args(&self.backends))
    }
}

impl Executor for Runtime {
    fn name(&self, backend: Target) -> String {
        match backend.runtime() {
            RuntimeKind::Executorch => format!("ExecuTorch {}", self.record.pin.version),
            kind => kind.title().to_owned(),
        }
    }

    fn lacks(&self, backend: Target) -> Option<Lack> {
        let has_it = match backend.runtime() {
            _ if backend.is_add_on() => self.add_ons.contains(&backend),
            RuntimeKind::Executorch => self.runner.is_some(),
            RuntimeKind::LlamaCpp => self.llama.is_some(),
            RuntimeKind::LitertLm => false,
        };
        (!has_it).then_some(Lack::Backend)
    }

    fn llama(&self) -> Option<&Llama> {
        self.llama.as_ref()
    }

    /// A GGUF file runs on the CPU.
    fn open(&self, file: &Path, backend: Target, interface: &Interface, limits: &Limits) -> Result<Session, Failure> {
        let llama = match backend.runtime() {
            RuntimeKind::Executorch => return self.load(file, limits),
            RuntimeKind::LlamaCpp => self.llama.as_ref().ok_or_else(|| lacking(RuntimeKind::LlamaCpp))?,
            RuntimeKind::LitertLm => return Err(lacking(RuntimeKind::LitertLm)),
        };
        // ggml's threads spin until all have finished each operation, so one that has no core stalls the rest.
        let limits = Limits { threads: limits.threads.or_else(|| Some(threads::on_free_cores())), ..*limits };
        llama.load(file, &Usage::of(interface), Device::Cpu, &limits)
    }
}

fn lacking(runtime: RuntimeKind) -> Failure {
    Failure::CannotStart(format!("there is no build of {}", runtime.title()))
}

pub(crate) fn host() -> Result<Platform, Error> {
    Platform::host().ok_or_else(|| {
        let hint = "run this step on Linux (x86-64 or arm64) or on macOS (arm64)";
        Error::new(format!("{OS} on {ARCH}"), "modelcut has no runner for this platform", hint)
    })
}
