//! Manifests as people write them, through `init` and `plan`.

use std::fs;

use serde_json::json;

use crate::project::{MANIFEST, Project, example, run};
use crate::support::Tiny;
use crate::support::vision::{ending, text_detector, text_recognizer};
use crate::{assert_holds, names_in};

#[test]
fn without_a_manifest_the_built_in_one_is_planned_and_nothing_is_written() {
    let project = Project::empty();
    let ran = run(project.command("plan --format json").env("HF_HOME", project.path("hf")), 0);
    assert_holds(&ran.stderr, ["built-in default"]);
    let model = &ran.json()["models"][0];
    assert_holds(&model["source"], ["sentence-transformers/all-MiniLM-L6-v2@"]);
    assert_eq!([&model["floating"], &model["interface"]], [&json!(false), &json!(null)]);
    let precisions: Vec<_> =
        model["variants"].as_array().unwrap().iter().map(|variant| &variant["precision"]).collect();
    assert_eq!(precisions, ["fp16", "int8", "8da4w"]);
    assert_eq!(names_in(&project.path("")), [""; 0]);
}

#[test]
fn every_example_is_valid() {
    let names: Vec<_> = names_in(&example("")).into_iter().filter(|name| name.ends_with(".toml")).collect();
    assert!(!names.is_empty());
    for name in names.iter().filter(|name| *name != "paddleocr.toml") {
        run(Project::empty().command("plan").arg(example(name)), 0);
    }

    // This one names graphs that its user downloads, for which generated ones stand in.
    let (project, sign) = (Project::empty(), "../../verify/smoke/src/media/sign.png");
    for file in ["paddleocr.toml", sign] {
        project.write(&format!("manifests/examples/{file}"), fs::read(example(file)).unwrap());
    }
    let graph =
        |role| project.path(&format!("manifests/examples/downloads/rapidocr/models/PP-OCRv6_{role}_small.onnx"));
    text_detector().write(graph("det"));
    ending(text_recognizer(8), "Softmax", 2).write(graph("rec"));
    project.run("plan manifests/examples/paddleocr.toml", 0);
}

#[test]
fn init_writes_a_manifest_that_plans_and_never_replaces_one() {
    let project = Project::empty();
    let folder = "My \"Model\" (2)";
    Tiny::new("bert").write(project.path(folder));
    run(project.command("init").arg(folder), 0);
    assert_holds(project.run("plan", 0).stdout, ["my--model---2_xnnpack_8da4w.pte", "up to 48 tokens"]);

    project.write("modelcut.toml", "mine");
    assert_holds(run(project.command("init").arg(folder), 2).stderr, ["already exists"]);
    assert_eq!(project.read("modelcut.toml"), b"mine");
}

#[test]
fn init_offers_what_a_folder_can_be_exported_as_or_else_writes_nothing() {
    let project = Project::empty();
    Tiny::new("bert").write(project.path("bert"));
    fs::remove_file(project.path("bert/tokenizer.json")).unwrap();
    project.write("adapter/adapter_config.json", "{}");
    assert_holds(project.run("init bert", 2).stderr, ["bert/tokenizer.json: it is missing"]);
    assert_holds(project.run("init adapter", 2).stderr, ["adapter: "]);
    assert_holds(project.run("release bert", 2).stderr, ["`modelcut init bert`"]);
    assert_eq!(names_in(&project.path("")), ["adapter", "bert"]);

    Tiny::new("clip").write(project.path("clip"));
    project.run("init clip", 0);
    assert_holds(project.run("plan", 0).stdout, ["images", "clip_xnnpack_int8.pte"]);
}

