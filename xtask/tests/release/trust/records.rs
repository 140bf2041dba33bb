//! No record is believed unread: not a bundle's, by any command, and not the cache's.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use modelcut_fetch::{Bucket, Cache};
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use serde_json::{Value, json};

use super::{INT8, signed};
use crate::project::{CACHE, Project, run};
use crate::{assert_holds, names_in};

fn int8(record: &mut Value) -> &mut Value {
    &mut record["models"][0]["variants"][1]
}

fn checks(record: &mut Value) -> &mut Vec<Value> {
    int8(record)["smoke"]["checks"].as_array_mut().unwrap()
}

#[test]
fn every_command_refuses_a_record_that_was_edited() {
    let project = signed();
    let mut record = project.json("dist/v1/release.json");
    int8(&mut record)["untested"] = "x".into();
    project.write("dist/v1/release.json", format!("{record:#}\n"));
    for command in [
        "verify dist/v1",
        "smoke dist/v1",
        "run dist/v1 hello",
        "bench dist/v1",
        "select dist/v1 --device Pixel",
        "defaults --bundle dist/v1",
        "diff dist/v1.zip dist/v1",
        "report dist/v1 --format json",
        "reproduce dist/v1",
        "release",
        "publish dist/v1 --folder site",
    ] {
        let ran = project.run(command, 1);
        assert_holds(ran.stdout + &ran.stderr, ["release.json was changed"]);
    }
}

#[test]
fn a_record_with_its_checksum_put_right_must_still_show_a_pass() {
    type Edit = fn(&mut Value);
    let (project, unproved) = (signed(), &format!("{INT8} did not pass its smoke test"));
    let edits: [(Edit, &str); 11] = [
        (|record| int8(record)["untested"] = "x".into(), "is marked untested, and has the results"),
        (|record| checks(record).iter_mut().for_each(|check| check["outcome"] = "not-run".into()), unproved),
        (|record| checks(record).clear(), unproved),
        (|record| checks(record).retain(|check| check["name"] != "cosine"), unproved),
        (|record| checks(record).truncate(2), unproved),
        (|record| int8(record)["runs"][0]["smoke"]["checks"].as_array_mut().unwrap().truncate(2), unproved),
        (|record| int8(record)["runs"][0]["smoke"] = json!(null), "ran on no runtime"),
        (|record| int8(record)["runs"][0]["not_run"] = "x".into(), "either a result on"),
        (
            |record| {
                record["shipped"] = json!([{ "name": "app", "package": "app", "libraries": [], "own_tokenizer": true }])
            },
            "either a result on app",
        ),
        (|record| record["audits"][0]["objections"] = json!(["a fix is missing"]), "did not pass its audit"),
        (
            |record| record["audits"][0]["rules"]["executorch-22147"]["outcome"] = "fail".into(),
            "did not pass its audit",
        ),
    ];
    for (edit, words) in edits {
        project.edited("forged", edit);
        assert_holds(project.run("verify dist/forged", 1).stdout, [words]);
        assert_holds(project.run("select dist/forged --device Pixel", 1).stderr, [words]);
    }

    project.edited("forged", |record| record["tag"] = "v9".into());
    project.run("select dist/forged --device Pixel", 0);
    project.write("dist/forged/model.sig", project.read("dist/v1/model.sig"));
    assert_holds(project.run("select dist/forged --device Pixel", 1).stderr, ["model.sig is over other bytes"]);
}

#[test]
fn what_file_browsers_leave_fails_no_bundle() {
    let project = signed();
    let os_metadata =
        ["desktop.ini", "tiny/Desktop.ini", "._release.json", "tiny/._xnnpack", "README.md:Zone.Identifier"];
    os_metadata.iter().for_each(|name| _ = project.write(&format!("dist/v1/{name}"), "x"));
    assert_holds(project.run("verify dist/v1 --key release.pub", 0).stdout, os_metadata);
    project.run("publish dist/v1 --folder site", 0);
    assert!(os_metadata.iter().all(|name| !project.path("site/v1").join(name).exists()));
}

#[test]
fn any_change_to_a_cache_entry_has_it_made_again() {
    let project = Project::empty();
    let was_made = || {
        let mut made = false;
        let fill = |entry: &Path| -> Result<(), Error> {
            made = true;
            fs::create_dir(entry.join("lib")).and_then(|()| fs::write(entry.join("lib/a"), "bytes")).at(entry)?;
            symlink("lib/a", entry.join("link")).at(entry)
        };
        let entry = Cache::at(project.path("cache")).entry(Bucket::new("things", 1), Digest::of(""), &Silent, fill);
        (entry.unwrap(), made)
    };
    let entry = was_made().0;
    let (file, link) = (entry.join("lib/a"), entry.join("link"));
    let changes: [&dyn Fn() -> std::io::Result<()>; 7] = [
        &|| fs::write(&file, "bytez"),
        &|| fs::write(&file, ""),
        &|| fs::remove_file(&file),
        &|| fs::rename(&file, entry.join("lib/b")),
        &|| fs::write(entry.join("lib/b"), ""),
        &|| fs::set_permissions(&file, Permissions::from_mode(0o755)),
        &|| fs::remove_file(&link).and_then(|()| symlink("lib", &link)),
    ];
    for (index, change) in changes.iter().enumerate() {
        assert!(!was_made().1, "before change {index}");
        change().unwrap();
        assert!(was_made().1 && fs::read(&link).unwrap() == b"bytes", "after change {index}");
    }
}

#[test]
fn a_damaged_sdk_and_runner_are_made_again_and_never_reach_a_tag() {
    let project = signed();
    fs::create_dir(project.path("cache")).unwrap();
    symlink(Path::new(CACHE).join("downloads-v1"), project.path("cache/downloads-v1")).unwrap();
    let runner = project.run("runtime build --format json", 0).json()["runner"].as_str().unwrap().to_owned();
    let platform = &project.json("dist/v1/release.json")["runtime"];
    let sdk = platform["sdk"][platform["platform"].as_str().unwrap()]["sha256"].as_str().unwrap();
    let runner = Path::new(&runner).parent().unwrap().file_name().unwrap().to_str().unwrap();
    for (bucket, key) in [("sdks-v1", sdk), ("runners-v1", runner)] {
        let copy = project.path("cache").join(bucket);
        fs::create_dir(&copy).unwrap();
        run(std::process::Command::new("cp").arg("-a").arg(Path::new(CACHE).join(bucket).join(key)).arg(copy), 0);
    }
    let name =
        names_in(&project.path(&format!("cache/runners-v1/{runner}"))).into_iter().find(|it| it.starts_with("lib"));
    let [audited, loaded] = [format!("sdks-v1/{sdk}/executorch/lib"), format!("runners-v1/{runner}")]
        .map(|folder| format!("cache/{folder}/{}", name.as_ref().unwrap()));
    let whole = project.read(&audited);
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    project.write(&audited, flipped).write(&loaded, "");

    let ran = run(project.command("release --tag v2").env("MODELCUT_CACHE", project.path("cache")), 0);
    assert_holds(ran.stderr, ["entry in sdks", "entry in runners"]);
    assert!(project.read(&audited) == whole && project.read(&loaded) == whole);
    let [first, second] = ["v1", "v2"].map(|tag| project.json(&format!("dist/{tag}/release.json")));
    assert_eq!(first["audits"][0]["binaries"], second["audits"][0]["binaries"]);
}
