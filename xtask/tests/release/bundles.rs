//! Opening a bundle that has travelled, as a folder or as a zip.

use std::fs::{self, File};
use std::io::Write;

use modelcut_bundle::{Bundle, Draft, OpenError};
use modelcut_io::progress::Silent;
use modelcut_manifests::export::Interface;
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::assert_holds;
use crate::project::Project;

const INT8: &str = "tiny/xnnpack/tiny_xnnpack_int8.pte";

type Edit = fn(&mut Value);

fn released() -> Project {
    let project = Project::embedder();
    project.run("release", 0);
    project
}

fn open(project: &Project, path: &str) -> Result<Bundle, OpenError> {
    Bundle::open(&project.path(path), &Silent)
}

/// Zips the tag's folder as a file browser does, under its name and with its metadata, and adds `extra` files.
fn zip_by_hand(project: &Project, extra: &[&str]) {
    let mut zip = ZipWriter::new(File::create(project.path("by-hand.zip")).unwrap());
    let mut add = |name: &str, bytes: &[u8]| {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    };
    let release = project.json("dist/v1/release.json");
    for name in release["files"].as_object().unwrap().keys().map(String::as_str).chain(["release.json"]) {
        fs::read(project.path("dist/v1").join(name)).iter().for_each(|bytes| add(&format!("v1/{name}"), bytes));
    }
    ["__MACOSX/v1/._release.json", "v1/.DS_Store"].iter().chain(extra).for_each(|name| add(name, b"x"));
    zip.finish().unwrap();
}

#[track_caller]
fn assert_damaged(project: &Project, extra: &[&str], words: &str) {
    zip_by_hand(project, extra);
    for form in ["dist/v1", "by-hand.zip"] {
        let Err(OpenError::Damaged(error)) = open(project, form) else { panic!("{form} was not found damaged") };
        assert_holds(error, [words]);
    }
}

#[test]
fn the_zip_is_the_folders_tree() {
    let project = released();
    ZipArchive::new(File::open(project.path("dist/v1.zip")).unwrap()).unwrap().extract(project.path("out")).unwrap();
    assert!(project.read("out/release.json") == project.read("dist/v1/release.json"));
    zip_by_hand(&project, &[]);
    let mut deep = ZipWriter::new(File::create(project.path("deep.zip")).unwrap());
    let mut zip = ZipArchive::new(File::open(project.path("dist/v1.zip")).unwrap()).unwrap();
    for index in 0..zip.len() {
        let name = format!("dist/v1/{}", zip.file_names().nth(index).unwrap().unwrap());
        deep.raw_copy_file_rename(zip.by_index(index).unwrap(), name).unwrap();
    }
    deep.finish().unwrap();
    for form in ["out", "dist/v1.zip", "by-hand.zip", "deep.zip"] {
        assert!(Bundle::is_at(&project.path(form)), "{form}");
        let bundle = open(&project, form).unwrap();
        assert!(fs::read(bundle.file(INT8).unwrap()).unwrap() == project.read(&format!("dist/v1/{INT8}")));
        assert!(bundle.file("../modelcut.toml").is_err());
    }
}

#[test]
fn a_changed_a_cut_a_missing_and_an_added_file_are_each_found() {
    let project = released();
    let path = format!("dist/v1/{INT8}");
    let artifact = project.read(&path);
    let mut changed = artifact.clone();
    changed[1000] ^= 1;
    assert_damaged(project.write(&path, changed), &[], &format!("{INT8} has the sha256"));
    assert_damaged(project.write(&path, &artifact[..1000]), &[], "has 1000 bytes");
    fs::remove_file(project.path(&path)).unwrap();
    assert_damaged(&project, &[], &format!("{INT8} is missing"));
    project.write(&path, artifact).write("dist/v1/tiny/extra.pte", "x");
    assert_damaged(&project, &["v1/tiny/extra.pte", "../escape"], "tiny/extra.pte is not listed");
}

#[test]
fn a_zip_that_was_cut_short_or_corrupted_does_not_open() {
    let project = released();
    let mut zip = project.read("dist/v1.zip");
    project.write("short.zip", &zip[..zip.len() / 2]).write("empty.zip", "");
    for name in ["short.zip", "empty.zip"] {
        assert_holds(open(&project, name).err().unwrap(), [name, "not a whole zip"]);
    }
    let middle = zip.len() / 2;
    zip[middle] ^= 1;
    assert!(matches!(open(project.write("flipped.zip", zip), "flipped.zip"), Err(OpenError::Damaged(_))));
}

#[test]
fn release_json_is_not_trusted() {
    let project = released();
    let release = project.json("dist/v1/release.json");
    let edits: [(Edit, &str); 5] = [
        (|release| release["files"]["../outside"] = release["files"][INT8].clone(), "not a path inside"),
        (|release| release["models"][0]["name"] = json!("/tiny"), "not a path inside"),
        (|release| release["models"] = json!([]), "lists no artifact"),
        (|release| release["files"][INT8]["bytes"] = json!(u64::MAX), "far more than the zip holds"),
        (|release| release["version"] = json!(2), "upgrade modelcut"),
    ];
    for (edit, words) in edits {
        let mut edited = release.clone();
        edit(&mut edited);
        zip_by_hand(project.write("dist/v1/release.json", edited.to_string()), &[]);
        assert!(open(&project, "dist/v1").is_err());
        assert_holds(open(&project, "by-hand.zip").err().unwrap(), [words]);
    }
}

#[test]
fn what_older_checkpoints_keep_in_other_files_is_folded_into_the_tokenizer_config() {
    let project = Project::empty();
    project
        .write("old/tokenizer.json", Project::embedder().read("tiny/tokenizer.json"))
        .write("old/tokenizer_config.json", r#"{"bos_token": "<s>", "chat_template": null}"#)
        .write("old/chat_template.json", r#"{"chat_template": "{{ messages }}"}"#)
        .write("old/special_tokens_map.json", r#"{"bos_token": "other", "eos_token": {"content": "</s>"}}"#);
    let mut draft = Draft::within(&project.path("dist")).unwrap();
    draft
        .add_companions(
            "old",
            &project.path("old"),
            &Interface::TextEmbedding { max_tokens: 8, width: 8, pooling: None },
            modelcut_text::bundled::Reader::App,
        )
        .unwrap();
    let config: Value =
        serde_json::from_slice(&fs::read(draft.root().join("old/tokenizer_config.json")).unwrap()).unwrap();
    let (class, template) = ("PreTrainedTokenizerFast", "{{ messages }}");
    assert_eq!(
        config,
        json!({ "bos_token": "<s>", "eos_token": "</s>", "chat_template": template, "tokenizer_class": class })
    );
}
