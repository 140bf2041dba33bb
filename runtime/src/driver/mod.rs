//! Runs one program in a child process, so that its crash or hang is a result and not our own end.

mod memory;
mod process;
mod wire;

use std::num::NonZeroU32;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use modelcut_artifacts::pte::read::Summary;
use modelcut_manifests::Backend;
use modelcut_manifests::export::Interface;
use modelcut_manifests::smoke::{GpuDevice, Limits};

use self::process::{Bounds, Process};
use crate::llama::{Device, Usage};
use crate::{Runtime, gpu};

/// Why a program gave no answer. The caller knows the file and the input, and names them.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// This one says nothing about the program.
    #[error("cannot start the runner: {0}")]
    CannotStart(String),
    /// Nor does this one.
    #[error("the runner cannot open a backend library{stderr}")]
    BadLibrary { stderr: String },
    /// Nor this one.
    #[error("the runtime has no Vulkan backend, or finds no device for it")]
    NoDevice,
    #[error("the runner crashed ({status}){stderr}")]
    Crashed { status: String, stderr: String },
    #[error("the runtime refused it{stderr}")]
    Refused { stderr: String },
    #[error("the runner was stopped at the deadline of {seconds} s (`{setting}`){stderr}")]
    Hung { seconds: u64, setting: &'static str, stderr: String },
    #[error("the runner was stopped at {used_mb} MB of memory, over the cap of {cap_mb} MB (`memory_mb`)")]
    OverMemory { used_mb: u64, cap_mb: u64 },
    /// The program, or the call, breaks the contract of its task.
    #[error("{0}")]
    Contract(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    F32 {
        shape: Vec<usize>,
        data: Vec<f32>,
    },
    I64 {
        shape: Vec<usize>,
        data: Vec<i64>,
    },
    /// Of any of ExecuTorch's `ScalarType`s. Only files that were exported elsewhere have such inputs and outputs.
    Other {
        scalar_type: i64,
        shape: Vec<usize>,
        bytes: Vec<u8>,
    },
}

impl Tensor {
    /// An `i64[1, n]` tensor, as token ids and masks are passed.
    pub fn row(values: impl IntoIterator<Item = u32>) -> Self {
        let data: Vec<i64> = values.into_iter().map(i64::from).collect();
        Self::I64 { shape: vec![1, data.len()], data }
    }

    /// An `i64[1]` tensor, as a decoder takes its position.
    pub fn position(position: usize) -> Self {
        Self::I64 { shape: vec![1], data: vec![position as i64] }
    }
}

/// One result of a method. A boolean arrives as an integer.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Tensor(Tensor),
    Int(i64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output<T = Vec<Value>> {
    pub values: T,
    /// As measured inside the runner, without the transfer.
    pub elapsed: Duration,
}

impl Output {
    /// The only result, which must be an `f32[1, n]` tensor.
    pub fn into_row(self) -> Result<Output<Vec<f32>>, Failure> {
        Ok(self.into_floats(2)?.1)
    }

    /// The shape and values of the only result, which must be an f32 tensor of this rank with a batch of one.
    pub fn into_floats(self, rank: usize) -> Result<(Vec<usize>, Output<Vec<f32>>), Failure> {
        match <[Value; 1]>::try_from(self.values) {
            Ok([Value::Tensor(Tensor::F32 { shape, data })]) if shape.len() == rank && shape.starts_with(&[1]) => {
                Ok((shape, Output { values: data, elapsed: self.elapsed }))
            }
            _ => {
                let sizes = ", n".repeat(rank.saturating_sub(1));
                Err(Failure::Contract(format!("the result is not one f32[1{sizes}] tensor")))
            }
        }
    }
}

impl Output<Vec<f32>> {
    pub(crate) fn finite(self, what: &str) -> Result<Self, Failure> {
        match self.values.iter().all(|value| value.is_finite()) {
            true => Ok(self),
            false => Err(Failure::Contract(format!("there is a NaN or an infinity in {what}"))),
        }
    }
}

/// A loaded program. Dropping it, or any failure of a call, ends its process.
pub struct Session {
    process: Process,
    methods: Vec<Value>,
    pub load_time: Duration,
    pub threads: usize,
}

impl Runtime {
    pub fn load(&self, program: &Path, limits: &Limits) -> Result<Session, Failure> {
        let methods = Summary::read(program).map(|summary| summary.methods).unwrap_or_default();
        let planned_bytes = methods.iter().fold(0u64, |sum, method| sum.saturating_add(method.planned_bytes));
        Session::start(&self.runner, program, planned_bytes, limits, |command| {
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
        match (backend, &self.llama) {
            (Backend::Gguf, Some(llama)) => llama.load(file, &Usage::of(interface), Device::Cpu, limits),
            (Backend::Gguf, None) => Err(Failure::CannotStart("there is no build of llama.cpp".to_owned())),
            _ => self.load(file, limits),
        }
    }
}

/// Fills in the limits that are unset, with room for a slow and busy machine.
fn bounds(limits: &Limits, program: &Path, planned_bytes: u64) -> Bounds {
    let file_mb = program.metadata().map_or(0, |file| file.len() / memory::MB);
    let or = |limit: Option<NonZeroU32>, default: u64| limit.map_or(default, |limit| limit.get().into());
    Bounds {
        total: Duration::from_secs(or(limits.deadline_seconds, 600 + file_mb)),
        call: Duration::from_secs(or(limits.call_seconds, 60 + file_mb / 20)),
        first_token: limits.first_token_seconds.map_or(Duration::MAX, |limit| Duration::from_secs(limit.get().into())),
        memory_mb: or(limits.memory_mb, 2000 + 3 * file_mb + (planned_bytes / memory::MB).min(u32::MAX.into())),
    }
}

impl Session {
    /// Starts `runner PROGRAM THREADS`, with whatever else `configure` gives it, and waits until it has loaded.
    ///
    /// `planned_bytes` is what the program needs beside its weights: a long context's cache can be larger than they are.
    pub(crate) fn start(
        runner: &Path,
        program: &Path,
        planned_bytes: u64,
        limits: &Limits,
        configure: impl FnOnce(&mut Command),
    ) -> Result<Self, Failure> {
        // Phones have about four fast cores, and more threads than that rarely help.
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
        let threads = limits.threads.map_or_else(cores, usize::from);
        let mut command = Command::new(runner);
        configure(command.arg(program).arg(threads.to_string()).env_remove("DYLD_LIBRARY_PATH"));
        gpu::watch(&mut command, runner.parent().unwrap_or(Path::new("")));

        let mut process = Process::start(command, bounds(limits, program, planned_bytes))?;
        let loaded = process.exchange(Vec::new(), None)?;
        Ok(Self { process, methods: loaded.values, load_time: loaded.elapsed, threads })
    }

    pub fn call(&mut self, method: &str, inputs: &[Tensor]) -> Result<Output, Failure> {
        self.call_for(Instant::now(), method, inputs)
    }

    /// One of the calls that an input needs before it has any output. The first began at `asked`.
    pub(crate) fn call_for(&mut self, asked: Instant, method: &str, inputs: &[Tensor]) -> Result<Output, Failure> {
        if !self.has_method(method) {
            return Err(Failure::Contract(format!("the program has no method `{method}`")));
        }
        self.process.exchange(wire::request(method, inputs), Some(asked))
    }

    /// The Vulkan device that a backend has created, if one has.
    pub fn gpu(&mut self) -> Result<Option<GpuDevice>, Failure> {
        Ok(match self.process.exchange(wire::request("", &[]), None)?.values.as_slice() {
            [Value::Text(description)] => gpu::device(description),
            _ => None,
        })
    }

    pub fn has_method(&self, method: &str) -> bool {
        self.methods.iter().any(|name| matches!(name, Value::Text(name) if name == method))
    }

    /// The results of a metadata method, such as `get_eos_ids`.
    pub fn integers<T: TryFrom<i64>>(&mut self, method: &str) -> Result<Vec<T>, Failure> {
        let integer = |value| match value {
            Value::Int(value) => T::try_from(value).ok(),
            _ => None,
        };
        let integers: Option<Vec<T>> = self.call(method, &[])?.values.into_iter().map(integer).collect();
        integers.ok_or_else(|| Failure::Contract(format!("`{method}` does not return integers in range")))
    }

    /// The most resident memory seen so far, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.process.peak_memory
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }
}
