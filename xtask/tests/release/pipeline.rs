//! Whole releases: what a tag holds, and when there is none.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use modelcut_manifests::Digest;
use modelcut_manifests::release::is_payload;
use serde_json::{Value, json};

use crate::project::{CACHE, MANIFEST, Project, example, run};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

const INT8: &str = "tiny/xnnpack/tiny_xnnpack_int8.pte";

fn variants(release: &Value) -> &Vec<Value> {
    release["models"][0]["variants"].as_array().unwrap()
}

#[test]
fn the_built_in_manifest_releases_minilm() {
    let project = Project::empty();
    assert_holds(project.run("release", 0).stdout, ["xnnpack 8da4w", "cosine 0.9", "Tagged v0.1.0"]);
    let release = project.json("dist/v0.1.0/release.json");
    assert_eq!(release["models"][0]["source"]["id"], "sentence-transformers/all-MiniLM-L6-v2");
    assert_eq!(variants(&release).len(), 3);
    for (variant, floor) in variants(&release).iter().zip([0.9999, 0.99, 0.94]) {
        let runs = variant["runs"].as_array().unwrap();
        let runtimes = Vec::from_iter(runs.iter().map(|run| &run["runtime"]));
        assert_eq!(runtimes, ["ExecuTorch 1.6.0", "npm:react-native-executorch@0.9.2 android-x86_64"]);
        assert!(
            runs.iter().all(|run| run["smoke"]["quality"]["cosine"]["min"].as_f64().unwrap() >= floor),
            "{variant}"
        );
    }
}

#[test]
#[ignore = "takes minutes: cargo test --release --workspace --test release -- --ignored smollm2_example"]
fn the_smollm2_example_is_released() {
    let outcome = run(Project::empty().command("release --format json").arg(example("smollm2.toml")), 0).json();
    assert_eq!((outcome["decision"].as_str(), variants(&outcome).len()), (Some("tagged"), 3));
}

#[test]
fn a_tag_holds_the_artifacts_and_an_account_of_them() {
    let project = Project::embedder();
    let outcome = project.run("release --tag v2 --out out --format json", 0).json();
    assert_eq!([&outcome["status"], &outcome["decision"], &outcome["zip"]], ["pass", "tagged", "out/v2.zip"]);
    assert_eq!(names_in(&project.path("out")), ["v2", "v2.zip"]);

    let release = project.json("out/v2/release.json");
    let files = release["files"].as_object().unwrap();
    let accounts = ["SHA256SUMS", "bom.cdx.json", "modelcut.lock", "provenance.intoto.json", "tiny/smoke.json"];
    assert!(accounts.iter().all(|name| files.contains_key(*name)), "{files:?}");
    let payload = ["tiny/tokenizer.json", "tiny/tokenizer_config.json", "tiny/xnnpack/tiny_xnnpack_fp32.pte", INT8];
    assert!(files.keys().filter(|name| is_payload(name)).eq(payload), "{files:?}");
    for (name, file) in files {
        assert_eq!(file["sha256"], json!(Digest::of(project.read(&format!("out/v2/{name}")))), "{name}");
    }
    let weights = &release["models"][0]["source"]["files"]["model.safetensors"];
    assert_eq!(weights["sha256"], json!(Digest::of(project.read("tiny/model.safetensors"))));
    assert_eq!(release["runtime"]["commit"], "4776f71b6f0daa5dfc7d758d5836fc1cc0d40154");
    assert_eq!(release["audits"][0]["checks"]["executorch-22114"], "present");
    assert_eq!(release["audits"][0]["checks"]["model-compat"], "present");
    assert_eq!(release["audits"][0]["models"].as_array().unwrap().len(), 2);
    assert!(variants(&release).iter().all(|variant| variant["smoke"]["cost"]["latency_ms"].as_f64().unwrap() > 0.0));
    for private in [project.path("").to_str().unwrap(), CACHE] {
        assert!(!release.to_string().contains(private.trim_end_matches('/')), "{release:#}");
    }
}

