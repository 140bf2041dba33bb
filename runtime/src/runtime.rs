//! The runners of one release, and which of them gets a file.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

use modelcut_artifacts::Error;
use modelcut_artifacts::fetch::Fetcher;
use modelcut_artifacts::pte::read::Summary;
use modelcut_manifests::Backend;
use modelcut_manifests::export::Interface;
use modelcut_manifests::recipe::Role;
use modelcut_manifests::runtime::{Platform, RuntimePin, RuntimeRecord};
use modelcut_manifests::smoke::Limits;

use crate::compiler::Compiler;
use crate::driver::threads;
use crate::llama::{Device, Llama, Usage};
use crate::source::Built;
use crate::{Failure, Session};

#[derive(Clone, Debug)]
pub struct Runtime {
    /// What runs `.pte` files, if there is an ExecuTorch.
    pub runner: Option<PathBuf>,
    /// ExecuTorch's libraries, which that runner links.
    pub libraries: Vec<PathBuf>,
    /// Further libraries that it opens before it loads a program.
    pub backends: Vec<PathBuf>,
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
                name: Role::LlamaCpp,
                pin: RuntimePin::of_source(built.receipt.source.pin()),
                build: Some(built.id()),
                platform,
                compiler: Compiler::find()?.version,
                backend_libraries: Vec::new(),
            },
        };
        Self { runner: None, libraries: Vec::new(), backends: Vec::new(), llama: None, record }
            .with_llama(built, fetcher)
    }

    pub fn with_llama(self, built: Option<&Built>, fetcher: &Fetcher) -> Result<Self, Error> {
        Ok(Self { llama: built.map(|built| Llama::build(&built.folder, fetcher)).transpose()?, ..self })
    }

    /// Loads a `.pte` file.
    pub fn load(&self, program: &Path, limits: &Limits) -> Result<Session, Failure> {
        let runner = self.runner.as_ref().ok_or_else(|| lacking(Role::Executorch))?;
        let methods = Summary::read(program).map(|summary| summary.methods).unwrap_or_default();
        let planned_bytes = methods.iter().fold(0u64, |sum, method| sum.saturating_add(method.planned_bytes));
        Session::start(runner, program, planned_bytes, limits, |command| {
            command.args(&self.backends);
        })
    }

    /// Loads a variant in the runtime of its backend. A GGUF file runs on the CPU.
    pub fn open(
        &self,
        file: &Path,
        backend: Backend,
        interface: &Interface,
        limits: &Limits,
    ) -> Result<Session, Failure> {
        if Role::of(backend) == Role::Executorch {
            return self.load(file, limits);
        }
        let llama = self.llama.as_ref().ok_or_else(|| lacking(Role::LlamaCpp))?;
        // ggml's threads spin until all have finished each operation, so one that has no core stalls the rest.
        let limits = Limits { threads: limits.threads.or_else(|| Some(threads::on_free_cores())), ..*limits };
        llama.load(file, &Usage::of(interface), Device::Cpu, &limits)
    }
}

fn lacking(runtime: Role) -> Failure {
    Failure::CannotStart(format!("there is no build of {}", runtime.title()))
}

pub(crate) fn host() -> Result<Platform, Error> {
    Platform::host().ok_or_else(|| {
        let hint = "run this step on Linux (x86-64 or arm64) or on macOS (arm64)";
        Error::new(format!("{OS} on {ARCH}"), "modelcut has no runner for this platform", hint)
    })
}
