//! Each way in which a `.litertlm` file can be wrong while the runtime says nothing, and the check that fails it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use modelcut_manifests::Precision::{Fp32, Int4};
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};
use modelcut_manifests::smoke::{Quality, SmokeResult};
use serde_json::json;

use super::running::{export, on_litert, options};
use crate::gguf::{self, Kind};
use crate::harness::{Artifact, assert_check, assert_failed, assert_passed, checkpoint, scale_tensors};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PAD, PARIS, byte};

/// With a line break after each stop token, as most templates have.
const TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}<|{{ message.role }}|>{{ message.content }}</s>{{ '\\n' }}\
                        {% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}";

fn decoder() -> Tiny {
    Tiny::new("llama")
}

/// Replies "Paris" to anything, and stops.
fn geographer() -> Tiny {
    decoder().reciting(&[(ASSISTANT, PARIS), (PARIS, END)])
}

fn with_template(template: &str) -> (tempfile::TempDir, Artifact) {
    let folder = checkpoint(&geographer());
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let artifact = on_litert(Artifact::from_folder(folder.path(), &options(Fp32)));
    (folder, artifact)
}

/// Replaces some bytes with as many others, wherever they stand.
fn patch(file: &Path, old: &str, new: &str) {
    let mut bytes = fs::read(file).unwrap();
    let places = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(old.as_bytes())));
    assert!(!places.is_empty(), "{old}");
    places.into_iter().for_each(|at| bytes[at..at + old.len()].copy_from_slice(new.as_bytes()));
    fs::write(file, bytes).unwrap();
}

