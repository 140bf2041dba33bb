//! `diff` between two tags.

use modelcut_formats::gguf::projector_path;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::FileRecord;
use serde_json::{Value, json};

use super::{RELEASED, column, hosted};
use crate::assert_holds;
use crate::project::Project;

/// Copies the shared release to `old`, and to `new` with `edit` made to its records.
fn two_tags(edit: impl FnOnce(&mut Value)) -> Project {
    let project = Project::empty();
    project.write("old.zip", RELEASED.read("dist/v1.zip")).copy_of_released("new", edit);
    project
}

#[test]
fn a_tag_has_no_regression_from_itself_and_is_not_compared_with_a_package() {
    let project = two_tags(|_| {});
    assert_holds(project.run("diff old.zip new --fail-on any", 0).stdout, ["tiny vulkan fp16   same", "no regression"]);
    assert_holds(project.run("diff old.zip new/tiny", 2).stderr, ["only one", "is a bundle"]);
    assert_holds(project.run("diff new/tiny new/tiny --fail-on size", 2).stderr, ["between two bundles"]);
}

#[test]
fn each_kind_of_regression_fails_its_own_gate_and_no_other() {
    let kinds = ["size", "quality", "interface", "fixes"];
    for (pointer, value, kind, detail) in [
        ("/models/0/variants/1/smoke/quality/cosine/mean", json!(0.9), "quality", "to cosine 0.900000"),
        ("/models/0/variants/1/smoke/quality", Value::Null, "quality", "now untested"),
        ("/models/0/variants/0/export/interface/max_tokens", json!(3), "interface", "max_tokens"),
        ("/models/0/variants/0/export/interface/width", json!(9999), "interface", "-> 9999"),
        ("/models/0/variants/1/precision", json!("int8"), "interface", "tiny vulkan fp16 is gone"),
        ("/audits/0/checks/executorch-22147", json!("unknown"), "fixes", "present -> unknown"),
    ] {
        let project = two_tags(|release| {
            if value.is_null() {
                release["models"][0]["variants"][1]["untested"] = json!("no GPU");
                release["models"][0]["variants"][1]["runs"] = json!([]);
            }
            *release.pointer_mut(pointer).unwrap() = value;
        });
        assert_holds(project.run(&format!("diff old.zip new --fail-on {kind}"), 1).stdout, [detail, "FAILED"]);
        let others = Vec::from_iter(kinds.into_iter().filter(|other| *other != kind)).join(",");
        let report = project.run(&format!("diff old.zip new --format json --fail-on {others}"), 0).json();
        assert_eq!(column(&report["regressions"], "aspect"), json!([kind]));
    }
    for (check, verdict) in [("executorch-22147", "not-applicable"), ("ours-1", "missing")] {
        let project = two_tags(|release| release["audits"][0]["checks"][check] = json!(verdict));
        assert_holds(project.run("diff old.zip new --fail-on fixes", 3).stdout, [check, verdict]);
    }
    let longer =
        two_tags(|release| release["models"][0]["variants"][0]["export"]["interface"]["max_tokens"] = json!(9999));
    assert_holds(longer.run("diff old.zip new --fail-on any", 0).stdout, ["Other changes", "-> 9999"]);
}

