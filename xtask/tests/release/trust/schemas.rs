//! The JSON Schemas, against the files and reports that the program really reads and writes.

use std::process::Command;

use serde_json::Value;

use super::signed;
use crate::project::{MANIFEST, Project, example, run};
use crate::{assert_holds, names_in};

/// Each schema of a report, with a command that prints one.
const REPORTS: [(&str, &str); 11] = [
    ("plan", "plan"),
    ("release", "release --key release.key"),
    ("reproduce", "reproduce dist/v1"),
    ("update", "update"),
    ("export", "export ./tiny --precision int8 -o tiny.pte"),
    ("verify", concat!("verify ", env!("CARGO_TARGET_TMPDIR"), "/cache/runners-v1")),
    ("verify-bundle", "verify dist/v1 --key other.pub"),
    ("smoke", "smoke dist/v1"),
    ("diff-bundles", "diff dist/v1 old"),
    ("publish", "publish dist/v1 --folder site"),
    ("doctor", "doctor"),
];

#[test]
fn the_manifests_schema_refuses_unknown_keys_and_those_of_our_output_allow_them() {
    let project = Project::empty();
    let manifest = project.run("schema manifest", 0).json();
    assert_eq!(manifest["additionalProperties"], false);
    assert_holds(&manifest["$defs"]["Precision"]["enum"], ["8da4w"]);
    for name in REPORTS.map(|(name, _)| name).into_iter().chain(["release.json"]) {
        let schema = project.run(&format!("schema {name}"), 0).stdout;
        assert!(schema.contains("\"required\"") && !schema.contains("\"additionalProperties\": false"), "{name}");
    }
}

#[test]
#[ignore = "needs `pip install check-jsonschema`: cargo test --release --workspace --test release -- --ignored trust::schemas"]
fn real_files_and_reports_meet_their_schemas_and_wrong_ones_do_not() {
    let project = signed();
    project.write_old_bundle();
    let check = |name: &str, files: &[&str], status| {
        project.write("schema.json", project.run(&format!("schema {name}"), 0).stdout);
        let mut command = Command::new("check-jsonschema");
        command.args(["--schemafile", "schema.json", "--default-filetype", "toml"]).args(files);
        run(command.current_dir(project.path("")), status).stdout
    };

    let mut manifests = Vec::from_iter(names_in(&example("")).iter().map(|name| example(name)));
    manifests.retain(|path| path.extension().is_some_and(|it| it == "toml"));
    manifests.push(example("../default.toml"));
    check("manifest", &Vec::from_iter(manifests.iter().map(|path| path.to_str().unwrap())), 0);
    project.write("wrong.toml", MANIFEST.replace("int8", "int3").replace("threads", "thread"));
    assert_holds(check("manifest", &["wrong.toml"], 1), ["int3", "'thread'"]);

    check("lock", &["dist/v1/modelcut.lock"], 0);
    check("defaults.json", &["dist/v1/defaults.json"], 0);
    check("release.json", &["dist/v1/release.json", "old/release.json"], 0);
    let mut release = project.json("old/release.json");
    release["models"][0]["variants"][0]["sha256"] = "abc".into();
    project.write("wrong.json", release.to_string());
    assert_holds(check("release.json", &["wrong.json"], 1), ["abc"]);

    let package = REPORTS[5].1.trim_start_matches("verify ");
    for (name, command) in REPORTS.into_iter().chain([("diff", &*format!("diff {package} {package}"))]) {
        let output = project.command(&format!("{command} --format json")).output().unwrap();
        let mut report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        project.write("report.json", report.to_string());
        *report.as_object_mut().unwrap().values_mut().next().unwrap() = Value::from(vec![0.5]);
        project.write("wrong.json", report.to_string());
        let complaints = check(name, &["report.json", "wrong.json"], 1);
        assert!(complaints.contains("wrong.json") && !complaints.contains("report.json"), "{name}: {complaints}");
    }
}
