//! How this machine runs the code of one of Android's processors: itself, or under qemu.

use std::env::{self, consts};
use std::fs;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;

use crate::compiler::Compiler;

const RUNNERS: Bucket = Bucket::new("runners", 1);

const SOURCE: &str = include_str!("../../runner/android/main.cpp");
const HEADERS: [(&str, &str); 2] = [
    ("bionic.h", include_str!("../../runner/android/bionic.h")),
    ("linker.h", include_str!("../../runner/android/linker.h")),
];
const CONFINE_SOURCE: &str = include_str!("../../runner/android/confine.cpp");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Processor {
    pub abi: &'static str,
    /// As compilers and qemu call it.
    name: &'static str,
    /// A common core to emulate. qemu's own choice for arm64 has matrix instructions that its version 7.2 gets wrong.
    core: &'static str,
}

const PROCESSORS: [Processor; 2] = [
    Processor { abi: "android-x86_64", name: "x86_64", core: "max" },
    Processor { abi: "android-arm64-v8a", name: "aarch64", core: "cortex-a76" },
];

/// The runner for one processor, and what starts it.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Holds `runner`, and `confine`, which is for this machine's own processor.
    pub folder: PathBuf,
    pub emulator: Option<Emulator>,
}

#[derive(Clone, Debug)]
pub struct Emulator {
    pub program: PathBuf,
    pub core: &'static str,
    /// Holds the C library that the runner was linked with.
    pub sysroot: PathBuf,
}

impl Processor {
    pub fn of(abi: &str) -> Result<Self, String> {
        let processor = PROCESSORS.into_iter().find(|processor| processor.abi == abi);
        match processor.ok_or("only 64-bit Android libraries can be hosted")? {
            processor if cfg!(target_os = "linux") => Ok(processor),
            _ => Err("Android's libraries can be hosted only on Linux".to_owned()),
        }
    }

    pub fn is_native(self) -> bool {
        self.name == consts::ARCH
    }

    /// The inner error is why this machine has no way to run its code.
    pub fn machine(self, fetcher: &Fetcher) -> Result<Result<Machine, String>, Error> {
        let native = Compiler::find()?;
        let (cross, emulator) = match (!self.is_native()).then(|| self.emulation()) {
            None => (None, None),
            Some(Some((compiler, emulator))) => (Some(compiler), Some(emulator)),
            Some(None) => {
                let packages = format!("qemu-user g++-{}-linux-gnu", self.name.replace('_', "-"));
                return Ok(Err(format!("it takes an emulator and a cross compiler: apt install {packages}")));
            }
        };
        let compiler = cross.as_ref().unwrap_or(&native);
        let key =
            Digest::of(format!("{:?}", (native.identity(), compiler.identity(), SOURCE, HEADERS, CONFINE_SOURCE)));
        let folder = fetcher.cache.entry(RUNNERS, key, fetcher.progress, |folder| {
            let _task = fetcher.progress.start(&format!("Compiling the runner for {}", self.abi), None, Unit::Steps);
            HEADERS.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text).at(folder))?;
            native.build_program("confine", CONFINE_SOURCE, folder)?;
            compiler.build_runner(SOURCE, folder, "the runner needs a C++17 compiler and glibc's headers", |_| {})
        })?;
        Ok(Ok(Machine { folder, emulator }))
    }

    fn emulation(self) -> Option<(Compiler, Emulator)> {
        let program = ["", "-static"].iter().find_map(|kind| on_path(&format!("qemu-{}{kind}", self.name)))?;
        let compiler = Compiler::named(&format!("{}-linux-gnu-g++", self.name)).ok()?;
        let sysroot = compiler.library("libc.so.6")?.ancestors().nth(2).map(Path::to_owned)?;
        Some((compiler, Emulator { program, core: self.core, sysroot }))
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).find_map(|folder| folder.join(program).canonicalize().ok())
}