#[test]
fn a_file_that_grew_fails_on_size_and_its_speed_is_undecided_without_a_bench() {
    let project = two_tags(|release| {
        let variants = release["models"][0]["variants"].as_array_mut().unwrap();
        // The fp32 file takes the place of the fp16 one.
        for key in ["file", "sha256", "bytes"] {
            variants[1][key] = variants[0][key].clone();
        }
    });
    assert_holds(project.run("diff old.zip new --fail-on size", 1).stdout, ["tiny vulkan fp16 grew by"]);
    project.run("diff old.zip new --fail-on size --max-growth 500%", 0);
    assert_holds(project.run("diff old.zip new --fail-on speed", 3).stdout, ["UNDECIDED", "--bench"]);

    let release = project.json("new/release.json");
    let bench = |cpu: &str, median: f64, spread: f64, sha256: &Value| {
        let run = json!({
            "model": "tiny", "backend": "vulkan", "precision": "fp16", "sha256": sha256, "bytes": 1, "runtime": "1",
            "length": 16, "work": "w", "status": "ok", "median_ms": median, "iqr_ms": spread, "samples_ms": [],
            "load_ms": 1, "peak_mb": 1, "threads": 1, "check": "",
        });
        let machine = json!({ "name": "ci", "platform": "linux", "cpu": cpu, "cores": 2 });
        let about = json!({ "kind": "modelcut-bench", "version": 1, "tag": "v1", "started": "2026-01-01T00:00:00Z",
                            "machine": machine, "warmup": 1, "runs": [run], "skipped": [] });
        about.to_string()
    };
    let (ours, foreign) = (&release["models"][0]["variants"][0]["sha256"], &json!("0".repeat(64)));
    project.write("old.json", bench("a", 10.0, 1.0, ours));
    for (new, status, words) in [
        (bench("a", 13.0, 1.0, ours), 0, "10.0 ms -> 13.0 ms (1.30x)"),
        (bench("a", 15.0, 1.0, ours), 1, "takes 1.50x the time at 16 tokens"),
        (bench("a", 10.0, 9.0, ours), 3, "no steady time"),
        (bench("b", 10.0, 1.0, ours), 2, "one was timed on"),
        (bench("a", 10.0, 1.0, foreign), 2, "the digest that was timed"),
    ] {
        let ran =
            project.write("new.json", new).run("diff old.zip new --fail-on speed --bench old.json new.json", status);
        assert_holds(ran.stdout + &ran.stderr, [words]);
    }

    let steady: Value = serde_json::from_str(&bench("a", 10.0, 1.0, ours)).unwrap();
    let compare = |old: &Value, new: &Value, status| {
        project.write("old.json", old.to_string()).write("new.json", new.to_string());
        project.run("diff old.zip new --fail-on speed --bench old.json new.json", status).stdout
    };
    let (mut longer, mut run) = (steady.clone(), steady["runs"][0].clone());
    run["length"] = json!(256);
    longer["runs"].as_array_mut().unwrap().push(run);
    assert_holds(compare(&longer, &steady, 3), ["at every length"]);

    let mut broken = steady.clone();
    let failure = json!({ "length": null, "work": "load", "status": "error", "error": "it crashed" });
    broken["runs"][0].as_object_mut().unwrap().extend(failure.as_object().unwrap().clone());
    assert_holds(compare(&steady, &broken, 1), ["now fails at 16 tokens: it crashed"]);
}

/// The shared release with these packages, each with its verdict on one fix.
fn shipping(project: &Project, tag: &str, packages: &[(&str, &str)]) {
    project.copy_of_released(tag, |release| {
        for (name, verdict) in packages {
            let mut audit = release["audits"][0].clone();
            (audit["target"]["name"], audit["checks"]["ours-1"]) = (json!(name), json!(verdict));
            release["audits"].as_array_mut().unwrap().push(audit);
        }
    });
}

#[test]
fn a_dropped_package_gains_no_fix_and_one_package_hides_no_loss_in_another() {
    let project = Project::empty();
    shipping(&project, "old", &[("npm:a@1.0.0", "missing"), ("b-1.aar", "present")]);
    let diff = |packages, status| {
        shipping(&project, "new", packages);
        project.run("diff old new --fail-on fixes", status).stdout
    };
    let dropped = diff(&[("b-1.aar", "present")], 3);
    assert!(dropped.contains("npm:a@1.0.0: no longer audited") && !dropped.contains("-> present"), "{dropped}");
    let lost = diff(&[("b-2.aar", "missing"), ("npm:a@1.0.0", "missing")], 1);
    assert_holds(lost, ["b-2.aar: ours-1: present -> missing"]);
    let gained = diff(&[("npm:a@1.1.0", "present"), ("b-1.aar", "present")], 0);
    assert_holds(gained, ["npm:a@1.1.0: ours-1: missing -> present"]);
    assert!(!diff(&[("c.apk", "present")], 3).contains("-> present"));
}

