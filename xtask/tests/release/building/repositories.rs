//! Getting a commit and its submodules, and recipes that pin nothing.

use std::fs;

use serde_json::json;

use super::engine::{CMAKE, Engine, HOST, RECEIPT};
use crate::assert_holds;

#[test]
fn a_dirty_tree_is_refused_even_when_its_commit_is_cached() {
    let engine = Engine::fixed();
    engine.build(0);
    for file in ["engine.c", "new.c"] {
        engine.write(&format!("engine/{file}"), "edited");
        assert_holds(engine.build(2).stderr, ["the tree is dirty", file, "hint:"]);
        engine.git("stash -q -u");
    }
}

#[test]
fn a_recipe_that_is_loose_or_mistyped_is_refused_at_its_line() {
    let engine = Engine::fixed();
    let (fix, digest) = (&engine.fix, "0".repeat(64));
    let pinned = format!("git = \"engine\", commit = \"{fix}\"");
    for (source, rest, cause) in [
        ("git = \"engine\", commit = \"main\"", HOST, "`main` is no full commit"),
        (&format!("git = \"engine\", commit = \"{}\"", &fix[..12]), HOST, "no full commit"),
        ("git = \"engine\", branch = \"main\"", HOST, "unknown key `branch`"),
        ("git = \"engine\"", HOST, "not pinned"),
        ("url = \"https://example.com/a.tgz\"", HOST, "not pinned"),
        (&format!("path = \"engine\", sha256 = \"{digest}\""), HOST, "give a repository as `git`"),
        (&format!("package = \"pypi:engine\", sha256 = \"{digest}\""), HOST, "one version of a package"),
        (&format!("{pinned}, folder = \"../other\""), HOST, "not a path within"),
        (&pinned, "", "has no target"),
        (&pinned, "[builds.targets.host]", "keeps nothing"),
        (&pinned, &HOST.replace("\"lib/\"", "\"../\""), "no place among the outputs"),
        (&pinned, &HOST.replace("build/*", "*"), "begin each with build/ or source/"),
        (&pinned, &HOST.replace("CMAKE_BUILD_TYPE", "-DFAST"), "without -D"),
        (&pinned, &format!("patches = [\"no.patch\"]{HOST}"), "there is no file"),
        (&pinned, &format!("smoke = \"executorch\"{}", HOST.replace("host", "ios")), "add [builds.targets.host]"),
        (&pinned, &format!("pack = \"react-native-executorch\"{}", HOST.replace("host", "android-arm64")), "-v8a`?"),
    ] {
        assert_holds(engine.manifest(source, rest).refusal(2), [cause, "modelcut.toml:", "hint:"]);
    }
    engine.manifest(&pinned.replace(fix, &digest[..40]), HOST);
    assert_holds(engine.refusal(2), ["engine: has no commit 0000"]);
    assert_holds(engine.pin(HOST).run("runtime build --target hots", 2).stderr, ["did you mean `host`"]);
}

/// Gives the engine the submodule `third-party/sums`, and returns the commit that it pins. That is not the last one.
fn add_submodule(engine: &Engine) -> String {
    let commit = |code: &str| {
        engine.write("sums/sums.c", code);
        engine.git_in("sums", &["add", "-A"]);
        engine.git_in("sums", &["commit", "-q", "-m", "Sum"]);
        engine.git_in("sums", &["rev-parse", "HEAD"])
    };
    engine.git_in("", &["init", "-q", "sums"]);
    let pinned = commit("int sums(void) { return 1; }\n");
    engine.git("submodule -q add ../sums third-party/sums");
    engine.write("engine/CMakeLists.txt", CMAKE.replace("engine.c", "engine.c third-party/sums/sums.c"));
    engine.commit("Add sums");
    commit("#error a later commit\n");
    pinned
}

#[test]
fn a_url_is_fetched_with_its_submodule_at_the_pinned_commit_and_then_needs_no_server() {
    let engine = Engine::fixed();
    let pinned = add_submodule(&engine);
    let source = format!("git = \"file://{}\", commit = \"{}\"", engine.path("engine").display(), engine.head());
    engine.manifest(&source, HOST).build(0);
    assert_eq!(engine.json(RECEIPT)["source"]["submodules"], json!({ "third-party/sums": pinned }));

    for folder in ["engine", "sums"] {
        fs::remove_dir_all(engine.path(folder)).unwrap();
    }
    assert_holds(engine.manifest(&source, &HOST.replace("Debug", "Release")).build(0).stderr, ["Configuring"]);
}

#[test]
fn a_submodule_is_searched_for_the_fix_and_can_be_mirrored_or_left_out() {
    let engine = Engine::fixed();
    let pinned = add_submodule(&engine);
    let source = |more: &str| format!("git = \"engine\", commit = \"{}\", {more}", engine.head());
    engine.write("engine/third-party/sums/sums.c", "edited");
    assert_holds(engine.pin(HOST).refusal(2), ["dirty", "third-party/sums"]);
    engine.git("submodule -q deinit --force --all");
    fs::rename(engine.path("sums"), engine.path("moved")).unwrap();
    assert_holds(engine.refusal(2), ["submodule third-party/sums", "`mirrors`"]);
    assert_holds(engine.manifest(&source("submodules = [\"third-party/sum\"]"), HOST).refusal(2), ["did you mean"]);

    let mirrored = source("mirrors = { \"third-party/sums\" = \"moved\" }");
    engine.ledger(&format!("commit = \"{}\"", engine.git_in("moved", &["rev-parse", "HEAD"])));
    assert_holds(engine.manifest(&mirrored, HOST).refusal(1), ["not an ancestor"]);
    engine.ledger(&format!("commit = \"{}\"", engine.fix));
    assert_holds(engine.manifest(&source("submodules = []"), HOST).build(2).stderr, ["third-party/sums/sums.c"]);
    engine.manifest(&mirrored, HOST).build(0);
    assert_eq!(engine.json(RECEIPT)["source"]["submodules"]["third-party/sums"], pinned);
}

#[test]
fn a_fix_that_moves_a_submodule_is_missing_once_it_is_moved_back() {
    let engine = Engine::fixed();
    let old = add_submodule(&engine);
    engine.git("submodule -q update --remote");
    engine.ledger(&format!("commit = \"{}\"", engine.commit("Move sums")));
    engine.git_in("engine/third-party/sums", &["checkout", "-q", &old]);
    engine.commit("Tidy");
    assert_holds(engine.pin(HOST).refusal(1), ["moves third-party/sums", "not an ancestor of that submodule's pin"]);
}
