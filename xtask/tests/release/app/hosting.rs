//! Releasing, testing and trying files on the Android libraries of the package that ships.

use std::process::Command;
use std::sync::LazyLock;

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use serde_json::Value;

use crate::natives::{SHIP, waiver};
use crate::project::{CACHE, Project, run};
use crate::stand_in::replace;
use crate::{assert_holds, names_in};

const PACKAGE: &str = "npm:react-native-executorch@0.9.2";
const HOSTED: &str = "npm:react-native-executorch@0.9.2 android-x86_64";
const LIBRARIES: &str = "app/jniLibs/x86_64";

/// That of 0.8.5, which has no Vulkan backend.
static CORE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let package = Fetcher::new(&Cache::at(CACHE), &Silent).npm("react-native-executorch", "0.8.5", None).unwrap();
    let member = "package/third-party/android/libs/executorch/x86_64/libexecutorch.so";
    Command::new("tar").arg("-xzOf").arg(package.path).arg(member).output().unwrap().stdout
});

fn failures(run: &Value) -> Vec<&str> {
    let checks = run["smoke"]["checks"].as_array().unwrap().iter();
    checks.filter(|check| check["outcome"] == "fail").map(|check| check["name"].as_str().unwrap()).collect()
}

/// A release of one small file, and beside it an app with `core`.
fn bundle_and_app(core: &[u8]) -> Project {
    let project = Project::embedder();
    project.write(&format!("{LIBRARIES}/libexecutorch.so"), core).run("release", 0);
    project
}

#[test]
fn a_release_runs_each_file_on_what_ships_and_records_what_it_could_not_host() {
    let project = Project::embedder();
    let vulkan =
        project.with_vulkan("", &format!("{SHIP}abis = [\"arm64-v8a\"]\n{}", waiver("executorch-22147", "2999-01-01")));
    let no_driver = run(vulkan.command("release").env("VK_ICD_FILENAMES", "none").env("VK_DRIVER_FILES", "none"), 2);
    assert_holds(
        &no_driver.stderr,
        ["has no Vulkan driver", "apt install libvulkan1 mesa-vulkan-drivers", "untested ="],
    );
    assert!(!no_driver.stderr.contains("Exporting"));

    let (title, unhosted) = (format!("tiny on {HOSTED}"), format!("Not run on {PACKAGE} ios-arm64"));
    assert_holds(vulkan.run("release", 0).stdout, ["tiny on ExecuTorch 1.6.0", &title, &unhosted]);
    let release = project.json("dist/v1/release.json");
    let shipped = release["shipped"].as_array().unwrap();
    let hosted = Vec::from_iter(shipped.iter().filter(|it| it["not_hosted"].is_null()));
    assert_eq!((shipped.len(), hosted.len()), (4, 1));
    assert_eq!((&hosted[0]["name"], &hosted[0]["own_tokenizer"]), (&HOSTED.into(), &true.into()));
    let [cpu, gpu] = [0, 1].map(|index| &release["models"][0]["variants"][index]["runs"]);
    assert_eq!([&cpu[0]["runtime"], &cpu[1]["runtime"]], ["ExecuTorch 1.6.0", HOSTED]);
    assert!([&cpu[0], &cpu[1], &gpu[1]].iter().all(|run| failures(run).is_empty()));
    assert!(gpu[0]["not_run"].is_string() && gpu[1]["smoke"]["gpu"]["device"]["name"].is_string());

    // A bundle cannot choose the code that is run.
    assert_holds(project.run("smoke dist/v1", 2).stderr, [&format!("released with {HOSTED}"), "--on"]);
    let without_vulkan = format!("smoke dist/v1 --backend vulkan --on app --on {PACKAGE}");
    let ran = project.write(&format!("{LIBRARIES}/libexecutorch.so"), &*CORE).run(&without_vulkan, 3);
    assert_holds(ran.stdout, ["not run on app android-x86_64: it has no such backend", "ran only a part"]);
    let embedding = |on: &str| {
        let ran = project.run(&format!("run dist/v1 water --backend xnnpack --on {on} --format json"), 0);
        serde_json::from_value::<Vec<f32>>(ran.json()["embeddings"][0]["values"].clone()).unwrap()
    };
    assert!(modelcut_smoke::cosine(&embedding("sdk"), &embedding(PACKAGE)) > 0.99999);
    let bench = project.run(&format!("bench dist/v1 --on {PACKAGE} --lengths 8 --threads 1 --format json"), 0).json();
    assert_eq!([&bench["runs"][0]["runtime"], &bench["runs"][1]["runtime"]], [HOSTED; 2]);
    // Only the variants that are timed need a driver.
    for (only, status) in [("xnnpack", 0), ("vulkan", 2)] {
        let mut bench = project.command(&format!("bench dist/v1 --on {PACKAGE} --only {only} --lengths 8 --repeats 3"));
        let ran = run(bench.env("VK_ICD_FILENAMES", "none").env("VK_DRIVER_FILES", "none"), status);
        assert_eq!(ran.stderr.contains("has no Vulkan driver"), only == "vulkan");
    }
}

