//! Receipts as evidence in an audit.

use std::process::Command;

use super::engine::{CMAKE, Engine, FIX, HOST, LIBRARY, RECEIPT, fixed};
use super::fixes::EVIDENCE;
use crate::assert_holds;
use crate::project::run;

fn verify(target: &str, more: &str) -> String {
    format!("verify {target} --ledger ledger --require {FIX} {more}").trim_end().to_owned()
}

/// Makes the engine pass for ggml of this version.
fn as_ggml(engine: &Engine, code: &str, version: &str) {
    engine.edit(&format!("{code}const char* ggml_version(void) {{ return \"{version}\"; }}\n"), "Name the version");
    engine.pin(&HOST.replace("Debug", "Release"));
}

#[test]
fn a_receipt_settles_a_traceless_fix_for_the_bytes_that_it_records_and_the_report_says_so() {
    let engine = Engine::fixed();
    engine.ledger(&format!("component = \"ggml\"\ncommit = \"{}\"", engine.fix));
    assert_holds(engine.build(3).stdout, ["no target has the code that it concerns"]);
    as_ggml(&engine, &fixed(), "1.0.0");
    engine.build(0);
    let receipt = format!("--receipt {RECEIPT}");
    assert_holds(engine.run(&verify("dist", ""), 3).stdout, ["leaves no trace in a binary"]);
    let report = engine.run(&verify(LIBRARY, &receipt), 0).stdout;
    assert_holds(report, ["the receipt of its build is the evidence", "is an ancestor", "the evidence for engine-1"]);
    let audit = engine.run(&verify(LIBRARY, &format!("{receipt} --format json")), 0).json();
    assert_eq!(audit["receipts"][0]["sha256"], modelcut_manifests::Digest::of(engine.read(RECEIPT)).to_string());

    engine.write("app/a/libengine.so", engine.read(LIBRARY));
    engine.write("app/b/libother.so", [engine.read(LIBRARY), vec![0]].concat());
    engine.run(&verify("app", &receipt), 3);
    assert_holds(engine.run(&verify("app/b", &receipt), 3).stdout, ["binaries that it records: 0"]);

    let text = String::from_utf8(engine.read(RECEIPT)).unwrap();
    for (saved, status) in [
        (format!("\u{feff}{}", text.replace('\n', "\r\n")), 0),
        (text.replace("engine/pull/1", "engine/pull/2"), 3),
        (text.replace("\"version\": 1", "\"version\": 2"), 2),
        (text[..text.len() / 2].to_owned(), 2),
    ] {
        engine.write("saved.json", saved);
        engine.run(&verify(LIBRARY, "--receipt saved.json"), status);
    }
}

#[test]
fn a_receipt_outweighs_a_version_but_not_a_trace_of_the_fault() {
    let engine = Engine::fixed();
    engine.ledger(&format!("component = \"ggml\"\nbinary.version.fixed = \"2.0.0\"{EVIDENCE}"));
    as_ggml(&engine, &fixed(), "1.0.0");
    engine.build(0);
    let receipt = format!("--receipt {RECEIPT}");
    assert_holds(engine.run(&verify(LIBRARY, ""), 1).stdout, ["1.0.0 is before 2.0.0"]);
    engine.run(&verify(LIBRARY, &receipt), 0);

    let traces = "binary = { absent = [{ symbols = [\"engine_last\"] }], control = [{ symbols = [\"engine_tile\"] }] }";
    engine.ledger(&format!("{traces}{EVIDENCE}"));
    engine.run(&verify(LIBRARY, &receipt), 1);
    assert_holds(engine.build(1).stdout, ["still has what the fix removes", "Refused by the audit"]);
}

#[test]
fn a_receipt_does_not_speak_for_a_library_that_was_checked_in() {
    let engine = Engine::fixed();
    run(
        Command::new("cc").args(["-shared", "-fPIC", "engine.c", "-o", "old.so"]).current_dir(engine.path("engine")),
        0,
    );
    engine.write("engine/CMakeLists.txt", format!("{CMAKE}file(COPY old.so DESTINATION .)"));
    engine.commit("Check a library in");
    assert_holds(engine.pin(HOST).build(3).stdout, ["lib/old.so", "engine-1 is unknown"]);
}

#[test]
fn a_receipt_does_not_speak_for_a_library_that_is_copied_in_from_outside_the_source() {
    let engine = Engine::fixed();
    run(
        Command::new("cc").args(["-shared", "-fPIC", "engine/engine.c", "-o", "old.so"]).current_dir(engine.path("")),
        0,
    );
    engine.write("engine/CMakeLists.txt", format!("{CMAKE}file(COPY {:?} DESTINATION .)", engine.path("old.so")));
    engine.commit("Take a library from elsewhere");
    assert_holds(engine.pin(HOST).build(3).stdout, ["lib/old.so", "engine-1 is unknown"]);
}
