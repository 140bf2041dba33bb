//! What people write for themselves stays in their own bundle.

use std::fs;
use std::sync::LazyLock;

use serde_json::json;

use super::{Files, INT8, files_in, signed};
use crate::assert_holds;
use crate::project::Project;

/// Each piece of private text holds this.
const MARK: &str = "hush";

const PUBLISH: &str = "publish --allow-untested --to site";

/// The stored project, which has private text of every kind, with the keys and its bundle of 0.1.0 as `old`.
fn project() -> Project {
    let (project, keys) = (Project::of_first_version(), signed());
    ["release.key", "other.key"].iter().for_each(|name| _ = project.write(name, keys.read(name)));
    fs::rename(project.path("dist/v1"), project.path("old")).unwrap();
    fs::remove_dir_all(project.path("dist")).unwrap();
    project
}

static RELEASED: LazyLock<Files> = LazyLock::new(|| {
    let project = project();
    let manifest = String::from_utf8(project.read("modelcut.toml")).unwrap();
    project
        .write("modelcut.toml", manifest.replace("phones.csv", "hush.csv"))
        .write("hush.csv", project.read("phones.csv"));
    let saved =
        json!({ "pad_token": "[PAD]", "name_or_path": "/home/hush/run-4", "tokenizer_file": "/home/hush/t.json" });
    project.write("tiny/tokenizer_config.json", saved.to_string()).run("release --key release.key", 0);
    files_in(&project.path(""))
});

fn released() -> Project {
    let project = Project::empty();
    project.write_all("", &RELEASED);
    project
}

fn marked(project: &Project, folder: &str) -> Vec<String> {
    let files = files_in(&project.path(folder)).into_iter();
    files.filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(MARK)).map(|(name, _)| name).collect()
}

#[test]
fn no_private_text_is_published_and_the_rest_is_a_whole_signed_bundle() {
    let project = released();
    let holders = "README.md defaults.json modelcut.lock release.json report.html theirs/smoke.json tiny/smoke.json";
    assert_eq!(marked(&project, "dist/v1").join(" "), holders);

    let report = project.run(&format!("{PUBLISH} dist/v1.zip --key release.pub --format json"), 0).json();
    assert_eq!(report["withheld"], json!(["cases", "reasons", "device-notes", "ledger-notes", "own-files"]));
    assert_eq!(marked(&project, "site"), [""; 0]);
    assert!(project.read(&format!("site/v1/{INT8}")) == project.read(&format!("dist/v1/{INT8}")));
    assert_holds(project.run("verify site/v1 --key release.pub", 0).stdout, ["engine-2", "(withheld)"]);
    project.run("smoke site/v1 --model tiny", 0);
    for device in ["Mate", "a54 --subgroup-size 16", "Other"] {
        let [ours, theirs] = ["dist", "site"].map(|folder| {
            let ran = project
                .command(&format!("select {folder}/v1 --model tiny --format json --device {device}"))
                .output()
                .unwrap();
            let report: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
            (report["status"].clone(), report["selections"][0]["variant"].clone())
        });
        assert_eq!(ours, theirs);
    }

    assert_holds(project.run(&format!("{PUBLISH} dist/v1"), 0).stdout, ["Kept v1", "Withheld", "your smoke cases"]);
    project.run("publish site/v1 --allow-untested --to mirror --key release.pub", 0);
    assert!(files_in(&project.path("mirror")) == files_in(&project.path("site")));
    project.run("publish dist/v1 --allow-untested --to inside --include-private", 0);
    assert!(files_in(&project.path("inside/v1")) == files_in(&project.path("dist/v1")));
}

#[test]
fn a_signed_bundle_of_0_1_0_is_published_only_once_its_key_has_signed_the_public_edition() {
    let project = project();
    assert_holds(project.run(&format!("{PUBLISH} old"), 1).stdout, ["holds private text", "--signing-key"]);
    assert_holds(project.run(&format!("{PUBLISH} old --signing-key other.key"), 1).stdout, ["did not sign"]);
    assert!(!project.path("site").exists());
    project.run(&format!("{PUBLISH} old --signing-key release.key --key release.pub"), 0);
    project.run("verify site/v1 --key release.pub", 0);
    assert_eq!(marked(&project, "site"), [""; 0]);
}

#[test]
fn an_unsigned_bundle_of_0_1_0_gets_its_public_edition_when_it_is_published() {
    let project = project();
    fs::remove_file(project.path("old/model.sig")).unwrap();
    project.run(&format!("{PUBLISH} old"), 0);
    assert_holds(project.run(&format!("{PUBLISH} old"), 0).stdout, ["Kept v1"]);
    project.run("verify site/v1", 0);
    assert_eq!(marked(&project, "site"), [""; 0]);
}

#[test]
fn verify_shows_each_waiver_and_does_not_say_that_every_gate_passed() {
    let project = released();
    let stdout = project.run("verify dist/v1 --key release.pub", 0).stdout;
    assert_holds(&stdout, ["engine-2", "until 2999-01-01: hush-waiver", "with 1 waiver and 1 untested variant,"]);
    assert!(!stdout.contains("every gate passed"), "{stdout}");
    assert_eq!(project.run("verify dist/v1 --format json", 0).json()["waivers"][0]["reason"], "hush-waiver");
    assert_holds(signed().run("verify dist/v1", 0).stdout, ["every gate passed"]);
}

#[test]
fn the_module_for_an_app_holds_private_text_only_if_that_is_asked_for() {
    let (project, command) = (project(), "defaults --bundle old --format typescript --url https://example.com/v1");
    let module = project.run(command, 0).stdout;
    assert!(!module.contains(MARK) && module.contains("old-driver"), "{module}");
    assert_holds(project.run(&format!("{command} --include-private"), 0).stdout, ["hush-stall", "hush-crash"]);
}
