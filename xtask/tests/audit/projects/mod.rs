//! `verify` on an app's source folder.
//!
//! Each file in `locks/` was written by the tool that it is named for, for the workspace of [`App::workspace`].
//! Its digests are then left open, since the packages here hold libraries that the tests compile.

mod native;
mod node;
mod policy;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

use modelcut_manifests::Digest;
use serde_json::{Value, json};
use sha1::{Digest as _, Sha1};
use tempfile::TempDir;

use crate::fixtures::*;
use crate::{MODELCUT, expect};

const BARRIER: &str = "executorch-22147";
const PAGES: &str = "android-16k-pages";
const RNE: &str = "react-native-executorch";
const ANDROID_LIBRARY: &str = "jniLibs/x86_64/libengine.so";

static SMALL_PAGES: LazyLock<Vec<u8>> = LazyLock::new(|| library(&["void f() {}"], &["-Wl,-z,max-page-size=4096"]));
static LARGE_PAGES: LazyLock<Vec<u8>> = LazyLock::new(|| library(&["void f() {}"], &["-Wl,-z,max-page-size=16384"]));

/// Stands in for `npm pack`, with the tarballs in `$REGISTRY`. The real one is tested with the real registry.
const NPM: &str = r#"#!/bin/sh
for destination; do :; done
for package; do
    case $package in /* | -* | pack) continue ;; esac
    cp "$REGISTRY/$(echo "${package#@}" | tr /@ --).tgz" "$destination" || { echo "404 '$package'" >&2; exit 1; }
done
"#;

/// A repository in `app/`, beside a home folder and a registry of its own.
struct App {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
}

/// A name and contents.
type Library = (&'static str, &'static [u8]);

/// The one library of each package that has any.
fn packages() -> [(&'static str, Option<Library>); 11] {
    [
        ("react-native-executorch@0.9.3", Some(("libet.so", &FIXED))),
        ("react-native-executorch@0.8.5", Some(("libet.so", &UNFIXED))),
        ("@acme/engine@1.0.0", Some((ANDROID_LIBRARY, &SMALL_PAGES))),
        ("@acme/engine@2.0.0", Some((ANDROID_LIBRARY, &LARGE_PAGES))),
        ("bundler-android-arm64@1.0.0", Some((ANDROID_LIBRARY, &SMALL_PAGES))),
        ("forked@1.0.0", Some((ANDROID_LIBRARY, &LARGE_PAGES))),
        ("vendored@1.0.0", Some((ANDROID_LIBRARY, &LARGE_PAGES))),
        ("react-native@0.76.9", None),
        ("react-native@0.77.0", None),
        ("bundler@1.0.0", None),
        ("ui-kit@1.0.0", None),
    ]
}

fn tarball(package: &str) -> Vec<u8> {
    let library = packages().into_iter().find(|(label, _)| *label == package).unwrap().1;
    let (name, bytes) = library.unwrap_or(("index.js", b"1"));
    tgz(&[(&format!("package/{name}"), bytes)])
}

fn sha1(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha1::digest(bytes))
}

/// Serves these files, by their paths, for as long as the tests run.
fn serve(files: impl FnOnce(&str) -> Vec<(String, Vec<u8>)>) -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.server_addr());
    let files: HashMap<_, _> = files(&url).into_iter().collect();
    thread::spawn(move || {
        for request in server.incoming_requests() {
            let file = files.get(request.url());
            let response = tiny_http::Response::from_data(file.cloned().unwrap_or_default());
            request.respond(response.with_status_code(if file.is_some() { 200 } else { 404 })).ok();
        }
    });
    url
}

impl App {
    fn empty() -> Self {
        let app = Self { folder: folder(&[("app/.git/HEAD", b"")]), variables: Vec::new() };
        for (package, _) in packages() {
            let name = package.trim_start_matches('@').replace(['/', '@'], "-");
            app.write(&format!("../registry/{name}.tgz"), tarball(package));
        }
        app.tool("npm", NPM);
        app
    }

    /// Two apps and a package that one of them uses, with `lock` in the file `name`. Nothing is installed.
    fn workspace(name: &str, lock: &str) -> Self {
        let url = serve(|_| vec![("/files/forked.tgz".to_owned(), tarball("forked@1.0.0"))]);
        let mut lock = lock.replace("http://registry.example.com", &url);
        for (package, _) in packages() {
            lock = lock.replace(&format!("SHA1-OF-{package}"), &sha1(tarball(package)));
            lock = lock.replace(&format!("OF-{package}"), &Digest::of(tarball(package)).to_string());
        }
        let app = Self::empty();
        let old = json!({
            RNE: "0.8.5",
            "js-engine": "npm:@acme/engine@^2.0.0",
            "forked": format!("{url}/files/forked.tgz"),
            "vendored": "file:./vendored.tgz",
        });
        let mobile =
            json!({ "dependencies": { RNE: "^0.9.0", "shared": "*" }, "devDependencies": { "bundler": "^1.0.0" } });
        app.package("", json!({ "private": true, "workspaces": ["apps/*", "packages/*"] }))
            .package("apps/mobile/", mobile)
            .package("apps/old/", json!({ "dependencies": old }))
            .package("packages/shared/", json!({ "name": "shared", "dependencies": { "ui-kit": "^1.0.0" } }))
            .write("apps/old/vendored.tgz", tarball("vendored@1.0.0"))
            .write(name, lock);
        app
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("app").join(path)
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
        self
    }

    fn package(&self, folder: &str, declared: Value) -> &Self {
        self.write(&format!("{folder}package.json"), serde_json::to_string_pretty(&declared).unwrap())
    }

    /// Puts a package in `folder`, as a package manager would.
    fn install(&self, folder: &str, package: &str, dependencies: Value) -> &Self {
        let (name, version) = package.rsplit_once('@').unwrap();
        let library = packages().into_iter().find(|(label, _)| *label == package).unwrap().1;
        library.map(|(file, bytes)| self.write(&format!("{folder}/{file}"), bytes));
        self.package(&format!("{folder}/"), json!({ "name": name, "version": version, "dependencies": dependencies }))
    }

    fn tool(&self, name: &str, script: &str) {
        let path = format!("../bin/{name}");
        fs::set_permissions(self.write(&path, script).path(&path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(MODELCUT);
        command.args(line.split(' ')).current_dir(self.path(""));
        for variable in [
            "GRADLE_USER_HOME",
            "PUB_CACHE",
            "PUB_HOSTED_URL",
            "CP_HOME_DIR",
            "CP_REPOS_DIR",
            "MODELCUT_MAVEN_REPOSITORIES",
        ] {
            command.env_remove(variable);
        }
        command.env("PATH", format!("{}:{}", self.path("../bin").display(), env::var("PATH").unwrap()));
        command.env("HOME", self.path("../home")).env("REGISTRY", self.path("../registry"));
        command.env("MODELCUT_CACHE", self.path("../cache")).envs(self.variables.iter().cloned());
        command
    }

    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        expect(&mut self.command(line), status)
    }

    #[track_caller]
    fn json(&self, line: &str, status: i32) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --format json"), status)).unwrap()
    }

    /// Of each result in SARIF: its check, its file, and the text of its line.
    #[track_caller]
    fn alerts(&self, line: &str, status: i32) -> Vec<(String, String, String)> {
        let sarif: Value = serde_json::from_str(&self.run(&format!("{line} --format sarif"), status)).unwrap();
        let results = sarif["runs"][0]["results"].as_array().unwrap().iter().filter(|result| result["level"] != "note");
        let alert = |result: &Value| {
            let place = &result["locations"][0]["physicalLocation"];
            let (file, line) =
                (place["artifactLocation"]["uri"].as_str().unwrap(), place["region"]["startLine"].as_u64().unwrap());
            let text = String::from_utf8_lossy(&fs::read(self.path(file)).unwrap())
                .lines()
                .nth(line as usize - 1)
                .unwrap()
                .to_owned();
            (result["ruleId"].as_str().unwrap().to_owned(), file.to_owned(), text)
        };
        results.map(alert).collect()
    }
}

/// The paths of an audit's binaries, up to their first archive.
fn holders(audit: &Value) -> Vec<&str> {
    let paths = audit["binaries"].as_array().unwrap().iter().map(|binary| binary["path"].as_str().unwrap());
    let mut holders = Vec::from_iter(paths.map(|path| path.split('!').next().unwrap()));
    holders.sort();
    holders
}

#[track_caller]
fn assert_gap(audit: &Value, words: &str) {
    assert!(audit["gaps"].to_string().contains(words), "expected {words:?} in {}", audit["gaps"]);
}
