//! A detector and a recognizer in one file.

use std::path::Path;

use modelcut_formats::pte::read::{Summary, Value};
use modelcut_manifests::export::{DimRange, ExportOptions, Interface, SourceFiles};
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};
use serde_json::json;

use super::settings::task;
use crate::harness::{Artifact, SHIPPED, assert_check, assert_failed, assert_passed};
use crate::support::onnx::{F32, Graph};
use crate::support::vision::{ending, text_detector, text_recognizer};

fn recognizer() -> Graph {
    ending(text_recognizer(8), "Softmax", 2)
}

fn options(settings: &str) -> ExportOptions {
    let mut options = task("ocr", settings);
    let shapes = [("detect", "1x3x64..288x64..448"), ("recognize", "1x3x16x32..128")];
    options.onnx.shapes.extend(shapes.map(|(role, shape)| (role.to_owned(), DimRange::shape(shape).unwrap())));
    options
}

fn files(folder: &Path, detector: &Graph, recognizer: &Graph) -> SourceFiles {
    let graphs = [("detect", detector), ("recognize", recognizer)];
    SourceFiles::of_graphs(graphs.map(|(role, graph)| (role, graph.write(folder.join(format!("{role}.onnx"))))))
}

#[test]
fn two_graphs_pass_as_one_file_with_the_schema_that_the_app_demands() {
    let folder = tempfile::tempdir().unwrap();
    let mut artifact = Artifact::from_folder(files(folder.path(), &text_detector(), &recognizer()), &options(""));
    let result = artifact.smoke_on(&*SHIPPED);
    assert!(result.passed_as(&artifact.export.interface), "{:#?}", result.checks);
    assert_check(&result, "app-0.10", Pass, "lines on 2 pages");
    assert_check(&result, "app-0.9", NotRun, "CRAFT");
    assert_eq!(result.pictures.len(), 2);

    let summary = Summary::read(&artifact.file).unwrap();
    let [Value::String(schema)] = &summary.method("get_model_schema").unwrap().outputs[..] else { panic!() };
    let schema: serde_json::Value = serde_json::from_str(schema).unwrap();
    let place = |side, axis| json!({ "paramSide": side, "tensorIdx": 0, "dimIdx": axis });
    let linear =
        json!({ "kind": "linear", "dimLhs": place("input", 3), "dimRhs": place("output", 1), "coefficients": [8, 0] });
    assert_eq!(["detect", "recognize"].map(|it| &schema[it]["runtimeConstraints"]), [&json!([]), &json!([linear])]);
    assert_eq!(schema["detect"]["inputs"][0]["shape"][3]["range"], json!({ "min": 64, "max": 448, "step": 32 }));

    let cases = artifact.cases();
    let Interface::Ocr { sizes, .. } = &mut artifact.export.interface else { panic!() };
    sizes.line_width.max = 64;
    assert_failed(&artifact.examine(&cases), "interface", "32..128:8 in the file");
}

#[test]
fn swapped_channels_other_scaling_and_other_characters_fail_and_a_missing_softmax_is_added() {
    let folder = tempfile::tempdir().unwrap();
    let export = |recognizer: &Graph, settings: &str| {
        Artifact::from_folder(files(folder.path(), &text_detector(), recognizer), &options(settings))
    };
    let logits = export(&text_recognizer(8).output("logits", F32, "*"), "");
    let cases = logits.cases();
    assert_passed("logits", &logits.smoke_against(&cases));

    let swapped = export(&recognizer(), "channels=rgb").smoke_against(&cases);
    for (check, words) in [("cosine", "maps together"), ("divergence", "mean KL"), ("characters", "it reads")] {
        assert_failed(&swapped, check, words);
    }
    assert_failed(&export(&recognizer(), "mean=0.5,0.5,0.5").smoke_against(&cases), "cosine", "maps together");
    assert_failed(&swapped, "magnitude", "off by");
    let characters = folder.path().join("characters.txt");
    std::fs::write(&characters, "b\na\nc\nd\né\n字\n").unwrap();
    let renamed = export(&recognizer(), &format!("labels={}", characters.display())).smoke_against(&cases);
    assert_failed(&renamed, "labels", r#"charset.json says "b" for "a""#);
}

#[test]
fn a_detector_that_finds_nothing_fails_though_its_export_is_true() {
    let folder = tempfile::tempdir().unwrap();
    let blind = Artifact::from_folder(files(folder.path(), &text_detector(), &recognizer()), &options("mean=-9,-9,-9"));
    assert_failed(&blind.smoke(), "characters", "read nothing");
}

#[test]
fn graphs_that_the_app_could_not_call_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |detector: &Graph, recognizer: &Graph, options: &ExportOptions| {
        modelcut_exporter::preview(files(folder.path(), detector, recognizer), options).unwrap_err().to_string()
    };
    let (usual, mut by_input) = (&options(""), task("ocr", ""));
    by_input.onnx.shapes.insert("x".to_owned(), DimRange::shape("1x3x64..96x64..96").unwrap());
    for (error, words) in [
        (refusal(&recognizer(), &text_detector(), usual), "check the roles"),
        (refusal(&text_detector(), &ending(text_recognizer(4), "Softmax", 2), usual), "for every 8 columns"),
        (refusal(&text_detector(), &recognizer(), &by_input), "is not named by a role"),
    ] {
        assert!(error.contains(words), "{error}");
    }
}
