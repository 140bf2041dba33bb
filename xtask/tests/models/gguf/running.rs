//! On llama.cpp itself: the build whose folder, with `lib` and `include`, `LLAMA_CPP` names, or else conda-forge's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::Calibration;
use modelcut_manifests::Precision::{self, Fp16, Q4_0, Q8_0};
use modelcut_manifests::export::{Encoder, ExportOptions};
use modelcut_manifests::smoke::{Outcome, SmokeResult};
use modelcut_runtime::llama::Llama;

use super::tokenizers::{Kind, PRE_TOKENIZERS, ROWS, SMOLLM, UNCASED, edit};
use super::{assert_refused, checkpoint, every_family, options};
use crate::catalogue::published_gemma3n;
use crate::harness::{Artifact, CACHE, assert_check, assert_failed, assert_passed, repository, scale_tensors};
use crate::support::Tiny;
use crate::support::tokenizer::CHAT_TEMPLATE;

static LLAMA: LazyLock<Llama> = LazyLock::new(|| {
    let build = std::env::var_os("LLAMA_CPP").map_or_else(|| INSTALLED.clone(), PathBuf::from);
    Llama::build(&build, &Fetcher::new(&Cache::at(&*CACHE), &Silent)).unwrap_or_else(|error| panic!("{error}"))
});

/// conda-forge's build lower-cases the text of every BERT.
fn is_old_build() -> bool {
    std::env::var_os("LLAMA_CPP").is_none()
}

/// Where llama.cpp itself is wrong, the smoke test must say so.
pub fn assert_tokenizes(kind: Kind, result: &SmokeResult) {
    if is_old_build() && matches!(kind, Kind::WordPiece { lowercase: false }) {
        return assert_failed(result, "token-ids", "The ferry");
    }
    assert_passed(&format!("{kind:?}"), result);
    assert_check(result, "token-ids", Outcome::Pass, "texts");
}

/// Kept between runs.
pub static INSTALLED: LazyLock<PathBuf> = LazyLock::new(install);

fn install() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("llama.cpp");
    if !folder.join("lib/libllama.so").exists() {
        let mut command = Command::new("micromamba");
        command.args(["create", "--quiet", "--yes", "--channel", "conda-forge", "llama.cpp=9222=cpu*", "--prefix"]);
        let status = command.arg(&folder).status().expect("install micromamba, or name a build in LLAMA_CPP");
        assert!(status.success(), "micromamba could not install llama.cpp");
    }
    folder
}

pub fn export_with(folder: &Path, options: &ExportOptions) -> Artifact {
    let mut artifact = Artifact::from_folder(folder, options);
    artifact.runtime.llama = Some(LLAMA.clone());
    artifact.limits.compare_vulkan = Some(false);
    artifact
}

fn export(folder: &Path, precision: Precision) -> Artifact {
    export_with(folder, &options(precision))
}

/// Replaces some bytes of the file's header with as many others.
fn patch(artifact: &Artifact, old: &[u8], new: &[u8]) {
    let mut bytes = fs::read(&artifact.file).unwrap();
    let place = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[place..place + old.len()].copy_from_slice(new);
    fs::write(&artifact.file, bytes).unwrap();
}