#[test]
fn every_bad_value_is_reported_at_once_with_its_line_and_a_suggestion() {
    let project = Project::embedder();
    project.write(
        "modelcut.toml",
        r#"version = 1
tag = "../v1"
[[models]]
id = "all-MiniLM-L6-v2"
variants = [
    { backend = "xnnpak", precision = "8da4" },
    { backend = "xnnpack", precision = "8da4w", calibration = "non" },
]
[audit]
require = ["executorch-22174"]
waivers = [{ fix = "executorch22147", reason = "CPU only", expires = 2999-01-01 }]
ships = [{ package = "npm:a@1", sha256 = "abc" }]
"#,
    );
    let errors = project.run("plan", 2).stderr;
    let expected = [
        (":2:", "cannot name a folder"),
        (":4:", "org/name"),
        (":6:", "did you mean `xnnpack`?"),
        (":6:", "did you mean `8da4w`?"),
        (":7:", "did you mean `none`?"),
        (":10:", "unknown fix `executorch-22174`"),
        (":11:", "did you mean `executorch-22147`?"),
        (":12:", "not a sha256"),
    ];
    let errors: Vec<&str> = errors.split("error: ").skip(1).collect();
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    for (error, (line, words)) in errors.iter().zip(expected) {
        assert_holds(error, [&format!("modelcut.toml{line}"), words]);
    }
}

