//! ExecuTorch as a runtime. Its runner is compiled once for each SDK or source build, compiler and version of its source.

mod sdk;

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::runtime::{RuntimePin, RuntimeRecord};
use modelcut_manifests::{Digest, RuntimeKind};

pub use self::sdk::Sdk;
use crate::Runtime;
use crate::compiler::Compiler;
use crate::runtime::host;
use crate::source::Built;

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

impl Runtime {
    pub fn build(pin: &RuntimePin, fetcher: &Fetcher) -> Result<Self, Error> {
        let (platform, compiler) = (host()?, Compiler::find()?);
        let Sdk { root, sha256 } = Sdk::fetch(pin, platform, fetcher)?;
        let libraries = LIBRARIES.map(|name| root.join(format!("lib/lib{name}{DLL_SUFFIX}"))).into();
        let kit = Kit { id: sha256, include: root.join("include"), libraries };
        Self::with_kit(&kit, pin.without_sources(), None, compiler, fetcher)
    }

    /// Links every shared library in the build's `lib/`, in place of the SDK's.
    pub fn from_source(built: &Built, fetcher: &Fetcher) -> Result<Self, Error> {
        let kit = Kit { id: built.id(), include: built.folder.join("include"), libraries: built.libraries() };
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
        let (name, platform, compiler) = (RuntimeKind::Executorch, host()?, compiler.version);
        let record = RuntimeRecord { name, pin, build, platform, compiler, backend_libraries: Vec::new() };
        let libraries = kit.files().map(|file| folder.join(file)).collect();
        Ok(Self { runner: Some(folder.join("runner")), libraries, ..Self::without_runners(record) })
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
