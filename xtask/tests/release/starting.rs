//! `init` in an app's repository, and a manifest that follows the app.

use std::process::Command;

use serde_json::{Value, json};

use crate::assert_holds;
use crate::project::{Project, run};
use crate::support::Tiny;

const RNE: &str = "react-native-executorch";

/// A repository with a checkpoint in `ml/tiny`.
fn repository() -> Project {
    let project = Project::empty();
    Tiny::new("bert").write(project.path("ml/tiny"));
    run(Command::new("git").args(["init", "-q"]).current_dir(project.path("")), 0);
    project
}

fn asking(range: &str) -> String {
    json!({ "private": true, "dependencies": { RNE: range } }).to_string()
}

fn lock(version: &str) -> String {
    format!("{RNE}@^0.9.0:\n  version \"{version}\"\n")
}

/// Runs `init` in `folder`, and gives the packages that `plan` then has.
fn ships(project: &Project, folder: &str, options: &str) -> Value {
    let (checkpoint, folder) = (project.path("ml/tiny"), project.path(folder));
    run(project.command(format!("init {options}").trim_end()).arg(checkpoint).current_dir(&folder), 0);
    let ships = run(project.command("plan --format json").current_dir(&folder), 0).json()["ships"].clone();
    std::fs::remove_file(folder.join("modelcut.toml")).unwrap();
    ships
}

#[test]
fn init_finds_the_apps_runtime_wherever_the_project_says_it() {
    let project = repository();
    let version = |folder, options| {
        ships(&project, folder, options)[0]["package"].as_str().map(|it| it.replace(&format!("npm:{RNE}@"), ""))
    };
    assert_eq!(version("", ""), None);
    assert_eq!(version("", "--ships react-native-executorch@0.8.5").unwrap(), "0.8.5");

    project.write("apps/mobile/package.json", asking("^0.9.0")).write("apps/mobile/android/settings.gradle", "");
    assert_eq!(version("apps/mobile", "").unwrap(), "0.9.0");
    project.write("package.json", r#"{"workspaces":["apps/*"]}"#);
    project.write(&format!("node_modules/{RNE}/package.json"), json!({ "name": RNE, "version": "0.9.2" }).to_string());
    assert_eq!(version("apps/mobile/android", "").unwrap(), "0.9.2");
    std::fs::remove_dir_all(project.path("node_modules")).unwrap();
    project.write("yarn.lock", lock("0.9.3"));
    for (folder, options) in [("", ""), ("ml", ""), ("ml", "--ships ../apps/mobile")] {
        assert_eq!(version(folder, options).unwrap(), "0.9.3", "{folder}");
    }
    assert_eq!(ships(&project, "", "")[0]["abis"], json!(["android-arm64-v8a"]));
    assert_holds(
        project.run("init ml/tiny --ships npm:react-native-executorch@^0.9", 2).stderr,
        ["not name one version"],
    );
    assert_holds(project.run("init ml/tiny --ships nothing", 2).stderr, ["npm:NAME@VERSION"]);
}

#[test]
fn the_first_release_for_a_real_app_needs_no_waiver_and_follows_its_lock() {
    let project = repository();
    project.write("package.json", asking("^0.9.0")).write("yarn.lock", lock("0.9.3"));
    assert_holds(project.run("init ml/tiny", 0).stdout, ["npm:react-native-executorch@0.9.3, by yarn.lock"]);
    let manifest = String::from_utf8(project.read("modelcut.toml")).unwrap();
    let one_variant = manifest.lines().filter(|line| !line.contains("fp16") && !line.contains("8da4w"));
    project.write("modelcut.toml", Vec::from_iter(one_variant).join("\n") + "\n[smoke]\nthreads = 1\n");
    let audit = &project.run("release --format json", 0).json()["audits"][1];
    assert_eq!(
        [&audit["target"]["name"], &audit["waivers"]],
        [&json!("npm:react-native-executorch@0.9.3"), &json!([])]
    );

    project.write("yarn.lock", lock("0.9.2"));
    assert_holds(project.run("plan", 0).stdout, ["npm:react-native-executorch@0.9.2"]);
    project.write(&format!("node_modules/{RNE}/package.json"), json!({ "name": RNE, "version": "0.9.3" }).to_string());
    assert_holds(
        project.run("plan", 2).stderr,
        ["modelcut.toml:", "pins react-native-executorch 0.9.2, but 0.9.3 is installed"],
    );
}

#[test]
fn init_has_git_ignore_private_keys_and_no_public_one() {
    let project = repository();
    let pem = |kind| format!("-----BEGIN {kind} KEY-----\nAAAA\n-----END {kind} KEY-----\n");
    project.write(".gitignore", "/ml").write("my key[1].pem", pem("EC PRIVATE")).write("release.pub", pem("PUBLIC"));
    project.run("init ml/tiny", 0);
    project.write("release.key", pem("PRIVATE")).write("dist/v1.zip", "");
    let untracked =
        run(Command::new("git").args(["ls-files", "--others", "--exclude-standard"]).current_dir(project.path("")), 0);
    assert_eq!(untracked.stdout, ".gitignore\nmodelcut.toml\nrelease.pub\n");
}