#[test]
fn a_markdown_diff_is_a_table_in_which_names_stay_text() {
    let project = two_tags(|release| release["audits"][0]["checks"]["<b>|@all"] = json!("missing"));
    let page = project.run("diff old.zip new --format markdown", 0).stdout;
    let rows =
        ["| variant | bytes | size | quality | smoke latency |\n|---|---|---|---|---|\n| tiny xnnpack fp32 | same |"];
    assert_holds(&page, rows);
    assert_holds(&page, ["| not ruled out | fixes | `", "<b>\\|@all is missing"]);
}

#[test]
fn one_input_gone_wrong_is_a_regression_though_the_mean_holds() {
    let project =
        two_tags(|release| release["models"][0]["variants"][1]["smoke"]["quality"]["cosine"]["min"] = json!(0.99991));
    assert_holds(project.run("diff old.zip new --fail-on quality", 1).stdout, ["min 0.999910"]);
}

#[test]
fn a_runtime_on_which_a_file_no_longer_ran_or_ran_worse_is_a_regression() {
    let project = Project::empty();
    project.copy_of_released("old", |release| hosted(release, "npm:app@1.0.0"));
    let diff = |status, edit: fn(&mut Value)| {
        project.copy_of_released("new", |release| {
            hosted(release, "npm:app@2.0.0");
            edit(release);
        });
        project.run("diff old new --fail-on quality", status).stdout
    };
    diff(0, |_| {});
    let unhosted = diff(1, |release| {
        release["shipped"][0]["not_hosted"] = json!("its layout is unknown");
        release["models"][0]["variants"].as_array_mut().unwrap().iter_mut().for_each(|it| {
            it["runs"].as_array_mut().unwrap().pop();
        });
    });
    assert_holds(unhosted, ["fp32 ran on npm:app@1.0.0 android-x86_64, and no longer does: its layout is unknown"]);
    let worse = diff(1, |release| {
        release["models"][0]["variants"][0]["runs"][1]["smoke"]["quality"]["cosine"]["mean"] = json!(0.9);
    });
    assert_holds(worse, ["fp32 on npm:app@2.0.0 android-x86_64 went from"]);
}

#[test]
fn a_package_that_leaves_an_apps_lock_gains_it_no_fix() {
    let project = Project::empty();
    for (tag, packages, verdict) in [("old", &["a@1.0.0", "b@1.0.0"][..], "missing"), ("new", &["b@2.0.0"], "present")]
    {
        project.copy_of_released(tag, |release| {
            let pins = Vec::from_iter(packages.iter().map(|name| json!({ "package": name, "line": 1, "paths": [] })));
            let mut app = release["audits"][0].clone();
            app["target"]["locks"] = json!([{ "file": "yarn.lock", "packages": 9, "pins": pins }]);
            app["checks"]["ours-1"] = json!(verdict);
            release["audits"].as_array_mut().unwrap().push(app);
        });
    }
    let diff = project.run("diff old new --fail-on fixes", 3).stdout;
    assert!(diff.contains("no longer holds a@1.0.0,") && !diff.contains("-> present"), "{diff}");
}

#[test]
fn a_pooling_that_was_assumed_and_is_now_stated_is_no_change() {
    let project = two_tags(|release| {
        for variant in release["models"][0]["variants"].as_array_mut().unwrap() {
            variant["export"]["interface"]["pooling"] = json!("mean");
        }
    });
    project.run("diff old.zip new --fail-on interface", 0);
}

/// Copies the shared release to `old` and to `new`, each with its own text for one more file.
fn with_file(name: &str, old: &str, new: &str) -> Project {
    with_file_and(name, [old, new], |_| {})
}

