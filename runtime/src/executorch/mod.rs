//! ExecuTorch as a runtime. Its runner is compiled once for each SDK or source build, compiler and version of its source.

mod sdk;

use std::collections::BTreeSet;
use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_formats::pte::read::Summary;
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::runtime::RuntimePin;
use modelcut_manifests::smoke::Limits;
use modelcut_manifests::{Digest, Target};

pub use self::sdk::Sdk;
use crate::compiler::Compiler;
use crate::driver::bounds;
use crate::source::Built;
use crate::wheel::host;
use crate::{Executor, Failure, Lack, Session, Usage};

const RUNNERS: Bucket = Bucket::new("runners", 1);
const SOURCE: &str = include_str!("../../runner/main.cpp");

/// The core, its thread pool, and the backend and kernels that register themselves with it.
const LIBRARIES: [&str; 5] = [
    "executorch",
    "executorch_threadpool",
    "executorch_backend_xnnpack",
    "executorch_kernels_optimized",
    "executorch_kernels_quantized",
];

const DEFINES: &str = "-DC10_USING_CUSTOM_GENERATED_MACROS";

/// The headers and the shared libraries of one ExecuTorch.
struct Kit {
    id: Digest,
    include: PathBuf,
    libraries: Vec<PathBuf>,
}

/// A runner that is ready to load `.pte` files.
#[derive(Clone, Debug)]
pub struct ExecuTorch {
    pub runner: PathBuf,
    /// Those that the runner links.
    pub libraries: Vec<PathBuf>,
    /// Further libraries that it opens before it loads a program.
    pub backends: Vec<PathBuf>,
    /// The targets that the SDK lacks, and that any of those libraries were seen to hold.
    pub add_ons: BTreeSet<Target>,
    pin: RuntimePin,
}

impl ExecuTorch {
    pub(crate) fn of_sdk(pin: &RuntimePin, fetcher: &Fetcher) -> Result<Self, Error> {
        let (platform, compiler) = (host()?, Compiler::find()?);
        let Sdk { root, sha256 } = Sdk::fetch(pin, platform, fetcher)?;
        let libraries = LIBRARIES.map(|name| root.join(format!("lib/lib{name}{DLL_SUFFIX}"))).into();
        let kit = Kit { id: sha256, include: root.join("include"), libraries };
        Self::with_kit(&kit, pin.without_sources(), compiler, fetcher)
    }

    /// Links every shared library in the build's `lib/`, in place of the SDK's.
    pub(crate) fn of_build(built: &Built, fetcher: &Fetcher) -> Result<Self, Error> {
        let kit = Kit { id: built.id(), include: built.folder.join("include"), libraries: built.libraries() };
        if kit.libraries.is_empty() || !kit.include.join("executorch").is_dir() {
            let hint = "have its `outputs` put the shared libraries in lib/, and the headers in include/executorch/";
            return Err(Error::new(built.receipt.label(), "is not laid out as the SDK is", hint));
        }
        Self::with_kit(&kit, built.pin(), Compiler::find()?, fetcher)
    }

    fn with_kit(kit: &Kit, pin: RuntimePin, compiler: Compiler, fetcher: &Fetcher) -> Result<Self, Error> {
        let inputs = (kit.id, compiler.identity(), DEFINES, LIBRARIES, SOURCE);
        let folder = fetcher.cache.entry(RUNNERS, Digest::of(format!("{inputs:?}")), fetcher.progress, |folder| {
            let _task = fetcher.progress.start("Compiling the runner", None, Unit::Steps);
            compile(&compiler, kit, folder)
        })?;
        let libraries = kit.files().map(|file| folder.join(file)).collect();
        Ok(Self { runner: folder.join("runner"), libraries, backends: Vec::new(), add_ons: BTreeSet::new(), pin })
    }

    pub fn load(&self, program: &Path, limits: &Limits) -> Result<Session, Failure> {
        let (runner, planned_bytes) =
            (Command::new(&self.runner), bounds::planned_bytes(Summary::read(program).ok().as_ref()));
        Session::start(runner, program, planned_bytes, limits, |command| command.args(&self.backends))
    }
}

impl Executor for ExecuTorch {
    fn name(&self, _: Target) -> String {
        format!("ExecuTorch {}", self.pin.version)
    }

    fn exact_name(&self, backend: Target) -> String {
        format!("{} ({:.12})", self.name(backend), self.pin.commit)
    }

    fn lacks(&self, backend: Target) -> Option<Lack> {
        (backend.is_add_on() && !self.add_ons.contains(&backend)).then_some(Lack::Backend)
    }

    fn open_as(&self, file: &Path, _: Target, _: &Usage, limits: &Limits) -> Result<Session, Failure> {
        self.load(file, limits)
    }
}

impl Kit {
    fn files(&self) -> impl Iterator<Item = &str> {
        self.libraries.iter().filter_map(|library| library.file_name()?.to_str())
    }
}

/// Leaves the runner in `folder` with its libraries beside it, so that the folder can move.
fn compile(compiler: &Compiler, kit: &Kit, folder: &Path) -> Result<(), Error> {
    for (library, file) in kit.libraries.iter().zip(kit.files()) {
        fs::copy(library, folder.join(file)).at(library)?;
    }
    let hint = "the runner needs a C++17 compiler, which CXX can name, and ExecuTorch with its Module, tensor and \
                thread pool extensions";
    let names = kit.files().filter_map(|file| file.strip_prefix("lib")?.strip_suffix(DLL_SUFFIX));
    compiler.build_runner(SOURCE, folder, hint, |command| {
        command.arg(DEFINES).arg("-isystem").arg(&kit.include);
        command.arg("-isystem").arg(kit.include.join("executorch/runtime/core/portable_type/c10"));
        command.args(names.map(|name| format!("-l{name}")));
    })
}
