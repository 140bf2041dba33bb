//! `manifests/examples/gemma4.toml`, with a tiny Gemma 4 for the real one and a stand-in for the user's library.

use std::collections::BTreeSet;
use std::fs;
use std::sync::LazyLock;

use candle_core::{Device, Tensor};
use modelcut_formats::pte::read::{Summary, XNNPACK};
use modelcut_manifests::Digest;
use serde_json::json;

use crate::natives::SHIP;
use crate::project::{Project, example, run};
use crate::stand_in::{compile, replace, unlike_patches};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PARIS};
use crate::{assert_holds, names_in};

const VULKAN_FILE: &str = "dist/gemma4-v0.1.0/gemma-4-e2b/vulkan/gemma-4-e2b_vulkan_8da4w.pte";
const EXPORT: &str = "export ./tiny --precision 8da4w --calibration none";

/// With executorch-22147 and without it. Each has the operators of a Gemma 4 in 8da4w.
static LIBRARIES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let project = checkpoint();
    project.run(&format!("{EXPORT} --backend vulkan --on-cpu vision_encoder -o gpu.pte"), 0);
    let summary = Summary::read(&project.path("gpu.pte")).unwrap();
    let names: BTreeSet<&String> = summary.delegates().flat_map(|it| it.operators.as_ref().unwrap().keys()).collect();
    let header = project.write("names.h", format!("extern const char* const more[] = {names:?};")).path("names.h");
    let fixed = compile(&["-DFIXED", "-include", header.to_str().unwrap()]);
    let unfixed = replace(&fixed, "register_barrier", "register_nothing");
    [fixed, unfixed]
});

/// A Gemma 4 that answers "red circle" to any question. Its patches are of the size by which the stand-in knows an image.
fn checkpoint() -> Project {
    let tiny = unlike_patches(Tiny::new("gemma4"));
    let project = Project::of(&tiny.set("tie_word_embeddings", false).set("vision_config.patch_size", 8));
    project.edit("tiny/preprocessor_config.json", "\"patch_size\": 4", "\"patch_size\": 8");
    project.edit("tiny/tokenizer.json", "Paris", "red circle");

    let file = project.path("tiny/model.safetensors");
    let mut tensors = candle_core::safetensors::load(&file, &Device::Cpu).unwrap();
    let table = tensors.get_mut("model.language_model.embed_tokens.weight").unwrap();
    let mut head = table.neg().unwrap();
    // A cue's own row is made to outweigh the layers, so that the head can key on it.
    for (cue, next) in [(ASSISTANT, PARIS), (PARIS, END)] {
        let row = table.narrow(0, cue as usize, 1).unwrap();
        let add = |to: &Tensor, index: u32, factor: f64| {
            to.index_add(&Tensor::new(&[index], &Device::Cpu).unwrap(), &(&row * factor).unwrap(), 0).unwrap()
        };
        (*table, head) = (add(table, cue, 4.0), add(&head, next, 1.5));
    }
    tensors.insert("lm_head.weight".to_owned(), head);
    candle_core::safetensors::save(&tensors, file).unwrap();
    project
}

/// The example, filled in as its own comments ask.
fn project(library: &[u8]) -> Project {
    let project = checkpoint();
    project.run(&format!("{EXPORT} -o twin.pte"), 0);
    project.write("twin.pte", replace(&project.read("twin.pte"), "XnnpackBackend", "StandInBackend"));
    project.write("modelcut.toml", fs::read(example("gemma4.toml")).unwrap());
    project.write("red-circle.png", fs::read(example("red-circle.png")).unwrap());
    project.write("libvulkan_backend.so", library);
    for (from, to) in [
        ("id = \"google/gemma-4-E2B-it\"", "path = \"tiny\""),
        ("untested = \"This machine has no Vulkan backend.\"", ""),
        ("# [[backend_libraries]]\n# path", "[[backend_libraries]]\npath"),
        ("# sha256 = \"<64 hexadecimal digits>\"", &format!("sha256 = \"{}\"", Digest::of(library))),
        // These two are no protections, and only save time.
        ("precision = \"8da4w\"", "precision = \"8da4w\"\ncalibration = \"none\""),
        ("[smoke]", "[smoke]\nthreads = 1"),
    ] {
        project.edit("modelcut.toml", from, to);
    }
    project
}

impl Project {
    #[track_caller]
    pub fn edit(&self, file: &str, from: &str, to: &str) -> &Self {
        let text = String::from_utf8(self.read(file)).unwrap();
        assert!(text.contains(from), "{file} has no {from}");
        self.write(file, text.replace(from, to))
    }
}

