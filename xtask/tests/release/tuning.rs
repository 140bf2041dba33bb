//! `modelcut tune`, and the precision `auto`: what is chosen, what is refused, and what the lock holds.

use std::collections::BTreeSet;

use modelcut_manifests::Precision;
use serde_json::Value;

use crate::project::{MANIFEST, Project};
use crate::support::Tiny;
use crate::support::onnx::{F32, Graph};
use crate::{assert_holds, names_in};

const LABEL: &str = "tiny xnnpack auto";
const FILE: &str = "tiny/xnnpack/tiny_xnnpack_auto.pte";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_higher_floor_costs_size_and_the_file_is_that_of_its_choice() {
    let project = Project::embedder();
    let tune = |goal: &str| project.run(&format!("tune tiny --for size {goal} -o t.pte --format json"), 0).json();
    let loose = tune("--mean-cosine 0.9");
    let [int8, row] = ["int8", "8da4w-row"].map(|form| number(&loose["export"]["tuning"]["uniform"][form]["loss"]));
    let room = int8.midpoint(row);
    let tight = tune(&format!("--mean-cosine {} --layer *.1.output.dense=fp32 --report t.html", 1.0 - room));
    let tuning = &tight["export"]["tuning"];
    assert!(
        number(&tuning["chosen"]["loss"]) <= 0.851 * room && number(&loose["bytes"]) < number(&tight["bytes"]),
        "{tight:#}"
    );
    assert_eq!(tuning["chosen"]["bytes"], project.read("t.pte").len());
    assert!(tuning["uniform"].as_object().unwrap().values().all(|it| number(&it["milliseconds"]) > 0.0));
    assert_holds(String::from_utf8(project.read("t.html")).unwrap(), ["Quality against size", "Quality against time"]);

    let forms = tuning["forms"].as_object().unwrap();
    assert!(
        BTreeSet::from_iter(forms.values().map(Value::to_string)).len() > 1
            && !forms.contains_key("encoder.layer.1.output.dense"),
        "{tuning:#}"
    );
    let layers =
        String::from_iter(forms.iter().map(|(name, form)| format!(" --layer {name}={}", form.as_str().unwrap())));
    project.run(&format!("export tiny --precision 8da4w --layer *.1.output.dense=fp32{layers} --no-cache -o e.pte"), 0);
    assert!(project.read("e.pte") == project.read("t.pte"));
}

#[test]
fn a_classifier_for_vulkan_and_a_model_that_sees_are_tuned() {
    let classifier = Tiny::text_classifier(&["no", "yes", "maybe"]);
    for (tiny, backend) in [(classifier, "vulkan"), (Tiny::new("gemma4"), "xnnpack")] {
        let command = format!("tune tiny --backend {backend} --for size --calibration none -o t.bin --format json");
        let tuning = &Project::of(&tiny).run(&command, 0).json()["export"]["tuning"];
        let uniform = tuning["uniform"].as_object().unwrap();
        let is_dearer = |it: &Value| it != &uniform["fp16"] && number(&it["loss"]) > number(&uniform["fp16"]["loss"]);
        assert_eq!(uniform.values().filter(|it| is_dearer(it)).count(), uniform.len() - 1, "{tuning:#}");
        assert!(number(&tuning["chosen"]["bytes"]) < number(&uniform["fp16"]["bytes"]), "{tuning:#}");
        assert_eq!(tuning["timed"].is_object(), backend == "xnnpack");
    }
}

#[test]
fn what_cannot_be_had_writes_nothing() {
    let project = Project::embedder();
    Graph::new().input("x", F32, "1,4").node("Relu", "x", "y").output("y", F32, "1,4").write(project.path("g.onnx"));
    Tiny::new("vit").write(project.path("vit"));
    let before = names_in(&project.path(""));
    for (arguments, status, words) in [
        ("tiny --max-mb 0.01", 1, "no file is within 0.01 MB"),
        ("tiny --max-mb 0.12 --mean-cosine 0.9999999", 1, "keeps to the floors"),
        ("tiny --max-kl 0.1", 2, "--mean-cosine"),
        ("tiny --mean-cosine 1", 2, "below 1"),
        ("tiny --max-mb 0", 2, "no positive number"),
        ("tiny --report modelcut.toml", 2, "modelcut.toml"),
        ("vit", 2, "takes images or sound"),
        ("g.onnx", 2, "not tuned"),
    ] {
        let ran = project.run(&format!("tune {arguments} --calibration none -o t.pte"), status);
        assert_holds(ran.stdout + &ran.stderr, [words]);
    }
    assert_holds(project.run("export tiny --precision auto -o t.pte", 2).stderr, ["modelcut tune"]);
    assert_holds(
        project.with_variant(r#"precision = "int8", tune = { for = "size" }"#).run("plan", 2).stderr,
        ["only the precision `auto`"],
    );
    assert_eq!(names_in(&project.path("")), before);
}

#[test]
fn the_lock_holds_the_choice_until_the_request_changes() {
    let project = Project::of(&Tiny::new("llama"));
    let variant = |kl: f64| {
        format!(r#"precision = "auto", calibration = "none", tune = {{ for = "Size" }}, floors = {{ max_kl = {kl} }}"#)
    };
    project.with_variant(&variant(0.02));
    assert_holds(project.run("release --share 1/2", 1).stdout, ["holds no tuning of tiny xnnpack auto"]);
    assert_holds(project.run("release", 0).stderr, ["Tuning tiny xnnpack auto"]);
    let record = &project.json("dist/v1/release.json")["models"][0]["variants"][1];
    assert!(number(&record["smoke"]["floors"]["max_kl"]) == 0.02 && record["export"]["tuning"]["measure"] == "kl");
    assert_holds(
        String::from_utf8(project.read("dist/v1/report.html")).unwrap(),
        ["tuned for size", "within the floor"],
    );
    project.run("reproduce dist/v1", 0);
    project.run("update --check", 0);

    // The release follows the lock, whatever tuning would choose now, and its gate still judges the file.
    let mut lock = project.lock();
    lock.tuned.get_mut(LABEL).unwrap().tuning.forms.values_mut().for_each(|form| *form = Precision::Fp16);
    let again = project.write("modelcut.lock", lock.to_string()).run("release --locked --tag v2", 0);
    assert!(
        !again.stderr.contains("Tuning")
            && project.read(&format!("dist/v2/{FILE}")).len() > project.read(&format!("dist/v1/{FILE}")).len()
    );

    project.with_variant(&variant(0.0001));
    assert_holds(project.run("release --locked --tag v3", 1).stdout, ["tuning of tiny xnnpack auto: removed"]);
    project.run("update", 0);
    let mut lock = project.lock();
    assert_eq!(lock.tuned[LABEL].tuning.goal.floors.max_kl, Some(0.0001));
    lock.tuned.get_mut(LABEL).unwrap().tuning.forms.values_mut().for_each(|form| *form = Precision::Int4Row);
    let failed = project.write("modelcut.lock", lock.to_string()).run("release --locked --tag v3", 1);
    assert_holds(failed.stdout, ["tiny xnnpack auto failed its smoke test"]);

    lock.tuned.get_mut(LABEL).unwrap().tuning.forms.pop_first();
    let stale = project.write("modelcut.lock", lock.to_string()).run("release --locked --tag v3", 2);
    assert_holds(stale.stderr, ["the tuning has no precision for"]);

    project.write("modelcut.toml", MANIFEST).run("update", 0);
    assert!(project.lock().tuned.is_empty());
}