/// It is a generated BERT, whose `tokenizer.json` pads as all-MiniLM-L6-v2's does.
#[test]
fn files_of_the_first_version_fail_for_their_special_tokens_their_padding_and_their_biases() {
    let project = Project::empty();
    project.write("v1.zip", include_bytes!("cut-by-0.1.0.zip"));
    let report = project.run(&format!("smoke v1.zip --on {PACKAGE} --format json"), 1).json();
    let [cpu, gpu] = [0, 1].map(|index| &report["models"][0]["variants"][index]["runs"][0]);
    assert_eq!(failures(cpu), ["app-0.9", "app-0.10"]);
    assert_eq!(failures(gpu)[0], "cosine");

    // 0.9 masks the padding and lacks only the special tokens. 0.10 reads the padding too.
    let mean = |name: &str| {
        let check = cpu["smoke"]["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        check["detail"].as_str().unwrap().split([' ', ',']).nth(1).unwrap().parse::<f64>().unwrap()
    };
    assert!(mean("app-0.10") < mean("app-0.9") && mean("app-0.9") < 0.9999 && mean("cosine") > 0.9999);
}

#[test]
fn a_library_of_an_unknown_layout_is_not_run_and_never_passes() {
    let project = bundle_and_app(&replace(&CORE, "6Module7execute", "6Module7perform"));
    let words = ["Not run on app android-x86_64", "does not export `Module::execute`", "ran nothing"];
    assert_holds(project.run("smoke dist/v1 --on app", 3).stdout, words);
    assert_holds(project.run("smoke dist/v1 --on app --on sdk", 3).stdout, ["ran only a part"]);
    assert_holds(project.run("run dist/v1 water --on app", 2).stderr, ["its layout is unknown"]);
    assert_holds(project.run("smoke dist/v1 --on tiny", 3).stdout, ["no ExecuTorch was found in it"]);

    project.write(&format!("{LIBRARIES}/libexecutorch.so"), replace(&CORE, "14load_tokenizer", "14make_tokenizer"));
    assert_holds(project.run("smoke dist/v1 --on app", 3).stdout, ["does not export `llm::load_tokenizer`"]);
}

#[test]
fn a_release_for_version_0_8_has_a_tokenizer_that_it_can_load() {
    let project = Project::embedder();
    let mut tokenizer = project.json("tiny/tokenizer.json");
    tokenizer["normalizer"] = serde_json::json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true,
    });
    project.write("tiny/tokenizer.json", tokenizer.to_string());
    project.with_tables("[[audit.ships]]\npackage = \"npm:react-native-executorch@0.8.5\"");
    // It does load, and the gate then sees that it takes Korean vowels for accents.
    let outcome = project.run("release --format json", 1).json();
    let runs = &outcome["models"][0]["variants"][0]["runs"];
    assert_eq!((failures(&runs[0]), failures(&runs[1])), (vec![], vec!["app-0.9", "app-0.10"]));
}

#[test]
fn a_backend_in_a_library_of_its_own_is_loaded_and_can_reach_no_secret() {
    let project = bundle_and_app(&CORE);
    project.write("spy.c", include_str!("spy.c")).write("key.pem", "secret");
    let smoke_with = |reach: &str, status| {
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-Wl,-z,pack-relative-relocs", "spy.c", "-o"]);
        compiler.arg(format!("{LIBRARIES}/libvulkan_executorch_backend.so")).arg(format!("-DREACH={reach}"));
        run(compiler.current_dir(project.path("")), 0);
        run(project.command("smoke dist/v1 --on app --precision int8").env("HF_TOKEN", "hf_secret"), status).stdout
    };
    assert_holds(
        smoke_with(r#"reads("/dev/null") && marks[0][0] == 'V'"#, 3),
        ["calls reached_it, which only Android has"],
    );

    let [key, new] = ["key.pem", "new"].map(|name| format!("{:?}", project.path(name)));
    let secrets = r#"getenv("HF_TOKEN") || reads_of_parent("environ") || reads_of_parent("cmdline")"#;
    let reach = format!("{secrets} || reads({key}) || writes({new}) || socket(2, 1, 0) >= 0 || socket(1, 1, 0) >= 0");
    assert_holds(smoke_with(&reach, 0), ["passed its smoke test on app android-x86_64"]);
    assert!(!names_in(&project.path("")).contains(&"new".to_owned()));
}
