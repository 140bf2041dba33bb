//! The machine's C++ compiler, and what it does alike for every runner.

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_io::{AtPath, Error};

use crate::gpu::{self, PROBE, PROBE_SOURCE};

const WIRE_SOURCE: &str = include_str!("../runner/wire.h");

const FLAGS: [&str; 3] = ["-std=c++17", "-O2", "-pthread"];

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

pub struct Compiler {
    /// `CXX` may hold several words, as in `ccache g++`.
    words: Vec<String>,
    pub version: String,
}

impl Compiler {
    pub fn find() -> Result<Self, Error> {
        Self::named(&std::env::var("CXX").unwrap_or_default())
    }

    pub fn named(command: &str) -> Result<Self, Error> {
        let mut compiler =
            Self { words: command.split_whitespace().map(str::to_owned).collect(), version: String::new() };
        let banner = run(compiler.command().arg("--version"), INSTALL_COMPILER)?;
        compiler.version = banner.lines().next().unwrap_or_default().to_owned();
        Ok(compiler)
    }

    /// All that decides a runner, besides what [`Self::build_runner`] is given.
    pub fn identity(&self) -> String {
        let probe = (PROBE_FLAGS, PROBE_SOURCE, gpu::layer_manifest());
        format!("{:?}", (&self.words, &self.version, FLAGS, LINK_FLAGS, WIRE_SOURCE, probe))
    }

    /// Leaves `runner` in `folder`, with the GPU probe beside it. `add_runtime` names headers and libraries.
    pub fn build_runner(
        &self,
        source: &str,
        folder: &Path,
        hint: &str,
        add_runtime: impl FnOnce(&mut Command),
    ) -> Result<(), Error> {
        let write = |name: &str, text: &str| {
            let file = folder.join(name);
            fs::write(&file, text).at(&file).map(|()| file)
        };
        write("wire.h", WIRE_SOURCE)?;
        write(&format!("{PROBE}.json"), &gpu::layer_manifest())?;
        let (probe, library) = (write(&format!("{PROBE}.cpp"), PROBE_SOURCE)?, format!("lib{PROBE}{DLL_SUFFIX}"));
        run(
            self.command().args(FLAGS).args(PROBE_FLAGS).arg(probe).arg("-o").arg(folder.join(library)),
            INSTALL_COMPILER,
        )?;

        let mut command = self.command();
        command.args(FLAGS).arg(write("runner.cpp", source)?).arg("-o").arg(folder.join("runner"));
        command.arg("-L").arg(folder).args(LINK_FLAGS);
        add_runtime(&mut command);
        run(command.arg(format!("-l{PROBE}")), hint).map(drop)
    }

    /// Leaves a program that needs no runtime in `folder`.
    pub fn build_program(&self, name: &str, source: &str, folder: &Path) -> Result<(), Error> {
        let file = folder.join(format!("{name}.cpp"));
        fs::write(&file, source).at(&file)?;
        run(self.command().args(FLAGS).arg(file).arg("-o").arg(folder.join(name)), INSTALL_COMPILER).map(drop)
    }

    /// Where it finds one of the system's libraries.
    pub fn library(&self, name: &str) -> Option<PathBuf> {
        let path = run(self.command().arg(format!("-print-file-name={name}")), INSTALL_COMPILER).ok()?;
        Path::new(path.trim_end()).canonicalize().ok()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.words.first().map_or("c++", String::as_str));
        command.args(self.words.iter().skip(1));
        command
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
