//! Releasing Vulkan variants: on the user's own backend library, within a GPU budget, or openly untested.

mod shipped;

use modelcut_manifests::Digest;
use serde_json::{Value, json};

use crate::natives::waiver;
use crate::project::{Project, run};
use crate::server::{Reply, Server};
use crate::stand_in::{FIXED, UNFIXED, compile, replace};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

const FILE: &str = "tiny/vulkan/tiny_vulkan_fp16.pte";
const UNTESTED: &str = r#"untested = "CI has no GPU""#;

fn vulkan(report: &Value) -> &Value {
    &report["models"][0]["variants"][1]
}

fn check<'a>(variant: &'a Value, name: &str) -> &'a Value {
    variant["smoke"]["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

#[test]
fn without_a_vulkan_backend_the_release_fails_at_once_and_says_how_to_supply_one() {
    let project = Project::embedder();
    let advice = ["tiny vulkan fp16 cannot be tested", "[[audit.ships]]", "[[backend_libraries]]", "untested ="];
    assert_holds(project.with_vulkan("", "").run("plan", 1).stdout, advice);
    let ran = project.run("release", 1);
    assert_holds(ran.stdout, advice);
    assert!(!ran.stderr.contains("Exporting"), "{}", ran.stderr);

    let another_backend = project.pin(&replace(&FIXED, "VulkanBackend", "OpenclBackend"));
    assert_holds(project.with_vulkan("", &another_backend).run("release", 1).stdout, advice);
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
}

#[test]
fn a_release_records_its_library_and_the_gpu_that_the_backend_chose() {
    let project = Project::with_twin("bert");
    let stdout = project.with_vulkan("", &project.pin(&FIXED)).run("release", 0).stdout;
    assert_holds(stdout, ["sdk + backend.so", "Vulkan ran on Stand-in G1, driver standin 1.2, subgroup size 16"]);

    let release = project.json("dist/v1/release.json");
    assert_eq!(
        release["runtime"]["backend_libraries"],
        json!([{ "name": "backend.so", "sha256": Digest::of(&*FIXED) }])
    );
    let audit = &release["audits"][0];
    assert_eq!([&audit["checks"]["executorch-22147"], &audit["checks"]["model-compat"]], ["present"; 2]);
    assert_eq!(audit["models"][1]["path"], FILE);
    let smoke = &vulkan(&release)["smoke"];
    let device = &smoke["gpu"]["device"];
    assert_eq!([&device["vendor_id"], &device["driver_version"], &device["subgroup_size"]], [0x13b5, 77, 16]);
    assert_eq!(smoke["limits"]["first_token_seconds"], 120);
    assert!(!release.to_string().contains(project.path("").to_str().unwrap()));

    let mut unseen = project.command("release --tag v2 --format json");
    let outcome = run(unseen.env("STAND_IN_FAULT", "bypasses-the-loader"), 0).json();
    assert_eq!(check(vulkan(&outcome), "gpu")["outcome"], "not-run");
}

#[test]
fn smoke_and_run_take_the_recorded_library_or_one_that_is_pinned() {
    let project = Project::with_twin("bert");
    project.with_vulkan("", &project.pin(&FIXED)).run("release", 0);
    assert_holds(project.run("smoke dist/v1", 2).stderr, [FILE, "released with backend.so", "--backend-library"]);
    project.run("smoke dist/v1 --backend xnnpack", 0);
    assert_holds(project.run("smoke dist/v1 --backend-library backend.so", 0).stdout, ["Stand-in G1", "v1 passed"]);
    assert_holds(project.run("run dist/v1 cat", 0).stderr, ["Running tiny xnnpack"]);
    assert_holds(project.run("run dist/v1 --backend-library backend.so cat", 0).stderr, ["tiny vulkan", "Stand-in G1"]);

    let other = "smoke dist/v1 --format json --backend-library other.so";
    let pin = format!("#sha256={}", Digest::of(&*UNFIXED));
    assert_holds(project.write("other.so", &*UNFIXED).run(other, 2).stderr, ["not tested with this library", &pin]);
    let report = project.run(&format!("{other}{pin}"), 0).json();
    assert_eq!(report["warnings"], json!(["other.so: executorch-22147 is missing"]));
    assert_holds(project.write("other.so", &*FIXED).run(&format!("{other}{pin}"), 2).stderr, ["not the pinned"]);
}

#[test]
fn a_library_that_lacks_the_powervr_fix_is_refused_whatever_is_required_unless_it_is_waived() {
    let project = Project::with_twin("bert");
    let tables = format!("{}[audit]\nrequire = []\n", project.pin(&UNFIXED));
    let ran = project.with_vulkan("", &tables).run("release", 1);
    assert_holds(ran.stdout, ["backend.so", "register_barrier", "executorch-22147 is missing"]);
    assert!(!ran.stderr.contains("Exporting"), "{}", ran.stderr);

    let waived = project.with_vulkan("", &(tables + &waiver("executorch-22147", "2999-01-01"))).run("release", 0);
    assert_holds(waived.stdout, ["pass, by waiver"]);
}

#[test]
fn a_library_that_lacks_an_operator_fails_the_model_check_and_is_never_loaded() {
    let project = Project::embedder();
    let library = project.pin(&replace(&FIXED, "aten.add.Tensor", "aten.odd.Tensor"));
    let ran = project.with_vulkan("", &library).run("release", 1);
    assert_holds(ran.stdout, ["aten.add.Tensor", "model-compat is missing"]);
    assert!(!ran.stderr.contains("Smoke-testing"), "{}", ran.stderr);
}

#[test]
fn a_library_comes_from_a_url_only_with_its_pinned_bytes_and_the_url_is_not_recorded() {
    let project = Project::with_twin("bert");
    // Bytes of its own, which the cache cannot already hold.
    let library = [FIXED.as_slice(), project.path("").as_os_str().as_encoded_bytes()].concat();
    let sha256 = Digest::of(&library);
    let server = Server::start(move |request| Reply::file(&library, request));
    let table = |sha256: Digest| {
        format!("[[backend_libraries]]\nurl = \"{}/b.so?key=secret\"\nsha256 = \"{sha256}\"", server.url)
    };
    let stderr = project.with_vulkan("", &table(Digest::of("another library"))).run("release", 2).stderr;
    assert!(stderr.contains("not the pinned") && !stderr.contains("secret"), "{stderr}");

    project.with_vulkan("", &table(sha256)).run("release", 0);
    let release = project.json("dist/v1/release.json").to_string();
    assert!(release.contains("\"b.so\"") && !release.contains("secret") && !release.contains(&server.url));
}

#[test]
fn what_is_not_a_pinned_library_for_this_machine_is_refused() {
    let project = Project::embedder();
    let refusal = |table: &str| project.with_vulkan("", table).run("release", 2).stderr;
    let pinned = project.pin(&FIXED);
    assert_holds(refusal("[[backend_libraries]]\npath = \"backend.so\""), ["modelcut.toml:13:", "not pinned"]);
    assert_holds(refusal(&format!("{pinned}url = \"https://example.com/b.so\"")), ["either its `path` or its `url`"]);
    assert_holds(refusal(&pinned.replace("backend.so", "backed.so")), ["there is no file backed.so"]);
    project.write("backend.so", &*UNFIXED);
    assert_holds(refusal(&pinned), ["backend.so: its sha256 is", "not the pinned"]);
    assert_holds(refusal(&project.pin(b"<html>Please sign in</html>")), ["backend.so: ", "hint: "]);

    let unloadable = project.pin(&compile(&["-DFIXED", "-DUNLOADABLE"]));
    assert_holds(refusal(&unloadable), ["cannot open a backend library", "from_a_library_that_is_not_installed"]);
    if cfg!(target_os = "linux") {
        let mut foreign = FIXED.clone();
        foreign[18] = 243; // ELF's `e_machine`.
        assert_holds(refusal(&project.pin(&foreign)), ["is built for linux-riscv64", "[[audit.ships]]"]);
    }
}

#[test]
fn output_that_is_wrong_once_in_many_runs_fails() {
    for model_type in ["bert", "llama"] {
        let project = Project::with_twin(model_type);
        let release = |settings: &str, status| {
            project.with_vulkan("", &format!("{settings}\n{}", project.pin(&FIXED)));
            run(project.command("release").env("STAND_IN_FAULT", "wrong-on-the-30th-repeat"), status).stdout
        };
        assert_holds(release("", 1), ["vulkan fp16, failed: repeatable", "of 50 repeats"]);
        release("repeats = 3", 0);
    }
}

#[test]
fn a_gpu_that_gives_no_token_fails_at_either_deadline() {
    let project = Project::with_twin("llama");
    for setting in ["first_token_seconds", "deadline_seconds"] {
        project.with_vulkan("", &format!("{setting} = 2\n{}", project.pin(&FIXED)));
        let outcome = run(project.command("release --format json").env("STAND_IN_FAULT", "stalls"), 1).json();
        assert_holds(&vulkan(&outcome)["smoke"]["checks"], [&format!("deadline of 2 s (`{setting}`)")]);
    }
}

#[test]
fn an_untested_variant_is_called_so_in_every_report_and_is_never_a_default() {
    let project = Project::with_twin("bert");
    project.with_vulkan(UNTESTED, "");
    assert_holds(project.run("plan", 0).stdout, ["UNTESTED: \"CI has no GPU\""]);
    assert_holds(project.run("release", 0).stdout, ["CI has no GPU", "Tagged v1, with 1 variant UNTESTED"]);
    assert_holds(project.run("smoke dist/v1", 0).stdout, ["CI has no GPU", "1.6.0, with 1 variant UNTESTED"]);
    for command in ["release", "smoke dist/v1.zip"] {
        assert_eq!(project.run(&format!("{command} --format json"), 0).json()["untested"], json!([FILE]));
    }
    let release = project.json("dist/v1/release.json");
    let variant = vulkan(&release);
    assert_eq!([&variant["untested"], &variant["smoke"]["quality"]], [&json!("CI has no GPU"), &Value::Null]);
    project.run("smoke dist/v1 --backend vulkan", 3);

    project.write("backend.so", &*FIXED);
    let library = format!("--backend-library backend.so#sha256={}", Digest::of(&*FIXED));
    assert_holds(project.run(&format!("run dist/v1 {library} cat"), 0).stderr, ["Running tiny xnnpack"]);
    assert_holds(project.run(&format!("run dist/v1 {library} --precision fp16 cat"), 2).stderr, ["never a default"]);
    let asked = project.run(&format!("run dist/v1 {library} --backend vulkan --format json cat"), 0);
    assert_holds(&asked.stderr, ["released UNTESTED"]);
    assert_eq!(asked.json()["untested"], "CI has no GPU");
    let later = project.run(&format!("smoke dist/v1 {library}"), 0).stdout;
    assert_holds(later, ["released UNTESTED", "Stand-in G1", "on ExecuTorch 1.6.0."]);
}

#[test]
fn untested_needs_a_reason_and_excuses_neither_the_cpu_nor_the_packages_that_ship() {
    let project = Project::embedder();
    for keys in ["untested = true", r#"untested = " ""#] {
        assert_holds(project.with_vulkan(keys, "").run("plan", 2).stderr, ["modelcut.toml:8:", "takes the reason"]);
    }
    let on_the_cpu = project.with_variant(&format!(r#"precision = "int8", {UNTESTED}"#)).run("plan", 2);
    assert_holds(on_the_cpu.stderr, ["can always be tested"]);

    let older = "[[audit.ships]]\npackage = \"npm:react-native-executorch@0.8.5\"\nabis = [\"arm64-v8a\"]";
    assert_holds(project.with_vulkan(UNTESTED, older).run("release", 1).stdout, [FILE, "VulkanBackend"]);
}

#[test]
fn an_artifact_over_the_gpu_budget_is_refused_even_untested() {
    let project = Project::of(&Tiny::new("bert").set("intermediate_size", 4096));
    let stderr = project.with_vulkan(UNTESTED, "[gpu]\nmemory_mb = 1").run("release", 2).stderr;
    assert_holds(stderr, ["modelcut.toml:8:", "the budget is 1 MB", "`memory_mb` under [gpu]"]);
    assert_eq!(names_in(&project.path("dist")), [""; 0]);

    // The file is judged too, apart from what its exporter promised, and is not run if it is over.
    project.with_vulkan(UNTESTED, "[gpu]\nmemory_mb = 99").run("release", 0);
    let mut release = project.json("dist/v1/release.json");
    let budget = &mut release["models"][0]["variants"][1]["smoke"]["gpu"]["budget"]["memory_mb"];
    assert_eq!(std::mem::replace(budget, json!(1)), 99);
    project.forge("dist/v1", &release).write("backend.so", &*FIXED);
    assert_holds(project.run("smoke dist/v1", 1).stdout, ["failed: gpu-budget", "the budget is 1 MB"]);
    let library = format!("--backend-library backend.so#sha256={}", Digest::of(&*FIXED));
    let report = project.run(&format!("smoke dist/v1 --format json {library}"), 1).json();
    assert_eq!(vulkan(&report)["smoke"]["checks"].as_array().unwrap().last().unwrap()["name"], "gpu-budget");
}
