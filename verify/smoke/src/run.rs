//! The smoke test of one file on one runtime, from loading it to its last check.

use modelcut_manifests::RuntimeKind;
use modelcut_manifests::smoke::SmokeResult;
use modelcut_runtime::Executor;
use modelcut_runtime::llama::{Device, Llama, Usage};

use crate::checks::gpu;
use crate::examine::{check_file, halted};
use crate::prelude::*;
use crate::{gguf_tokens, tasks};

const NO_GPU: &str =
    "llama.cpp has no Vulkan backend or finds no GPU; `compare_vulkan = true` accepts a software driver";
const NO_DRIVER: &str = "`compare_vulkan` is set, but llama.cpp has no Vulkan backend or finds no driver";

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
            let hint = "install the libraries that it needs, and build it against the pinned SDK";
            return Err(Error::new(subject.file.file_name().unwrap_or_default().display(), failure, hint));
        }
        Err(failure) => return Ok(halted(result, check::LOAD, failure)),
    };
    let repeats =
        gpu::repeats(&result.limits, result.gpu.is_some(), result.gpu.as_ref().and_then(|gpu| gpu.device.as_ref()));
    let mut test = SmokeTest { subject, executor, progress, repeats, result, halted_at: None };
    let (task, llama) = (
        tasks::of(&subject.export.interface),
        executor.llama().filter(|_| subject.backend.is_on(RuntimeKind::LlamaCpp)),
    );
    let ending =
        task.smoke(&mut test, session).and_then(|()| llama.map_or(Ok(()), |it| on_llama(&*task, it, &mut test)));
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

/// An app on llama.cpp takes its tokens from the file and may run it on the GPU. Both are checked in new sessions.
fn on_llama(task: &dyn Task, llama: &Llama, test: &mut SmokeTest) -> Result<(), Abort> {
    let (subject, limits, is_sound) = (test.subject, test.result.limits, test.result.passed());
    let usage = Usage { sees: false, ..Usage::of(&subject.export.interface) };
    test.halted_at = None;
    // A prebuilt file has only its own tokenizer.
    if subject.export.interface.max_tokens().is_some() {
        gguf_tokens::check(test, || llama.load(&subject.file, &usage, Device::Cpu, &limits));
    }
    // What is wrong on the CPU is no measure for the GPU.
    if !is_sound {
        return Ok(());
    }
    let _bar = test.progress.start("Comparing Vulkan with the CPU", None, Unit::Steps);
    let context = usage.context.map(|context| context.min(2 * gpu::LONGEST_ON_VULKAN));
    let (usage, mut loaded) = (Usage { batch: Some(gpu::LONGEST_ON_VULKAN), context, ..usage }, None);
    test.check(check::VULKAN, || {
        let device = match limits.compare_vulkan {
            None => Device::Vulkan,
            Some(true) => Device::AnyVulkan,
            Some(false) => return Ok(Finding::not_run("`compare_vulkan` is false")),
        };
        let mut on_gpu = match llama.load(&subject.file, &usage, device, &limits) {
            Err(Failure::NoDevice) if device == Device::Vulkan => return Ok(Finding::not_run(NO_GPU)),
            Err(Failure::NoDevice) => return Ok(Finding::fail(NO_DRIVER)),
            session => session?,
        };
        let device = on_gpu.gpu()?;
        loaded = Some((llama.load(&subject.file, &usage, Device::Cpu, &limits)?, on_gpu, device.clone()));
        Ok(gpu::device(device.as_ref()))
    });
    let Some((on_cpu, on_gpu, device)) = loaded else { return Ok(()) };
    test.repeats = gpu::repeats(&limits, true, device.as_ref());
    test.result.llama_gpu = device;
    task.smoke_on_vulkan(test, on_cpu, on_gpu)
}
