//! A release that is split over jobs or cores is the same release.

use std::collections::BTreeMap;
use std::fs;

use modelcut_manifests::Digest;
use modelcut_manifests::release::is_payload;
use serde_json::{Value, json};

use crate::project::{Project, run};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

const TWO_MODELS: &str = r#"version = 1
tag = "v1"

[[models]]
path = "tiny"
variants = [
    { backend = "xnnpack", precision = "fp32" },
    { backend = "xnnpack", precision = "int8" },
    { backend = "xnnpack", precision = "8da4w", calibration_text = "ours.txt", floors = { min_cosine = 0.5, mean_cosine = 0.5 } },
]

[[models]]
path = "other"
variants = [{ backend = "xnnpack", precision = "fp16" }, { backend = "vulkan", precision = "fp16", untested = "No GPU." }]

[smoke]
threads = 1
"#;

fn two_models() -> Project {
    let project = Project::embedder();
    Tiny::new("roberta").write(project.path("other"));
    project.write("ours.txt", "Rain fell on the harbour all night, and the boats stayed in.\n".repeat(40));
    project.write("modelcut.toml", TWO_MODELS);
    project
}

/// The digest of every file that must come out the same, and of the lock.
fn payload(release: &Value) -> BTreeMap<&String, &Value> {
    let files = release["files"].as_object().unwrap().iter();
    files.filter(|(name, _)| is_payload(name) || ["modelcut.lock", "defaults.json"].contains(&name.as_str())).collect()
}

fn without_timings(release: &Value) -> Value {
    let mut records = json!([release["runtime"], release["audits"], release["models"]]);
    for model in records[2].as_array_mut().unwrap() {
        for variant in model["variants"].as_array_mut().unwrap() {
            variant["smoke"]["cost"] = Value::Null;
            let runs = variant["runs"].as_array_mut().into_iter().flatten();
            runs.for_each(|run| run["smoke"]["cost"] = Value::Null);
        }
    }
    records
}

#[test]
fn three_shares_equal_one_whole_and_one_core_equals_several() {
    let project = two_models();
    let mut whole = project.command("release --out whole --jobs 4");
    run(whole.env("MODELCUT_CACHE", project.fresh_cache("whole-cache")).env("RAYON_NUM_THREADS", "2"), 0);

    let matrix = project.run("plan --locked --matrix --shares 3", 0);
    assert_eq!(matrix.stdout.lines().count(), 1);
    let jobs = matrix.json()["include"].as_array().unwrap().clone();
    assert_eq!(
        jobs[1],
        json!({ "share": "2/3", "name": "share-2-of-3", "variants": "tiny xnnpack 8da4w, other xnnpack fp16" })
    );
    for job in &jobs {
        let [share, name] = ["share", "name"].map(|key| job[key].as_str().unwrap());
        let mut command = project.command(&format!("release --locked --share {share} --out jobs/{name} --jobs 1"));
        run(command.env("MODELCUT_CACHE", project.fresh_cache(name)).env("RAYON_NUM_THREADS", "1"), 0);
    }
    let merged = run(project.command("merge --locked --shares jobs").env("CXX", "no-such-compiler"), 0);
    assert_holds(merged.stdout, ["Tagged v1, with 1 variant UNTESTED"]);

    let [whole, merged] = ["whole", "dist"].map(|out| project.json(&format!("{out}/v1/release.json")));
    assert!(payload(&whole).keys().filter(|name| name.ends_with(".pte")).count() == 5);
    assert_eq!(payload(&whole), payload(&merged));
    assert_eq!(without_timings(&whole), without_timings(&merged));
    assert_holds(project.run("smoke jobs/share-1-of-3/v1.share-1-of-3", 2).stderr, ["holds no release.json"]);
}

#[test]
fn merge_takes_only_whole_tested_shares_of_one_lock() {
    let project = Project::embedder();
    let refused = |cause: &str| {
        assert_holds(project.run("merge", 1).stdout, ["Refused v1", cause]);
        assert!(names_in(&project.path("dist")).iter().all(|name| name.contains("share")));
    };
    assert_holds(project.run("release --share 1/3", 2).stderr, ["too few variants"]);
    assert_holds(project.run("merge", 2).stderr, ["holds no share of v1"]);
    project.run("release --share 2/2", 0);
    refused("share 1/2 is missing");

    let settings = project.read("tiny/tokenizer_config.json");
    project.write("tiny/tokenizer_config.json", "{}").run("release --share 1/2", 0);
    project.write("tiny/tokenizer_config.json", settings);
    refused("share 1/2 is of another lock: model tiny");
    project.run("release --share 1/2", 0);

    let (file, index) = ("dist/v1.share-2-of-2/tiny/xnnpack/tiny_xnnpack_int8.pte", "dist/v1.share-2-of-2/share.json");
    let (bytes, record, text) = (project.read(file), project.json(index), project.read(index));
    project.write(file, [&bytes[..], b"x"].concat());
    refused("int8.pte is not the file that was tested");
    fs::remove_file(project.path(file)).unwrap();
    refused("int8.pte is missing");

    let fp32 = project.read("dist/v1.share-1-of-2/tiny/xnnpack/tiny_xnnpack_fp32.pte");
    let twin = record.to_string().replace(&Digest::of(&bytes).to_string(), &Digest::of(&fp32).to_string());
    let twin = twin.replace(&format!(r#""bytes":{}"#, bytes.len()), &format!(r#""bytes":{}"#, fp32.len()));
    project.write(file, fp32).write(index, twin);
    refused("int8 has the same bytes as tiny xnnpack fp32");
    project.write(file, bytes);

    let edited = |pointer: &str, value: Value| {
        let mut record = record.clone();
        *record.pointer_mut(pointer).unwrap() = value;
        project.write(index, record.to_string());
    };
    edited("/models/0/variants/0/smoke", Value::Null);
    refused("tiny xnnpack int8 failed its smoke test");
    edited("/models/0/variants", json!([]));
    refused("not those that the manifest gives it");
    edited(
        "/runtime/platform",
        json!(if record["runtime"]["platform"] == "macos-arm64" { "linux-arm64" } else { "macos-arm64" }),
    );
    refused("another runtime or platform");
    edited("/models/0/variants/0/smoke/quality/cosine/mean", json!(1.0));
    refused("share.json was changed after it was written");
    assert_holds(project.write(index, text).run("merge", 0).stdout, ["Tagged v1"]);
}

#[test]
fn an_unchanged_release_repeats_no_work_unless_it_is_asked_to() {
    let project = Project::of(&Tiny::new("bert").seed(77));
    let cache = project.fresh_cache("cache");
    let reused = |arguments| {
        run(project.command(arguments).env("MODELCUT_CACHE", &cache), 0).stderr.matches("from the cache").count()
    };
    // Two exports, the reference and two smoke tests.
    assert_eq!(["release", "release --tag v2", "release --retest"].map(reused), [0, 5, 3]);
    let is_reused =
        |tag| project.json(&format!("dist/{tag}/release.json"))["models"][0]["variants"][0]["smoke"]["reused"] == true;
    assert_eq!(["v1", "v2"].map(is_reused), [false, true]);
    project.with_variant(r#"precision = "int8", floors = { min_cosine = 0.9 }"#);
    assert_eq!(reused("release --tag v3"), 4);
}
