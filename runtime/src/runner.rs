//! Compiles the runner against an SDK, once for each SDK, compiler and version of its source.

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
    /// The SDK's libraries that the runner links.
    pub libraries: Vec<PathBuf>,
    /// Further libraries that the runner opens before it loads a program.
    pub backends: Vec<PathBuf>,
    pub record: RuntimeRecord,
    /// What runs GGUF files, if there is a build of llama.cpp.
    pub llama: Option<Llama>,
}

impl Runtime {
    pub fn build(pin: &RuntimePin, fetcher: &Fetcher) -> Result<Self, Error> {
        let platform = Platform::host().ok_or_else(|| {
            let hint = "run this step on Linux (x86-64 or arm64) or on macOS (arm64)";
            Error::new(format!("{OS} on {ARCH}"), "ExecuTorch has no SDK for this platform", hint)
        })?;
        let compiler = Compiler::find()?;
        let sdk = Sdk::fetch(pin, platform, fetcher)?;

        let inputs = (sdk.sha256, compiler.identity(), DEFINES, LIBRARIES, SOURCE);
        let folder = fetcher.cache.entry(RUNNERS, Digest::of(format!("{inputs:?}")), fetcher.progress, |folder| {
            let _task = fetcher.progress.start("Compiling the runner", None, Unit::Steps);
            compile(&compiler, &sdk, folder)
        })?;
        Ok(Self {
            runner: folder.join("runner"),
            libraries: library_files().map(|file| folder.join(file)).collect(),
            backends: Vec::new(),
            llama: None,
            record: RuntimeRecord {
                pin: pin.without_sources(),
                platform,
                compiler: compiler.version,
                backend_libraries: Vec::new(),
            },
        })
    }
}

fn library_files() -> impl Iterator<Item = String> {
    LIBRARIES.iter().map(|name| format!("lib{name}{DLL_SUFFIX}"))
}

/// Leaves the runner in `folder` with its libraries beside it, so that the folder can move.
fn compile(compiler: &Compiler, sdk: &Sdk, folder: &Path) -> Result<(), Error> {
    for file in library_files() {
        let library = sdk.root.join("lib").join(&file);
        fs::copy(&library, folder.join(file)).at(&library)?;
    }
    let hint = "the runner needs a C++17 compiler and the SDK of ExecuTorch 1.6 or later; CXX names the compiler";
    let include = sdk.root.join("include");
    compiler.build_runner(SOURCE, folder, hint, |command| {
        command.arg(DEFINES).arg("-isystem").arg(&include);
        command.arg("-isystem").arg(include.join("executorch/runtime/core/portable_type/c10"));
        command.args(LIBRARIES.map(|name| format!("-l{name}")));
    })
}
