//! Targets that name other things: URLs, install-time pins and lock files. The server is the test's own.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::thread;

use base64::Engine;
use modelcut_audit::{PackageSpec, Policy};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::Verdict::{Missing, NotApplicable, Present, Unknown};
use modelcut_manifests::audit::{Audit, Status};
use modelcut_manifests::ledger::Ledger;
use serde_json::json;
use sha1::Sha1;
use sha2::{Digest as _, Sha512};

use crate::fixtures::*;
use crate::{BARRIER, TILE, audit, requiring, scan, scan_with, verdict};

type Site = HashMap<String, Vec<u8>>;

const VULKAN_ASSET: &str = "vulkan-android-x86_64.tar.gz";

struct Server(Arc<tiny_http::Server>);

impl Server {
    fn start(files: Site) -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let listener = Arc::clone(&server);
        thread::spawn(move || {
            for request in listener.incoming_requests() {
                let file = files.get(request.url().split(['/', '?']).nth(1).unwrap());
                let response = tiny_http::Response::from_data(file.cloned().unwrap_or_default());
                request.respond(response.with_status_code(if file.is_some() { 200 } else { 404 })).ok();
            }
        });
        Self(server)
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.server_addr())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

fn publish(files: &mut Site, name: &str, bytes: Vec<u8>) {
    files.insert(format!("{name}.sha256"), format!("{}\n", Digest::of(&bytes)).into_bytes());
    files.insert(name.to_owned(), bytes);
}

/// A release as react-native-executorch's installer expects it, with the fix in both Vulkan libraries.
fn release() -> Site {
    static OTHERS: LazyLock<Vec<u8>> = LazyLock::new(|| library(&[CORE, XNNPACK], &[]));
    let android = ["core", "xnnpack", "vulkan", "opencv"]
        .map(|part| ["arm64-v8a", "x86_64"].map(|abi| format!("{part}-android-{abi}")));
    let mut files = Site::new();
    for name in
        android.into_iter().flatten().chain(["core", "xnnpack", "coreml", "mlx"].map(|part| format!("{part}-ios")))
    {
        let contents: &[u8] = if name.starts_with("vulkan") { &FIXED } else { &OTHERS };
        publish(&mut files, &format!("{name}.tar.gz"), tgz(&[(&name, contents)]));
    }
    files
}

fn follow(package: Files, release: Site, check: &str) -> Audit {
    let (server, folder) = (Server::start(release), folder(&[("package.tgz", &tgz(package))]));
    let target = PackageSpec::Path(folder.path().join("package.tgz"));
    scan_with(&target, &Ledger::load(&[]).unwrap(), Some(&server.url())).unwrap().audit(&requiring(check)).unwrap()
}

