//! GGUF variants in a release that has no llama.cpp to run them on.

use std::fs;
use std::path::Path;
use std::process::Command;

use modelcut_manifests::Precision::Q8_0;

use super::qwen35::checkpoint;
use super::tokenizers::{Kind, SMOLLM, UNCASED};
use crate::harness::{Artifact, CACHE};
use crate::support::Tiny;

/// It has llama.cpp's loader of models, and not that of projectors.
const SHIPPED: &str = "npm:@node-llama-cpp/linux-x64@3.22.3";

/// Returns all that it printed.
#[track_caller]
fn modelcut(folder: &Path, line: &str, status: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_modelcut"));
    let output = command.args(line.split(' ')).current_dir(folder).env("MODELCUT_CACHE", &*CACHE).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{line}\n{text}");
    text
}

#[test]
fn a_variant_is_released_only_as_untested_and_with_its_projector() {
    let (model, project) = (checkpoint("qwen3_5"), tempfile::tempdir().unwrap());
    let write_manifest = |variant: &str| {
        let head = format!("version = 1\ntag = 'v1'\n[[models]]\nname = 'qwen'\npath = '{}'", model.path().display());
        fs::write(
            project.path().join("modelcut.toml"),
            format!("{head}\nvariants = [{{ backend = 'gguf', {variant} }}]"),
        )
        .unwrap();
    };
    write_manifest("precision = 'int8'");
    assert!(modelcut(project.path(), "plan", 2).contains("use one of fp16, q8_0, q6_k, q5_k_m, q4_k_m, iq4_nl, q4_0"));
    write_manifest("precision = 'q8_0'");
    assert!(modelcut(project.path(), "release", 1).contains(r#"smoke = "llama.cpp""#));

    write_manifest("precision = 'q8_0', untested = 'no llama.cpp here'");
    modelcut(project.path(), "release", 0);
    let files = fs::read_to_string(project.path().join("dist/v1/SHA256SUMS")).unwrap();
    assert!(files.contains("qwen/gguf/qwen_gguf_q8_0.gguf") && files.contains("qwen/gguf/mmproj-qwen_gguf_q8_0.gguf"));
    let module = modelcut(project.path(), "defaults --bundle dist/v1 --format ts --url https://example.com", 0);
    assert!(module.contains("https://example.com/qwen/gguf/mmproj-qwen_gguf_q8_0.gguf"));
    assert!(modelcut(project.path(), "smoke dist/v1", 3).contains("ran nothing"));
    assert!(modelcut(project.path(), "run dist/v1 --backend gguf hello", 2).contains("needs llama.cpp"));
}

#[test]
fn a_package_that_ships_must_load_the_projector_too() {
    let (model, project) = (checkpoint("qwen3_5"), tempfile::tempdir().unwrap());
    let manifest = format!(
        "version = 1\ntag = 'v1'\n[[models]]\nname = 'qwen'\npath = '{}'
        variants = [{{ backend = 'gguf', precision = 'q8_0', untested = 'no llama.cpp here' }}]
        [audit]\nrequire = []\n[[audit.ships]]\npackage = '{SHIPPED}'",
        model.path().display()
    );
    fs::write(project.path().join("modelcut.toml"), manifest).unwrap();
    let report = modelcut(project.path(), "release", 1);
    assert!(report.contains("mmproj-qwen_gguf_q8_0.gguf") && report.contains("no runtime that loads it"), "{report}");
    assert!(!report.contains("it lacks"), "{report}");
}

#[test]
fn no_family_s_file_is_said_to_lack_anything_on_a_recent_build() {
    let decoders = ["llama", "qwen2", "qwen3", "gemma3_text", "gemma4_text", "lfm2"].map(|family| (family, SMOLLM));
    let export = |(family, kind)| {
        Artifact::from_folder(super::checkpoint(&Tiny::new(family), kind).path(), &super::options(Q8_0))
    };
    let files =
        Vec::from_iter(decoders.into_iter().chain([("bert", UNCASED), ("xlm-roberta", Kind::Unigram)]).map(export));
    let models = String::from_iter(files.iter().map(|artifact| format!(" --model {}", artifact.file.display())));
    modelcut(Path::new("."), &format!("verify {SHIPPED} --require model-compat{models}"), 0);
}
