//! Releases real models on a real Vulkan backend, which the SDK lacks. `docs/smoke.md` has the command.

use std::{env, fs};

use serde_json::Value;

use super::check;
use crate::natives::waiver;
use crate::project::Project;

/// A software driver is a hundred times slower than a phone.
const PATIENCE: &str =
    "[smoke]\ndeadline_seconds = 14400\ncall_seconds = 3600\nfirst_token_seconds = 3600\nrepeats = 1\nthreads = 1\n";

/// Releases one model on the library that `VULKAN_BACKEND` names, and returns its variants.
fn on_the_real_backend(model: &str) -> Vec<Value> {
    let library = env::var("VULKAN_BACKEND").expect("set VULKAN_BACKEND to the path of a Vulkan backend library");
    let project = Project::empty();
    let (library, waiver) = (project.pin(&fs::read(library).unwrap()), waiver("executorch-22147", "2999-01-01"));
    project
        .write("modelcut.toml", format!("version = 1\ntag = \"v1\"\n[[models]]\n{model}\n{PATIENCE}{library}{waiver}"));
    println!("{}", project.run("release", 0).stdout);
    let variants = project.json("dist/v1/release.json")["models"][0]["variants"].as_array().unwrap().clone();
    assert!(variants.iter().all(|variant| check(variant, "gpu")["outcome"] == "pass"));
    variants
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/smoke.md has the command"]
fn minilm_is_released() {
    let variants = on_the_real_backend(
        r#"id = "sentence-transformers/all-MiniLM-L6-v2"
        revision = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
        max_tokens = 64
        variants = [
            { backend = "vulkan", precision = "fp16" },
            { backend = "vulkan", precision = "int8" },
            { backend = "vulkan", precision = "8da4w" },
        ]"#,
    );
    assert_eq!(variants.len(), 3);
    for (variant, floor) in variants.iter().zip([0.999, 0.99, 0.94]) {
        assert!(variant["smoke"]["quality"]["cosine"]["min"].as_f64().unwrap() >= floor, "{variant}");
    }
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/smoke.md has the command"]
fn smollm2_is_released() {
    let variants = on_the_real_backend(
        r#"id = "HuggingFaceTB/SmolLM2-135M-Instruct"
        revision = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
        max_tokens = 96
        prefill_chunk = 32
        variants = [
            { backend = "vulkan", precision = "fp16" },
            { backend = "vulkan", precision = "8da4w", calibration = "none" },
        ]"#,
    );
    assert_eq!(Vec::from_iter(variants.iter().map(|variant| &check(variant, "known-answer")["outcome"])), ["pass"; 2]);
}

/// Releases a model in fp16, and requires that these checks ran and passed.
fn assert_passes(id: &str, revision: &str, settings: &str, checks: &[&str]) {
    let variants = r#"variants = [{ backend = "vulkan", precision = "fp16" }]"#;
    let variant =
        on_the_real_backend(&format!("id = {id:?}\nrevision = {revision:?}\n{settings}\n{variants}")).remove(0);
    for found in checks.iter().map(|name| check(&variant, name)) {
        println!("{found}");
        assert_eq!(found["outcome"], "pass");
    }
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/smoke.md has the command"]
fn smolvlm_names_the_red_circle() {
    let (id, revision) = ("HuggingFaceTB/SmolVLM-256M-Instruct", "d039ab0d4b9311b617e8ffec1d06c8464364aeb3");
    assert_passes(id, revision, "max_tokens = 128", &["image-answer", "image-divergence", "gpu-budget"]);
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/smoke.md has the command"]
fn whisper_transcribes() {
    let (id, revision) = ("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af");
    assert_passes(id, revision, "max_tokens = 48", &["transcript", "divergence", "gpu-budget"]);
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/smoke.md has the command"]
fn mpnet_is_released() {
    let (id, revision) = ("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130");
    assert_passes(id, revision, "max_tokens = 24", &["cosine", "padding", "gpu-budget"]);
}
