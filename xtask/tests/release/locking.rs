//! The lock: what it pins, what `--locked` refuses, and whether a bundle can be made again from it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use modelcut_manifests::Digest;
use modelcut_manifests::export::ImageSize;
use modelcut_manifests::lock::{ITSELF, Lock, Pin};
use modelcut_media::Image;
use serde_json::{Value, json};

use crate::project::{MANIFEST, Project, run};
use crate::server::{Reply, Repository, Server};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

const INT8: &str = "tiny/xnnpack/tiny_xnnpack_int8.pte";

impl Project {
    pub fn lock(&self) -> Lock {
        Lock::read(&self.path("modelcut.lock")).unwrap().unwrap()
    }

    /// Writes [`MANIFEST`] with its model on the Hub, and gives a command that takes `hub` for that.
    pub fn on_hub(&self, hub: &Server, arguments: &str) -> Command {
        self.write("modelcut.toml", MANIFEST.replace(r#"path = "tiny""#, "name = \"tiny\"\nid = \"org/model\""));
        let mut command = self.command(arguments);
        command.env("HF_ENDPOINT", &hub.url).env("HF_HUB_CACHE", self.path("hf")).env("NO_PROXY", "127.0.0.1");
        command.env_remove("HF_HUB_OFFLINE").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
        command
    }
}

impl Repository {
    pub fn of(model: &Tiny) -> Self {
        let folder = Project::of(model);
        let root = folder.path("tiny");
        let paths = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
        let file = |path: std::path::PathBuf| {
            Some((path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned(), fs::read(&path).ok()?))
        };
        Self { files: paths.filter_map(file).collect() }
    }
}

fn own_fix(id: &str) -> String {
    include_str!("../../../manifests/ledger/executorch-22114.toml").replace("executorch-22114", id)
}

fn archive_of(text: &str) -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    header.set_size(text.len() as u64);
    archive.append_data(&mut header, "notes.txt", text.as_bytes()).unwrap();
    archive.into_inner().unwrap()
}

fn inputs(moved: &Value) -> Vec<&str> {
    moved.as_array().unwrap().iter().map(|moved| moved["input"].as_str().unwrap()).collect()
}

#[test]
fn each_input_that_changes_is_drift_and_nothing_else_is() {
    let project = Project::embedder();
    project
        .write("ours.txt", "Rain fell all night.\n".repeat(99))
        .write("ledger/ours.toml", own_fix("ours-1"))
        .write("app/package.json", r#"{"name":"app","version":"1.0.0"}"#);
    let manifest = MANIFEST.replace(r#""int8""#, r#""8da4w", calibration_text = "./ours.txt""#)
        + "[audit]\nledgers = [\"ledger\"]\nships = [{ package = \"app\" }]\n";
    assert_holds(project.write("modelcut.toml", &manifest).run("release --locked", 2).stderr, ["modelcut update"]);
    project.run("update --check", 1);
    assert!(!project.path("modelcut.lock").exists());
    project.run("update", 0);
    let names = ["file ours.txt", "folder ledger", "ledger", "manifest", "model tiny", "package app", "runtime"];
    assert_eq!(Vec::from_iter(project.lock().inputs.keys()), names);
    assert_eq!(project.lock().inputs["file ours.txt"].sha256, Digest::of("Rain fell all night.\n".repeat(99)));

    let restyled =
        format!("\u{feff}# A note.\n{}", manifest.replace("v1", "v2").replace(" = ", "=")).replace('\n', "\r\n");
    project.write("modelcut.lock", project.lock().to_string().replace('\n', "\r\n")).write("ledger/.DS_Store", "x");
    project.write("modelcut.toml", restyled).write("tiny/README.md", "unread").run("update --check", 0);

    let changes = [
        ("ours.txt", "Snow fell all night.\n".repeat(99), &["file ours.txt"][..]),
        ("ledger/ours.toml", own_fix("ours-2"), &["folder ledger", "ledger"]),
        ("tiny/tokenizer_config.json", "{}".to_owned(), &["model tiny"]),
        ("tiny/README.md", "---\nlicense: mit\n---\n".to_owned(), &["model tiny"]),
        ("app/package.json", r#"{"name":"app","version":"2.0.0"}"#.to_owned(), &["package app"]),
        ("modelcut.toml", manifest.replace("threads = 1", "threads = 2"), &["manifest"]),
    ];
    for (file, contents, moved) in changes {
        let before = project.write(file, contents).read("modelcut.lock");
        let refused = project.run("release --locked --format json", 1).json();
        assert_eq!((inputs(&refused["moved"]), &refused["models"]), (moved.to_vec(), &json!([])), "{file}");
        assert!(project.read("modelcut.lock") == before && names_in(&project.path("dist")).is_empty());
        assert_eq!(inputs(&project.run("update --format json", 0).json()["moved"]), moved);
    }
    project.write("ours.txt", "Hail fell all night.\n".repeat(99));
    assert_holds(project.run("plan --locked", 1).stdout, ["would be refused", "file ours.txt"]);
}

#[test]
fn a_file_that_is_saved_over_during_a_release_is_not_vouched_for() {
    let project = Project::embedder();
    project.write("ledger/ours.toml", own_fix("ours-1")).with_tables("[audit]\nledgers = [\"ledger\"]");
    let mut child = project.command("release").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("Auditing")));
    project.write("ledger/ours.toml", own_fix("ours-2"));
    assert_holds(lines.collect::<String>(), ["folder ledger: was written to during the release"]);
    assert_eq!((child.wait().unwrap().code(), names_in(&project.path("dist"))), (Some(2), vec![]));
}

#[test]
fn a_picture_behind_a_link_to_a_folder_is_pinned() {
    let project = Project::of(&Tiny::new("vit"));
    let grey = |level| Image::draw(ImageSize { height: 4, width: 4 }, |_, _| [level; 3]).to_png().unwrap();
    let calibrated = MANIFEST.replace(r#""int8""#, r#""8da4w", calibration_media = "pictures""#);
    project.write("modelcut.toml", calibrated).write("pictures/notes.txt", "").write("elsewhere/a.png", grey(1));
    std::os::unix::fs::symlink("../elsewhere", project.path("pictures/more")).unwrap();
    project.run("update", 0);
    project.run("update --check", 0);
    assert_holds(project.write("elsewhere/a.png", grey(2)).run("update --check", 1).stdout, ["more/a.png"]);
}

#[test]
fn a_branch_stays_at_its_locked_commit_until_an_update() {
    let [old, new] = [1, 2].map(|seed| Repository::of(&Tiny::new("bert").seed(seed)));
    let main = Arc::new(Mutex::new(old.clone()));
    let (served, project) = (main.clone(), Project::empty());
    let hub = Server::start(move |request| served.lock().unwrap().answer(request));
    run(&mut project.on_hub(&hub, "release"), 0);
    assert_eq!(project.read("modelcut.lock"), project.read("dist/v1/modelcut.lock"));
    assert_eq!(project.lock().inputs["model tiny"].revision, Some(old.commit()));

    run(&mut project.on_hub(&hub, "release --tag v2 --share 1/1"), 0);
    *main.lock().unwrap() = new.clone();
    assert_holds(run(&mut project.on_hub(&hub, "release --locked"), 0).stdout, ["Kept v1"]);
    let unasked = run(project.on_hub(&hub, "update").env("HF_HUB_OFFLINE", "1"), 2);
    assert_holds(unasked.stderr, ["only the Hub can say"]);
    let shown = run(&mut project.on_hub(&hub, "update"), 0).stdout;
    assert_holds(shown, ["model tiny", &old.commit()[..12], &new.commit()[..12], "model.safetensors"]);

    assert_holds(
        run(&mut project.on_hub(&hub, "merge --tag v2"), 1).stdout,
        ["share 1/1 is of another lock: model tiny"],
    );
    assert_eq!(project.lock().inputs["model tiny"].revision, Some(new.commit()));

    // The bundle's own lock leads back to the old commit.
    assert_holds(run(&mut project.on_hub(&hub, "reproduce dist/v1.zip"), 0).stdout, ["v1 reproduces"]);
}

#[test]
fn a_package_that_is_swapped_under_its_name_is_refused_even_without_locked() {
    let body = Arc::new(Mutex::new("first"));
    let (served, project) = (body.clone(), Project::embedder());
    let server = Server::start(move |_| Reply::new(200, archive_of(&served.lock().unwrap())));
    project
        .with_tables(&format!("[[audit.ships]]\npackage = \"{}/libs.tar?token=secret\"", server.url))
        .run("update", 0);
    assert!(!project.lock().to_string().contains("secret"));
    *body.lock().unwrap() = "second";
    assert_holds(project.run("release", 1).stdout, ["libs.tar", "modelcut update"]);
    assert_holds(project.run("update", 0).stdout, ["other bytes under the same name"]);
}

#[test]
fn what_a_pinned_package_downloads_may_change_only_with_the_package() {
    let lock = |package: &str, library: &str| {
        let parts = [(ITSELF, package), ("core.tar.gz", library)].map(|(name, it)| (name.to_owned(), Digest::of(it)));
        let mut lock = Lock::default();
        lock.add("package app.tgz".to_owned(), Pin::of_parts(parts));
        lock
    };
    let is_replaced = |new| lock("1.0", "fixed").moves_to(&new)[0].replaced;
    assert_eq!([lock("1.0", "swapped"), lock("2.0", "newer")].map(is_replaced), [true, false]);
}

#[test]
fn a_lock_that_cannot_be_read_is_never_written_over() {
    let project = Project::embedder();
    for (text, cause) in [("<<<<<<< HEAD\nversion = 1", "delete it"), ("version = 2", "upgrade modelcut")] {
        project.write("modelcut.lock", text);
        for command in ["update", "release"] {
            assert_holds(project.run(command, 2).stderr, ["modelcut.lock:1", cause]);
        }
        assert_eq!(project.read("modelcut.lock"), text.as_bytes());
    }
}

#[test]
fn reproduce_tells_a_forged_artifact_from_a_changed_input() {
    let project = Project::embedder();
    project.run("release", 0);
    let reproduced = project.run("reproduce dist/v1 --format json", 0);
    assert_eq!(reproduced.json()["files"][INT8], "same");
    assert!(!reproduced.stderr.contains("from the cache"), "{}", reproduced.stderr);

    // The forger has put every digest right.
    let original = project.read(&format!("dist/v1/{INT8}"));
    let mut forged = original.clone();
    *forged.last_mut().unwrap() ^= 1;
    let index = String::from_utf8(project.read("dist/v1/release.json")).unwrap();
    let index = index.replace(&Digest::of(&original).to_string(), &Digest::of(&forged).to_string());
    project.write(&format!("dist/v1/{INT8}"), forged).forge("dist/v1", &serde_json::from_str(&index).unwrap());
    assert_holds(project.run("reproduce dist/v1", 1).stdout, ["DIFFERS", "does NOT reproduce"]);
    let mut release = project.json("dist/v1/release.json");
    release["program"] = json!(Digest::of("another"));
    assert_holds(project.forge("dist/v1", &release).run("reproduce dist/v1", 3).stdout, ["another build"]);

    Tiny::new("bert").seed(2).write(project.path("tiny"));
    assert_holds(project.run("reproduce dist/v1.zip", 3).stdout, ["Cannot tell", "model tiny", "model.safetensors"]);
}
