//! Source builds as part of a release.

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::runtime::{Platform, RuntimePin};
use modelcut_runtime::Sdk;

use super::engine::{CMAKE, Engine, FIX, HOST, LIBRARY};
use crate::project::{CACHE, MANIFEST};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

/// Adds a tiny embedder to the manifest.
fn add_model(engine: &Engine) {
    Tiny::new("bert").write(engine.path("tiny"));
    let models = MANIFEST.split_once("\n\n").unwrap().1;
    engine.write("modelcut.toml", [engine.read("modelcut.toml"), models.into()].concat());
}

#[test]
fn a_release_whose_source_lacks_a_fix_is_refused_before_any_export() {
    let engine = Engine::new();
    assert_holds(engine.pin(HOST).run("release", 2).stderr, ["names no model", "runtime build"]);
    add_model(&engine);
    assert_holds(engine.run("plan", 0).stdout, ["Build engine for host", &engine.faulty[..12], FIX]);
    let ran = engine.run("release", 1);
    assert_holds(ran.stdout, ["Refused v1", "engine-1 is missing in the source"]);
    assert!(!ran.stderr.contains("Exporting") && !ran.stderr.contains("Configuring"), "{}", ran.stderr);
    assert_eq!(names_in(&engine.path("dist")), [""; 0]);
}

/// The engine's build hands on the SDK's own libraries, and so stands in for a runtime that takes long to compile.
const STAND_IN: &str = r#"smoke = "executorch"
[builds.targets.host]
outputs."lib/" = ["build/libengine.so", "build/sdk/lib*"]
outputs."include/" = "build/sdk/include/**"
[builds.targets.spare]
outputs."lib/" = "build/libengine.so"
"#;

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "names the SDK's libraries for Linux")]
fn a_built_runtime_runs_the_smoke_tests_in_place_of_the_sdk() {
    let cache = Cache::at(CACHE);
    let sdk = Sdk::fetch(&RuntimePin::default(), Platform::host().unwrap(), &Fetcher::new(&cache, &Silent)).unwrap();
    let parts = ["", "_threadpool", "_backend_xnnpack", "_kernels_optimized", "_kernels_quantized"];
    let files = parts.map(|part| format!("lib/libexecutorch{part}.so")).into_iter().chain(["include".to_owned()]);
    let copy = |file: String| format!("file(COPY \"{}\" DESTINATION sdk)\n", sdk.root.join(file).display());
    let engine = Engine::fixed();
    engine.write("engine/CMakeLists.txt", CMAKE.to_owned() + &String::from_iter(files.map(copy)));
    engine.commit("Stand in");
    add_model(engine.pin(STAND_IN));
    // A receipt does not speak for libraries that were copied in.
    let waiver = format!("{{ fix = '{FIX}', path = '*/libexecutorch*', reason = 'The SDK', expires = 2999-01-01 }}");
    let manifest = String::from_utf8(engine.read("modelcut.toml")).unwrap();
    engine.write("modelcut.toml", manifest.replace("require = []", &format!("require = [], waivers = [{waiver}]")));

    assert_holds(engine.run("release", 0).stdout, ["engine for host", "engine for spare", "Tagged v1"]);
    assert_holds(engine.run("smoke dist/v1 --pin modelcut.toml", 2).stderr, ["--pin takes only an SDK"]);
    assert!(!engine.path("home/cache/sdks-v1").exists());
    let release = engine.json("dist/v1/release.json");
    assert_eq!([&release["runtime"]["version"], &release["runtime"]["commit"]], ["from source", &engine.head()]);
    assert_eq!(release["audits"][0]["checks"]["model-compat"], "present");
    assert_eq!(release["builds"][1]["receipt"], engine.json("dist/v1/engine.spare.receipt.json"));
    let receipt = "--receipt dist/v1/engine.spare.receipt.json";
    engine.run(&format!("verify dist/v1/native/engine/spare --ledger ledger --require {FIX} {receipt}"), 0);

    engine.run("reproduce dist/v1", 0);

    assert_holds(engine.run("smoke dist/v1", 2).stderr, ["--runtime dist/runtime/engine/host"]);
    assert_holds(engine.build(0).stdout, ["ExecuTorch from source", "runner"]);
    let smoke = "smoke dist/v1 --precision fp32 --runtime dist/runtime/engine/host";
    assert!(!engine.run(smoke, 0).stderr.contains("warning"));
    assert_holds(engine.run(&smoke.replace("host", "spare"), 2).stderr, ["is no smoke runtime"]);
    engine.write(LIBRARY, "changed");
    assert_holds(engine.run(smoke, 2).stderr, ["is not the file that its receipt records"]);
}
