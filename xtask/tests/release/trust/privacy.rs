//! What people write for themselves stays in their own bundle.

use std::fs;
use std::sync::LazyLock;

use modelcut_bundle::sign::{self, SigningKey};
use modelcut_manifests::Digest;
use serde_json::json;

use super::{Files, INT8, files_in, signed};
use crate::assert_holds;
use crate::project::Project;

/// Each piece of private text holds this.
const MARK: &str = "hush";

const MANIFEST: &str = r#"version = 1
tag = "v1"

[[models]]
path = "tiny"
variants = [
    { backend = "xnnpack", precision = "fp32" },
    { backend = "xnnpack", precision = "int8" },
    { backend = "vulkan", precision = "fp16", untested = "hush-untested" },
]
smoke = [{ text = "hush-case", closer_to = "hush-case", than = ["a hush-rival of some length"] }]

[smoke]
threads = 1

[defaults]
rules = ["hush-rules.toml"]
results = ["hush-results.csv"]

[[audit.waivers]]
fix = "executorch-22147"
reason = "hush-waiver"
expires = 2999-01-01
"#;

const RULES: &str = r#"version = 1

[[rules]]
id = "old-driver"
why = "hush-rule"
source = "https://example.com/hush-ticket"
reviewed = 2026-01-01
when = { gpu = "Mali-G57" }
deny = true
"#;

const RESULTS: &str = "model,backend,precision,device,median_ms,peak_mb,error
tiny,xnnpack,fp32,Phone,20,400,
tiny,xnnpack,int8,Phone,,,hush-crash
hush-model,xnnpack,int8,Phone,1,1,
";

static RELEASED: LazyLock<Files> = LazyLock::new(|| {
    let project = signed();
    fs::remove_dir_all(project.path("dist")).unwrap();
    project.write("modelcut.toml", MANIFEST).write("hush-rules.toml", RULES).write("hush-results.csv", RESULTS);
    project.run("release --key release.key", 0);
    files_in(&project.path(""))
});

const PUBLISH: &str = "publish --allow-untested --to site";

fn released() -> Project {
    let project = Project::empty();
    project.write_all("", &RELEASED);
    project
}

fn marked(project: &Project, folder: &str) -> Vec<String> {
    let files = files_in(&project.path(folder)).into_iter();
    files.filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(MARK)).map(|(name, _)| name).collect()
}

/// Makes `old/` as bundles were before they had a public edition.
fn without_edition(project: &Project, key: Option<&str>) {
    let (mut record, mut files) = (project.json("dist/v1/release.json"), files_in(&project.path("dist/v1")));
    record["files"].as_object_mut().unwrap().remove("public.json").unwrap();
    files.remove("public.json");
    project.write_all("old/", &files);
    project.forge("old", &record);
    if let Some(key) = key.map(|key| SigningKey::read(&project.path(key)).unwrap()) {
        let digests = files_in(&project.path("old")).into_iter().map(|(name, bytes)| (name, Digest::of(bytes)));
        project.write("old/model.sig", sign::sign("v1", &digests.collect(), &key));
    }
}

#[test]
fn no_private_text_is_published_and_the_rest_is_a_whole_signed_bundle() {
    let project = released();
    let holders = ["README.md", "defaults.json", "modelcut.lock", "release.json", "report.html", "tiny/smoke.json"];
    assert_eq!(marked(&project, "dist/v1"), holders);

    let report = project.run(&format!("{PUBLISH} dist/v1.zip --key release.pub --format json"), 0).json();
    assert_eq!(report["withheld"], json!(["cases", "reasons", "device-notes", "own-files"]));
    assert_eq!(marked(&project, "site"), [""; 0]);
    assert!(project.read(&format!("site/v1/{INT8}")) == project.read(&format!("dist/v1/{INT8}")));
    assert_holds(project.run("verify site/v1 --key release.pub", 0).stdout, ["executorch-22147", "(withheld)"]);
    project.run("smoke site/v1", 0);
    for device in ["Phone", "Other --gpu Mali-G57", "Other"] {
        let [ours, theirs] = ["dist", "site"].map(|folder| {
            let ran = project.command(&format!("select {folder}/v1 --format json --device {device}")).output().unwrap();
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
fn an_earlier_signed_bundle_is_published_only_once_its_key_has_signed_the_public_edition() {
    let project = released();
    without_edition(&project, Some("release.key"));
    assert_holds(project.run(&format!("{PUBLISH} old"), 1).stdout, ["holds private text", "--signing-key"]);
    assert_holds(project.run(&format!("{PUBLISH} old --signing-key other.key"), 1).stdout, ["did not sign"]);
    assert!(!project.path("site").exists());
    project.run(&format!("{PUBLISH} old --signing-key release.key --key release.pub"), 0);
    project.run("verify site/v1 --key release.pub", 0);
    assert_eq!(marked(&project, "site"), [""; 0]);
}

#[test]
fn an_earlier_unsigned_bundle_gets_its_public_edition_when_it_is_published() {
    let project = released();
    without_edition(&project, None);
    project.run(&format!("{PUBLISH} old"), 0);
    assert_holds(project.run(&format!("{PUBLISH} old"), 0).stdout, ["Kept v1"]);
    project.run("verify site/v1", 0);
    assert_eq!(marked(&project, "site"), [""; 0]);
}

#[test]
fn verify_shows_each_waiver_and_does_not_say_that_every_gate_passed() {
    let project = released();
    let stdout = project.run("verify dist/v1 --key release.pub", 0).stdout;
    assert_holds(
        &stdout,
        ["executorch-22147", "until 2999-01-01: hush-waiver", "with 1 waiver and 1 untested variant,"],
    );
    assert!(!stdout.contains("every gate passed"), "{stdout}");
    assert_eq!(project.run("verify dist/v1 --format json", 0).json()["waivers"][0]["reason"], "hush-waiver");
    assert_holds(signed().run("verify dist/v1", 0).stdout, ["every gate passed"]);
}