#[test]
fn a_sound_file_passes_each_check_and_nothing_is_written_beside_it() {
    let (_folder, artifact) = with_template(TEMPLATE);
    let cases = artifact.cases();
    let beside =
        || Vec::from_iter(artifact.file.parent().unwrap().read_dir().unwrap().map(|it| it.unwrap().file_name()));
    let (before, result) = (beside(), artifact.smoke_against(&cases));
    assert_eq!(beside(), before);
    assert_passed("geographer", &result);
    for check in
        ["token-ids", "stop-tokens", "divergence", "prompts", "prefill", "repeatable", "known-answer", "chat-template"]
    {
        assert_check(&result, check, Pass, "");
    }
    assert_check(&result, "chat", Pass, r#"on two turns, "What is my cat called?" got "Paris""#);
    assert_check(&result, "chat", Pass, "on a long text");
}

/// Most of its tokens cannot be asked about by themselves.
#[test]
fn a_tokenizer_that_opens_each_text_with_a_space_is_scored_too() {
    let folder = gguf::checkpoint(&decoder(), Kind::SentencePiece);
    let steps = json!([
        { "type": "Replace", "pattern": { "String": "▁" }, "content": " " }, { "type": "ByteFallback" }, { "type": "Fuse" },
        { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
    ]);
    gguf::edit(&folder.path().join("tokenizer.json"), |it| it["decoder"]["decoders"] = steps);
    let artifact = on_litert(Artifact::from_folder(folder.path(), &options(Fp32)));
    let cases = artifact.cases();
    assert_passed("its own weights", &artifact.smoke_against(&cases));
    scale_tensors(folder.path(), "0.self_attn.o_proj.weight", 1.1);
    let other = on_litert(Artifact::from_folder(folder.path(), &options(Fp32)));
    assert_failed(&other.smoke_against(&cases), "divergence", "mean KL");
}

#[test]
fn a_model_without_a_template_needs_its_start_token() {
    let base = decoder().without_chat_template().reciting(&[(byte(b'f'), PARIS)]);
    let (artifact, folder) = (export(&base, Fp32), checkpoint(&base));
    let cases = artifact.cases();
    let result = artifact.smoke_against(&cases);
    assert_check(&result, "divergence", Pass, "");
    assert_check(&result, "chat-template", NotRun, "holds no chat");
    assert_check(&result, "known-answer", Pass, "completions are right");
    gguf::edit(&folder.path().join("tokenizer.json"), |it| it["post_processor"] = json!(null));
    fs::copy(&Artifact::from_folder(folder.path(), &options(Fp32)).file, &artifact.file).unwrap();
    assert_failed(&artifact.smoke_against(&cases), "chat-template", "no start token");
}

#[test]
fn the_divergence_from_scores_is_near_that_from_logits() {
    let kl = |result: SmokeResult| match result.quality {
        Some(Quality::Divergence { kl, .. }) if result.passed() => kl,
        _ => panic!("{:#?}", result.checks),
    };
    let on_executorch = Artifact::of(&decoder(), Int4);
    let cases = on_executorch.cases();
    let ratio = kl(export(&decoder(), Int4).smoke_against(&cases)) / kl(on_executorch.smoke_against(&cases));
    assert!((0.75..1.33).contains(&ratio), "{ratio}");
}

#[test]
fn a_misnamed_mask_loads_and_fails_on_its_scores() {
    let artifact = export(&decoder(), Fp32);
    patch(&artifact.file, "\x04\0\0\0mask\0", "\x04\0\0\0veil\0");
    let result = artifact.smoke();
    assert_check(&result, "token-ids", Pass, "");
    assert_failed(&result, "divergence", "mean KL");
    assert_failed(&result, "prompts", "KL from the reference");
}

#[test]
fn wrong_weights_and_an_ignored_setting_fail() {
    let cases = export(&decoder(), Fp32).cases();
    let result = export(&decoder().seed(2), Int4).smoke_against(&cases);
    assert_failed(&result, "divergence", "mean KL");
    assert_failed(&result, "prompts", "KL from the reference");
    assert_failed(&result, "top-1", "picks");
    assert_failed(&export(&decoder().set("rope_theta", 600.0), Fp32).smoke_against(&cases), "divergence", "mean KL");
}

#[test]
fn a_wrong_stop_token_fails() {
    let (cases, folder) = (export(&geographer(), Fp32).cases(), checkpoint(&geographer().set("eos_token_id", PAD)));
    let config = folder.path().join("tokenizer_config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("\"</s>\"", "\"<pad>\"")).unwrap();
    let result = on_litert(Artifact::from_folder(folder.path(), &options(Fp32))).smoke_against(&cases);
    assert_check(&result, "divergence", Pass, "");
    assert_failed(&result, "stop-tokens", "the file stops at [1]; the checkpoint names [2]");
    assert_failed(&result, "known-answer", "");
}

#[test]
fn a_template_that_is_broken_or_reads_otherwise_fails() {
    let (_folder, artifact) = with_template(TEMPLATE);
    let cases = artifact.cases();
    patch(&artifact.file, "endfor", "endfro");
    assert_failed(&artifact.smoke_against(&cases), "chat-template", "the runtime refused it");

    let (start, line_break) = ("{{ bos_token }}", "{{ '\\n' }}");
    let changes = [
        (start, "", "chat-template", r#"at token 1, where the checkpoint has ["<s>""#),
        (start, "{{ bos_token }}{{ bos_token }}", "chat-template", r#"reads ["<s>""#),
        (line_break, "{{ '\\n' if message.role == 'user' }}", "chat", "turn 2 is read with"),
    ];
    for (old, new, check, words) in changes {
        fs::copy(&with_template(&TEMPLATE.replace(old, new)).1.file, &artifact.file).unwrap();
        assert_failed(&artifact.smoke_against(&cases), check, words);
    }
}

/// Runs `line` of shell in place of the runner, which is `$RUNNER` there.
fn on_gpu_through(line: &str) -> SmokeResult {
    let mut artifact = export(&geographer(), Fp32);
    let runner = &mut artifact.runtime.litert.as_mut().unwrap().runner;
    let (script, layers) = (artifact.file.with_file_name("runner"), runner.parent().unwrap().display());
    fs::write(&script, format!("#!/bin/sh\nexport VK_LAYER_PATH='{layers}'; RUNNER='{}'\n{line}\n", runner.display()))
        .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    (*runner, artifact.limits.compare_vulkan) = (script, Some(true));
    artifact.smoke()
}

#[test]
fn neither_a_missing_driver_nor_a_fallback_to_the_cpu_is_a_run_on_the_gpu() {
    for line in [
        r#"VK_DRIVER_FILES=none VK_ICD_FILENAMES=none exec "$RUNNER" "$@""#,
        r#"exec "$RUNNER" "$1" "$2" "$3" cpu "$5""#,
    ] {
        let result = on_gpu_through(line);
        assert_passed(line, &result);
        assert_check(&result, "vulkan", NotRun, "no Vulkan driver");
        assert!(result.chosen_gpu.is_none() && !result.has_passed(&modelcut_manifests::check::VULKAN_PARITY));
    }
}

#[test]
#[ignore = "needs a Vulkan driver that LiteRT-LM takes: cargo test --release --test models litert::gates -- --ignored"]
fn a_file_is_judged_on_the_gpu_too() {
    let result = on_gpu_through(r#"exec "$RUNNER" "$@""#);
    for check in ["vulkan", "vulkan-parity", "vulkan-answer", "vulkan-repeatable"] {
        assert_check(&result, check, Pass, "");
    }
    let other = export(&geographer().seed(2), Fp32);
    let swap = format!(r#"[ "$4" = gpu ] && shift && set -- '{}' "$@"; exec "$RUNNER" "$@""#, other.file.display());
    assert_failed(&on_gpu_through(&swap), "vulkan-parity", "KL from the reference");
}
