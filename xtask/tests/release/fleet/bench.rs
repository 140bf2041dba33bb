//! `bench`, and what `defaults` makes of its results. No time is asserted.

use modelcut_reference as reference;
use modelcut_text::Tokenizer;
use serde_json::json;

use super::{RELEASED, column};
use crate::assert_holds;
use crate::project::{MANIFEST, Project, run};
use crate::support::Tiny;

const QUICKLY: &str = "bench dist/v1 --warmup 0 --repeats 3 --threads 1 --format json";
const WITH_GPU: &str = "bench dist/v1 --backend-library backend.so --threads 1 --device ci";

#[test]
fn a_bench_records_each_variant_at_each_length_and_feeds_defaults_unedited() {
    let stdout = RELEASED.run(&format!("{WITH_GPU} --lengths 12,4 --repeats 5 -o results/ci.json"), 0).stdout;
    assert_holds(stdout, ["vulkan fp16", "peak memory", "Stand-in G1"]);
    let (bench, release) = (RELEASED.json("results/ci.json"), RELEASED.json("dist/v1/release.json"));
    assert_eq!(column(&bench["runs"], "length"), json!([4, 4, 12, 12]));
    assert_eq!(bench["machine"]["gpu"]["subgroup_size"], 16);
    for (run, variant) in bench["runs"].as_array().unwrap().iter().zip([0, 1, 0, 1]) {
        assert_eq!(run["sha256"], release["models"][0]["variants"][variant]["sha256"]);
        assert_eq!(run["samples_ms"].as_array().unwrap().len(), 5);
        assert!(run["peak_mb"].as_f64().unwrap() > 1.0 && run["check"].as_str().unwrap().starts_with("cosine"));
    }

    // On a busy machine any row may be too noisy, but each must be accounted for.
    let output = RELEASED.command("defaults results/ci.json --bundle dist/v1 --format json").output().unwrap();
    let decision: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let (ranked, set_aside) = (column(&decision["comparisons"], "ranking"), decision["set_aside"].as_array().unwrap());
    assert!(set_aside.iter().all(|row| row["why"].as_str().unwrap().starts_with("too noisy")), "{decision}");
    assert_eq!(ranked.to_string().matches("median_ms").count() + set_aside.len(), 4);
    assert_eq!(decision["devices"][0]["gpu"], "Stand-in G1");
}

#[test]
fn an_output_that_goes_wrong_fails_the_bench_and_counts_against_the_variant() {
    let mut bench = RELEASED.command(&format!("{WITH_GPU} --lengths 4,12 --repeats 40 -o results/faulty.json"));
    let stdout = run(bench.env("STAND_IN_FAULT", "wrong-on-the-30th-repeat"), 1).stdout;
    assert_holds(stdout, ["FAILED", "gives another output than the first"]);
    assert_eq!(column(&RELEASED.json("results/faulty.json")["runs"], "status"), json!(["ok", "error", "ok"]));
    assert_holds(RELEASED.run("defaults results/faulty.json", 0).stdout, ["never chosen", "tiny vulkan fp16 on ci"]);
}

#[test]
fn an_only_that_matches_nothing_is_an_error_and_what_cannot_run_here_is_listed() {
    assert_holds(RELEASED.run("bench dist/v1 --only fp32,tiny/int4", 2).stderr, ["`tiny/int4`", "tiny/vulkan/fp16"]);
    assert_holds(RELEASED.run("bench dist/v1 --only T*/vulkan", 3).stdout, ["Not run", "tiny vulkan fp16"]);
}

#[test]
fn a_decoder_is_timed_on_the_same_work_and_held_to_its_reference() {
    let project = Project::of(&Tiny::new("llama"));
    project.run("release", 0);
    let bench = &format!("{QUICKLY} --lengths 8");
    let runs = &project.run(bench, 0).json()["runs"];
    assert_eq!(column(runs, "work"), json!(vec!["read 8 tokens, and decode 16"; 2]));

    let mut release = project.json("dist/v1/release.json");
    release["models"][0]["variants"][1]["smoke"]["floors"]["max_kl"] = json!(1e-12);
    let runs = &project.forge("dist/v1", &release).run(bench, 1).json()["runs"];
    assert_holds(&runs[1], ["its output is wrong: KL"]);
}

#[test]
fn models_that_see_or_hear_are_timed_on_their_stored_media() {
    for (model_type, work) in
        [("vit", "take one image"), ("whisper", "samples, and decode"), ("idefics3", "tokens with it")]
    {
        let project = Project::of(&Tiny::new(model_type));
        project.write("modelcut.toml", MANIFEST.replace(r#"{ backend = "xnnpack", precision = "int8" },"#, ""));
        project.run("release", 0);
        let runs = &project.run(&format!("{QUICKLY} --lengths 4"), 0).json()["runs"];
        assert_holds(runs, [work, "against the reference"]);
    }
}

#[test]
fn a_prebuilt_file_is_timed_on_its_own_cases() {
    let project = Project::embedder();
    project.run("export ./tiny --precision fp32 -o theirs.pte", 0);
    let tokens = Tokenizer::open(&project.path("tiny")).unwrap().encode("water").unwrap();
    let embedding = reference::Embedder::load(&project.path("tiny"), None).unwrap().embed(&tokens).unwrap();
    let case = json!({ "inputs": [[tokens], [vec![1; tokens.len()]]], "outputs": [[embedding]] });
    project.write("cases.json", json!({ "version": 1, "reference": "ours", "cases": [case] }).to_string());
    let manifest = "version = 1\ntag = 'v1'\n[[brought]]\nname = 'theirs'\ncases = 'cases.json'\n\
                    variants = [{ backend = 'xnnpack', precision = 'fp32', path = 'theirs.pte' }]";
    project.write("modelcut.toml", manifest).run("release", 0);
    assert_holds(&project.run(QUICKLY, 0).json()["runs"], ["run each of its cases", "1 of 1 cases"]);
    assert_holds(project.run("select dist/v1", 0).stdout, ["theirs: xnnpack fp32"]);
}
