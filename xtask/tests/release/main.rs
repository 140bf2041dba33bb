//! The product as its users meet it: the command line, real artifacts and the real runtime.

#[path = "../binaries/fixtures/mod.rs"]
mod fixtures;
#[path = "../support/mod.rs"]
mod support;

mod adapters;
mod app;
mod building;
mod bundles;
mod downloads;
mod export;
mod fleet;
mod gemma4;
mod hub;
mod images_and_speech;
mod incidents;
mod interruptions;
mod litert_files;
mod litert_lm;
mod locking;
mod manifest;
mod natives;
mod onnx_sources;
mod pipeline;
mod prebuilt;
mod project;
mod ranking_and_tagging;
mod refusals;
mod server;
mod shares;
mod smoke_and_run;
mod stand_in;
mod starting;
mod stored;
mod text_classification;
mod trust;
mod tuning;
mod vision;
mod voices;
mod vulkan;

use std::fmt::Display;
use std::fs;
use std::path::Path;

#[track_caller]
fn assert_holds<const N: usize>(text: impl Display, parts: [&str; N]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Sorted, and empty if there is no such folder.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
