//! `doctor`, completions, what a log gets, and what a package holds.

use std::path::Path;
use std::process::Command;

use super::local_hub::LocalHub;
use super::{files_in, signed};
use crate::project::{MANIFEST, Project, run};
use crate::{assert_holds, names_in};

#[test]
fn the_doctor_names_what_this_manifest_needs_and_the_machine_lacks() {
    let project = signed();
    assert_holds(project.run("doctor", 0).stdout, ["C++17 compiler  ok", "has what a release"]);

    project.with_tables("[[audit.ships]]\npackage = \"npm:example@1.0.0\"");
    let mut bare = project.command("doctor --format json");
    bare.env("PATH", project.path("")).env_remove("CXX").env("MODELCUT_CACHE", project.path("modelcut.toml/cache"));
    let report = run(&mut bare, 1).json();
    let lacking =
        report["prerequisites"].as_array().unwrap().iter().filter(|it| it["needed"] == true && it["found"] == false);
    let lacking = Vec::from_iter(lacking.map(|it| it["name"].as_str().unwrap()));
    assert_eq!(lacking, ["C++17 compiler", "pip", "npm", "cache"]);
}

#[test]
fn the_doctor_asks_the_hub_only_when_told_to_and_shows_no_token() {
    let (project, hub) = (Project::empty(), LocalHub::start());
    project.write("modelcut.toml", MANIFEST.replace("path = \"tiny\"", "id = \"org/model\""));
    // `true` answers for its version, and compiles nothing.
    let doctor = |arguments| run(hub.admit(&mut project.command(arguments), &project).env("CXX", "true"), 1).stdout;
    let stdout = doctor("doctor");
    assert_holds(&stdout, ["with a token", "made no program"]);
    assert!(hub.state().requests.is_empty() && !stdout.contains(super::local_hub::TOKEN));
    assert_holds(doctor("doctor --online"), ["404", "org/model: check the id"]);
}

#[test]
fn bash_completes_commands_and_their_options() {
    let project = Project::empty();
    project.write("modelcut.bash", project.run("completions bash", 0).stdout);
    let ask = "source modelcut.bash; COMP_WORDS=(modelcut publish --dr); COMP_CWORD=2; _modelcut modelcut --dr publish; echo $COMPREPLY";
    assert_eq!(run(Command::new("bash").args(["-c", ask]).current_dir(project.path("")), 0).stdout, "--dry-run\n");
    for shell in ["zsh", "fish"] {
        assert_holds(project.run(&format!("completions {shell}"), 0).stdout, ["allow-untested"]);
    }
}

#[test]
fn a_log_gets_plain_lines_and_a_quiet_one_only_what_went_wrong() {
    let project = signed();
    let log = run(project.command("release").env("TERM", "xterm"), 0);
    assert!(!log.stderr.is_empty() && !(log.stdout + &log.stderr).contains(['\x1b', '\r']));
    assert_eq!(project.run("plan --quiet", 0).stderr, "");
    assert!(project.run("-q plan absent.toml", 2).stderr.starts_with("error: "));
}

/// A package holds only its own folder, so anything else would fail to build after `cargo package`.
#[test]
fn every_embedded_file_lies_inside_its_own_package() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().canonicalize().unwrap();
    let parents = ["", "artifacts", "verify"].map(|folder| workspace.join(folder));
    let packages = parents.iter().flat_map(|parent| names_in(parent).into_iter().map(|name| parent.join(name)));
    let mut embedded = 0;
    for package in packages.filter(|folder| folder.join("Cargo.toml").is_file()) {
        assert!(package.join("LICENSE-MIT").is_file() && package.join("LICENSE-APACHE").is_file(), "{package:?}");
        for (name, source) in files_in(&package.join("src")).iter().filter(|(name, _)| name.ends_with(".rs")) {
            let (file, source) = (package.join("src").join(name), String::from_utf8_lossy(source));
            let uses = ["include_str!(\"", "include_bytes!(\"", "#[path = \""].map(|start| source.split(start).skip(1));
            for path in uses.into_iter().flatten().filter_map(|rest| rest.split('"').next()) {
                assert!(
                    file.with_file_name("").join(path).canonicalize().unwrap().starts_with(&package),
                    "{file:?}: {path}"
                );
                embedded += 1;
            }
        }
    }
    assert!(embedded > 5);
}