/// Puts `faulty_runner.py` between the driver and the runner whenever Vulkan is asked for, which the CPU then plays.
fn with_faulty_gpu(mut artifact: Artifact, fault: &str) -> Artifact {
    let (real, faulty) = (LLAMA.runner.display(), repository().join("xtask/tests/models/faulty_runner.py"));
    let script = |name: &str, text: String| {
        let file = artifact.file.with_file_name(name);
        fs::write(&file, format!("#!/bin/sh\n{text}\n")).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        file
    };
    let on_cpu = script("on_cpu", format!(r#"exec '{real}' "$1" "$2" cpu $USAGE ''"#));
    let runner = script(
        "runner",
        format!(
            r#"[ "$3" = cpu ] && exec '{real}' "$@"; USAGE="$4 $5 $6" exec '{}' "$1" 1 '{}' {fault}"#,
            faulty.display(),
            on_cpu.display()
        ),
    );
    artifact.runtime.llama = Some(Llama { runner });
    artifact.limits.compare_vulkan = Some(true);
    artifact
}

#[test]
fn the_decoder_of_a_model_that_sees_passes() {
    for model_type in ["gemma4", "lfm2_vl"] {
        let sizes = ["text_config.vocab_size", "text_config.vocab_size_per_layer_input"];
        let folder = checkpoint(&sizes.iter().fold(Tiny::new(model_type), |tiny, key| tiny.set(key, ROWS)), SMOLLM);
        // An app on llama.cpp gives a message as plain text, which the tiny templates for images do not take.
        edit(&folder.path().join("tokenizer_config.json"), |config| config["chat_template"] = CHAT_TEMPLATE.into());
        assert_refused(folder.path(), &options(Q8_0), "set `encoder` (--encoder) to text");
        let text_only = ExportOptions { encoder: Some(Encoder::Text), ..options(Q8_0) };
        assert_passed(model_type, &export_with(folder.path(), &text_only).smoke());
    }
}

#[test]
fn every_family_passes_in_every_plain_precision() {
    for (name, tiny, kind) in every_family() {
        let folder = checkpoint(&tiny, kind);
        let cases = export(folder.path(), Fp16).cases();
        for precision in [Fp16, Q8_0, Q4_0] {
            assert_passed(&format!("{name} {precision}"), &export(folder.path(), precision).smoke_against(&cases));
        }
        if ["llama-biased", "qwen2", "gemma4-text", "lfm2", "bert"].contains(&name) {
            let calibrated = ExportOptions { calibration: Calibration::Auto, ..options(Q4_0) };
            assert_passed(
                &format!("{name} calibrated"),
                &export_with(folder.path(), &calibrated).smoke_against(&cases),
            );
        }
    }
}

/// It is as deep as llama.cpp needs it to be to share keys, so it is run in few precisions.
#[test]
fn gemma_3n_passes() {
    let folder = checkpoint(&published_gemma3n(), SMOLLM);
    let exact = export(folder.path(), Fp16);
    let cases = exact.cases();
    for artifact in [exact, export(folder.path(), Precision::Q4KM)] {
        assert_passed(&format!("gemma3n {}", artifact.precision), &artifact.smoke_against(&cases));
    }
}

#[test]
fn every_tokenizer_gives_the_same_ids() {
    let decoders =
        PRE_TOKENIZERS.map(Kind::ByteLevel).into_iter().chain([Kind::SentencePiece]).map(|kind| ("llama", kind));
    for (family, kind) in decoders.chain([("bert", Kind::WordPiece { lowercase: false })]) {
        assert_tokenizes(kind, &export(checkpoint(&Tiny::new(family), kind).path(), Fp16).smoke());
    }
}

#[test]
fn a_wrong_tokenizer_template_stop_token_or_weight_fails() {
    for (right, wrong) in [("smollm", "tekken"), ("qwen2", "gpt-2"), ("llama-bpe", "smaug-bpe"), ("gpt-4o", "tekken")] {
        let folder = checkpoint(&Tiny::new("llama"), Kind::ByteLevel(right));
        let artifact = export(folder.path(), Fp16);
        patch(&artifact, right.as_bytes(), wrong.as_bytes());
        assert_failed(&artifact.smoke(), "token-ids", "llama.cpp gives");
    }
    let folder = checkpoint(&Tiny::new("llama").set("eos_token_id", [2, 4]), SMOLLM);
    for (old, new, check, words) in [
        ("smollm", "smolln", "load", "unknown pre-tokenizer"),
        ("{{ bos_token }}", "{{ eos_token }}", "chat-template", r#"on a question, llama.cpp gives ["</s>""#),
        ("chat_template", "chat_templatf", "chat-template", "lacks"),
        ("eot_token_id", "eox_token_id", "end-tokens", "at [2] of"),
    ] {
        let artifact = export(folder.path(), Q8_0);
        patch(&artifact, old.as_bytes(), new.as_bytes());
        assert_failed(&artifact.smoke(), check, words);
    }
    let cases = export(folder.path(), Q8_0).cases();
    scale_tensors(folder.path(), "q_proj.weight", -1.0);
    assert_failed(&export(folder.path(), Q8_0).smoke_against(&cases), "divergence", "mean KL");

    let folder = checkpoint(&Tiny::new("bert"), UNCASED);
    let artifact = export(folder.path(), Fp16);
    edit(&folder.path().join("tokenizer.json"), |tokenizer| tokenizer["normalizer"]["lowercase"] = false.into());
    assert_failed(&artifact.smoke(), "token-ids", "llama.cpp gives");
}

#[test]
fn a_gpu_that_is_wrong_past_32_tokens_or_unsteady_fails() {
    for (family, kind) in [("llama", SMOLLM), ("bert", UNCASED)] {
        let folder = checkpoint(&Tiny::new(family), kind);
        let smoke = |fault| with_faulty_gpu(export(folder.path(), Q8_0), fault).smoke();
        assert_check(&smoke("none"), "vulkan-parity", Outcome::Pass, "[32, 33, ");
        assert_failed(&smoke("wrong-past-32-tokens"), "vulkan-parity", "[32, 33, ");
        assert_failed(&smoke("flaky"), "vulkan-repeatable", "other bits");
    }
}

#[test]
fn vulkan_agrees_with_the_cpu() {
    for (family, kind, precision) in [("qwen3", SMOLLM, Fp16), ("bert", UNCASED, Q8_0)] {
        let folder = checkpoint(&Tiny::new(family), kind);
        let mut artifact = export(folder.path(), precision);
        artifact.limits.compare_vulkan = Some(true);
        let result = artifact.smoke();
        assert_passed(family, &result);
        assert_check(&result, "vulkan", Outcome::Pass, "subgroup size");
        assert_check(&result, "vulkan-parity", Outcome::Pass, "[32, 33, ");
    }
}
