//! Releases for LiteRT-LM: its pin and its records, and `smoke`, `run` and `bench` on it.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;

use crate::project::{CACHE, MANIFEST, Project, example, run};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PARIS};
use crate::{assert_holds, names_in};

fn project(tables: &str) -> Project {
    let project = Project::of(&Tiny::new("llama").reciting(&[(ASSISTANT, PARIS), (PARIS, END)]));
    let manifest = MANIFEST.replace(r#"{ backend = "xnnpack", precision = "fp32" },"#, "").replace("xnnpack", "litert");
    project.write("modelcut.toml", format!("{manifest}compare_vulkan = false\n{tables}"));
    project
}

/// What `run` shows on a terminal at which these lines are typed.
fn chat(project: &Project, arguments: &str, lines: &str) -> String {
    project.write("typed", format!("{lines}\n\u{4}"));
    let mut command = Command::new("python3");
    command.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", env!("CARGO_BIN_EXE_modelcut"), "run"]);
    command.args(arguments.split(' ')).current_dir(project.path("")).env("MODELCUT_CACHE", CACHE);
    run(command.stdin(File::open(project.path("typed")).unwrap()), 0).stdout
}

#[test]
fn a_release_for_it_alone_records_its_wheel_and_can_be_run_timed_and_brought() {
    let project = project("");
    let log = project.run("release", 0);
    assert!(!(log.stdout + &log.stderr).contains("ExecuTorch"));
    let release = project.json("dist/v1/release.json");
    let (runtime, variant) = (&release["runtime"], &release["models"][0]["variants"][0]);
    assert_eq!((&runtime["name"], &variant["runs"][0]["runtime"]), (&json!("litert-lm"), &json!("LiteRT-LM 0.20.1")));
    let sha256 = runtime["litert_lm"]["sdk"][runtime["platform"].as_str().unwrap()]["sha256"].as_str().unwrap();
    for file in ["modelcut.lock", "bom.cdx.json", "provenance.intoto.json", "report.html"] {
        assert_holds(String::from_utf8(project.read(&format!("dist/v1/{file}"))).unwrap(), [sha256, "0.20.1"]);
    }

    assert_holds(project.run("smoke dist/v1", 0).stdout, ["passed its smoke test on LiteRT-LM 0.20.1"]);
    let reply = project.run("run dist/v1 --format json Where to?", 0).json();
    let figures = ["text", "prompt_tokens", "new_tokens", "ending"].map(|key| &reply[key]);
    assert_eq!(json!(figures), json!(["Paris", 13, 1, "stop-token"]));
    assert_holds(chat(&project, "dist/v1", "Where to?\nAnd then?"), ["13 prompt tokens", "27 prompt tokens", "Paris"]);
    assert_holds(project.run(&format!("run dist/v1 {}", "x".repeat(160)), 2).stderr, ["164 tokens", "1 to 159"]);

    let bench = project.run("bench dist/v1 --only litert-lm-cpu --lengths 64 --repeats 3 --format json", 0).json();
    let figures = ["backend", "runtime", "work", "status"].map(|key| &bench["runs"][0][key]);
    assert_eq!(json!(figures), json!(["litert-lm-cpu", "LiteRT-LM 0.20.1", "read 64 tokens, and decode 16", "ok"]));
    assert_eq!(names_in(&project.path("dist/v1/tiny/litert")), ["tiny_litert_int8.litertlm"]);

    let variant = "{ backend = 'litert', precision = 'int8', path = 'dist/v1/tiny/litert/tiny_litert_int8.litertlm' }";
    let brought =
        format!("version = 1\ntag = 'v2'\n[[brought]]\nname = 'tiny'\ncases = 'cases.json'\nvariants = [{variant}]");
    project.write("brought.toml", format!("{brought}\n[smoke]\nthreads = 1\ncompare_vulkan = false"));
    for (answer, status, words) in [("Rome", 1, "without \"Rome\""), ("Paris", 0, "1 of 1 answers")] {
        let case = json!({ "prompt": "Where to?", "expect": [answer], "stops": true });
        project.write("cases.json", json!({ "version": 1, "reference": "an atlas", "cases": [case] }).to_string());
        assert_holds(project.run("release brought.toml", status).stdout, [words]);
    }
}

#[test]
fn the_manifest_can_move_its_pin_and_the_lock_holds_that() {
    let project = project("");
    project.run("update", 0);
    assert_holds(project.run("plan --locked", 0).stdout, ["LiteRT-LM 0.20.1"]);
    let manifest = String::from_utf8(project.read("modelcut.toml")).unwrap();
    let pin = |keys: &str| project.write("modelcut.toml", format!("{manifest}\n[litert_lm]\n{keys}"));
    assert_holds(pin("version = '0.21.0'").run("plan", 2).stderr, ["LiteRT-LM 0.21.0 needs a wheel's digest"]);

    let wheel = |platform| format!("sdk.{platform} = {{ path = 'own.whl', sha256 = '{}' }}\n", "1".repeat(64));
    pin(&format!("version = '0.21.0'\n{}", ["linux-x86_64", "linux-arm64", "macos-arm64"].map(wheel).concat()));
    assert_holds(project.run("plan --locked", 1).stdout, ["runtime litert-lm: 0.20.1 -> 0.21.0"]);
    assert_holds(project.write("own.whl", "other bytes").run("release", 2).stderr, ["own.whl: its sha256 is"]);

    fs::remove_file(project.path("modelcut.toml")).unwrap();
    project.run("init tiny --ships pypi:litert-lm-api==0.20.1", 0);
    assert_holds(project.run("plan", 0).stdout, ["litert 8da4w"]);
}

#[test]
#[ignore = "calibrates SmolLM2 and builds llama.cpp: cargo test --release --test release three_runtimes -- --ignored"]
fn smollm2_holds_two_turns_on_three_runtimes() {
    let project = Project::empty();
    project.write("modelcut.toml", fs::read(example("three-runtimes.toml")).unwrap()).run("release --tag v1", 0);
    project.run("runtime build", 0);
    for backend in ["xnnpack", "gguf", "litert"] {
        let arguments = format!("dist/v1 --backend {backend} --runtime dist/runtime/llama.cpp/host");
        // So small a model needs a question in each turn.
        let shown = chat(&project, &arguments, "My cat is called Paris. What is 2 + 2?\nWhat is my cat called?");
        // A line on each reply's speed follows it.
        let replies = Vec::from_iter(shown.split("prompt tokens in"));
        assert!(replies.len() == 3 && replies[1].contains("Paris"), "{backend}: {shown}");
    }
}
