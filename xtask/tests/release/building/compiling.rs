//! The build itself: its bytes, its cache, its failures, and building for another machine.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use flate2::read::GzDecoder;
use modelcut_manifests::Digest;
use serde_json::json;

use super::engine::{CMAKE, Engine, HOST, LIBRARY, RECEIPT, fixed};
use crate::project::run;
use crate::{assert_holds, names_in};

fn compiles(command: &mut Command) -> bool {
    run(command, 0).stderr.contains("Configuring")
}

#[test]
fn builds_in_different_folders_give_the_same_bytes_and_name_none_of_them() {
    let engine = Engine::fixed();
    let stamped = format!("{}#include \"extra.h\"\nconst char* when = __DATE__ __TIME__;\n", fixed());
    engine.write("engine/CMakeLists.txt", format!("{CMAKE}install(TARGETS engine)"));
    engine.edit(&stamped, "Stamp");
    engine.write("home/sdk/extra.h", "const char* header = __FILE__;\n");
    let flags = format!(
        "DEP = \"https://u:SECRET@example.com/d\", CMAKE_C_FLAGS = \"-I{}\", CMAKE_BUILD",
        engine.path("home/sdk").display()
    );
    engine.pin(&HOST.replace("CMAKE_BUILD", &flags)).build(0);
    let first = [LIBRARY, RECEIPT].map(|file| engine.read(file));

    let mut elsewhere = engine.command("runtime build");
    assert!(compiles(elsewhere.env("MODELCUT_CACHE", engine.path("a longer/name")).env("CFLAGS", "-O3")));
    assert!(first == [LIBRARY, RECEIPT].map(|file| engine.read(file)));
    let [library, receipt] = first.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_holds(&library, ["./source/engine/engine.c", "~/sdk/extra.h"]);
    let log = String::from_utf8(engine.read("dist/runtime/engine/host/build.log")).unwrap();
    assert!(!library.contains("$ORIGIN:") && !receipt.contains("SECRET") && !log.contains("SECRET"));
    assert!(!(library + &receipt).contains(&engine.path("").display().to_string()));

    let receipt = engine.json(RECEIPT);
    assert_eq!(receipt["outputs"]["lib/libengine.so"]["sha256"], Digest::of(engine.read(LIBRARY)).to_string());
    assert_eq!([&receipt["source"]["commit"], &receipt["options"]["CMAKE_C_FLAGS"]], [&engine.head(), "-I~/sdk"]);
    assert_holds(&receipt["toolchain"], ["cmake version", "\"C\":"]);
}

#[test]
fn a_build_is_cached_until_an_input_changes_or_the_cache_is_damaged() {
    let engine = Engine::fixed();
    engine.write("engine/CMakeLists.txt", format!("{CMAKE}target_sources(engine PRIVATE $ENV{{HOME}}/outside.c)"));
    engine.commit("Reach outside");
    engine.write("home/outside.c", "int outside = 1;\n");
    engine.write("tools.cmake", "include(${CMAKE_CURRENT_LIST_DIR}/flags.cmake)").write("flags.cmake", "");
    engine.pin(&format!("environment = [\"FLAVOUR\"]{HOST}toolchain = \"$TOOLS/tools.cmake\""));
    assert_holds(engine.build(2).stderr, ["TOOLS is not set"]);
    let build =
        |flavour| compiles(engine.command("runtime build").env("TOOLS", engine.path("")).env("FLAVOUR", flavour));
    assert_eq!([build("plain"), build("plain"), build("salted")], [true, false, true]);
    engine.write("flags.cmake", "set(CMAKE_C_FLAGS_INIT -O1)");
    assert_eq!([build("salted"), build("salted")], [true, false]);

    engine.write("home/outside.c", "int outside = 2;\n");
    assert!(build("salted"));

    for entry in fs::read_dir(engine.path("home/cache/builds-v2")).unwrap() {
        fs::write(entry.unwrap().path().join("lib/libengine.so"), "damaged").ok();
    }
    assert!(build("salted"));
    engine.write("mine/engine/host/notes.txt", "mine");
    let mut command = engine.command("runtime build --out mine");
    let refused = run(command.env("TOOLS", engine.path("")).env("FLAVOUR", "salted"), 2);
    assert_holds(refused.stderr, ["holds files that no build left"]);
    assert_eq!(engine.read("mine/engine/host/notes.txt"), b"mine");
}

#[test]
fn a_failed_build_shows_the_error_keeps_its_log_and_leaves_nothing() {
    let engine = Engine::fixed();
    engine.edit(&(fixed() + "#error out of tea\n"), "Break");
    let error = engine.pin(HOST).build(2).stderr;
    assert_holds(&error, ["engine for host: compiling failed", "source/engine/engine.c:", "out of tea"]);
    let log = error.trim_end().rsplit_once("the whole log is ").unwrap().1;
    assert_holds(fs::read_to_string(log).unwrap(), ["$ cmake -S", "$ cmake --build", "out of tea"]);
    assert!(!engine.path("dist").exists());
    assert!(names_in(&engine.path("home/cache/builds-v2")).iter().all(|name| name.contains('.')), "only locks");
}

#[test]
fn outputs_that_are_absent_or_hold_a_path_of_the_machine_are_refused() {
    let engine = Engine::fixed();
    assert_holds(engine.pin(&HOST.replace("*.so", "*.dll")).build(2).stderr, ["the build left no build/*.dll"]);
    engine.write("engine/CMakeLists.txt", format!("{CMAKE}add_compile_definitions(DATA=\"$ENV{{HOME}}/data\")"));
    engine.edit(&(fixed() + "const char* data = DATA;\n"), "Embed a path");
    assert_holds(engine.pin(HOST).build(2).stderr, ["lib/libengine.so holds a path of this machine", "home/data"]);
}

