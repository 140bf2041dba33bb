//! What is asked of a GGUF file beyond its task's suite, which runs on llama.cpp's CPU backend.
//!
//! An app on llama.cpp takes its tokens from the file and may run it on the GPU, so both are compared here.

mod file;
mod tokens;
mod vulkan;

use modelcut_io::progress::Progress;
use modelcut_manifests::smoke::{SmokeResult, Suite};
use modelcut_runtime::llama::{Device, Llama, Usage};

pub use self::file::{checks as file_checks, header, whole_header};
use super::Subject;
use super::steps::Recorder;

/// Adds to the `result` of the suite, in sessions of its own.
pub fn compare(subject: &Subject, llama: &Llama, result: &mut SmokeResult, progress: &dyn Progress) {
    let (limits, is_sound) = (result.limits, result.passed());
    let usage = Usage { sees: false, ..Usage::of(&subject.export.interface) };
    let load = |usage: &Usage, device| llama.load(subject.file, usage, device, &limits);
    let mut recorder = Recorder::new(result, "", progress);
    // A prebuilt file has only its own tokenizer.
    if !matches!(subject.cases.suite, Suite::Prebuilt(_)) {
        tokens::check(subject, || load(&usage, Device::Cpu), &mut recorder);
    }
    // What is wrong on the CPU is no measure for the GPU.
    if is_sound {
        vulkan::check(subject, &limits, usage, load, &mut recorder, progress);
    }
}
