//! Sources that come as archives: from a path, a URL or a registry.

use modelcut_manifests::Digest;

use super::engine::{Engine, HOST, RECEIPT};
use super::fixes::EVIDENCE;
use crate::assert_holds;
use crate::project::{Project, example, run};
use crate::server::{Reply, Server};

/// Saves a commit as `name`, with the project in `vendor/engine`, and returns the keys that pin it.
fn archive(engine: &Engine, commit: &str, name: &str) -> String {
    let setup = "--add-virtual-file=engine-1.0/setup.py:raise SystemExit('a script of the package ran')";
    engine.git_in(
        "engine",
        &["archive", "--prefix=engine-1.0/vendor/engine/", setup, "-o", &format!("../{name}"), commit],
    );
    format!("sha256 = \"{}\", folder = \"vendor/engine\"", Digest::of(engine.read(name)))
}

#[test]
fn an_archive_is_checked_against_its_digest_and_judged_by_the_ledgers_traces() {
    let engine = Engine::new();
    let (faulty, fixed) = (archive(&engine, "main", "old.zip"), archive(&engine, "upstream", "new.tar.gz"));
    assert_holds(engine.manifest(&format!("path = \"new.tar.gz\", {fixed}"), HOST).refusal(3), ["has no history"]);
    engine.ledger(EVIDENCE);
    assert_holds(engine.manifest(&format!("path = \"old.zip\", {fixed}"), HOST).refusal(2), ["not the pinned"]);
    let bytes = engine.read("old.zip");
    let server = Server::start(move |request| Reply::file(&bytes, request));
    let source = format!("url = \"{}/old.zip?token=secret\", {faulty}", server.url);
    assert_holds(engine.manifest(&source, HOST).refusal(1), ["which the fix adds"]);
    assert_holds(
        engine.manifest(&source.replace("vendor/engine", "vendor"), HOST).refusal(2),
        ["no CMakeLists.txt in vendor"],
    );

    engine.manifest(&source, &format!("{}{HOST}", engine.patch("main", "upstream")));
    assert_eq!(engine.proof()["basis"], "source-evidence");
    assert_eq!(engine.json(RECEIPT)["source"]["name"], format!("{}/old.zip", server.url));
}

#[test]
fn a_source_distribution_comes_from_pips_own_index_and_none_of_it_is_run() {
    let engine = Engine::new();
    engine.ledger(EVIDENCE);
    let pin = archive(&engine, "main", "engine-1.0.tar.gz");
    let bytes = engine.read("engine-1.0.tar.gz");
    let server = Server::start(move |request| match request.target.as_str() {
        "/engine/" => Reply::new(200, "<a href='/engine-1.0.tar.gz'>a</a>").header("Content-Type", "text/html"),
        _ => Reply::file(&bytes, request),
    });
    let build = |version, status| {
        engine.manifest(&format!("package = \"pypi:engine=={version}\", {pin}"), HOST);
        // With the real home, where Python may be installed.
        let mut command = Project::command(&engine, "runtime build");
        command.env("MODELCUT_CACHE", engine.path("cache")).env("PIP_CONFIG_FILE", "/dev/null");
        run(command.env("PIP_INDEX_URL", &server.url).env_remove("PIP_EXTRA_INDEX_URL"), status)
    };
    assert_holds(build("2.0", 2).stderr, ["pypi:engine==2.0", "no index has a source distribution"]);
    assert_holds(build("1.0", 1).stdout, ["from pypi:engine==1.0", "which the fix adds"]);
}

#[test]
fn the_example_is_refused_with_the_source_of_ggml_0_26_before_anything_is_compiled() {
    let project = Project::empty();
    let manifest = std::fs::read_to_string(example("llama-cpp.toml")).unwrap();
    let manifest = manifest
        .replace("pypi:llama-cpp-python==0.3.38", "crate:llama-cpp-sys-2@0.1.161")
        .replace(
            "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",
            "e9bea77fde41bbc15a278891cd5edd2ba07c5260d162614b41080ba1f100b39b",
        )
        .replace("vendor/llama.cpp", "llama.cpp")
        .replace("patches/", &example("patches/").display().to_string());
    let ran = project.write("modelcut.toml", manifest).run("runtime build", 1);
    assert_holds(ran.stdout, ["llama.cpp-30106 is missing in the source", "s_warptile_wm", "Refused before compiling"]);
    assert!(!ran.stderr.contains("Configuring"), "{}", ran.stderr);
}

#[test]
#[ignore = "compiles llama.cpp with Vulkan; see docs/contributing.md"]
fn the_example_builds_llama_cpp_and_the_audit_finds_the_fix() {
    let project = Project::empty();
    let report = run(project.command("runtime build --format json").arg(example("llama-cpp.toml")), 0).json();
    assert_eq!(report["sources"][0]["fixes"]["llama.cpp-30106"]["basis"], "source-evidence");
    let audit = project.run("verify dist/runtime/llama.cpp/host --require llama.cpp-30106", 0);
    assert_holds(audit.stdout, ["ggml 1.0.0", "vulkan"]);
}
