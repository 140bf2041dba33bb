//! Runs one program in a child process, so that its crash or hang is a result and not our own end.

pub(crate) mod bounds;
mod failure;
mod memory;
mod process;
pub(crate) mod threads;
mod values;
mod wire;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use modelcut_manifests::smoke::{GpuDevice, Limits};

use self::bounds::Bounds;
pub use self::failure::Failure;
use self::process::Process;
pub use self::values::{Output, Tensor, Value};
use crate::gpu;

/// A loaded program. Dropping it, or any failure of a call, ends its process.
pub struct Session {
    process: Process,
    methods: Vec<Value>,
    /// The variant's other files, each in a process of its own.
    parts: Vec<(&'static str, Session)>,
    pub load_time: Duration,
    pub threads: usize,
}

impl Session {
    /// Starts `runner PROGRAM THREADS`, with whatever else `configure` gives it, and waits until it has loaded.
    ///
    /// `planned_bytes` is what the program needs beside its weights: a long context's cache can be larger than they are.
    pub(crate) fn start(
        mut runner: Command,
        program: &Path,
        planned_bytes: u64,
        limits: &Limits,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self, Failure> {
        let threads = limits.threads.unwrap_or_else(threads::usual).get();
        gpu::watch(configure(runner.arg(program).arg(threads.to_string()).env_remove("DYLD_LIBRARY_PATH")));
        let mut process = Process::start(runner, Bounds::of(limits, program, planned_bytes))?;
        let loaded = process.exchange(Vec::new(), None)?;
        Ok(Self { process, methods: loaded.values, parts: Vec::new(), load_time: loaded.elapsed, threads })
    }

    pub(crate) fn adopt(&mut self, name: &'static str, part: Self) {
        self.load_time += part.load_time;
        self.parts.push((name, part));
    }

    /// The part of this name, or else the variant's own file.
    pub fn part(&mut self, name: &str) -> &mut Self {
        match self.parts.iter().position(|part| part.0 == name) {
            Some(index) => &mut self.parts[index].1,
            None => self,
        }
    }

    pub fn call(&mut self, method: &str, inputs: &[Tensor]) -> Result<Output, Failure> {
        self.call_for(Instant::now(), method, inputs)
    }

    /// One of the calls that an input needs before it has any output. The first began at `asked`.
    pub fn call_for(&mut self, asked: Instant, method: &str, inputs: &[Tensor]) -> Result<Output, Failure> {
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

    /// A software Vulkan driver is slow, and keeps the GPU's memory and its compiled shaders in the runner.
    /// This makes room for that, where the session's `limits` are unset. Each call keeps its own deadline.
    pub fn allow_for_software_driver(&mut self, limits: &Limits) {
        self.parts.iter_mut().for_each(|(_, part)| part.allow_for_software_driver(limits));
        let bounds = &mut self.process.bounds;
        bounds.total *= if limits.deadline_seconds.is_none() { 20 } else { 1 };
        bounds.memory_mb *= if limits.memory_mb.is_none() { 3 } else { 1 };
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

    /// Asks a runner that has a tokenizer. `is_framed` adds the special tokens that it puts around a text.
    pub(crate) fn tokenize(&mut self, text: &str, is_framed: bool) -> Result<Vec<u32>, Failure> {
        let inputs = [Tensor::text(text), Tensor::row([is_framed.into()])];
        let token = |value| if let Value::Int(token) = value { u32::try_from(token).ok() } else { None };
        let tokens: Option<_> = self.call("tokenize", &inputs)?.values.into_iter().map(token).collect();
        tokens.ok_or_else(|| Failure::Contract("the tokenizer gives something other than tokens".to_owned()))
    }

    pub(crate) fn detokenize(&mut self, tokens: &[u32], shows_special: bool) -> Result<String, Failure> {
        let inputs = [Tensor::row(tokens.iter().copied()), Tensor::row([shows_special.into()])];
        self.call("detokenize", &inputs)?.into_text()
    }

    /// The most resident memory seen so far, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.process.peak_memory + self.parts.iter().map(|(_, part)| part.peak_memory()).sum::<u64>()
    }

    pub fn process_id(&self) -> u32 {
        self.process.child.id()
    }
}
