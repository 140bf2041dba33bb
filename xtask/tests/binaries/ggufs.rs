//! Each reason for which llama.cpp refuses a GGUF, against its shipped builds.

use std::sync::LazyLock;

use modelcut_audit::{Model, Package};
use modelcut_formats::gguf::{Metadata, TensorType, Value, keys};
use modelcut_manifests::audit::Verdict::{Missing, Present, Unknown};

use crate::fixtures::*;
use crate::loading::{check, check_model};
use crate::real::package;
use crate::scan_bytes;

static OLD: LazyLock<Package> = LazyLock::new(|| package("npm:@node-llama-cpp/linux-x64@3.9.0"));
static NEW: LazyLock<Package> = LazyLock::new(|| package("npm:@node-llama-cpp/linux-x64@3.22.3"));

fn changed(change: impl Fn(&mut Gguf)) -> Vec<u8> {
    let mut file = Gguf::new("llama", "gpt2", "llama-bpe");
    change(&mut file);
    file.bytes()
}

fn of_type(number: u32) -> Vec<u8> {
    changed(|file| file.tensors.last_mut().unwrap().2 = TensorType(number))
}

#[test]
fn a_type_of_tensor_must_be_one_that_the_build_s_ggml_has() {
    for (number, name, on_old, on_new) in [
        (1, "f16", Present, Present),
        (6, "q5_0", Present, Present),
        (7, "q5_1", Present, Present),
        (12, "q4_k", Present, Present),
        (13, "q5_k", Present, Present),
        (14, "q6_k", Present, Present),
        (20, "iq4_nl", Present, Present),
        (30, "bf16", Present, Present),
        (31, "q4_0_4_4", Missing, Missing),
        (39, "mxfp4", Missing, Present),
        // In both, its only string is the end of `tq1_0`.
        (41, "q1_0", Missing, Present),
        (90, "type 90", Missing, Unknown),
    ] {
        for (package, verdict) in [(&OLD, on_old), (&NEW, on_new)] {
            let lacked = if verdict == Present { String::new() } else { format!("tensor type {name}") };
            assert_eq!(check(package, "model", &of_type(number)), (verdict, lacked));
        }
    }
    let before_iq4_nl = scan_bytes("libllama.so", &library(&[&strings(&LLAMA)], &[])).unwrap();
    let (verdict, lacked) = check(&before_iq4_nl, "model", &of_type(20));
    assert!(verdict == Missing && lacked.contains("tensor type iq4_nl"), "{lacked}");
    // Without the ggml that it runs with, nothing shows.
    let alone: Vec<&str> = LLAMA.into_iter().filter(|name| *name != "q4_K").collect();
    let alone = scan_bytes("libllama.so", &library(&[&strings(&alone)], &[])).unwrap();
    assert_eq!(check(&alone, "model", &of_type(8)).0, Unknown);
}

#[test]
fn a_name_counts_only_for_what_it_names() {
    let extra = |name: &str| changed(|file| file.tensors.push((name.to_owned(), vec![256], TensorType::F32)));
    // A pre-tokenizer had the first name before an architecture did, and clang makes a constant of the second.
    let names = strings(&[&LLAMA[..], &["mellum", "llama-bpe", "deepseek-llm", "gpt-2"]].concat());
    let build = scan_bytes("libllama.so", &library(&[&names], &[])).unwrap();
    let mellum = gguf("mellum", "gpt2", "llama3");
    assert_eq!(check(&build, "model", &mellum), (Unknown, "architecture mellum".to_owned()));
    assert_eq!(check(&NEW, "model", &mellum).0, Present);
    for (file, verdict, lacked, on_new) in [
        (gguf("llama", "gemma4", ""), Missing, "tokenizer gemma4", Present),
        (gguf("llama", "t5", ""), Present, "", Present),
        (extra("blk.0.attn_sinks.weight"), Missing, "a use for tensor blk.#.attn_sinks", Present),
        (gguf("smollm", "llama", ""), Unknown, "architecture smollm", Unknown),
        (gguf("llama", "gpt2", "chatml"), Unknown, "pre-tokenizer chatml", Unknown),
    ] {
        assert_eq!(check(&OLD, "model", &file), (verdict, lacked.to_owned()));
        assert_eq!(check(&NEW, "model", &file).0, on_new, "{lacked}");
    }
}