#[test]
fn the_example_is_released_and_a_pixel_10_never_gets_vulkan_for_an_image() {
    let project = project(&LIBRARIES[0]);
    project.run("release", 0);
    let release = project.json("dist/gemma4-v0.1.0/release.json");
    assert_eq!(release["audits"][0]["checks"]["executorch-22147"], "present");
    let variants = &release["models"][0]["variants"];
    for variant in [&variants[0], &variants[1]] {
        let checks = variant["smoke"]["checks"].as_array().unwrap();
        for name in ["image-answer", "case-1"] {
            assert!(checks.iter().any(|check| check["name"] == name && check["outcome"] == "pass"), "{checks:?}");
        }
    }
    assert_eq!(variants[1]["smoke"]["gpu"]["budget"], json!({ "memory_mb": 1200, "submission_gflop": 20 }));
    let file = Summary::read(&project.path(VULKAN_FILE)).unwrap();
    assert!(file.method("vision_encoder").unwrap().delegates.iter().all(|delegate| delegate.backend == XNNPACK));

    // Neither as it is released, nor once Vulkan has been measured far ahead on that very phone.
    let row = |backend, ms| format!("gemma-4-e2b,{backend},8da4w,Pixel 10,{ms},3000\n");
    let results = ["model,backend,precision,device,median_ms,peak_mb\n", &row("vulkan", 900), &row("xnnpack", 9000)];
    let measured = project.write("pixel.csv", results.concat());
    measured.write(
        "measured.json",
        measured.run("defaults pixel.csv --bundle dist/gemma4-v0.1.0 --format table", 0).stdout,
    );
    let select =
        |table: &str, facts: &str| project.run(format!("select {table} --device pixel10 {facts}").trim(), 0).stdout;
    for table in ["dist/gemma4-v0.1.0", "measured.json"] {
        for facts in ["--input image", "--input image --fix executorch-22147", "--fix executorch-22147"] {
            assert_holds(select(table, facts), ["gemma-4-e2b: xnnpack 8da4w", "denied, by powervr-multimodal"]);
        }
    }
    assert_holds(select("measured.json", "--input text"), ["gemma-4-e2b: xnnpack 8da4w", "powervr-lost-uploads"]);
    assert_holds(select("measured.json", "--input text --fix executorch-22147"), ["gemma-4-e2b: vulkan 8da4w"]);
}

#[test]
fn the_example_refuses_a_runtime_without_the_fix_and_a_model_over_its_budget_before_any_export() {
    let project = project(&LIBRARIES[1]);
    let refused = |status| {
        let ran = project.run("release", status);
        assert!(!ran.stderr.contains("Exporting") && names_in(&project.path("dist")).is_empty(), "{}", ran.stderr);
        ran.stdout + &ran.stderr
    };
    assert_holds(refused(1), ["libvulkan_backend.so", "executorch-22147 is missing"]);

    let [fixed, unfixed] = LIBRARIES.each_ref().map(|library| Digest::of(library).to_string());
    project.write("libvulkan_backend.so", &LIBRARIES[0]).edit("modelcut.toml", &unfixed, &fixed);
    let sound = project.read("modelcut.toml");
    project.write("modelcut.toml", [&sound, SHIP.as_bytes()].concat());
    assert_holds(refused(1), ["npm:react-native-executorch@0.9.2: executorch-22147 is missing"]);

    // A tiny model is far within the real budget.
    project.write("modelcut.toml", sound).edit("modelcut.toml", "memory_mb = 1200", "memory_mb = 1");
    assert_holds(refused(2), ["the budget is 1 MB"]);
}

#[test]
fn the_example_refuses_a_gpu_that_hangs_or_goes_blind_and_a_model_that_cannot_name_the_circle() {
    let project = project(&LIBRARIES[0]);
    project.edit("modelcut.toml", "first_token_seconds = 120", "first_token_seconds = 3\nrepeats = 1");
    for (fault, check) in
        [("stalls-on-images", "image-answer: on the 768x768 image of a red circle"), ("garbles-images", "image-")]
    {
        let report = run(project.command("release").env("STAND_IN_FAULT", fault), 1).stdout;
        assert_holds(&report, [&format!("vulkan 8da4w, failed: {check}")]);
        assert!(!report.contains("xnnpack 8da4w, failed"), "{report}");
    }
    // The built-in question is put only where the reference gets it right. The example's own case always is.
    let report = project.edit("tiny/tokenizer.json", "red circle", "blue square").run("release", 1).stdout;
    assert_holds(report, ["xnnpack 8da4w, failed: case-1", "blue square"]);
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
}
