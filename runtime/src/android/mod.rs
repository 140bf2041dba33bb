//! The ExecuTorch that an Android app ships, hosted on this machine: its own libraries, unmodified, in a sandbox.

mod entry_points;
mod libraries;
mod machine;
mod probe;
mod sandbox;

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_formats::pte::read::Summary;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::smoke::Limits;
use modelcut_manifests::{Digest, Target};

use self::libraries::Libraries;
use self::machine::Machine;
pub use self::machine::Processor;
use crate::driver::bounds;
use crate::{App, AppTokenizer, Executor, Failure, Lack, Session, Usage};

const PROBES: Bucket = Bucket::new("probes", 1);
const HOMES: Bucket = Bucket::new("shaders", 1);
const PROBE: &str = "probe.pte";

/// How many times longer than usual an emulated runner may take.
const EMULATION_SLOWDOWN: u64 = 60;

/// One ABI's libraries, taken out of their package.
pub struct Unpacked {
    /// What results call them.
    pub name: String,
    pub processor: Processor,
    pub folder: PathBuf,
    /// The files of the core, and then of the backends.
    pub runtime: Vec<String>,
    pub backends: Vec<Target>,
}

#[derive(Debug)]
pub struct Hosted {
    name: String,
    app: App,
    machine: Machine,
    libraries: Libraries,
    value_bytes: usize,
    backends: Vec<Target>,
    probe: PathBuf,
    /// The one folder that its code can write in, and no other package's can.
    home: PathBuf,
    has_gpu: OnceLock<bool>,
}

impl Hosted {
    /// Runs the package's code. The inner error is why it cannot be hosted here.
    pub fn start(unpacked: Unpacked, fetcher: &Fetcher) -> Result<Result<Self, String>, Error> {
        let Unpacked { name, processor, folder, runtime, backends } = unpacked;
        let libraries = match Libraries::read(&folder, &runtime) {
            Ok(libraries) => libraries,
            Err(reason) => return Ok(Err(reason)),
        };
        let machine = match processor.machine(fetcher)? {
            Ok(machine) => machine,
            Err(reason) => return Ok(Err(reason)),
        };
        let write = |folder: &Path| probe::write(&folder.join(PROBE)).at(folder);
        let probe = fetcher.cache.entry(PROBES, Digest::of(include_str!("probe.rs")), fetcher.progress, write)?;
        let hosted = Self {
            name,
            // From 0.10 on, each backend is a library of its own.
            app: if runtime.len() > 1 { App::V0_10 } else { App::V0_9 },
            machine,
            libraries,
            value_bytes: 0,
            backends,
            probe: probe.join(PROBE),
            home: fetcher.cache.lend(HOMES, Digest::of(folder.as_os_str().as_encoded_bytes())),
            has_gpu: OnceLock::new(),
        };
        Ok(hosted.with_layout())
    }

    /// The emulator, with the core that it imitates.
    pub fn emulator(&self) -> Option<String> {
        let emulator = self.machine.emulator.as_ref()?;
        Some(format!("{} ({})", emulator.program.file_name()?.display(), emulator.core))
    }

    pub fn has_tokenizer(&self) -> bool {
        self.libraries.tokenizer_entries.is_some()
    }

    fn with_layout(mut self) -> Result<Self, String> {
        let mut failures = Vec::new();
        for value_bytes in probe::VALUE_BYTES {
            self.value_bytes = value_bytes;
            match self.load(&self.probe, &Limits::default()).and_then(probe::run) {
                Ok(()) => return Ok(self),
                Err(Failure::BadLibrary { stderr }) => return Err(stderr.trim().to_owned()),
                Err(failure) => failures.push(failure),
            }
        }
        Err(format!("its layout is unknown: on a program that does nothing, {}", failures.swap_remove(0)))
    }

    fn load(&self, program: &Path, limits: &Limits) -> Result<Session, Failure> {
        let summary = Summary::read(program).ok();
        let methods = summary.iter().flat_map(|summary| &summary.methods).map(|it| format!("method={}", it.name));
        let layout = [format!("value_bytes={}", self.value_bytes)];
        let settings = Vec::from_iter(self.libraries.program_entries.iter().cloned().chain(layout).chain(methods));
        self.start_task("program", program, &settings, bounds::planned_bytes(summary.as_ref()), limits)
    }

    fn start_task(
        &self,
        task: &str,
        file: &Path,
        settings: &[String],
        planned_bytes: u64,
        limits: &Limits,
    ) -> Result<Session, Failure> {
        let file = path::absolute(file).map_err(|error| Failure::CannotStart(error.to_string()))?;
        let slowdown = self.machine.emulator.as_ref().map(|_| EMULATION_SLOWDOWN);
        let limits = slowdown.map_or(*limits, |factor| bounds::stretched(limits, &file, factor));
        let libraries = self.libraries.files.iter();
        let runner = sandbox::command(&self.machine, &self.home, libraries.clone().chain([&file]));
        let library = |path: &PathBuf| OsString::from_iter(["library=".as_ref(), path.as_os_str()]);
        Session::start(runner, &file, planned_bytes, &limits, |command| {
            command.arg(format!("task={task}")).args(settings).args(libraries.map(library))
        })
    }
}

impl Executor for Hosted {
    fn name(&self, _: Target) -> String {
        self.name.clone()
    }

    fn lacks(&self, backend: Target) -> Option<Lack> {
        let has_gpu = || self.start_task("gpu", &self.probe, &[], 0, &Limits::default()).is_ok();
        match backend {
            _ if !self.backends.contains(&backend) => Some(Lack::Backend),
            _ if !backend.needs_gpu() => None,
            _ if self.machine.emulator.is_some() => Some(Lack::EmulatedGpu),
            _ if !self.has_gpu.get_or_init(has_gpu) => Some(Lack::Driver),
            _ => None,
        }
    }

    fn open_as(&self, file: &Path, _: Target, _: &Usage, limits: &Limits) -> Result<Session, Failure> {
        self.load(file, limits)
    }

    fn app(&self) -> Option<App> {
        Some(self.app)
    }

    fn tokenizer(&self, file: &Path, limits: &Limits) -> Result<AppTokenizer, Failure> {
        match &self.libraries.tokenizer_entries {
            Some(entries) => Ok(AppTokenizer::shipped(self.start_task("tokenizer", file, entries, 0, limits)?)),
            // Up to 0.6, the app links the Rust library.
            None => AppTokenizer::in_rust(file),
        }
    }
}