#[test]
fn a_file_that_no_build_loads_is_missing_on_the_newest() {
    let without = |key: &str| changed(|file| file.metadata.0.retain(|(other, _)| other != key));
    let with = |key: &str, value: Value| changed(|file| file.metadata.set(key, value.clone()));
    let named = |name: &str| changed(|file| file.tensors.last_mut().unwrap().0 = name.to_owned());
    let empty = |version: [u8; 4], counts: usize| [&b"GGUF"[..], &version, &vec![0; counts]].concat();
    let of_mamba = |layers: u32| {
        let mut file = Gguf::new("mamba", "gpt2", "llama-bpe");
        file.metadata.set("mamba.block_count", layers);
        file.bytes()
    };
    let mut moved = changed(|_| {});
    // After its name come its rank, its two sizes and its type.
    let offset = moved.windows(17).position(|name| name == b"token_embd.weight").unwrap() + 17 + 24;
    moved[offset] = 32;
    for (file, flaw) in [
        (empty([1, 0, 0, 0], 8), "GGUF version 1"),
        (empty([0, 0, 0, 3], 16), "a big-endian file"),
        (moved, "tensors that do not lie one after another"),
        (named(&"n".repeat(64)), "more than 63 bytes"),
        (changed(|file| file.tensors[2].1 = vec![256, 1, 1, 1, 1]), "more than 4 dimensions"),
        (without(keys::ARCHITECTURE), "names no architecture"),
        (without("llama.block_count"), "without llama.block_count"),
        (without("tokenizer.ggml.merges"), "without tokenizer.ggml.merges"),
        (with("llama.rope.freq_base", Value::U32(10000)), "llama.rope.freq_base as u32"),
        (with("tokenizer.ggml.scores", Value::F32s(vec![0.0])), "fewer entries"),
        (with("llama.block_count", Value::U32(2)), "without blk.1.attn_norm.weight"),
        (of_mamba(0), "in a model of 0 layers"),
        (of_mamba(2), "without layer 1"),
        (named("blk.1.ffn_down.weight"), "in a model of 1 layers"),
        (with("llama.embedding_length", Value::U32(512)), "token_embd.weight of shape"),
    ] {
        let (verdict, lacked) = check(&NEW, "model", &file);
        assert!(verdict == Missing && lacked.contains(flaw), "{flaw}: {lacked}");
    }
}

#[test]
fn a_split_file_needs_all_its_parts_and_what_they_need() {
    let [first, second] = split_gguf(TensorType(39));
    let both: Files = &[("m-00001-of-00002.gguf", &first), ("m-00002-of-00002.gguf", &second)];
    let read = |files: Files, index: usize| Model::read(&folder(files).path().join(files[index].0), "m").unwrap();
    assert_eq!(check_model(&NEW, read(both, 0)).0, Present);
    assert_eq!(check_model(&OLD, read(both, 0)), (Missing, "tensor type mxfp4".to_owned()));
    assert!(check_model(&NEW, read(&both[..1], 0)).1.ends_with("m-00002-of-00002.gguf"));
    assert!(check_model(&NEW, read(both, 1)).1.ends_with("not opened by its first part"));
}

#[test]
fn a_projector_needs_the_loader_of_projectors_and_its_type() {
    let projector = |name: &str| {
        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, "clip");
        metadata.set("clip.vision.projector_type", name);
        Gguf { metadata, tensors: Vec::new() }.bytes()
    };
    assert_eq!(check(&NEW, "mmproj", &projector("gemma3")).0, Missing);
    let names = strings(&["unknown projector type: %s", "ldpv2", "resampler", "gemma3"]);
    let mtmd = scan_bytes("libmtmd.so", &library(&[&names], &[])).unwrap();
    assert_eq!(check(&mtmd, "mmproj", &projector("gemma3")).0, Present);
    assert_eq!(check(&mtmd, "mmproj", &projector("gemma4v")), (Missing, "projector type gemma4v".to_owned()));

    let names = strings(&["unknown projector type: %s", "ldpv2", "resampler", "qwen3vl_merger"]);
    for (version, verdict) in [("0.12.0", Unknown), ("1.0.0", Present)] {
        let mtmd = scan_bytes("libmtmd.so", &library(&[&names, &ggml_core(version)], &[])).unwrap();
        assert_eq!(check(&mtmd, "mmproj", &projector("qwen3vl_merger")).0, verdict, "{version}");
    }
}

#[test]
fn a_cased_bert_needs_a_build_that_does_not_lower_case_every_text() {
    for (lowers, on_old) in [(true, Present), (false, Missing)] {
        let mut file = Gguf::new("bert", "bert", "");
        file.metadata.set("tokenizer.ggml.normalizer.lowercase", lowers);
        assert_eq!([&OLD, &NEW].map(|build| check(build, "model", &file.bytes()).0), [on_old, Present]);
    }
}
