//! Releases Vulkan files on the library of react-native-executorch 0.9.2, and on this machine's driver.
//!
//! Each model is tested twice: as a generated checkpoint, and with its published weights, which a software driver
//! takes minutes over. `docs/contributing.md` has the command for those.

use super::check;
use crate::natives::{SHIP, waiver};
use crate::project::Project;
use crate::support::Tiny;

/// A software driver is a hundred times slower than a phone.
const PATIENCE: &str = "[smoke]\ncall_seconds = 3600\nfirst_token_seconds = 3600\nrepeats = 1\nthreads = 1\n";

const EMBEDDER: [&str; 4] = ["cosine", "padding", "app-0.9", "app-0.10"];
const DECODER: [&str; 4] = ["divergence", "prefill", "app-0.9", "app-0.10"];

/// Requires that these checks ran and passed in each precision.
fn assert_released(project: Project, model: &str, precisions: &[&str], checks: &[&str]) {
    let variant = |precision| format!("[[models.variants]]\nbackend = \"vulkan\"\nprecision = \"{precision}\"\n");
    let (variants, waiver) =
        (String::from_iter(precisions.iter().map(variant)), waiver("executorch-22147", "2999-01-01"));
    let manifest = format!("version = 1\ntag = \"v1\"\n[[models]]\n{model}\n{variants}{PATIENCE}{SHIP}{waiver}");
    println!("{}", project.write("modelcut.toml", manifest).run("release", 0).stdout);
    let release = project.json("dist/v1/release.json");
    for index in 0..precisions.len() {
        let variant = &release["models"][0]["variants"][index];
        for found in checks.iter().chain(&["gpu", "gpu-budget"]).map(|name| check(variant, name)) {
            assert_eq!(found["outcome"], "pass", "{found}");
        }
    }
}

fn generated(model_type: &str, precisions: &[&str], checks: &[&str]) {
    assert_released(Project::of(&Tiny::new(model_type)), "path = \"tiny\"", precisions, checks);
}

fn published(id: &str, revision: &str, max_tokens: usize, precisions: &[&str], checks: &[&str]) {
    let model = format!("id = {id:?}\nrevision = {revision:?}\nmax_tokens = {max_tokens}");
    assert_released(Project::empty(), &model, precisions, checks);
}

#[test]
fn a_bert_is_released() {
    generated("bert", &["int8", "8da4w"], &EMBEDDER);
}

#[test]
fn an_mpnet_is_released() {
    generated("mpnet", &["fp16"], &EMBEDDER);
}

#[test]
fn a_llama_is_released() {
    generated("llama", &["8da4w"], &DECODER);
}

#[test]
fn a_smolvlm_is_released() {
    generated("idefics3", &["fp16"], &["image-divergence"]);
}

#[test]
fn a_whisper_is_released() {
    generated("whisper", &["fp16"], &["divergence"]);
}

#[test]
#[ignore = "takes minutes without a GPU; docs/contributing.md has the command"]
fn minilm_is_released() {
    let (id, revision) = ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41");
    published(id, revision, 64, &["fp16", "int8", "8da4w"], &EMBEDDER);
}

#[test]
#[ignore = "takes minutes without a GPU; docs/contributing.md has the command"]
fn mpnet_is_released() {
    let (id, revision) = ("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130");
    published(id, revision, 24, &["fp16", "8da4w"], &EMBEDDER);
}

#[test]
#[ignore = "takes minutes without a GPU; docs/contributing.md has the command"]
fn smollm2_is_released() {
    let (id, revision) = ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac");
    published(id, revision, 128, &["fp16", "8da4w"], &[&DECODER[..], &["known-answer"]].concat());
}

#[test]
#[ignore = "takes minutes without a GPU; docs/contributing.md has the command"]
fn smolvlm_names_the_red_circle() {
    let (id, revision) = ("HuggingFaceTB/SmolVLM-256M-Instruct", "d039ab0d4b9311b617e8ffec1d06c8464364aeb3");
    published(id, revision, 128, &["fp16"], &["image-answer", "image-divergence"]);
}

#[test]
#[ignore = "takes minutes without a GPU; docs/contributing.md has the command"]
fn whisper_transcribes() {
    let (id, revision) = ("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af");
    published(id, revision, 128, &["fp16"], &["transcript", "divergence"]);
}
