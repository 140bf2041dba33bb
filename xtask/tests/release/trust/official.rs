//! Our signatures, documents and uploads against the official tools. `peer/trust-requirements.txt` lists those.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use super::local_hub::{LocalHub, Request};
use super::to_hub::publish;
use super::{INT8, files_in, signed};
use crate::assert_holds;
use crate::project::{Project, Ran, run};

fn python(project: &Project) -> Command {
    let mut command = Command::new(env::var_os("PEER_PYTHON").expect("PEER_PYTHON names no Python"));
    command.current_dir(project.path(""));
    command
}

fn script(project: &Project, name: &str) -> Command {
    let mut command = python(project);
    command.arg(format!("{}/../peer/{name}", env!("CARGO_MANIFEST_DIR")));
    command
}

#[track_caller]
fn model_signing(project: &Project, arguments: &str, status: i32) -> Ran {
    run(python(project).args(["-m", "model_signing"]).args(arguments.split(' ')), status)
}

#[test]
#[ignore = "needs the official tools in PEER_PYTHON, and openssl; docs/contributing.md has the command"]
fn model_signing_verifies_ours_and_we_verify_its_on_each_curve() {
    let project = signed();
    let openssl =
        |arguments: &str| run(Command::new("openssl").args(arguments.split(' ')).current_dir(project.path("")), 0);
    for curve in ["prime256v1", "secp384r1", "secp521r1"] {
        openssl(&format!("ecparam -name {curve} -genkey -out {curve}.key"));
        openssl(&format!("pkey -in {curve}.key -pubout -out {curve}.pub"));
        project.run(&format!("release --tag {curve} --key {curve}.key"), 0);
        let (bundle, signature) = (format!("dist/{curve}"), format!("dist/{curve}/model.sig"));
        model_signing(&project, &format!("verify key {bundle} --signature {signature} --public_key {curve}.pub"), 0);

        fs::remove_file(project.path(&signature)).unwrap();
        model_signing(&project, &format!("sign key {bundle} --signature {signature} --private_key {curve}.key"), 0);
        project.run(&format!("verify {bundle} --key {curve}.pub"), 0);
        project.run(&format!("verify {bundle} --key release.pub"), 1);
    }
    openssl("genpkey -algorithm ed25519 -out ed25519.key");
    openssl("ecparam -name secp256k1 -genkey -out secp256k1.key");
    for key in ["ed25519", "secp256k1"] {
        assert_holds(project.run(&format!("release --key {key}.key"), 2).stderr, ["P-256, P-384 or P-521"]);
    }

    project.write_old_bundle();
    model_signing(&project, "sign key old --signature old.sig --private_key release.key", 0);
    project.run("verify old --key release.pub --signature old.sig", 0);
    let partial = format!("sign key old --signature old.sig --private_key release.key --ignore-paths old/{INT8}");
    model_signing(&project, &partial, 0);
    assert_holds(project.run("verify old --key release.pub --signature old.sig", 1).stdout, ["does not cover"]);
}

#[test]
#[ignore = "needs the official tools in PEER_PYTHON; docs/contributing.md has the command"]
fn both_tools_refuse_each_change_under_either_tools_signature() {
    for is_theirs in [false, true] {
        let project = signed();
        if is_theirs {
            model_signing(&project, "sign key dist/v1 --signature dist/v1/model.sig --private_key release.key", 0);
        }
        let both_refuse = |key: &str, theirs: &str, ours: &str| {
            let verify = format!("verify key dist/v1 --signature dist/v1/model.sig --public_key {key}");
            assert_holds(model_signing(&project, &verify, 1).stderr, [theirs]);
            assert_holds(project.run(&format!("verify dist/v1 --key {key}"), 1).stdout, [ours]);
        };
        both_refuse("other.pub", "Key mismatch", "is from the key");
        let path = format!("dist/v1/{INT8}");
        let (artifact, mut changed) = (project.read(&path), project.read(&path));
        changed[1000] ^= 1;
        project.write(&path, changed);
        both_refuse("release.pub", "Hash mismatch", "has the sha256");
        fs::remove_file(project.path(&path)).unwrap();
        both_refuse("release.pub", "Missing files", "is missing");
        project.write(&path, artifact).write("dist/v1/extra", "x");
        both_refuse("release.pub", "Extra files", "extra is not listed");
    }
}

#[test]
#[ignore = "needs the official tools in PEER_PYTHON; docs/contributing.md has the command"]
fn the_bill_of_materials_and_the_provenance_are_valid() {
    let project = signed();
    run(script(&project, "check_attestations.py").arg("dist/v1"), 0);
    let bill = String::from_utf8(project.read("dist/v1/bom.cdx.json")).unwrap();
    project.write("dist/v1/bom.cdx.json", bill.replace("\"Apache-2.0\"", "\"apache-2.0\""));
    assert_holds(run(script(&project, "check_attestations.py").arg("dist/v1"), 1).stderr, ["apache-2.0"]);
}

/// A request without what differs from one upload to the next.
fn outline(request: &Request) -> BTreeSet<String> {
    fn shape(value: &Value) -> String {
        match value {
            Value::Object(fields) => format!("{:?}", BTreeSet::from_iter(fields.iter().map(|(k, v)| (k, shape(v))))),
            Value::Array(items) => format!("{:?}", BTreeSet::from_iter(items.iter().map(shape))),
            Value::String(_) => "text".to_owned(),
            Value::Number(_) => "number".to_owned(),
            other => other.to_string(),
        }
    }
    let route = Vec::from_iter(request.path.split('/').filter(|part| !part.contains(|c: char| c.is_ascii_digit())));
    let head = format!("{} {} {:?} {:?}", request.method, route.join("/"), request.authorization, request.media_type);
    match request.method.as_str() {
        "PUT" => [head].into(),
        _ => request.json().iter().map(|line| format!("{head} {:?} {}", line.get("key"), shape(line))).collect(),
    }
}

#[test]
#[ignore = "needs the official tools in PEER_PYTHON; docs/contributing.md has the command"]
fn the_official_client_sends_what_we_send_and_downloads_what_we_publish() {
    let (project, ours, theirs) = (signed(), LocalHub::start(), LocalHub::start());
    let client = |hub: &LocalHub, arguments: &str| {
        run(hub.admit(script(&project, "hub_client.py").args(arguments.split(' ')), &project), 0);
    };
    project.reissue("v2", |_, _| {});
    for tag in ["v1", "v2"] {
        publish(&project, &ours, &format!("dist/{tag}"), 0);
        client(&theirs, &format!("upload dist/{tag} {tag}"));
        assert!(ours.state().tagged(tag) == theirs.state().tagged(tag));
    }
    let [by_us, by_them] = [&ours, &theirs].map(|hub| {
        // Only the official client has the Hub look over a card first.
        let writes = hub.take_writes().into_iter().filter(|request| request.path != "/api/validate-yaml");
        BTreeSet::from_iter(writes.flat_map(|request| outline(&request)))
    });
    assert_eq!(Vec::from_iter(by_us.symmetric_difference(&by_them)), [""; 0]);
    assert_holds(publish(&project, &theirs, "dist/v1", 0).stdout, ["Kept v1"]);

    client(&ours, "download copy v1");
    assert!(files_in(&project.path("copy"))[INT8] == project.read(&format!("dist/v1/{INT8}")));
    project.run("verify copy --key release.pub", 0);
}
