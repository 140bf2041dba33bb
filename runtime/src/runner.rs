//! Compiles the runner against an SDK or a source build, once for each of those, compiler and version of its source.

use std::env::consts::{ARCH, DLL_SUFFIX, OS};
use std::fs;
use std::path::{Path, PathBuf};

use modelcut_artifacts::fetch::{Bucket, Fetcher};
use modelcut_artifacts::progress::Unit;
use modelcut_artifacts::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::{Platform, RuntimePin, RuntimeRecord};

use crate::Sdk;
use crate::compiler::Compiler;
use crate::llama::Llama;
use crate::source::Built;

const RUNNERS: Bucket = Bucket::new("runners", 1);
const SOURCE: &str = include_str!("../runner/main.cpp");

/// The core, its thread pool, and the backend and kernels that register themselves with it.
const LIBRARIES: [&str; 5] = [
    "executorch",
    "executorch_threadpool",
    "executorch_backend_xnnpack",
    "executorch_kernels_optimized",
    "executorch_kernels_quantized",
];

const DEFINES: &str = "-DC10_USING_CUSTOM_GENERATED_MACROS";

/// A runner that is ready to load programs.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub runner: PathBuf,
    /// The runtime's libraries, which the runner links.
    pub libraries: Vec<PathBuf>,
    /// Further libraries that the runner opens before it loads a program.
    pub backends: Vec<PathBuf>,
    pub record: RuntimeRecord,
    /// What runs GGUF files, if there is a build of llama.cpp.
    pub llama: Option<Llama>,
}

/// The headers and the shared libraries of one ExecuTorch.
struct Kit {
    id: Digest,
    include: PathBuf,
    libraries: Vec<PathBuf>,
}

impl Runtime {
    pub fn build(pin: &RuntimePin, fetcher: &Fetcher) -> Result<Self, Error> {
        let (platform, compiler) = (host()?, Compiler::find()?);
        let Sdk { root, sha256, .. } = Sdk::fetch(pin, platform, fetcher)?;
        let libraries = LIBRARIES.map(|name| root.join(format!("lib/lib{name}{DLL_SUFFIX}"))).into();
        let kit = Kit { id: sha256, include: root.join("include"), libraries };
        Self::with_kit(&kit, pin.without_sources(), None, compiler, fetcher)
    }

    /// Links every shared library in the build's `lib/`, in place of the SDK's.
    pub fn from_source(built: &Built, fetcher: &Fetcher) -> Result<Self, Error> {
        let kit = Kit { id: built.id(), include: built.include(), libraries: built.libraries() };
        if kit.libraries.is_empty() || !kit.include.join("executorch").is_dir() {
            let hint = "have its `outputs` put the shared libraries in lib/, and the headers in include/executorch/";
            return Err(Error::new(built.receipt.label(), "is not laid out as the SDK is", hint));
        }
        let pin = RuntimePin::of_source(built.receipt.source.pin());
        Self::with_kit(&kit, pin, Some(kit.id), Compiler::find()?, fetcher)
    }

    fn with_kit(
        kit: &Kit,
        pin: RuntimePin,
        build: Option<Digest>,
        compiler: Compiler,
        fetcher: &Fetcher,
    ) -> Result<Self, Error> {
        let inputs = (kit.id, compiler.identity(), DEFINES, LIBRARIES, SOURCE);
        let folder = fetcher.cache.entry(RUNNERS, Digest::of(format!("{inputs:?}")), fetcher.progress, |folder| {
            let _task = fetcher.progress.start("Compiling the runner", None, Unit::Steps);
            compile(&compiler, kit, folder)
        })?;
        let (platform, compiler) = (host()?, compiler.version);
        Ok(Self {
            runner: folder.join("runner"),
            libraries: kit.files().map(|file| folder.join(file)).collect(),
            backends: Vec::new(),
            llama: None,
            record: RuntimeRecord { pin, build, platform, compiler, backend_libraries: Vec::new() },
        })
    }
}

impl Kit {
    fn files(&self) -> impl Iterator<Item = &str> {
        self.libraries.iter().filter_map(|library| library.file_name()?.to_str())
    }
}

fn host() -> Result<Platform, Error> {
    Platform::host().ok_or_else(|| {
        let hint = "run this step on Linux (x86-64 or arm64) or on macOS (arm64)";
        Error::new(format!("{OS} on {ARCH}"), "ExecuTorch has no SDK for this platform", hint)
    })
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
