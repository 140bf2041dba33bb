//! What modelcut 0.1.0 wrote or accepted opens whole, and the commands that read it still use it.
//!
//! `project-of-0.1.0.zip` is a project as that version left it, and must never be edited or made again. It holds a
//! generated BERT, a brought file, a small library built from source, and a file of every stored format. The tag `v1`
//! is signed with `release.key` of the tests in `trust`. Each piece of private text holds the word "hush".

use std::io::Cursor;

use modelcut_manifests::fleet::Table;
use modelcut_manifests::lock::Lock;
use modelcut_manifests::receipt::Receipt;
use modelcut_manifests::release::Release;
use modelcut_manifests::share::ShareRecord;
use modelcut_manifests::smoke::Cases;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zip::ZipArchive;

use crate::assert_holds;
use crate::project::{Project, run};

impl Project {
    /// With `dist/v1.zip` unpacked as `dist/v1`.
    pub fn of_first_version() -> Self {
        let project = Self::empty();
        let unpack = |zip: &[u8], to| ZipArchive::new(Cursor::new(zip)).unwrap().extract(project.path(to)).unwrap();
        unpack(include_bytes!("project-of-0.1.0.zip"), "");
        unpack(&project.read("dist/v1.zip"), "dist/v1");
        project
    }
}

/// The path of each value of `old` that `new` lacks or has changed. `new` may have more keys.
fn lost(old: &Value, new: &Value, path: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), _) => {
            old.iter().flat_map(|(key, it)| lost(it, &new[key], &format!("{path}/{key}"))).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).flat_map(|index| lost(&old[index], &new[index], &format!("{path}/{index}"))).collect()
        }
        _ => Vec::from_iter((old != new).then(|| path.to_owned())),
    }
}

/// What a file loses by being read as a `T` and written again.
fn lost_as<T: Serialize + DeserializeOwned>(project: &Project, file: &str) -> Vec<String> {
    let record: T = serde_json::from_slice(&project.read(file)).unwrap();
    lost(&project.json(file), &serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap(), "")
}

#[test]
fn no_record_loses_a_value() {
    let project = Project::of_first_version();
    // Only a checksum is no part of its record.
    assert_eq!(lost_as::<Release>(&project, "dist/v1/release.json"), ["/checksum"]);
    assert_eq!(lost_as::<ShareRecord>(&project, "dist/v2.share-1-of-1/share.json"), [""; 0]);
    assert_eq!(lost_as::<Table>(&project, "dist/v1/defaults.json"), [""; 0]);
    for file in ["dist/v1/tiny/smoke.json", "dist/v1/theirs/smoke.json"] {
        assert_eq!(lost_as::<Cases>(&project, file), [""; 0], "{file}");
    }
    for file in ["receipt.json", "dist/v1/engine.host.receipt.json"] {
        assert_eq!(Receipt::read(&project.path(file)).unwrap().to_json().as_bytes(), project.read(file));
    }
    let lock = Lock::read(&project.path("modelcut.lock")).unwrap().unwrap();
    assert_eq!(lock.to_string().as_bytes(), project.read("modelcut.lock"));
}

#[test]
fn the_bundle_serves_the_commands_that_take_one() {
    let project = Project::of_first_version();
    for form in ["dist/v1", "dist/v1.zip"] {
        let verdict = project.run(&format!("verify {form} --key release.pub"), 0).stdout;
        assert_holds(verdict, ["engine-2", "hush-waiver", "1 untested variant", "signed by the key"]);
    }
    let choice = project.run("select dist/v1 --model tiny --device Mate --driver 512.6", 0).stdout;
    assert_holds(choice, ["tiny: xnnpack fp16", "hush-crash", "batch at most 4", "pooling on the CPU"]);
    assert_holds(project.run("report dist/v1", 0).stdout, ["hush-untested", "hush-reference", "note.patch"]);
    assert_holds(project.run("diff dist/v1 dist/v1.zip --fail-on any", 0).stdout, ["no regression"]);
    assert_holds(project.run("smoke dist/v1 --model theirs", 0).stdout, ["cosine 1.0000"]);
    let embedding = project.run("run dist/v1 water --model tiny --format json", 0).json();
    assert_holds(embedding, ["water"]);
    project.run("publish dist/v1 --to site --allow-untested --include-private --key release.pub", 0);
    project.run("verify site/v1 --key release.pub", 0);
}

#[test]
fn an_audit_takes_the_ledgers_entries_the_receipt_and_the_waivers() {
    let project = Project::of_first_version();
    let verify = |rest, status| project.run(&format!("verify app --no-manifest --ledger ledger {rest}"), status).stdout;
    verify("--require engine-1", 3);
    assert_holds(verify("--require engine-1 --receipt receipt.json", 0), ["is an ancestor"]);
    verify("--require engine-2", 1);
    let waiver = "engine-2 in *libengine*, until 2999-01-01: The app needs no barrier.";
    assert_holds(verify("--require engine-2 --waivers waivers.toml", 0), [waiver]);
}

#[test]
fn a_manifest_with_every_key_gives_the_same_plan() {
    let project = Project::of_first_version();
    let plan = run(project.command("plan every-key.toml --format json").env("HF_HUB_OFFLINE", "1"), 0).json();
    assert_eq!(lost(&project.json("every-key.plan.json"), &plan, ""), [""; 0]);
}

#[test]
fn the_project_is_released_again_from_the_same_inputs() {
    let project = Project::of_first_version();
    // The share is read, and was built under another ledger of fixes.
    assert_holds(project.run("merge --tag v2", 1).stdout, ["share 1/1 is of another lock", "ledger"]);
    let outcome = project.run("release --tag v2 --format json", 0).json();
    let mut moved = outcome["moved"].as_array().unwrap().iter().map(|moved| &moved["input"]);
    assert!(moved.all(|input| input == "ledger" || input == "tool"), "{}", outcome["moved"]);

    // The weights are the same, and the vectors that an app gets are not.
    for tags in ["dist/v1 dist/v2", "dist/v2 dist/v1"] {
        let diff = project.run(&format!("diff {tags} --fail-on interface"), 1).stdout;
        assert_holds(&diff, ["tiny embeds into another space", "without its special tokens"]);
        assert!(!diff.contains("theirs embeds"), "{diff}");
    }

    let in_both = |file: &str| ["v1", "v2"].map(|tag| project.json(&format!("dist/{tag}/{file}")));
    let [old, new] = in_both("theirs/smoke.json");
    assert_eq!(lost(&old, &new, ""), [""; 0]);
    let [old, new] = in_both("release.json");
    for kept in
        ["/builds/0/receipt/fixes", "/builds/0/audit/waivers", "/models/0/variants/0/export", "/models/1/source"]
    {
        assert_eq!(lost(old.pointer(kept).unwrap(), new.pointer(kept).unwrap(), kept), [""; 0]);
    }
    let [old, new] = in_both("defaults.json").map(|table| {
        let limits = table["models"][1]["limits"].as_array().unwrap().iter();
        let own = ["old-driver", "narrow", "roomy", "failed-run"];
        let limits = Vec::from_iter(limits.filter(|limit| own.iter().any(|id| limit["rule"] == *id)));
        assert!(own.iter().all(|id| limits.iter().any(|limit| limit["rule"] == *id)));
        let is_own = |row: &&Value| ["a54", "maleoon"].iter().any(|word| row.to_string().contains(word));
        json!([table["band"], Vec::from_iter(table["inferences"].as_array().unwrap().iter().filter(is_own)), limits])
    });
    assert_eq!(lost(&old, &new, ""), [""; 0]);
}
