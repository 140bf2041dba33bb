//! LiteRT-LM as a runtime: its makers' pinned library, and a runner that opens it. Nothing else in the wheel is run.

mod engine;

use std::env::consts::DLL_SUFFIX;
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_formats::litert::read::Summary;
use modelcut_io::Error;
use modelcut_io::progress::Unit;
use modelcut_manifests::runtime::LitertPin;
use modelcut_manifests::smoke::Limits;
use modelcut_manifests::{Digest, Target};

pub use self::engine::{Engine, Reply, Style};
use crate::compiler::Compiler;
use crate::driver::bounds::{SOFTWARE_SLOWDOWN, stretched};
use crate::gpu::NO_SOFTWARE;
use crate::wheel::{self, Distribution, host};
use crate::{Device, Executor, Failure, Session, Usage};

const WHEELS: Distribution = Distribution { name: LitertPin::DISTRIBUTION, glibc: "2_27" };
const LIBRARIES: Bucket = Bucket::new("litert-lm", 1);
const RUNNERS: Bucket = Bucket::new("litert-runners", 1);
const SOURCE: &str = include_str!("../../runner/litert.cpp");

/// A prompt is read in one call, however long. This many tokens of it get the usual time of a call.
const TOKENS_A_CALL: u64 = 512;

/// A runner that is ready to load `.litertlm` files.
#[derive(Clone, Debug)]
pub struct LitertLm {
    pub runner: PathBuf,
    library: PathBuf,
    name: String,
}

/// The library for this machine, out of a wheel whose digest has been checked.
pub fn library(pin: &LitertPin, fetcher: &Fetcher) -> Result<PathBuf, Error> {
    let (platform, file) = (host()?, format!("liblitert-lm{DLL_SUFFIX}"));
    let wheel = pin.sdk.get(&platform).ok_or_else(|| {
        let hint = format!("set `litert_lm.sdk.{platform}.sha256` in the manifest");
        Error::new(format!("{pin} for {platform}"), "no wheel is pinned", hint)
    })?;
    let entry = fetcher.cache.entry(LIBRARIES, wheel.sha256, fetcher.progress, |folder| {
        let wheel = WHEELS.obtain("litert_lm", wheel, &pin.version, platform, fetcher)?;
        wheel::unpack_file(&wheel, ("litert_lm", &file), folder)
    })?;
    Ok(entry.join(file))
}

impl LitertLm {
    pub fn build(pin: &LitertPin, fetcher: &Fetcher) -> Result<Self, Error> {
        let (compiler, library) = (Compiler::find()?, library(pin, fetcher)?);
        let key = Digest::of(format!("{:?}", (compiler.identity(), SOURCE)));
        let folder = fetcher.cache.entry(RUNNERS, key, fetcher.progress, |folder| {
            let _task = fetcher.progress.start("Compiling the LiteRT-LM runner", None, Unit::Steps);
            compiler.build_runner(SOURCE, folder, "the runner needs a C++17 compiler, which CXX can name", |_| {})
        })?;
        Ok(Self { runner: folder.join("runner"), library, name: pin.to_string() })
    }
}

impl Executor for LitertLm {
    fn name(&self, _: Target) -> String {
        self.name.clone()
    }

    fn open_as(&self, file: &Path, _: Target, usage: &Usage, limits: &Limits) -> Result<Session, Failure> {
        let summary = Summary::read(file).map_err(|error| Failure::Contract(error.to_string()))?;
        let (decoder, device) = (summary.decoder(), usage.device);
        let context = decoder.as_ref().and_then(|it| it.context()).unwrap_or(0);
        // It keeps one copy of the cache to read, and one to write.
        let cache_bytes = decoder.map_or(0, |it| it.cache_bytes().saturating_mul(2));
        let slowdown = if device == Device::AnyVulkan { SOFTWARE_SLOWDOWN } else { 1 };
        let bounds = stretched(limits, file, slowdown.max(context.div_ceil(TOKENS_A_CALL).min(u32::MAX.into())));
        let mut session = Session::start(Command::new(&self.runner), file, cache_bytes, &bounds, |command| {
            command.arg(&self.library).arg(if device == Device::Cpu { "cpu" } else { "gpu" }).arg(context.to_string());
            if device == Device::Vulkan { command.env(NO_SOFTWARE, "1") } else { command.env_remove(NO_SOFTWARE) }
        })?;
        // Only a device that was seen counts.
        if device != Device::Cpu && session.gpu()?.ok_or(Failure::NoDevice)?.software {
            session.allow_for_software_driver(limits);
        }
        Ok(session)
    }
}
