//! The exit status and the JSON of `verify`, which are a contract.

use std::process::Command;

use modelcut_formats::gguf::TensorType;
use modelcut_manifests::Digest;

use crate::fixtures::*;
use crate::{MODELCUT, RNE, expect, export, json, modelcut};

#[test]
fn react_native_executorch_0_9_2_is_refused_with_evidence_for_both_abis() {
    let report = modelcut(".", &format!("verify {RNE} --require executorch-22147"), 1);
    for abi in ["arm64-v8a", "x86_64"] {
        let (_, evidence) = report.split_once(&format!("missing  android-{abi}  ")).unwrap();
        let evidence = evidence.lines().take(5).collect::<String>();
        for expected in
            [&format!("{abi}/libexecutorch.so"), "register_barrier: not found", "18 found", "register_blit: defined"]
        {
            assert!(evidence.contains(expected), "{expected}: {report}");
        }
    }
}

#[test]
fn our_artifacts_have_nothing_missing_on_0_9_2() {
    let files = folder(&[]);
    let models = ["fp32", "fp16", "int8", "8da4w"].map(|precision| {
        export(files.path(), precision);
        format!("--model {precision}.pte")
    });
    let audit = json(
        &files,
        &format!("verify {RNE} --require model-compat {} --abi arm64-v8a,x86_64,ios-arm64", models.join(" ")),
        0,
    );
    assert_eq!((&audit["checks"]["model-compat"], audit["models"].as_array().unwrap().len()), (&"present".into(), 4));
    assert_eq!(json(&files, &format!("audit {RNE} --model ."), 1)["models"].as_array().unwrap().len(), 4);
    std::fs::create_dir(files.path().join("none")).unwrap();
    assert!(modelcut(&files, &format!("verify {RNE} --model none"), 2).contains("holds no .pte or GGUF file"));
    std::fs::write(files.path().join("cut.GGUF"), "GGUF").unwrap();
    assert!(modelcut(&files, &format!("verify {RNE} --model ."), 2).contains("cut.GGUF"));
}

#[test]
fn each_outcome_has_its_exit_status() {
    let waivers =
        b"version = 1\n[[waivers]]\nfix = 'executorch-22147'\nreason = 'Vulkan is off'\nexpires = 2999-01-01\n";
    let package = tgz(&[("package/libx.so", &FIXED)]);
    let files = folder(&[
        ("a.tgz", &package),
        ("old.so", &UNFIXED),
        ("empty", b""),
        ("cut.tgz", &package[..400]),
        ("w.toml", waivers),
        ("none.zip", &zip(&[])),
    ]);

    let audit = json(&files, "verify a.tgz --require executorch-22147", 0);
    assert_eq!(
        [&audit["status"], &audit["checks"]["executorch-22147"], &audit["checks"]["llama.cpp-30106"]],
        ["pass", "present", "not-applicable"]
    );
    assert_eq!(audit["target"]["sha256"], Digest::of(&package).to_string());
    let binary = &audit["binaries"][0];
    assert_eq!([&binary["path"], &binary["components"]["executorch"]], ["a.tgz!package/libx.so", "unknown"]);
    assert_eq!(binary["sha256"], Digest::of(&*FIXED).to_string());

    assert_eq!(json(&files, "verify old.so", 1)["status"], "fail");
    assert_eq!(json(&files, "verify a.tgz --require llama.cpp-30106", 3)["status"], "undecided");
    assert_eq!(json(&files, "verify none.zip", 3)["status"], "undecided");
    assert!(
        modelcut(&files, "verify old.so --require executorch-22147 --waivers w.toml", 0).contains("[required, waived]")
    );
    assert!(
        modelcut(&files, "verify a.tgz --require executorch-22147 --waivers w.toml", 0)
            .contains("unused waiver for executorch-22147")
    );
    for arguments in [
        "empty",
        "cut.tgz",
        "w.toml",
        "gone",
        "a.tgz --require typo",
        "a.tgz --model w.toml",
        "a.tgz --require model-compat",
        "a.tgz --ledger gone",
    ] {
        assert!(modelcut(&files, &format!("verify {arguments}"), 2).contains("\nhint: "), "{arguments}");
    }
    assert!(modelcut(&files, "verify npm:llama.rn", 2).contains("npm:NAME@VERSION"));
}

#[test]
#[cfg(target_os = "linux")]
fn memory_follows_the_largest_member_and_bombs_are_refused_under_a_cap() {
    let mut large = FIXED.clone();
    large.resize(24 << 20, 0);
    let entry = tar(&[("libx.so", &large)]);
    let many = [gzip(&entry[..entry.len() - 1024]).repeat(20), gzip(&[0; 1024])].concat();
    let deep = (0..50).fold(FIXED.clone(), |bytes, _| gzip(&bytes));
    let files = folder(&[
        ("many", &many),
        ("data", &bomb("data", b"", 8192)),
        ("member", &bomb("libx.so", &FIXED, 1024)),
        ("deep", &deep),
    ]);
    // The first archive holds 480 MiB, and the process may have 160.
    for (name, status) in [("many", 0), ("data", 2), ("member", 2), ("deep", 2)] {
        let script = r#"ulimit -d 163840 && exec "$0" verify "$1" --require executorch-22147"#;
        let output = expect(Command::new("sh").args(["-c", script, MODELCUT, name]).current_dir(&files), status);
        assert!(output.contains(if status == 0 { "binaries: 20" } else { "past the limit" }), "{output}");
    }
}

#[test]
fn a_folder_of_models_stands_for_its_projectors_its_tokenizers_and_each_split_file_once() {
    let ([first, second], llama) = (split_gguf(TensorType::F32), [&LLAMA[..], &["llama-bpe"]].concat());
    let classes =
        "namespace tokenizers { struct HFTokenizer { virtual ~HFTokenizer(); }; HFTokenizer::~HFTokenizer() {} }";
    let files = folder(&[
        ("libllama.so", &library(&[&strings(&llama)], &[])),
        ("libplain.so", &library(&[CORE], &[])),
        ("libreader.so", &library(&[CORE, classes], &[])),
        ("gguf/m-00001-of-00002.gguf", &first),
        ("gguf/m-00002-of-00002.gguf", &second),
    ]);
    let line = "verify libllama.so --require model-compat --model gguf";
    assert_eq!(json(&files, line, 0)["models"].as_array().unwrap().len(), 1);
    let projector = Gguf { tensors: Vec::new(), ..Gguf::new("clip", "", "") };
    std::fs::write(files.path().join("gguf/mmproj-m.gguf"), projector.bytes()).unwrap();
    assert!(modelcut(&files, line, 1).contains("mmproj-m.gguf: no runtime that loads it"));

    let bundle = folder(&[("tokenizer.json", br#"{ "model": { "type": "BPE", "vocab": {}, "merges": [] } }"#)]);
    export(bundle.path(), "fp32");
    for (library, judged) in [("libplain.so", 1), ("libreader.so", 2)] {
        let audit = json(&bundle, &format!("verify {} --model .", files.path().join(library).display()), 1);
        assert_eq!(audit["models"].as_array().unwrap().len(), judged);
    }
}
