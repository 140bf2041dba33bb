//! Proving a fix in the source, before anything is compiled.

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::audit::Verdict::{self, Missing, Present, Unknown};
use modelcut_manifests::manifest::Manifest;
use modelcut_runtime::source::Builder;

use super::engine::{CMAKE, Engine, FAULTY, FIX, HOST, RECEIPT, fixed};
use crate::assert_holds;
use crate::natives::waiver;

pub const EVIDENCE: &str = r#"
[[source.present]]
file = "**/*.c"
strings = ["subgroup < 32   ? subgroup"]
[[source.control]]
file = "engine.c"
strings = ["engine_tile"]
"#;

/// Judges the repository's head with `patches`, and compiles nothing.
#[track_caller]
fn assert_proof(engine: &Engine, patches: &str, verdict: Verdict, reason: &str) {
    let manifest = Manifest::read(&engine.pin(&format!("{patches}{HOST}")).path("modelcut.toml")).unwrap();
    let cache = Cache::at(engine.path("cache"));
    let fetcher = Fetcher::new(&cache, &Silent);
    let findings = Builder::new(&manifest.builds[0], &fetcher).unwrap().prove(&manifest.audit.ledger, &[], |_| false);
    let proof = &findings.unwrap().fixes[FIX];
    assert!(proof.verdict == verdict && proof.reason.contains(reason), "{proof:?}");
}

#[test]
fn an_ancestor_is_present_and_the_commit_before_it_is_refused() {
    let engine = Engine::new();
    assert_holds(
        engine.pin(HOST).refusal(1),
        ["engine-1 is missing in the source", "not an ancestor", "before compiling"],
    );
    engine.git("merge -q upstream");
    engine.drift();
    assert_eq!(engine.pin(HOST).proof()["basis"], "ancestry");
}

#[test]
fn a_cherry_pick_is_found_by_its_change_or_by_its_message() {
    let engine = Engine::new();
    engine.edit(&FAULTY.replace("return 3", "return 4"), "Fork");
    let fork = engine.head();
    engine.git("cherry-pick upstream");
    assert_eq!(engine.pin(HOST).proof()["basis"], "cherry-pick");
    engine.drift();
    assert_proof(&engine, "", Present, "was cherry-picked as");

    engine.git(&format!("reset -q --hard {fork}"));
    engine.edit(&fixed().replace("return 3", "return 5"), "Take the fix, and more");
    assert_proof(&engine, "", Present, "has every change");

    engine.git(&format!("reset -q --hard {fork}"));
    engine.git("cherry-pick -x upstream");
    for forget in ["branch -q -D upstream", "reflog expire --expire=now --all", "prune"] {
        engine.git(forget);
    }
    assert_proof(&engine, "", Present, "was cherry-picked as");
    engine.git("revert --no-edit HEAD");
    assert_proof(&engine, "", Missing, "was reverted by");
    engine.git(&format!("reset -q --hard {fork}"));
    assert_proof(&engine, "", Unknown, "cannot be looked for");
}

#[test]
fn a_revert_is_refused_however_it_is_worded_until_it_is_reverted_itself() {
    let engine = Engine::fixed();
    engine.git("revert --no-edit HEAD");
    assert_holds(engine.pin(HOST).refusal(1), ["was reverted by", &engine.head()[..12]]);
    engine.git("revert --no-edit HEAD");
    engine.drift();
    assert_proof(&engine, "", Present, "is an ancestor");

    engine.git("reset -q --hard upstream");
    engine.edit(FAULTY, "Tidy");
    assert_proof(&engine, "", Missing, "what it did to engine.c was reverted");
    engine.drift();
    assert_proof(&engine, "", Missing, "what it did to engine.c was reverted");

    let rewritten = FAULTY.replace("int width = 32", "int width = 16 + 16");
    engine.git("reset -q --hard upstream");
    engine.edit(&rewritten, "Reverts example/engine#12");
    assert_proof(&engine, "", Unknown, "not all of its lines are left");
    engine.edit(&format!("{rewritten}\n"), "Reverts example/engine#1");
    assert_proof(&engine, "", Missing, "was reverted by");

    engine.git(&format!("reset -q --hard {}", engine.faulty));
    engine.git("merge -q --no-ff -s ours -m Merge upstream");
    assert_proof(&engine, "", Missing, "was reverted");
}

