//! A command run in the wrong folder, or given the wrong path, signs nothing and destroys nothing.

use std::fs;
use std::process::Command;

use super::{INT8, signed};
use crate::project::{Project, run};
use crate::{assert_holds, names_in};

#[test]
fn in_a_subfolder_the_projects_own_manifest_is_released_into_its_own_dist() {
    let project = signed();
    let (below, lock) = (project.write("app/src/main.ts", "").path("app/src"), project.read("modelcut.lock"));
    let mut release = project.command("release -q --locked --tag v2 --key ../../release.key");
    assert_holds(run(release.current_dir(&below), 0).stdout, ["Tagged v2", "../../dist/v2"]);
    assert!(project.read(&format!("dist/v2/{INT8}")) == project.read(&format!("dist/v1/{INT8}")));
    assert!(project.read("modelcut.lock") == lock && names_in(&below) == ["main.ts"]);
}

#[test]
fn the_demonstration_is_never_signed_unasked() {
    let project = signed();
    // The manifest above another repository is not that repository's.
    let other = project.write("other/.git/HEAD", "").path("other");
    let in_other = |arguments: &str, status| {
        let mut command = project.command(arguments);
        run(command.current_dir(&other).env("HF_HOME", project.path("hf")).env("HF_HUB_OFFLINE", "1"), status).stderr
    };
    for command in ["release", "merge"] {
        assert_holds(in_other(&format!("{command} -q --key ../release.key"), 2), ["not signed unasked", "--demo"]);
    }
    assert_holds(in_other("release --demo --key ../release.key", 2), ["all-MiniLM-L6-v2", "HF_HUB_OFFLINE"]);
    assert_holds(in_other("plan -q", 0), ["a demonstration model"]);
    assert_eq!(names_in(&other), [".git"]);
}

#[test]
fn an_output_replaces_only_a_file_of_its_own_kind() {
    let project = signed();
    let (export, bench) = ("export tiny --precision int8 -o", "bench dist/v1 --repeats 3 --warmup 0 --lengths 4 -o");
    for command in [export, "export tiny --backend gguf --precision fp16 -o", bench] {
        for file in ["release.key", "modelcut.toml", "dist/v1.zip"] {
            let before = project.read(file);
            assert_holds(project.run(&format!("{command} {file}"), 2).stderr, [file, "not replaced"]);
            assert!(project.read(file) == before);
        }
    }
    project.run(&format!("{export} made"), 0);
    project.run(&format!("{export} made"), 0);
    assert_holds(project.run(&format!("{bench} made"), 2).stderr, ["not replaced"]);
}

#[test]
fn nothing_is_written_into_a_tag_or_to_a_folder_named_like_an_address() {
    let project = signed();
    let before = names_in(&project.path(""));
    for command in ["export tiny --precision fp32 -o", "bench dist/v1 -o", "release --out", "runtime build --out"] {
        assert_holds(project.run(&format!("{command} dist/v1/{INT8}"), 2).stderr, ["inside the bundle"]);
        assert_holds(project.run(&format!("{command} s3://bucket/x"), 2).stderr, ["is an address"]);
    }
    assert_eq!(names_in(&project.path("")), before);
}

#[test]
fn a_refused_release_leaves_no_folder_that_it_made() {
    let project = Project::embedder();
    project.with_variant(r#"precision = "int8", floors = { min_cosine = 1.0 }"#).run("release --out out/dist", 1);
    assert!(!project.path("out").exists());
    fs::create_dir(project.path("dist")).unwrap();
    project.run("release", 1);
    assert!(project.path("dist").exists());
}

#[test]
fn a_key_that_git_would_commit_is_pointed_out() {
    let project = signed();
    let warns = || project.run("release absent.toml --key release.key", 2).stderr.contains("git does not ignore");
    run(Command::new("git").args(["init", "--quiet"]).current_dir(project.path("")), 0);
    assert!(warns());
    project.write(".gitignore", "*.key");
    assert!(!warns());
}

#[test]
fn a_copy_of_another_tag_is_not_kept_as_this_one() {
    let project = signed();
    project.write("dist/v2.zip", project.read("dist/v1.zip"));
    assert_holds(project.run("release --tag v2", 1).stdout, ["dist/v2.zip is the tag v1"]);
}
