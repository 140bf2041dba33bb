//! `smoke` and `run` on a finished bundle, with the checkpoint gone.

use std::fs::{self, File};

use modelcut_manifests::Digest;
use serde_json::json;

use crate::assert_holds;
use crate::project::{Project, run};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PARIS, byte};

const INT8: &str = "tiny/xnnpack/tiny_xnnpack_int8.pte";

fn released(model: &Tiny) -> Project {
    let project = Project::of(model);
    project.run("release", 0);
    fs::remove_dir_all(project.path("tiny")).unwrap();
    project
}

/// Replaces the int8 file, and makes every record of it agree.
fn forge(project: &Project, bytes: &[u8]) {
    let mut release = project.json("dist/v1/release.json");
    for record in ["/models/0/variants/1".to_owned(), format!("/files/{}", INT8.replace('/', "~1"))] {
        let record = release.pointer_mut(&record).unwrap();
        (record["sha256"], record["bytes"]) = (json!(Digest::of(bytes)), json!(bytes.len()));
    }
    project.write(&format!("dist/v1/{INT8}"), bytes).forge("dist/v1", &release);
}

#[test]
fn smoke_repeats_the_test_from_the_folder_and_from_the_zip() {
    let project = released(&Tiny::new("bert"));
    assert_holds(project.run("smoke dist/v1 --verbose", 0).stdout, ["pass     padding", "v1 passed its smoke test"]);
    let report = project.run("smoke dist/v1.zip --precision INT8 --format json", 0).json();
    let (again, release) = (&report["models"][0]["variants"][0], project.json("dist/v1/release.json"));
    assert_eq!((&report["status"], &again["precision"]), (&json!("pass"), &json!("int8")));
    assert_eq!(again["smoke"]["quality"], release["models"][0]["variants"][1]["smoke"]["quality"]);

    assert_holds(project.run("smoke dist/v1 --model tine", 2).stderr, ["did you mean `tiny`?"]);
    assert_holds(project.run("smoke dist/v1 --precision fp16", 2).stderr, ["no variant matches", "tiny xnnpack int8"]);
}

#[test]
fn smoke_checks_hashes_first_and_is_not_fooled_by_right_ones() {
    let project = released(&Tiny::new("bert"));
    let original = project.read(&format!("dist/v1/{INT8}"));
    Tiny::new("bert").seed(2).write(project.path("other"));
    project.run("export ./other --backend xnnpack --precision int8 -o other.pte", 0);

    project.write(&format!("dist/v1/{INT8}"), project.read("other.pte"));
    let stderr = project.run("smoke dist/v1", 1).stderr;
    assert!(stderr.contains(INT8) && !stderr.contains("Smoke-testing"), "{stderr}");

    forge(&project, &project.read("other.pte"));
    assert_holds(project.run("smoke dist/v1", 1).stdout, ["int8, failed: cosine", "v1 FAILED"]);
    forge(&project, &original[..original.len() / 2]);
    assert_holds(project.run("smoke dist/v1", 1).stdout, ["int8, failed: file", "truncated"]);
    assert_holds(project.run("run dist/v1 hello", 2).stderr, [INT8, "the runtime refused it"]);
}

#[test]
fn run_embeds_and_compares_texts() {
    let project = released(&Tiny::new("bert"));
    let ran = project.run(&format!("run dist/v1.zip cat cat {}", "x".repeat(60)), 0);
    assert_holds(ran.stderr, ["int8, the smallest", "text 3 has 62 tokens, and is cut to 48"]);
    assert_holds(ran.stdout, ["... (64)", "1.0000  cat"]);

    let values = |report: serde_json::Value| [0, 1].map(|index| report["embeddings"][index]["values"].clone());
    let [cat, dog] = values(project.run("run dist/v1 --format json cat dog", 0).json());
    assert!(cat != dog && cat.as_array().unwrap().len() == 64);
    project.write("lines.txt", "\u{feff}cat\r\n\r\ndog\r\n");
    let piped =
        run(project.command("run dist/v1 --format json").stdin(File::open(project.path("lines.txt")).unwrap()), 0);
    assert_eq!(values(piped.json()), [cat, dog]);

    assert_holds(project.run("run dist/v1", 2).stderr, ["there is no input"]);
    assert_holds(project.run("run dist/v1 --raw cat", 2).stderr, ["are for decoders"]);
}

#[test]
fn run_answers_through_the_chat_template() {
    let escape = byte(0x1b);
    let project = released(&Tiny::new("llama").reciting(&[(ASSISTANT, PARIS), (PARIS, END), (byte(b'!'), escape)]));
    let ran = project.run("run dist/v1 --precision fp32 Where to?", 0);
    assert_eq!(ran.stdout, "Paris\n");
    assert_holds(ran.stderr, ["13 prompt tokens", "ended by a stop token"]);

    assert_eq!(project.run("run dist/v1 --raw --max-new-tokens 1 Hi!", 0).stdout, "\\u001b\n");
    let reply = project.run("run dist/v1 --raw --max-new-tokens 1 --format json Hi!", 0).json();
    assert_eq!((&reply["text"], &reply["ending"]), (&json!("\u{1b}"), &json!("max-new-tokens")));
    assert_holds(project.run(&format!("run dist/v1 {}", "x".repeat(160)), 2).stderr, ["164 tokens", "1 to 160"]);
}