#[test]
fn a_patch_can_bring_the_fix_and_can_take_it_away() {
    let engine = Engine::new();
    let patches = engine.patch("main", "upstream");
    assert_eq!(engine.pin(&format!("{patches}{HOST}")).proof()["basis"], "patch");
    let record = engine.json(RECEIPT)["patches"].clone();
    assert_eq!(record[0]["name"], "change.patch");

    let saved = String::from_utf8(engine.read("change.patch")).unwrap();
    engine.write("change.patch", format!("\u{feff}{}", saved.replace('\n', "\r\n")));
    assert!(!engine.build(0).stderr.contains("Configuring"), "the same patch, as Windows saves it");

    engine.git("merge -q upstream");
    assert_holds(engine.pin(&format!("{patches}{HOST}")).build(2).stderr, ["change.patch: does not apply", "hint:"]);
    assert_proof(&engine, engine.patch("upstream", &engine.faulty), Missing, "a patch reverts");
}

#[test]
fn the_ledgers_traces_decide_where_history_cannot_but_do_not_hide_a_revert() {
    let engine = Engine::new();
    engine.ledger(EVIDENCE);
    assert_proof(&engine, "", Missing, "which the fix adds");
    engine.edit(&fixed().replace("width", "columns"), "Fix it in our own way");
    assert_proof(&engine, "", Present, "the source has `subgroup");
    engine.ledger(&format!("commit = \"{}\"{EVIDENCE}", engine.fix));
    assert_proof(&engine, "", Present, "the source has `subgroup");

    engine.git("reset -q --hard upstream");
    engine.edit(&format!("{FAULTY}// was: subgroup < 32 ? subgroup\n"), "Tidy");
    assert_proof(&engine, "", Missing, "was reverted");

    engine.ledger(EVIDENCE);
    engine.edit(&fixed().replace("engine_tile", "other"), "Rewrite");
    assert_holds(engine.pin(HOST).refusal(3), ["engine-1 is unknown in the source", "`engine_tile` in engine.c"]);
    engine.ledger(EVIDENCE.split("[[source.control]]").next().unwrap());
    assert_holds(engine.refusal(2), ["engine-1.toml", "without a control"]);
}

#[test]
fn a_waiver_lets_a_source_be_built_until_it_expires() {
    let engine = Engine::new();
    let waive = |expires| {
        let manifest = String::from_utf8(engine.pin(HOST).read("modelcut.toml")).unwrap();
        let manifest =
            manifest.replace("audit = { ledgers = [\"ledger\"], require = [] }", "audit.ledgers = [\"ledger\"]");
        engine.write("modelcut.toml", manifest + &waiver(FIX, expires));
    };
    waive("2020-01-01");
    engine.refusal(1);
    waive("2999-01-01");
    assert_holds(engine.build(0).stdout, ["missing, waived"]);
    assert_eq!(engine.json(RECEIPT)["fixes"][FIX]["verdict"], "missing");
}

#[test]
fn a_fix_that_is_not_wholly_in_what_is_built_is_not_proved() {
    let engine = Engine::new();
    let guard = "  if (subgroup < 32) {\n    rows /= 2;\n    width = subgroup;\n  }\n";
    let guarded = FAULTY.replace("  return rows", &format!("{guard}  return rows"));
    engine.write("engine/old/CMakeLists.txt", CMAKE).write("engine/old/engine.c", FAULTY);
    engine.commit("Keep a copy");
    engine.write("engine/engine.h", "#define NARROW 32\n");
    let fix = engine.edit(&guarded, "Guard");
    engine.ledger(&format!("commit = \"{fix}\""));
    assert_proof(&engine, "", Present, "is an ancestor");
    let copy = format!("git = \"engine\", commit = \"{fix}\", folder = \"old\"");
    assert_holds(engine.manifest(&copy, HOST).refusal(3), ["no line of text within the project"]);

    let gutted = engine.edit(&guarded.replace("    width = subgroup;\n", ""), "Trim");
    assert_proof(&engine, "", Unknown, "not all of its lines are left in engine.c");
    engine.git(&format!("reset -q --hard {fix}"));
    assert_proof(&engine, engine.patch(&fix, &gutted), Unknown, "a patch changes");

    engine.ledger(&format!("commit = \"{}\"", "1".repeat(40)));
    let manifest = String::from_utf8(engine.pin(HOST).read("modelcut.toml")).unwrap();
    let of_all = manifest.replace("require = [\"engine-1\"]", "").replace("require = []", "require = [\"engine-1\"]");
    engine.write("modelcut.toml", of_all);
    assert_holds(engine.refusal(3), ["engine-1 is unknown in the source"]);
}
