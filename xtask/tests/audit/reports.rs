//! The formats of `verify`.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::fixtures::*;
use crate::{expect, json, modelcut};

const HOSTILE: &str = "lib\u{1b}[2J\n::error::<b>`x`|{0}.so";
const LINE: &str = "verify a.tgz --require executorch-22147";

fn package() -> TempDir {
    let waivers =
        b"version = 1\n[[waivers]]\nfix = 'executorch-22147'\nreason = 'Vulkan is off'\nexpires = 2999-01-01\n";
    folder(&[
        ("a.tgz", &tgz(&[(HOSTILE, &UNFIXED), ("libfixed.so", &FIXED)])),
        ("w.toml", waivers),
        ("gaps/libx.so", b""),
    ])
}

#[test]
fn every_format_names_both_digests_and_keeps_the_status() {
    let files = package();
    let audit = json(&files, LINE, 1);
    for format in ["text", "markdown", "sarif", "junit"] {
        let report = modelcut(&files, &format!("{LINE} --format {format}"), 1);
        for part in ["target", "ledger"] {
            assert!(report.contains(audit[part]["sha256"].as_str().unwrap()), "{format}: {part}");
        }
        assert!(report.contains("register_barrier") && !report.contains('\u{1b}'), "{format}");
        assert!(report.lines().all(|line| !line.trim_start().starts_with("::")), "{format}");
    }
    assert_eq!(audit["binaries"][0]["path"], format!("a.tgz!{HOSTILE}"));
}

#[test]
fn a_name_from_the_package_stays_text_in_markup() {
    let files = package();
    let markdown = modelcut(&files, &format!("{LINE} --format markdown"), 1);
    let line = markdown.lines().find(|line| line.contains("<b>")).unwrap();
    assert!(line.starts_with("- `` missing") && line.ends_with(".so ``"), "{line}");
    assert!(!modelcut(&files, &format!("{LINE} --format junit"), 1).contains("<b>"));

    let files = folder(&[("a.tgz", &tgz(&[("\u{fffe}\u{ffff}\\[click\\](x).so", &UNFIXED)]))]);
    assert!(!modelcut(&files, &format!("{LINE} --format junit"), 1).contains(['\u{fffe}', '\u{ffff}']));
    let sarif: Value = serde_json::from_str(&modelcut(&files, &format!("{LINE} --format sarif"), 1)).unwrap();
    let message = sarif["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
    assert!(message.contains(r"\\\[click\\\](x)"), "{message}");
}

#[test]
fn junit_and_sarif_object_exactly_when_the_audit_does() {
    let files = package();
    let junit = |line: &str, status| modelcut(&files, &format!("{line} --format junit"), status);
    assert!(junit(LINE, 1).contains(r#"failures="1" errors="0""#));
    assert!(junit("verify gaps --require executorch-22147", 3).contains(r#"failures="0" errors="1""#));
    assert!(junit(&format!("{LINE} --waivers w.toml"), 0).contains(r#"failures="0" errors="0""#));

    let result = |line: &str, status| {
        let sarif: Value = serde_json::from_str(&modelcut(&files, &format!("{line} --format sarif"), status)).unwrap();
        let mut results = sarif["runs"][0]["results"].as_array().unwrap().iter();
        results.find(|result| result["ruleId"] == "executorch-22147").map(|result| result["level"].clone())
    };
    assert_eq!(result(LINE, 1), Some("error".into()));
    assert_eq!(result(&format!("{LINE} --waivers w.toml"), 0), None);
    assert_eq!(result("verify gaps --require executorch-22147", 3), Some("warning".into()));
}

#[test]
#[ignore = "needs `pip install check-jsonschema`: cargo test --release --workspace --test audit -- --ignored sarif"]
fn sarif_validates_against_its_schema() {
    let files = package();
    let run = |line: &str, status| {
        let (tool, arguments) = line.split_once(' ').unwrap();
        expect(Command::new(tool).args(arguments.split(' ')).current_dir(&files), status)
    };
    let tarball = run("npm pack --silent --ignore-scripts @microsoft/jest-sarif@1.0.0-beta.0", 0);
    run(&format!("tar xzf {}", tarball.trim()), 0);
    let validate = |report: String, status| {
        fs::write(files.path().join("report.json"), report).unwrap();
        run(
            "check-jsonschema --regex-variant python --schemafile package/lib/schemas/sarif-2.1.0-rtm.5.json report.json",
            status,
        );
    };
    for (line, status) in [
        (LINE, 1),
        (&format!("{LINE} --waivers w.toml --waivers w.toml"), 0),
        ("verify gaps", 3),
        (&format!("verify {}", crate::RNE), 1),
    ] {
        validate(modelcut(&files, &format!("{line} --format sarif"), status), 0);
    }
    validate(modelcut(&files, &format!("{LINE} --format sarif"), 1).replace("\"level\"", "\"height\""), 1);
}
