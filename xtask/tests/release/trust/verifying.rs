//! `release --key`, the documents in a bundle, and `verify BUNDLE`.

use std::fs::{self, File};
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_bundle::sign::{self, PublicKey, Signature, SigningKey};
use modelcut_manifests::Digest;
use p256::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use serde_json::{Value, json};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::{Files, INT8, files_in, signed};
use crate::project::{MANIFEST, Project, run};
use crate::{assert_holds, names_in};

fn write_zip(project: &Project, name: &str, files: &Files) {
    let mut zip = ZipWriter::new(File::create(project.path(name)).unwrap());
    for (name, bytes) in files {
        zip.start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap();
}

/// Changes a copy of `dist/v1`, and has both its folder and its zip fail.
#[track_caller]
fn assert_fails(project: &Project, options: &str, change: impl FnOnce(&mut Files), words: &str) {
    let mut files = files_in(&project.path("dist/v1"));
    change(&mut files);
    fs::remove_dir_all(project.path("copy")).ok();
    project.write_all("copy/", &files);
    write_zip(project, "copy.zip", &files);
    for form in ["copy", "copy.zip"] {
        assert_holds(project.run(&format!("verify {form}{options}"), 1).stdout, ["FAIL", words]);
    }
}

fn flip(files: &mut Files, name: &str) {
    let bytes = files.get_mut(name).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
}

#[test]
fn a_signed_bundle_passes_as_a_folder_and_as_a_zip() {
    let project = signed();
    for form in ["dist/v1", "dist/v1.zip"] {
        let report = project.run(&format!("verify {form} --key release.pub --format json"), 0).json();
        let checks = json!({ "files": "present", "record": "present", "gates": "present", "signature": "present" });
        assert_eq!((&report["checks"], &report["key"]), (&checks, &json!(Digest::of(project.read("release.pub")))));
    }
    assert_holds(project.run("verify dist/v1", 0).stdout, ["not checked", "pass --key"]);
    project.write("dist/v1/.DS_Store", "x");
    assert_holds(project.run("verify dist/v1 --key release.pub", 0).stdout, ["Overlooked", ".DS_Store"]);
}

#[test]
fn a_changed_byte_in_any_file_a_removed_file_an_added_file_and_a_wrong_key_each_fail() {
    let (project, key) = (signed(), " --key release.pub");
    for name in files_in(&project.path("dist/v1")).keys() {
        assert_fails(&project, key, |files| flip(files, name), name);
    }
    for name in [INT8, "release.json", "model.sig"] {
        assert_fails(&project, key, |files| drop(files.remove(name)), &format!("{name} is missing"));
    }
    for name in ["tiny/a.pte", "__MACOSX/a.pte", ".git/config", ".cache/huggingface/a.pte"] {
        assert_fails(&project, key, |files| drop(files.insert(name.into(), vec![])), &format!("{name} is not listed"));
    }
    assert_fails(&project, " --key other.pub", |_| {}, "is from the key");
}

#[test]
fn without_a_key_a_change_to_release_json_is_still_found() {
    let project = signed();
    fs::remove_file(project.path("dist/v1/model.sig")).unwrap();
    assert_holds(project.run("verify dist/v1", 0).stdout, ["It is not signed"]);
    let text = String::from_utf8(project.read("dist/v1/release.json")).unwrap();
    for (old, new) in [("\"v1\"", "\"v9\""), ("\"checksum\"", "\"checksun\"")] {
        let edit = |files: &mut Files| drop(files.insert("release.json".into(), text.replace(old, new).into()));
        assert_fails(&project, "", edit, "release.json was changed");
    }
    assert_fails(&project, "", |files| drop(files.remove("release.json")), "release.json is missing");
}

#[test]
fn a_bundle_that_was_sealed_again_does_not_pass_under_the_old_signature() {
    let project = signed();
    project.reissue("v2", |_, files| flip(files, "tiny/tokenizer.json"));
    project.run("verify dist/v2", 0);
    let detached = project.run("verify dist/v2 --key release.pub --signature dist/v1/model.sig", 1);
    assert_holds(detached.stdout, ["is over other bytes for tiny/tokenizer.json"]);

    // Another key's signature over the right files, which claims to be from ours.
    let digests = files_in(&project.path("dist/v2")).into_iter().map(|(name, bytes)| (name, Digest::of(bytes)));
    let signature = sign::sign("v2", &digests.collect(), &SigningKey::read(&project.path("other.key")).unwrap());
    project.write("dist/v2/model.sig", &signature).run("verify dist/v2 --key other.pub", 0);
    let [other, ours] = ["other.pub", "release.pub"].map(|key| Digest::of(project.read(key)).to_string());
    project.write("dist/v2/model.sig", signature.replace(&other, &ours));
    assert_holds(project.run("verify dist/v2 --key release.pub", 1).stdout, ["was not made with the key given"]);
}

#[test]
fn an_older_bundle_is_verified_and_a_package_is_still_audited() {
    let project = signed();
    project.write_old_bundle();
    assert_holds(project.run("verify old", 0).stdout, ["is intact"]);
    assert_holds(project.run("verify old --key release.pub", 1).stdout, ["not signed"]);
    assert_holds(project.write(&format!("old/{INT8}"), "x").run("verify old", 1).stdout, [INT8]);
    assert_holds(project.run("verify old --require executorch-22147", 1).stderr, [INT8]);

    let mut record = project.json("dist/v1/release.json");
    record.as_object_mut().unwrap().remove("checksum");
    record["files"].as_object_mut().unwrap().retain(|name, _| name.contains('/'));
    let files = record["files"].as_object().unwrap().keys();
    files.for_each(|name| _ = project.write(&format!("bare/{name}"), project.read(&format!("dist/v1/{name}"))));
    let stdout = project.write("bare/release.json", record.to_string()).run("verify bare", 1).stdout;
    assert_holds(stdout, ["release.json was changed", "SHA256SUMS"]);

    project.write("package/release.json", r#"{ "version": 1 }"#).run("verify package", 3);
    project.run("verify dist/v1 --require executorch-22147", 3);
    assert_holds(project.run("verify dist/v1 --format sarif", 2).stderr, ["text or json"]);
}

/// `model_signing` 1.1.1 signed a folder in which each of these files holds its own name.
#[test]
fn a_signature_by_the_official_tool_is_read_and_ours_has_the_same_subject() {
    let project = signed();
    let theirs: Value = serde_json::from_str(include_str!("model_signing.json")).unwrap();
    project.write("theirs.pub", theirs["public_key"].as_str().unwrap());
    let signature = Signature::parse(theirs["signature"].to_string().as_bytes()).unwrap();
    signature.check(&PublicKey::read(&project.path("theirs.pub")).unwrap()).unwrap();
    let files = ["B", "a-b", "a.b", "a/b"].map(|name| (name.to_owned(), Digest::of(name))).into();
    assert_eq!(signature.files().unwrap(), files);

    let ours = sign::sign("model", &files, &SigningKey::read(&project.path("release.key")).unwrap());
    let [ours, theirs] = [&serde_json::from_str(&ours).unwrap(), &theirs["signature"]].map(|signature: &Value| {
        let payload = BASE64_STANDARD.decode(signature["dsseEnvelope"]["payload"].as_str().unwrap()).unwrap();
        serde_json::from_slice::<Value>(&payload).unwrap()
    });
    assert_eq!(
        [&ours["subject"], &ours["predicate"]["resources"]],
        [&theirs["subject"], &theirs["predicate"]["resources"]]
    );
}

#[test]
fn a_key_is_read_however_it_was_saved() {
    let project = Project::empty();
    let key = p384::SecretKey::from_slice(&[3; 48]).unwrap();
    let id = Digest::of(key.public_key().to_public_key_pem(LineEnding::LF).unwrap());
    let sec1 = key.to_sec1_pem(LineEnding::LF).unwrap().to_string();
    let forms = [
        key.to_pkcs8_pem(LineEnding::CRLF).unwrap().to_string(),
        format!("\u{feff}{sec1}"),
        format!("-----BEGIN EC PARAMETERS-----\nBgUrgQQAIg==\n-----END EC PARAMETERS-----\n{sec1}"),
        sec1.replace('\n', " "),
        sec1.replace('\n', "\\n"),
    ];
    for form in forms {
        assert_eq!(SigningKey::read(&project.write("key", form).path("key")).unwrap().public().id(), id);
    }
}

#[test]
fn a_bad_key_stops_a_release_at_once_and_is_never_shown() {
    let project = signed();
    let key = String::from_utf8(project.read("release.key")).unwrap();
    let secret = key.lines().nth(1).unwrap();
    project.write("cut.key", key.replacen(&secret[60..], "", 1));
    project.write("locked.key", key.replace("EC PRIVATE", "ENCRYPTED PRIVATE"));
    let cases = [
        ("release --tag v2 --key", "cut.key", "not a whole ECDSA key"),
        ("release --tag v2 --key", "locked.key", "is encrypted"),
        ("release --tag v2 --key", "release.pub", "is a public key"),
        ("release --tag v2 --key", "absent.key", "absent.key"),
        ("release --tag v2 --key", &key, "may be the key itself"),
        ("verify dist/v1 --key", &key, "may be the key itself"),
        ("verify dist/v1 --key", "release.key", "is a private key"),
    ];
    for (command, argument, words) in cases {
        let ran = run(project.command(command).arg(argument), 2);
        assert_holds(&ran.stderr, [words]);
        assert!(!(ran.stdout + &ran.stderr).contains(&secret[10..40]), "{command} showed the key");
    }
    assert_eq!(names_in(&project.path("dist")), ["v1", "v1.zip"]);
    let bundle = files_in(&project.path("dist/v1"));
    assert!(bundle.values().all(|bytes| !String::from_utf8_lossy(bytes).contains(&secret[10..40])));
}

#[test]
fn a_rerun_keeps_a_signed_tag_and_never_passes_off_one_that_the_key_did_not_sign() {
    let project = signed();
    let zip = project.read("dist/v1.zip");
    fs::remove_file(project.path("dist/v1.zip")).unwrap();
    assert_holds(project.run("release --key release.key", 0).stdout, ["Kept v1", "signed"]);
    assert!(project.read("dist/v1.zip") == zip);
    assert_holds(project.run("release --key other.key", 1).stdout, ["is not signed with this key"]);
}

#[test]
fn the_documents_tell_of_the_bundles_own_files() {
    let project = signed();
    let (files, release) = (files_in(&project.path("dist/v1")), project.json("dist/v1/release.json"));
    let summed = files.iter().filter(|(name, _)| !["SHA256SUMS", "release.json", "model.sig"].contains(&name.as_str()));
    let sums: String = summed.map(|(name, bytes)| format!("{}  {name}\n", Digest::of(bytes))).collect();
    assert_eq!(String::from_utf8_lossy(&files["SHA256SUMS"]), sums);

    let named =
        |list: &Value, name: &str| list.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone();
    let (artifact, weights) = (json!(Digest::of(&files[INT8])), Digest::of(project.read("tiny/model.safetensors")));
    let provenance = project.json("dist/v1/provenance.intoto.json");
    assert_eq!(named(&provenance["subject"], INT8)["digest"]["sha256"], artifact);
    assert_holds(&provenance["predicate"]["buildDefinition"]["resolvedDependencies"], [&weights.to_string()]);

    let components = &project.json("dist/v1/bom.cdx.json")["components"];
    assert_eq!(named(components, INT8)["hashes"][0]["content"], artifact);
    assert_eq!(named(components, INT8)["licenses"][0]["license"]["id"], "Apache-2.0");
    assert_eq!(named(components, "executorch")["licenses"][0]["license"]["id"], "BSD-3-Clause");
    let library = &release["audits"][0]["binaries"][0];
    assert_eq!(named(components, library["path"].as_str().unwrap())["hashes"][0]["content"], library["sha256"]);

    let config = project.json("dist/v1/tiny/xnnpack/config.json");
    assert_eq!([&config["capabilities"][0], &config["license"]], ["text-embedding", "apache-2.0"]);
    let int8 = &config["variants"][1];
    assert_eq!([&int8["quantized"], &int8["default"], &config["variants"][0]["quantized"]], [true, true, false]);
    assert_eq!(int8["methods"]["forward"]["inputs"][0], json!({ "shape": [1, -1], "dtype": "int64" }));
    assert_eq!(int8["methods"]["forward"]["outputs"][0]["dtype"], "float32");
}

#[test]
fn the_manifests_licence_wins_over_the_cards() {
    let project = signed();
    project
        .write("modelcut.toml", MANIFEST.replace("path =", "license = \"Ours 1.0\"\npath ="))
        .run("release --tag v2", 0);
    assert_holds(project.json("dist/v2/bom.cdx.json"), [r#"{"license":{"name":"Ours 1.0""#]);
}