fn follow_executorch(change: impl FnOnce(&mut Site)) -> Audit {
    let mut files = release();
    change(&mut files);
    follow(
        &[("package/package.json", br#"{"name":"react-native-executorch","nativeLibsVersion":"0.10.0"}"#)],
        files,
        BARRIER,
    )
}

#[test]
fn native_libs_version_is_followed_and_what_it_names_is_audited() {
    let audit = follow_executorch(|_| {});
    assert_eq!((audit.status, audit.target.followed.len(), audit.binaries.len()), (Status::Pass, 12, 12));
    let audit = follow_executorch(|files| publish(files, VULKAN_ASSET, tgz(&[("libvulkan.so", &UNFIXED)])));
    assert_eq!(audit.checks[BARRIER], Missing);
    assert_eq!(audit.binaries[7].path, "v0.10.0-libs/vulkan-android-x86_64.tar.gz!libvulkan.so");
}

#[test]
fn an_asset_that_cannot_be_had_or_trusted_leaves_the_verdict_unknown() {
    let checksum = format!("{VULKAN_ASSET}.sha256");
    let audits = [
        (
            follow_executorch(|files| drop(files.insert(checksum.clone(), Digest::of("other").to_string().into()))),
            "not the pinned",
        ),
        (follow_executorch(|files| files.get_mut(&checksum).unwrap().extend(b"  name")), "bare sha256"),
        (follow_executorch(|files| drop(files.remove(&checksum))), "404"),
        (follow_executorch(|files| publish(files, VULKAN_ASSET, Vec::new())), "empty"),
        (
            follow_executorch(|files| publish(files, VULKAN_ASSET, files["core-ios.tar.gz"].clone())),
            "no vulkan backend",
        ),
        (follow_executorch(|files| publish(files, "core-ios.tar.gz", files[VULKAN_ASSET].clone())), "no core"),
        (follow_executorch(|files| publish(files, "xnnpack-ios.tar.gz", files[VULKAN_ASSET].clone())), "no xnnpack"),
        (follow_executorch(|files| publish(files, "mlx-ios.tar.gz", tgz(&[("readme", b"text")]))), "no binary"),
        (follow_executorch(Site::clear), "at install"),
    ];
    for (audit, cause) in audits {
        assert_eq!((audit.checks[BARRIER], audit.checks[TILE], audit.gaps.len()), (Unknown, NotApplicable, 1));
        assert!(audit.gaps[0].cause.contains(cause), "{cause}: {}", audit.gaps[0]);
    }
}

#[test]
fn llama_rn_pins_its_downloads_by_digest() {
    let libraries = tgz(&[("librnllama.so", &library(&[&ggml_core("0.30.0"), GGML_VULKAN], &[]))]);
    let cases = [
        ("jni.tar.gz", Digest::of(&libraries), Present),
        ("jni.tar.gz", Digest::of("other"), Unknown),
        ("../jni.tar.gz", Digest::of(&libraries), Unknown),
    ];
    for (name, digest, expected) in cases {
        let list = json!({ "artifacts": [{ "assetName": name, "sha256": digest }] }).to_string();
        let package: Files = &[
            ("p/package.json", br#"{"name":"llama.rn","version":"1.0.0"}"#),
            ("p/install/native-artifacts.json", list.as_bytes()),
        ];
        assert_eq!(
            follow(package, Site::from([("jni.tar.gz".into(), libraries.clone())]), TILE).checks[TILE],
            expected
        );
    }
}

#[test]
fn llama_rn_is_not_passed_on_an_asset_without_ggml_or_on_a_list_that_cannot_be_followed() {
    let (fixed, other) = (library(&[&ggml_core("0.30.0"), GGML_VULKAN], &[]), tgz(&[("libother.so", &FIXED)]));
    let list = json!({ "artifacts": [{ "assetName": "jni.tar.gz", "sha256": Digest::of(&other) }] }).to_string();
    for (manifest, cause) in [(r#"{"name":"llama.rn","version":"1.0.0"}"#, "no ggml"), (r#"{"name":"lla"#, "damaged")] {
        let package: Files = &[
            ("p/package.json", manifest.as_bytes()),
            ("p/install/native-artifacts.json", list.as_bytes()),
            ("p/libx.so", &fixed),
        ];
        let audit = follow(package, Site::from([("jni.tar.gz".into(), other.clone())]), TILE);
        assert!(audit.checks[TILE] == Unknown && audit.gaps[0].cause.contains(cause), "{:?}", audit.gaps);
    }
}

#[test]
fn a_lock_file_leads_out_of_its_project_only_where_pins_are_followed() {
    let lock = json!({ "lockfileVersion": 3, "packages": { "node_modules/executorch": { "resolved": "../beside" } } });
    let files = folder(&[("app/package-lock.json", lock.to_string().as_bytes()), ("beside/libx.so", &FIXED)]);
    let audit = scan(&files.path().join("app")).unwrap().audit(&requiring(BARRIER)).unwrap();
    assert!(audit.binaries.is_empty() && audit.gaps[0].cause.contains("outside the project"), "{:?}", audit.gaps);
}

#[test]
fn what_is_easily_taken_for_a_target_gets_the_right_one_in_its_hint() {
    let files = folder(&[("yarn.lock", b"# yarn"), ("model", b"....ET12")]);
    for (name, hint) in [("yarn.lock", "name the folder"), ("model", "--model"), ("llama.rn@0.9.7", "write npm:")] {
        let error = scan(&files.path().join(name)).map(drop).unwrap_err().to_string();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn an_installer_that_cannot_be_followed_is_not_taken_for_an_empty_package() {
    let package = br#"{"name":"llama.rn","scripts":{"postinstall":"node fetch.js"}}"#;
    assert_eq!(verdict(&[("package.json", package)], TILE), Unknown);
    assert_eq!(verdict(&[("package.json", b"{\"nativeLibsVersion\": \"0.1"), ("libx.so", &FIXED)], BARRIER), Unknown);
}

#[test]
fn a_url_is_audited_and_its_query_stays_out_of_the_report() {
    let server = Server::start(Site::from([("libs.zip".into(), zip(&[("libx.so", &UNFIXED)]))]));
    let target = format!("{}/libs.zip?token=hunter2", server.url()).parse().unwrap();
    let audit = scan_with(&target, &Ledger::load(&[]).unwrap(), None).unwrap().audit(&Policy::default()).unwrap();
    assert_eq!((audit.checks[BARRIER], audit.binaries[0].path.as_str()), (Missing, "libs.zip!libx.so"));
    assert!(!serde_json::to_string(&audit).unwrap().contains("hunter2"));
}

#[test]
fn a_project_is_audited_by_its_lock_file() {
    let version = json!({ "version": "3.22.3" });
    let locks = [
        json!({ "lockfileVersion": 3, "packages": { "": {}, "node_modules/left-pad": { "version": "1.3.0" }, "node_modules/left-pad/node_modules/@node-llama-cpp/win-arm64": version } }),
        json!({ "lockfileVersion": 2, "packages": { "node_modules/alias": { "name": "@node-llama-cpp/win-arm64", "version": "3.22.3" } } }),
        json!({ "lockfileVersion": 1, "dependencies": { "left-pad": { "version": "1.3.0", "dependencies": { "@node-llama-cpp/win-arm64": version } } } }),
    ];
    for lock in locks {
        let audit = audit(&[("package-lock.json", lock.to_string().as_bytes())], BARRIER);
        let followed: Vec<&str> = audit.target.followed.iter().map(|followed| followed.name.as_str()).collect();
        assert_eq!((followed, audit.checks[BARRIER]), (vec!["@node-llama-cpp/win-arm64@3.22.3"], NotApplicable));
        assert!(
            audit
                .binaries
                .iter()
                .any(|binary| binary.components.get("ggml").is_some_and(|version| version == "0.29.0"))
        );
    }
    assert!(scan(folder(&[("package-lock.json", b"{\"lockfileVersion\": 3, \"pack")]).path()).is_err());
}

fn lock(folder: &str, entry: &serde_json::Value) -> Vec<u8> {
    json!({ "lockfileVersion": 3, "packages": { format!("node_modules/{folder}"): entry } }).to_string().into()
}

#[test]
fn a_locked_package_must_match_its_integrity() {
    let tarball = tgz(&[("package/libx.so", &FIXED)]);
    let server = Server::start(Site::from([("fork.tgz".into(), tarball.clone())]));
    let integrity = |algorithm: &str, digest: &[u8]| {
        format!("{algorithm}-{}", base64::engine::general_purpose::STANDARD.encode(digest))
    };
    let (sha512, sha1) = (integrity("sha512", &Sha512::digest(&tarball)), integrity("sha1", &Sha1::digest(&tarball)));
    let (url, registry) = (format!("{}/fork.tgz", server.url()), format!("{}/fork/-/fork.tgz", server.url()));
    for (resolved, integrity, follows, cause) in [
        (&*url, sha512.clone(), true, None),
        (&url, sha1.clone(), true, None),
        (&url, format!("{sha1} {}", integrity("sha512", &Sha512::digest("other"))), true, Some("does not match")),
        (&url, integrity("sha1", &Sha1::digest("other")), true, Some("does not match")),
        (&url, "md5-AAAA".to_owned(), true, Some("no digest")),
        (&url, sha512, false, Some("turned off")),
        (&registry, String::new(), true, Some("no `integrity`")),
        ("git+ssh://host/fork", String::new(), true, Some("from git")),
    ] {
        // Under an alias, which only its folder gives away.
        let entry = json!({ "name": "@acme/rne", "version": "1.0.0", "resolved": resolved, "integrity": integrity });
        let project = folder(&[("package-lock.json", &lock("react-native-executorch", &entry))]);
        let package =
            scan_with(&PackageSpec::Path(project.path().into()), &Ledger::load(&[]).unwrap(), follows.then_some(&*url));
        let audit = package.unwrap().audit(&requiring(BARRIER)).unwrap();
        assert_eq!(audit.checks[BARRIER], cause.map_or(Present, |_| Unknown), "{cause:?}");
        assert!(cause.is_none_or(|cause| audit.gaps[0].cause.contains(cause)), "{:?}", audit.gaps);
    }
}

#[test]
fn a_lock_file_does_not_hide_a_bundled_package() {
    let lock = lock("engine", &json!({ "version": "1.0.0", "inBundle": true }));
    let files: Files =
        &[("npm-shrinkwrap.json", &lock), ("libx.so", &FIXED), ("node_modules/engine/libx.so", &UNFIXED)];
    let audit = audit(files, BARRIER);
    assert_eq!((audit.checks[BARRIER], audit.gaps.len()), (Missing, 0));
}

#[test]
fn a_version_that_the_registry_lacks_does_not_hold_up_the_packages_beside_it() {
    let packages =
        json!({ "node_modules/left-pad": { "version": "1.99.0" }, "node_modules/ms": { "version": "2.1.3" } });
    let lock = json!({ "lockfileVersion": 3, "packages": packages }).to_string();
    let gaps = audit(&[("package-lock.json", lock.as_bytes())], BARRIER).gaps;
    assert!(gaps.len() == 1 && gaps[0].path == "left-pad@1.99.0", "{gaps:?}");
}

#[test]
fn a_token_in_a_lock_file_stays_out_of_the_report() {
    let entry = json!({ "version": "git+https://user:hunter2@example.invalid/a.git#abc" });
    let lock = json!({ "lockfileVersion": 1, "dependencies": { "llama.rn": entry } }).to_string();
    let report = serde_json::to_string(&audit(&[("package-lock.json", lock.as_bytes())], TILE)).unwrap();
    assert!(report.contains("example.invalid/a.git") && !report.contains("hunter2"), "{report}");
}
