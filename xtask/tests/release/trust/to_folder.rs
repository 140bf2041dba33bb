//! `publish --folder`, and what no site is given.

use serde_json::{Value, json};

use super::{FP32, INT8, files_in, signed};
use crate::{assert_holds, names_in};

#[test]
fn a_folder_gets_the_bundles_tree_once_and_keeps_it() {
    let project = signed();
    assert_holds(project.run("publish dist/v1.zip --folder site --dry-run", 0).stdout, [INT8, "Nothing was changed"]);
    assert!(!project.path("site").exists());

    let report = project.run("publish dist/v1.zip --folder site --key release.pub --format json", 0).json();
    assert_eq!([&report["decision"], &report["warnings"]], [&json!("published"), &json!([])]);
    assert!(report["files"].as_array().unwrap().iter().all(|file| file["read_back"] == true));
    assert_holds(project.run("publish dist/v1 --folder site", 0).stdout, ["Kept v1"]);

    project.reissue("v2", |record, _| record["tag"] = "v1".into());
    assert_holds(project.run("publish dist/v2 --folder site", 1).stdout, ["never moved", "release.json"]);
    assert_holds(project.run("publish dist/v2 --folder other --dry-run", 0).stdout, ["the bundle is not signed"]);
    assert!(files_in(&project.path("site/v1")) == files_in(&project.path("dist/v1")));
    assert_eq!(names_in(&project.path("site")), ["v1"]);
    assert_holds(
        project.write("site/v1/extra", "x").run("publish dist/v1 --folder site", 0).stdout,
        ["extra is no part"],
    );
    assert_holds(project.run("publish dist/v1 --folder dist/v1/site", 2).stderr, ["inside the bundle"]);
}

#[test]
fn a_copy_that_was_interrupted_is_carried_on_and_mended() {
    let project = signed();
    let (bundle, left) = (files_in(&project.path("dist/v1")), "site/.v1.incomplete/tree");
    project.write(&format!("{left}/release.json"), &bundle["release.json"]).write(&format!("{left}/stray"), "x");
    project.write(&format!("{left}/{INT8}"), &bundle[INT8][..1000]).write(&format!("{left}/{FP32}"), "other bytes");
    let report = project.run("publish dist/v1 --folder site --format json", 0).json();
    let present = report["files"].as_array().unwrap().iter().filter(|file| file["present"] == true);
    assert_eq!(Vec::from_iter(present.map(|file| &file["path"])), ["release.json"]);
    assert!(files_in(&project.path("site/v1")) == bundle);
    assert_eq!(names_in(&project.path("site")), ["v1"]);
}

#[test]
fn only_a_bundle_that_passed_is_published() {
    fn smoke(record: &mut Value) -> &mut Value {
        &mut record["models"][0]["variants"][1]["smoke"]
    }
    let project = signed();
    project.edited("failed", |record| smoke(record)["checks"][0]["outcome"] = "fail".into());
    project.edited("unreached", |record| *smoke(record) = json!(null));
    project.edited("unaudited", |record| record["audits"][0]["status"] = "undecided".into());
    project.reissue("escaping", |record, _| record["tag"] = "../up".into());
    project.reissue("untested", |record, _| {
        smoke(record)["quality"] = json!(null);
        record["models"][0]["variants"][1]["untested"] = "no GPU".into();
        record["models"][0]["variants"][1]["runs"] = json!([]);
    });
    project.write("dist/v1/extra", "x");
    let cases = [
        ("failed", 1, "did not pass its smoke test"),
        ("unreached", 1, "did not pass its smoke test"),
        ("unaudited", 1, "did not pass its audit"),
        ("escaping", 2, "cannot name a folder"),
        ("untested", 3, "--allow-untested"),
        ("v1", 1, "extra is not listed"),
        ("v1.zip --key other.pub", 1, "is from the key"),
    ];
    for (bundle, status, words) in cases {
        let ran = project.run(&format!("publish dist/{bundle} --folder site"), status);
        assert_holds(ran.stdout + &ran.stderr, [words]);
        assert!(!project.path("site").exists());
    }
    assert_holds(project.run("publish dist/untested --folder site --allow-untested", 0).stdout, ["UNTESTED"]);
    assert_eq!(project.json("site/untested/tiny/xnnpack/config.json")["variants"][1]["default"], false);
}