#[test]
fn a_manifest_that_could_mislead_is_refused_at_its_line() {
    let project = Project::embedder();
    project.write("text.txt", "Some text.").write("empty.txt", " \n");
    let int8 = r#"precision = "int8""#;
    for (old, new, line, words) in [
        ("variants =", "varients =", 6, "did you mean `variants`?"),
        ("version = 1", "version = 2\nfuture = true", 1, "upgrade modelcut"),
        ("version = 1", "", 1, "states no version"),
        ("\"tiny\"", "\"tinny\"", 5, "there is no folder"),
        ("path =", "revision = \"main\"\npath =", 6, "has no `id` or `revision`"),
        ("path =", "name = \"../up\"\npath =", 5, "cannot name a folder"),
        ("\n]\n", "\n]\n[[models]]\nname = \"TINY\"\npath = \"tiny\"\n", 11, "`TINY` is taken"),
        ("\n]\n", "\n]\n[[audit.ships]]\npackage = \"app.apk\"\n", 11, "no such file"),
        ("\"int8\"", "\"FP32\"", 8, "xnnpack fp32 is listed twice"),
        (int8, r#"precision = "int8", floors = { min_cosine = 99 }"#, 8, "between 0 and 1"),
        (int8, r#"precision = "int8", floors = { max_kl = 0.1 }"#, 8, "is an embedder"),
        (int8, r#"precision = "int8", calibration_text = "text.txt""#, 8, "would not be used"),
        (int8, r#"precision = "8da4w", calibration_text = "empty.txt""#, 8, "holds no text"),
        ("path =", "max_tokens = 4096\npath =", 8, "48"),
    ] {
        project.write("modelcut.toml", MANIFEST.replacen(old, new, 1));
        assert_holds(project.run("plan", 2).stderr, [&format!("modelcut.toml:{line}:"), words, "\nhint: "]);
    }
}

#[test]
fn a_value_of_the_wrong_kind_is_explained_without_rust() {
    let project = Project::embedder();
    for (table, words) in [
        ("[gpu]\nmemory_mb = 0", "expected a whole number above 0"),
        ("[gpu]\nsubmission_gflop = \"20\"", "expected a whole number above 0"),
        ("[defaults]\nband = \"wide\"", "expected a number"),
        ("[audit]\nrequire = \"executorch-22147\"", "expected a list"),
        ("[[audit.waivers]]\nfix = \"executorch-22147\"", "missing key `reason`"),
        ("[gpu]\nmemory_mb =\u{a0}9", "no-break space"),
        ("[builds]\nname = \"b\"", "double brackets"),
        ("[audit]\nrequire = [\"22147\"]", "hint: did you mean `executorch-22147`?"),
        ("[audit]\nrequire = [\"executorch-22174\"]", "`executorch-22114` or `executorch-22147`?"),
        ("[runtime.sdk.linux-x86-64]", "hint: did you mean `linux-x86_64`?"),
    ] {
        assert_holds(project.with_tables(table).run("plan", 2).stderr, [words, "modelcut.toml:"]);
    }
}

#[test]
fn an_address_that_is_no_url_is_refused_at_its_line_without_its_secrets() {
    let (project, sha256) = (Project::embedder(), "0".repeat(64));
    for url in [
        "libvulkan_backend.so",
        "https://",
        "htps://me:secret@example.com/b.so?key=secret",
        "htps://me:a/secret@example.com/b.so",
        "me:secret@example.com/b.so?key=secret",
    ] {
        let place = format!("url = \"{url}\", sha256 = \"{sha256}\"");
        for tables in [
            format!("backend_libraries = [{{ {place} }}]"),
            format!("builds = [{{ name = \"b\", source = {{ {place} }} }}]"),
            format!(
                "brought = [{{ name = \"b\", cases = \"c\", variants = [{{ backend = \"gguf\", precision = \"q4_0\", {place} }}] }}]"
            ),
            format!("runtime.sdk.linux-arm64 = {{ {place} }}"),
        ] {
            let errors = project.write("modelcut.toml", format!("{tables}\n{MANIFEST}")).run("plan", 2).stderr;
            assert_holds(&errors, ["not an http or https URL", "modelcut.toml:1:"]);
            assert!(!errors.contains("secret"), "{errors}");
        }
    }
}

#[test]
fn a_file_of_a_later_version_asks_for_an_upgrade_whatever_its_keys() {
    let project = Project::embedder();
    let later = "version = 2\nfuture = true";
    project.write("ledger/a.toml", later).write("rules.toml", later).write("receipt.json", r#"{ "version": 2 }"#);
    for table in
        ["[audit]\nledgers = ['ledger']", "[defaults]\nrules = ['rules.toml']", "[audit]\nreceipts = ['receipt.json']"]
    {
        assert_holds(project.with_tables(table).run("plan", 2).stderr, ["format version 2", "upgrade modelcut"]);
    }
}

#[test]
fn a_layer_pattern_that_matches_nothing_stops_a_release_before_any_work() {
    let project = Project::embedder();
    project.with_variant(
        r#"precision = "int8", layers = [
        { pattern = "*.query", precision = "fp16" },
        { pattern = "*.intermediat.dense", precision = "fp16" },
        { pattern = "*.key", precision = "fp16" },
    ]"#,
    );
    let errors = project.run("release", 2).stderr;
    assert_holds(&errors, ["modelcut.toml:10:", "intermediate.dense"]);
    assert!(!errors.contains("Auditing") && !errors.contains("Exporting"), "{errors}");
}

#[test]
fn the_way_a_manifest_was_saved_changes_nothing() {
    let project = Project::embedder();
    let clean = project.run("plan --format json", 0).json();
    let utf16: Vec<u8> = format!("\u{feff}{MANIFEST}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n")).into_bytes();
    for saved in [utf16, windows, MANIFEST.replace("xnnpack", "XNNPACK").into_bytes()] {
        assert_eq!(project.write("modelcut.toml", saved).run("plan --format json", 0).json(), clean);
    }
}

#[test]
fn paths_are_relative_to_the_manifest() {
    let project = Project::empty();
    Tiny::new("bert").write(project.path("config/tiny"));
    project.write("config/release.toml", MANIFEST);
    assert_eq!(project.run("plan config/release.toml --format json", 0).json()["models"][0]["source"], "config/tiny");
}

#[test]
fn a_manifest_that_is_silent_about_fixes_requires_the_standard_ones() {
    let project = Project::embedder();
    let required = || project.run("plan --format json", 0).json()["required"].clone();
    let silent = required();
    assert_holds(&silent, ["executorch-22147", "executorch-22114"]);
    project.with_tables("[audit]\nrequire = []");
    assert_eq!(required(), json!([]));
    fs::remove_file(project.path("modelcut.toml")).unwrap();
    assert_eq!(required(), silent);
}

#[test]
fn text_from_a_manifest_cannot_drive_the_terminal() {
    let project = Project::embedder();
    project.with_tables(
        "[[audit.waivers]]\nfix = \"executorch-22147\"\nreason = \"\\u001b[2J\\u009b\"\nexpires = 2999-01-01",
    );
    assert_holds(project.run("plan", 0).stdout, [r"\u001b[2J\u009b"]);
    assert_eq!(project.run("plan --format json", 0).json()["waivers"][0]["reason"], "\u{1b}[2J\u{9b}");
}