#[test]
fn a_missed_floor_leaves_no_tag() {
    let project = Project::embedder();
    let ran = project.with_variant(r#"precision = "int8", floors = { min_cosine = 0.9999999 }"#).run("release", 1);
    assert_holds(ran.stdout, ["FAIL", "Refused v1", "tiny xnnpack int8 failed its smoke test"]);
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
}

#[test]
fn the_manifests_limits_bind_the_smoke_test() {
    let project = Project::embedder();
    assert_holds(
        project.write("modelcut.toml", MANIFEST.replace("threads", "memory_mb")).run("release", 1).stdout,
        ["memory"],
    );
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
}

#[test]
fn exceptions_that_would_defeat_a_label_are_refused_before_any_export() {
    let project = Project::embedder();
    let layers = |pattern| format!(r#"layers = [{{ pattern = "{pattern}", precision = "fp32" }}]"#);
    // One of the two layers is exactly half.
    project.with_variant(&format!(r#"precision = "int8", {}"#, layers("*.0.*")));
    for command in ["plan", "release"] {
        let error = project.run(command, 2).stderr;
        assert!(!error.contains("Exporting"), "{error}");
        assert_holds(error, ["modelcut.toml:8", "with these `layers`, only", "more than half"]);
    }
    project.with_variant(&format!(r#"precision = "int8", {}"#, layers("*.0.attention.*"))).run("plan", 0);
}

#[test]
fn a_rerun_keeps_a_tag_with_the_same_artifacts_and_refuses_to_change_it() {
    let project = Project::embedder();
    project.run("release", 0);
    let tag = || ["dist/v1/release.json", "dist/v1.zip", &format!("dist/v1/{INT8}")].map(|file| project.read(file));
    let original = tag();

    let rerun = project.run("release", 0);
    assert_holds(rerun.stdout, ["Kept v1"]);
    assert_eq!(rerun.stderr.matches("taken from the cache").count(), 5, "{}", rerun.stderr);

    project.with_variant(r#"precision = "int8", floors = { min_cosine = 0.9999999 }"#).run("release", 1);
    let fewer = project.with_variant(r#"precision = "fp16""#).run("release", 1).stdout;
    assert_holds(fewer, ["lacks tiny/xnnpack/tiny_xnnpack_fp16.pte", &format!("also holds {INT8}")]);
    Tiny::new("bert").seed(2).write(project.path("tiny"));
    let retrained = project.write("modelcut.toml", MANIFEST).run("release", 1).stdout;
    assert_holds(retrained, [&format!("holds other bytes for {INT8}"), "never overwritten", "--tag"]);

    assert!(tag() == original);
    assert_eq!(names_in(&project.path("dist")), ["v1", "v1.zip"]);
    project.run("release --tag v2", 0);
}

#[test]
fn a_missing_half_of_a_tag_is_made_again_byte_for_byte() {
    let project = Project::embedder();
    project.run("release", 0);
    let (zip, index) = (project.read("dist/v1.zip"), project.read("dist/v1/release.json"));
    fs::remove_file(project.path("dist/v1.zip")).unwrap();
    project.run("release", 0);
    assert!(project.read("dist/v1.zip") == zip);
    fs::remove_dir_all(project.path("dist/v1")).unwrap();
    project.run("release", 0);
    assert!(project.read("dist/v1/release.json") == index);
}

#[test]
fn whatever_else_has_the_tags_name_is_left_alone() {
    let project = Project::embedder();
    project.write("dist/v1/notes.txt", "mine").write("dist/v2.zip", "mine");
    assert_holds(project.run("release", 2).stderr, ["never overwritten", "holds no release.json"]);
    assert_holds(project.run("release --tag v2", 2).stderr, ["never overwritten"]);
    assert_eq!([project.read("dist/v1/notes.txt"), project.read("dist/v2.zip")], [b"mine"; 2]);

    project.run("release --tag v3", 0);
    project.write(&format!("dist/v3/{INT8}"), "tampered");
    assert_holds(project.run("release --tag v3", 1).stderr, [INT8, "8 bytes"]);
    assert_eq!(names_in(&project.path("dist")), ["v1", "v2.zip", "v3", "v3.zip"]);
}

#[test]
fn of_two_releases_at_once_one_tags_and_the_other_keeps() {
    let project = Project::embedder();
    let start =
        || project.command("release --format json").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut decisions = [start(), start()].map(|child| {
        let outcome: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        outcome["decision"].as_str().unwrap().to_owned()
    });
    decisions.sort();
    assert_eq!(decisions, ["kept", "tagged"]);
    assert_eq!(names_in(&project.path("dist")), ["v1", "v1.zip"]);
}

#[test]
fn a_killed_release_leaves_no_tag_and_the_next_one_clears_up() {
    let project = Project::embedder();
    let mut child = project.command("release").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("Auditing")));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(names_in(&project.path("dist")).iter().all(|name| name.starts_with('.')));

    project.run("release", 0);
    assert_eq!(names_in(&project.path("dist")), ["v1", "v1.zip"]);
}

#[test]
fn a_checkpoint_that_is_saved_over_during_a_release_is_not_tagged() {
    let project = Project::embedder();
    let mut child = project.command("release").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("Auditing")));
    project.write("tiny/tokenizer_config.json", "{}");
    assert_holds(lines.collect::<String>(), ["was written to during the release"]);
    assert_eq!((child.wait().unwrap().code(), names_in(&project.path("dist"))), (Some(2), vec![]));
}

#[test]
fn a_damaged_step_result_is_made_again() {
    let project = Project::of(&Tiny::new("bert").seed(41));
    project.run("release", 0);
    let artifact = project.read(&format!("dist/v1/{INT8}"));
    let entries =
        fs::read_dir(format!("{CACHE}/exports-v1")).unwrap().map(|entry| entry.unwrap().path().join("output"));
    let is_copy = |file: &_| {
        fs::metadata(file).is_ok_and(|file| file.len() == artifact.len() as u64) && fs::read(file).unwrap() == artifact
    };
    assert!(entries.filter(is_copy).map(|file| fs::write(file, "rot").unwrap()).count() > 0);

    let rerun = project.run("release", 0);
    assert_holds(rerun.stdout, ["Kept v1"]);
    assert_holds(rerun.stderr, ["Exporting tiny xnnpack int8\n", "fp32: unchanged"]);
}

#[test]
fn a_decoder_takes_its_settings_from_the_manifest_and_its_template_from_beside_the_tokenizer() {
    let project = Project::of(&Tiny::new("llama").shards(2));
    let mut config = project.json("tiny/tokenizer_config.json");
    let in_config = config.as_object_mut().unwrap().insert("chat_template".to_owned(), "outdated".into());
    if let Some(template) = in_config {
        project.write("tiny/chat_template.jinja", template.as_str().unwrap());
    }
    project.write("tiny/tokenizer_config.json", config.to_string());
    let text = "Rain fell on the harbour all night, and the boats stayed in.\n".repeat(40);
    project.write("ours.txt", text.replace('\n', "\r\n"));
    let manifest = r#"version = 1
        tag = "v1"
        [[models]]
        path = "tiny"
        max_tokens = 96
        prefill_chunk = 40
        [[models.variants]]
        backend = "xnnpack"
        precision = "8da4w"
        calibration_text = "ours.txt"
        layers = [{ pattern = "*.down_proj", precision = "int8" }]
        floors = { max_kl = 2.0, min_top1 = 0.1 }"#;
    project.write("modelcut.toml", manifest).run("release", 0);

    assert_holds(
        project.json("dist/v1/tiny/tokenizer_config.json")["chat_template"].as_str().unwrap(),
        ["<|assistant|>"],
    );
    let release = project.json("dist/v1/release.json");
    let export = &variants(&release)[0]["export"];
    assert_eq!([&export["interface"]["context"], &export["interface"]["prefill_chunk"]], [96, 40]);
    assert_eq!(export["calibration"]["text"], json!({ "source": "user", "sha256": Digest::of(text.trim_end()) }));
    let layers = export["weights"].as_array().unwrap().iter().filter(|share| share["role"] == "layer");
    assert_eq!(layers.map(|share| &share["precision"]).collect::<Vec<_>>(), ["int8", "8da4w"]);
}