/// The same, with `edit` made to the records of both.
fn with_file_and(name: &str, [old, new]: [&str; 2], edit: fn(&mut Value)) -> Project {
    let project = Project::empty();
    for (tag, text) in [("old", old), ("new", new)] {
        project.write(&format!("{tag}/{name}"), text);
        project.copy_of_released(tag, |release| {
            release["files"][name] = json!(FileRecord::of(text));
            edit(release);
        });
    }
    project
}

#[test]
fn other_labels_are_another_interface_under_any_name() {
    for name in ["tiny/labels.json", "tiny/imagenet_classes.txt"] {
        let project = with_file(name, "cat dog", "dog cat");
        assert_holds(project.run("diff old new --fail-on interface", 1).stdout, [name, "may mean something else"]);
    }
    with_file("tiny/NOTICE", "ours", "ours too").run("diff old new --fail-on interface", 0);
}

#[test]
fn a_projector_or_a_tokenizer_that_grew_fails_on_size() {
    let projector = projector_path("tiny/xnnpack/tiny_xnnpack_fp32.pte".as_ref()).display().to_string();
    let sees: fn(&mut Value) = |release| {
        let variant = &mut release["models"][0]["variants"][0];
        variant["backend"] = json!("gguf");
        variant["export"]["interface"] = json!({
            "task": "vision-language", "image": { "height": 8, "width": 8 }, "image_tokens": 1, "width": 8,
            "context": 8, "prefill_chunk": 8, "vocabulary": 8, "stop_tokens": [],
        });
        let interface: Interface = serde_json::from_value(variant["export"]["interface"].clone()).unwrap();
        let passed = |name| json!({ "name": name, "outcome": "pass", "detail": "" });
        let checks = Vec::from_iter(interface.contract().required_checks.iter().map(passed));
        for place in ["/smoke/checks", "/runs/0/smoke/checks"] {
            variant.pointer_mut(place).unwrap().as_array_mut().unwrap().extend(checks.clone());
        }
    };
    for (name, edit, words) in [
        (&*projector, sees, "tiny gguf fp32 grew by"),
        ("tiny/tokenizer.model", |_| {}, "with the files beside it, grew"),
    ] {
        let diff = |new: &str, status| with_file_and(name, ["x", new], edit).run("diff old new --fail-on size", status);
        assert_holds(diff(&"x".repeat(50_000), 1).stdout, [words]);
        diff("xx", 0);
    }
}

#[test]
fn one_abi_hides_no_loss_in_another() {
    let project = Project::empty();
    let cut = |tag, verdicts: [&str; 2], worst: &str| {
        project.copy_of_released(tag, |release| {
            let mut audit = release["audits"][0].clone();
            let binary = |(abi, verdict)| {
                let finding =
                    json!({ "check": "ours-1", "verdict": verdict, "reason": "", "evidence": [], "waived": false });
                let mut binary = audit["binaries"][0].clone();
                (binary["abi"], binary["findings"]) = (json!(abi), json!([finding]));
                binary
            };
            let binaries = ["android-arm64-v8a", "android-x86_64"].into_iter().zip(verdicts).map(binary).collect();
            (audit["binaries"], audit["checks"]["ours-1"]) = (binaries, json!(worst));
            release["audits"].as_array_mut().unwrap().push(audit);
        });
    };
    let diff = |status| project.run("diff old new --fail-on fixes", status).stdout;
    cut("old", ["present", "missing"], "missing");
    cut("new", ["missing", "missing"], "missing");
    assert_holds(diff(1), ["on android-arm64-v8a: ours-1: present -> missing"]);
    cut("new", ["present", "not-applicable"], "present");
    assert_holds(diff(0), ["no longer applies on android-x86_64, where it was missing"]);
    cut("old", ["present", "present"], "present");
    cut("new", ["not-applicable", "present"], "present");
    assert_holds(diff(3), ["no longer applies on android-arm64-v8a, where it was present"]);
}
