//! `inspect` and `diff`.

use std::fs;

use serde_json::json;

use crate::fixtures::*;
use crate::{export, json, modelcut};

#[test]
fn inspect_explains_a_pte_and_says_when_it_is_truncated() {
    let files = folder(&[]);
    export(files.path(), "8da4w");
    let text = modelcut(&files, "inspect 8da4w.pte", 0);
    let signature = "forward(int64 up to [1, 48], int64 up to [1, 48]) -> fp32[1, 64]";
    for expected in [
        signature,
        "planned memory: ",
        "XnnpackBackend, in 1 delegate",
        "XNNFullyConnected",
        "embedding_byte",
        "qbint4, 4 bits in groups of 32",
        "get_model_schema() = {",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    // Two layers, each of four 64 x 64 and two 64 x 96 matrices, at four bits a weight.
    let (found, layers) = (json(&files, "inspect 8da4w.pte", 0), 4 * 64 * 64 + 2 * 64 * 96);
    assert_eq!(found["bytes_by_precision"]["qbint4"], layers);
    assert_eq!(found["bytes_by_group"], json!({ "groups of 32": layers }));

    let bytes = fs::read(files.path().join("8da4w.pte")).unwrap();
    fs::write(files.path().join("cut.pte"), &bytes[..bytes.len() - 1]).unwrap();
    assert!(modelcut(&files, "inspect cut.pte", 1).contains(&format!(
        "TRUNCATED: it has {} of {} bytes",
        bytes.len() - 1,
        bytes.len()
    )));
    assert!(modelcut(&files, "verify . --model cut.pte", 2).contains("cut.pte: truncated"));
    for length in [0, 6, 100] {
        fs::write(files.path().join("cut.pte"), &bytes[..length]).unwrap();
        modelcut(&files, "inspect cut.pte", 2);
    }
}

#[test]
fn inspect_goes_by_contents() {
    let gguf = [&b"GGUF\x03\0\0\0"[..], &[0; 16]].concat();
    let task = [vec![0; 4], zip(&[("TF_LITE_PREFILL_DECODE", b"model")])].concat();
    let package = zip(&[("libggml.so", &library(&[&ggml_core("0.29.0"), GGML_VULKAN], &[]))]);
    let files = folder(&[("a", &gguf), ("b", &task), ("c", &package), ("d", &gguf[..20]), ("e", &task[..60])]);
    for (name, format) in [("a", "gguf"), ("b", "task"), ("c", "package")] {
        assert_eq!(json(&files, &format!("inspect {name}"), 0)["format"], format);
    }
    assert!(modelcut(&files, "inspect c", 0).contains("ggml 0.29.0 abc1234 (vulkan)  libggml.so"));
    modelcut(&files, "inspect d", 2);
    assert!(modelcut(&files, "inspect e", 1).contains("TRUNCATED"));
}

#[test]
fn inspect_calls_whole_only_what_it_can_measure() {
    // One tensor of 256 elements, named "w", of a type whose size is not known.
    let [one, elements, offset] = [1u64, 256, 0].map(u64::to_le_bytes);
    let tensor = [&one[..], b"w\x01\0\0\0", &elements, &999u32.to_le_bytes(), &offset].concat();
    let gguf = [&b"GGUF\x03\0\0\0"[..], &one, &[0; 8], &tensor, &[0; 60]].concat();
    let inner = zip(&[("a.tflite", b"model")]);
    let task = zip_with(&[("hand.task", &inner), ("b.tflite", &[7; 999])], zip::CompressionMethod::Stored);
    let files = folder(&[("gguf", &gguf), ("task", &task[..inner.len() + 200])]);
    for (name, status) in [("gguf", 3), ("task", 1)] {
        assert!(!modelcut(&files, &format!("inspect {name}"), status).contains("whole"), "{name}");
    }
}

#[test]
fn diff_shows_gains_and_losses_and_admits_what_it_could_not_read() {
    let new = library(&[&ggml_core("0.29.0"), GGML_VULKAN], &[]);
    let files = folder(&[("old/liba.so", &FIXED), ("new/liba.so", &new), ("cut/liba.so", &new), ("cut/libb.so", b"")]);
    let text = modelcut(&files, "diff old new", 0);
    for expected in [
        "loses executorch-22147: present -> not-applicable",
        "gains llama.cpp-30106",
        "gains backend ggml/vulkan",
        "loses backend executorch/vulkan",
        "size  ",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    assert_eq!(
        json(&files, "diff old new", 0)["checks"]["llama.cpp-30106"],
        json!({ "old": "not-applicable", "new": "present" })
    );
    let row = "| executorch-22147 | the whole target | present | not-applicable |";
    assert!(modelcut(&files, "diff old new --format markdown", 0).contains(row));
    assert!(modelcut(&files, "diff old cut --format markdown", 3).contains("- `new: libb.so: it is empty`"));
}
