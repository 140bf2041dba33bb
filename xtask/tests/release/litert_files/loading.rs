//! Whether a library loads a file: on stand-ins with the traces of each age, and on the makers' wheels.

use serde_json::Value;

use super::fixture::{FULLY_CONNECTED, File};
use crate::assert_holds;
use crate::fixtures::{CORE, XNNPACK, library, strings, zip};
use crate::project::Project;

const OF_0_10: [&str; 7] = [
    "This reader doesn't support version %d",
    "Gemma4DataProcessor",
    "Failed to decompress HuggingFace tokenizer",
    "sentencepiece_processor.cc",
    "Failed to apply template",
    "unsupported tensor type %d for blockwise quantized tensor %d in XNNPACK delegate",
    "tflite/kernels/lsh_projection.cc",
];
const FOR_STRINGS: &str = "{% for message in messages %}{{ 'Q: ' + message['content'] }}{% endfor %}";

/// It exports `function`, and has the messages of LiteRT-LM 0.10 and `more`.
pub fn stand_in(function: &str, more: &[&str]) -> Vec<u8> {
    library(&[&format!("extern \"C\" void {function}() {{}}"), &strings(&[&OF_0_10, more].concat())], &[])
}

/// Each file under its name.
fn files() -> Project {
    type Case = (&'static str, fn(&mut File));
    let cases: [Case; 10] = [
        ("plain", |_| {}),
        ("gelu3", |it| it.operators.push((150, 3, None))),
        ("linear99", |it| it.operators = vec![(FULLY_CONNECTED, 99, None)]),
        ("custom", |it| it.operators.push((32, 1, Some("a_kernel_of_their_own")))),
        ("strings", |it| it.metadata.template = Some(FOR_STRINGS.to_owned())),
        ("asks15", |it| it.metadata.min_runtime_version = Some("0.15.0".to_owned())),
        ("major2", |it| it.major = 2),
        ("section", |it| it.items = vec![("Model_Type", "tf_lite_novel")]),
        ("gpu", |it| it.items = vec![("backend_constraint", "gpu")]),
        ("musk", |it| it.inputs = vec!["musk"]),
    ];
    let project = Project::empty();
    cases
        .into_iter()
        .for_each(|(name, change)| _ = project.write(&format!("files/{name}.litertlm"), File::with(change)));
    project
}

/// The files that `target` loads, and those of which that is not known.
fn verdicts(project: &Project, target: &str) -> [String; 2] {
    let audit = project.run(&format!("verify {target} --model files --require model-compat --format json"), 1).json();
    let name = |model: &Value| model["path"].as_str().unwrap().replace("files/", "").replace(".litertlm", "");
    let models = audit["models"].as_array().unwrap();
    ["present", "unknown"]
        .map(|verdict| Vec::from_iter(models.iter().filter(|it| it["verdict"] == verdict).map(name)).join(" "))
}

#[test]
fn a_library_loads_what_its_age_and_its_code_show_and_one_without_messages_is_undecided() {
    let (project, create) = (files(), "litert_lm_engine_create");
    project.write("old.so", stand_in(create, &["test content"]));
    project.write("new.so", stand_in(create, &["No valid vision encoder signature found", "GPU WebGPU"]));
    project.write("mute.so", library(&["extern \"C\" void Java_com_google_ai_edge_litertlm_create() {}"], &[]));
    assert_eq!(verdicts(&project, "old.so"), ["plain strings", ""]);
    assert_eq!(verdicts(&project, "new.so"), ["asks15 gelu3 plain", "gpu linear99 major2"]);
    assert_eq!(verdicts(&project, "mute.so"), ["", "asks15 custom gelu3 gpu linear99 major2 plain strings"]);

    // Its makers' package says how new it is at most.
    let metadata = ("litert_lm_api-0.20.1.dist-info/METADATA", &b"Name: litert-lm-api\nVersion: 0.20.1\n"[..]);
    project.write("new.whl", zip(&[metadata, ("litert_lm/lib.so", &project.read("new.so"))]));
    assert_eq!(verdicts(&project, "new.whl"), ["asks15 gelu3 plain", "gpu"]);
    assert_holds(project.run("verify old.so --model files/gelu3.litertlm", 1).stdout, ["it lacks kernel GELU v3"]);
}

#[test]
fn a_template_of_any_depth_gets_a_verdict() {
    let project = Project::empty();
    project.write("lib.so", stand_in("litert_lm_engine_create", &[]));
    for (template, status) in [
        (format!("{{{{ {}a }}}}", "not ".repeat(19_000)), 0),
        (format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(4_900)), 0),
        (format!("{{{{ a{} }}}}", ".a".repeat(100_000)), 3),
        ("{% for %}".to_owned(), 1),
    ] {
        project.write("a.litertlm", File::with(|it| it.metadata.template = Some(template)));
        project.run("verify lib.so --model a.litertlm --require model-compat", status);
    }
}

#[test]
fn no_other_runtime_loads_one_whether_it_is_named_or_lies_in_the_app() {
    let project = files();
    project.write("mediapipe.so", stand_in("MpImageCreateFromFile", &["litert_lm_engine_create"]));
    project.write("executorch.so", library(&[CORE, XNNPACK], &[]));
    for target in ["mediapipe.so", "executorch.so"] {
        assert_eq!(verdicts(&project, target), ["", ""]);
    }
    let model = project.read("files/plain.litertlm");
    for (library, status) in [(project.read("mediapipe.so"), 1), (stand_in("litert_lm_engine_create", &[]), 0)] {
        project.write("a.apk", zip(&[("assets/model.bin", &model), ("lib/x86_64/libllm.so", &library)]));
        assert_holds(project.run("verify a.apk --require model-compat", status).stdout, ["assets/model.bin"]);
    }
    project.write("bare.tflite", File::default().model());
    assert_holds(project.run("verify mediapipe.so --model bare.tflite", 2).stderr, ["a bare TFLite model"]);
}

/// Each was found by giving that wheel's engine a file of the same traits. None enforces `min_runtime_version`.
#[test]
#[ignore = "downloads 200 MB: cargo test --release --workspace --test release -- --ignored wheels_of_each_age"]
fn wheels_of_each_age_give_their_known_verdicts() {
    let project = files();
    for (package, loaded, unknown) in [
        ("litert-lm-api==0.11.0", "plain strings", "gpu"),
        ("litert-lm-api==0.14.0", "gelu3 plain strings", "gpu"),
        ("litert-lm-api==0.17.1", "asks15 gelu3 plain strings", "gpu"),
        ("litert-lm-api==0.20.1", "asks15 gelu3 plain", "gpu"),
        ("mediapipe==0.10.35", "", ""),
    ] {
        assert_eq!(verdicts(&project, &format!("pypi:{package}")), [loaded, unknown], "{package}");
    }
}
