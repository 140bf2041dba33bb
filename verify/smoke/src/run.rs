//! The smoke test of one file on one runtime, from loading it to its last check.

use modelcut_manifests::smoke::SmokeResult;
use modelcut_manifests::{Accelerator, Format};
use modelcut_runtime::{Device, Executor, Usage};

use crate::checks::gpu;
use crate::examine::{check_file, halted};
use crate::prelude::*;
use crate::{gguf_tokens, tasks};

/// Whatever the artifact does, be it a crash or a hang, is a result. An error means that it could not be tried.
pub fn run(subject: &Subject, executor: &dyn Executor, progress: &dyn Progress) -> Result<SmokeResult, Error> {
    let (mut result, is_safe_to_run) = check_file(subject);
    if !is_safe_to_run {
        return Ok(result);
    }
    let session = match load(subject, executor, &mut result) {
        Ok(session) => session,
        Err(failure @ Failure::CannotStart(_)) => {
            let hint = "delete the runner's folder from the cache, and it will be built again";
            return Err(Error::new(subject.file.display(), failure, hint));
        }
        Err(failure @ Failure::BadLibrary { .. }) => {
            let hint = match subject.backend.format() {
                Format::Litertlm => "pin a LiteRT-LM that loads on this machine, and has version 1 of its C API",
                _ => "install the libraries that it needs, and build it against the pinned SDK",
            };
            return Err(Error::new(subject.file.file_name().unwrap_or_default().display(), failure, hint));
        }
        Err(failure) => return Ok(halted(result, check::LOAD, failure)),
    };
    let repeats =
        gpu::repeats(&result.limits, result.gpu.is_some(), result.gpu.as_ref().and_then(|gpu| gpu.device.as_ref()));
    let mut test = SmokeTest { subject, executor, progress, repeats, result, halted_at: None };
    let task = tasks::of(&subject.export.interface);
    let ending = task.smoke(&mut test, session).and_then(|()| in_new_sessions(&*task, &mut test));
    Ok(match ending {
        Ok(()) => test.result,
        Err(Abort(check, Halt(cause))) => halted(test.result, check, cause),
    })
}

/// Loads the artifact, and notes the GPU that its backend chose.
fn load(subject: &Subject, executor: &dyn Executor, result: &mut SmokeResult) -> Result<Session, Failure> {
    let mut session =
        executor.load_variant(&subject.file, subject.backend, &subject.export.interface, &result.limits)?;
    if let Some(gpu) = &mut result.gpu {
        gpu.device = session.gpu()?;
        if gpu.device.as_ref().is_some_and(|device| device.software) {
            session.allow_for_software_driver(&result.limits);
        }
        result.checks.push(gpu::device(gpu.device.as_ref()).named(check::GPU));
    }
    Ok(session)
}

/// An app on llama.cpp takes its tokens from the file, and one that chooses the processor may run it on the GPU.
fn in_new_sessions(task: &dyn Task, test: &mut SmokeTest) -> Result<(), Abort> {
    let (subject, executor, limits, is_sound) = (test.subject, test.executor, test.result.limits, test.result.passed());
    let (backend, mut usage) = (subject.backend, Usage { sees: false, ..Usage::of(&subject.export.interface) });
    let load =
        |usage: &Usage, device| executor.open_as(&subject.file, backend, &Usage { device, ..usage.clone() }, &limits);
    test.halted_at = None;
    let is_gguf = backend.format() == Format::Gguf;
    // A prebuilt file has only its own tokenizer.
    if is_gguf && subject.export.interface.max_tokens().is_some() {
        gguf_tokens::check(test, || load(&usage, Device::Cpu));
    }
    // What is wrong on the CPU is no measure for the GPU.
    if backend.accelerator() != Accelerator::Any || !is_sound {
        return Ok(());
    }
    let _bar = test.progress.start("Comparing Vulkan with the CPU", None, Unit::Steps);
    if is_gguf {
        usage.context = usage.context.map(|context| context.min(2 * gpu::LONGEST_ON_VULKAN));
        usage.batch = Some(gpu::LONGEST_ON_VULKAN);
    }
    let mut loaded = None;
    test.check(check::VULKAN, || {
        let device = match limits.compare_vulkan {
            None => Device::Vulkan,
            Some(true) => Device::AnyVulkan,
            Some(false) => return Ok(Finding::not_run("`compare_vulkan` is false")),
        };
        let mut on_gpu = match load(&usage, device) {
            Err(Failure::NoDevice) => return Ok(no_device(is_gguf, device)),
            session => session?,
        };
        let device = on_gpu.gpu()?;
        loaded = Some((load(&usage, Device::Cpu)?, on_gpu, device.clone()));
        Ok(gpu::device(device.as_ref()))
    });
    let Some((on_cpu, on_gpu, device)) = loaded else { return Ok(()) };
    test.repeats = gpu::repeats(&limits, true, device.as_ref());
    test.result.chosen_gpu = device;
    task.smoke_on_vulkan(test, on_cpu, on_gpu)
}

/// Any driver runs llama.cpp, so one can be required. LiteRT-LM passes over many.
fn no_device(is_gguf: bool, device: Device) -> Finding {
    match (is_gguf, device == Device::AnyVulkan) {
        (true, false) => Finding::not_run(
            "llama.cpp has no Vulkan backend or finds no GPU; `compare_vulkan = true` accepts a software driver",
        ),
        (true, true) => {
            Finding::fail("`compare_vulkan` is set, but llama.cpp has no Vulkan backend or finds no driver")
        }
        (false, false) => {
            Finding::not_run("LiteRT-LM ran it on no Vulkan GPU; `compare_vulkan = true` accepts a software driver")
        }
        (false, true) => Finding::not_run(
            "LiteRT-LM ran it on no Vulkan driver of this machine; it takes Mesa 26's software driver, and not Mesa 22's",
        ),
    }
}
