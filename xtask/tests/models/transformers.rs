//! Every architecture against `transformers` and `sentence-transformers` themselves.
//!
//! `transformers.json` holds what those libraries computed on the catalogue, so the comparison needs no Python.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use modelcut_manifests::Precision;
use modelcut_runtime::{Decoder, Embedder, LanguageModel};
use modelcut_verify::reference;

use crate::catalogue::{decoders, embedders};
use crate::harness::{Artifact, checkpoint, options, relative_error, repository};
use crate::support::tokenizer::{BEGIN, END, byte};

type Outputs = BTreeMap<String, Vec<f32>>;

const TOLERANCE: f32 = 1e-4;

fn recorded() -> Outputs {
    serde_json::from_str(include_str!("transformers.json")).unwrap()
}

/// A decoder's input is longer than one prefill chunk, and than the original context of the Llama 3 case.
fn input(name: &str) -> Vec<u32> {
    let text = "Pack my box with five dozen liquor jugs. ".bytes().map(byte);
    match is_decoder(name) {
        true => [BEGIN].into_iter().chain(text.cycle().take(149)).collect(),
        false => [BEGIN].into_iter().chain(text).chain([END]).collect(),
    }
}

fn is_decoder(name: &str) -> bool {
    decoders().iter().any(|decoder| decoder.0 == name)
}

fn assert_matches(name: &str, folder: &Path, expected: &[f32]) {
    let tokens = input(name);
    let session = Artifact::from_folder(folder, &options(Precision::Fp32)).load();
    let (from_reference, from_export) = match is_decoder(name) {
        true => (
            reference::Decoder::load(folder, tokens.len()).unwrap().logits(&tokens, 0).unwrap(),
            Decoder::new(session).unwrap().logits(&tokens, 0).unwrap(),
        ),
        false => (
            reference::Embedder::load(folder).unwrap().embed(&tokens).unwrap(),
            Embedder::new(session).embed(&tokens).unwrap().values,
        ),
    };
    for (who, found) in [("reference", from_reference), ("export", from_export)] {
        let error = relative_error(&found, expected);
        println!("{name:18} {who:10} relative error {error:.1e}");
        assert!(error < TOLERANCE, "{name}: the {who} is off by {error}");
    }
}

#[test]
fn the_reference_and_fp32_exports_match_the_recorded_outputs() {
    let recorded = recorded();
    for (name, tiny) in embedders().into_iter().chain(decoders()) {
        assert_matches(name, checkpoint(&tiny).path(), &recorded[name]);
    }
}

/// Has the libraries compute the outputs afresh, and save each checkpoint again in today's spelling.
#[test]
#[ignore = "needs a Python with transformers in PEER_PYTHON; docs/smoke.md has the command"]
fn checkpoints_saved_by_transformers_match_it() {
    let python = std::env::var_os("PEER_PYTHON").expect("PEER_PYTHON names a Python with sentence-transformers");
    let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join("transformers");
    fs::remove_dir_all(&work).ok();
    let mut inputs = BTreeMap::new();
    for (name, tiny) in embedders().into_iter().chain(decoders()) {
        tiny.write(work.join("original").join(name));
        inputs.insert(name, input(name));
    }
    fs::write(work.join("inputs.json"), serde_json::to_string(&inputs).unwrap()).unwrap();
    let script = repository().join("peer/tiny_outputs.py");
    assert!(Command::new(python).arg(script).arg(&work).status().unwrap().success());

    let fresh_file = work.join("transformers.json");
    let (fresh, recorded): (Outputs, _) =
        (serde_json::from_slice(&fs::read(&fresh_file).unwrap()).unwrap(), recorded());
    for name in inputs.into_keys() {
        assert_matches(name, &work.join("saved").join(name), &fresh[name]);
        let current = recorded.get(name).is_some_and(|recorded| relative_error(recorded, &fresh[name]) < TOLERANCE);
        assert!(current, "{name} has changed; copy {} beside this test", fresh_file.display());
    }
}
