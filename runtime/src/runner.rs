//! Compiles the runner against an SDK, once for each SDK, compiler and version of its source.

use std::env::consts::{ARCH, DLL_SUFFIX, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_artifacts::fetch::{Bucket, Fetcher};
use modelcut_artifacts::progress::Unit;
use modelcut_artifacts::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::{Platform, RuntimePin, RuntimeRecord};

use crate::Sdk;
use crate::gpu::{self, PROBE, PROBE_SOURCE};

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

const FLAGS: [&str; 4] = ["-std=c++17", "-O2", "-pthread", "-DC10_USING_CUSTOM_GENERATED_MACROS"];

/// Linux keeps libraries that nothing calls, and looks beside the runner before `LD_LIBRARY_PATH`, so that the
/// libraries that were audited are the ones that run.
const LINK_FLAGS: &[&str] = if cfg!(target_os = "macos") {
    &["-Wl,-rpath,@loader_path"]
} else {
    &["-Wl,--no-as-needed", "-Wl,--disable-new-dtags", "-Wl,-rpath,$ORIGIN", "-ldl"]
};

/// The runner links the probe too, and so shares one copy of it with the Vulkan loader.
const PROBE_FLAGS: &[&str] = if cfg!(target_os = "macos") {
    &["-shared", "-Wl,-install_name,@rpath/libgpu_probe.dylib"]
} else {
    &["-shared", "-fPIC"]
};

const INSTALL_COMPILER: &str = if cfg!(target_os = "macos") {
    "install a C++ compiler with `xcode-select --install`, or name one in CXX"
} else {
    "install a C++17 compiler (`apt install g++` or `dnf install gcc-c++`), or name one in CXX"
};

/// A runner that is ready to load programs.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub runner: PathBuf,
    /// The SDK's libraries that the runner links.
    pub libraries: Vec<PathBuf>,
    /// Further libraries that the runner opens before it loads a program.
    pub backends: Vec<PathBuf>,
    pub record: RuntimeRecord,
}

impl Runtime {
    pub fn build(pin: &RuntimePin, fetcher: &Fetcher) -> Result<Self, Error> {
        let platform = Platform::host().ok_or_else(|| {
            let hint = "run this step on Linux (x86-64 or arm64) or on macOS (arm64)";
            Error::new(format!("{OS} on {ARCH}"), "ExecuTorch has no SDK for this platform", hint)
        })?;
        let compiler = Compiler::find()?;
        let sdk = Sdk::fetch(pin, platform, fetcher)?;

        let probe = (PROBE_FLAGS, PROBE_SOURCE, gpu::layer_manifest());
        let inputs = (sdk.sha256, &compiler.words, &compiler.version, FLAGS, LINK_FLAGS, LIBRARIES, SOURCE, probe);
        let folder = fetcher.cache.entry(RUNNERS, Digest::of(format!("{inputs:?}")), fetcher.progress, |folder| {
            let _task = fetcher.progress.start("Compiling the runner", None, Unit::Steps);
            compiler.build(&sdk, folder)
        })?;
        Ok(Self {
            runner: folder.join("runner"),
            libraries: library_files().map(|file| folder.join(file)).collect(),
            backends: Vec::new(),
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

struct Compiler {
    /// `CXX` may hold several words, as in `ccache g++`.
    words: Vec<String>,
    version: String,
}

impl Compiler {
    fn find() -> Result<Self, Error> {
        let named = std::env::var("CXX").unwrap_or_default();
        let mut compiler =
            Self { words: named.split_whitespace().map(str::to_owned).collect(), version: String::new() };
        let banner = run(compiler.command().arg("--version"), INSTALL_COMPILER)?;
        compiler.version = banner.lines().next().unwrap_or_default().to_owned();
        Ok(compiler)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.words.first().map_or("c++", String::as_str));
        command.args(self.words.iter().skip(1));
        command
    }

    /// Leaves the runner in `folder` with its libraries beside it, so that the folder can move.
    fn build(&self, sdk: &Sdk, folder: &Path) -> Result<(), Error> {
        for file in library_files() {
            let library = sdk.root.join("lib").join(&file);
            fs::copy(&library, folder.join(file)).at(&library)?;
        }
        self.build_probe(folder)?;
        let source = folder.join("runner.cpp");
        fs::write(&source, SOURCE).at(&source)?;

        let include = sdk.root.join("include");
        let mut command = self.command();
        command
            .args(FLAGS)
            .arg("-isystem")
            .arg(&include)
            .arg("-isystem")
            .arg(include.join("executorch/runtime/core/portable_type/c10"));
        command.arg(&source).arg("-o").arg(folder.join("runner")).arg("-L").arg(folder);
        command.args(LINK_FLAGS).args(LIBRARIES.map(|name| format!("-l{name}"))).arg(format!("-l{PROBE}"));
        run(
            &mut command,
            "the runner needs a C++17 compiler and the SDK of ExecuTorch 1.6 or later; CXX names the compiler",
        )?;
        Ok(())
    }

    fn build_probe(&self, folder: &Path) -> Result<(), Error> {
        let (source, manifest) = (folder.join(format!("{PROBE}.cpp")), folder.join(format!("{PROBE}.json")));
        fs::write(&source, PROBE_SOURCE).at(&source)?;
        fs::write(&manifest, gpu::layer_manifest()).at(&manifest)?;
        let library = folder.join(format!("lib{PROBE}{DLL_SUFFIX}"));
        run(self.command().args(FLAGS).args(PROBE_FLAGS).arg(source).arg("-o").arg(library), INSTALL_COMPILER).map(drop)
    }
}

/// Runs the compiler and returns what it printed.
fn run(command: &mut Command, hint: &str) -> Result<String, Error> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| Error::new(&program, format!("cannot run it: {error}"), hint))?;
    if !output.status.success() {
        let complaints = String::from_utf8_lossy(&output.stderr);
        let first: Vec<&str> = complaints.lines().take(20).collect();
        return Err(Error::new(program, format!("{}\n{}", output.status, first.join("\n")).trim_end(), hint));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