#[test]
fn a_killed_build_is_not_taken_for_done_and_the_next_run_clears_it_away() {
    let engine = Engine::fixed();
    let (hold, reached) = (engine.path("hold"), engine.path("reached"));
    let wait = format!("touch {}; while test -e {}; do sleep 0.1; done", reached.display(), hold.display());
    let step = format!("add_custom_command(TARGET engine POST_BUILD COMMAND sh -c \"{wait}\" VERBATIM)");
    engine.write("hold", "").write("engine/CMakeLists.txt", format!("{CMAKE}{}", step.replace(';', "$<SEMICOLON>")));
    engine.commit("Wait");
    let mut child = engine.pin(HOST).command("runtime build").stderr(Stdio::piped()).process_group(0).spawn().unwrap();
    while !reached.exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before the build's last step");
        thread::sleep(Duration::from_millis(20));
    }
    run(Command::new("sh").args(["-c", &format!("kill -9 -{}", child.id())]), 0);
    child.wait().unwrap();
    assert!(BufReader::new(child.stderr.unwrap()).lines().any(|line| line.unwrap().contains("Configuring")));
    assert!(!engine.path("dist").exists());

    fs::remove_file(hold).unwrap();
    assert!(compiles(&mut engine.command("runtime build")));
    assert!(!names_in(&engine.path("home/cache/builds-v2")).iter().any(|name| name.contains("scratch")));
    assert!(engine.path(LIBRARY).exists());
}

/// What the NDK links into every library, and by which an audit knows one for Android.
const ANDROID_NOTE: &str = r#"
__asm__(".section .note.android.ident,\"a\",%note\n.balign 4\n.long 8, 4, 1\n.asciz \"Android\"\n.long 24\n.text");
"#;

const ANDROID: &str = r#"pack = "react-native-executorch"
[builds.targets.android-arm64-v8a]
preset = "phone"
toolchain = "arm64.cmake"
build = ["engine", "backend"]
outputs."lib/libexecutorch.so" = "build/libengine.so"
outputs."lib/libvulkan_executorch_backend.so" = "build/libbackend.so"
outputs."include/engine/" = "source/api/**/*.h"
"#;

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Debian's gcc-aarch64-linux-gnu")]
fn an_arm64_build_is_audited_and_packed_as_the_installer_downloads_it() {
    let engine = Engine::fixed();
    let preset = json!({ "name": "phone", "cacheVariables": { "CMAKE_SHARED_LINKER_FLAGS": "$env{PAGES}" } });
    engine.write("engine/CMakePresets.json", json!({ "version": 3, "configurePresets": [preset] }).to_string());
    engine.write("engine/CMakeLists.txt", format!("{CMAKE}add_library(backend SHARED EXCLUDE_FROM_ALL engine.c)"));
    engine.write("engine/api/core/tile.h", "int engine_tile(int);\n");
    engine.edit(&(fixed() + ANDROID_NOTE), "Port");
    let recipe = format!("environment = [\"PAGES\"]\n{ANDROID}");
    let manifest = String::from_utf8(engine.pin(&recipe).read("modelcut.toml")).unwrap();
    engine.write("modelcut.toml", manifest.replace("require = []", "require = [\"android-16k-pages\"]"));
    let build = |pages: u32, status| {
        run(engine.command("runtime build").env("PAGES", format!("-Wl,-z,max-page-size={pages}")), status)
    };
    if cfg!(target_arch = "x86_64") {
        engine.write("arm64.cmake", "");
        assert_holds(build(16384, 2).stderr, ["was built for android-x86_64, not android-arm64-v8a"]);
    }
    engine.write("arm64.cmake", "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)\n");
    assert_holds(build(4096, 1).stdout, ["android-16k-pages is missing", "Refused by the audit"]);
    assert!(!engine.path("dist").exists());
    build(16384, 0);

    let folder = "dist/runtime/engine/react-native-executorch";
    assert_eq!(names_in(&engine.path(folder)).len(), 7);
    for (asset, member) in [
        ("core-android-arm64-v8a", "executorch/arm64-v8a/libexecutorch.so"),
        ("vulkan-android-arm64-v8a", "executorch/arm64-v8a/libvulkan_executorch_backend.so"),
        ("headers", "include/engine/core/tile.h"),
    ] {
        let file = format!("{folder}/{asset}.tar.gz");
        assert_eq!(engine.read(&format!("{file}.sha256")), format!("{}\n", Digest::of(engine.read(&file))).as_bytes());
        let mut tar = tar::Archive::new(GzDecoder::new(File::open(engine.path(&file)).unwrap()));
        let members = tar.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().display().to_string());
        assert_eq!(Vec::from_iter(members), [member]);
    }
    let receipt = format!("--receipt {folder}/android-arm64-v8a.receipt.json");
    let audit =
        engine.run(&format!("verify {folder} --ledger ledger --require engine-1 {receipt} --format json"), 0).json();
    assert_eq!(audit["binaries"][0]["abi"], "android-arm64-v8a");
    assert_holds(
        &engine.json(&format!("{folder}/android-arm64-v8a.receipt.json"))["toolchain"],
        ["aarch64-linux-gnu-gcc"],
    );
}
