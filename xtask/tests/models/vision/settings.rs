//! Options as they are typed, and what a graph's labels and scaling are taken from.

use std::fs;

use modelcut_formats::image_graph::ImageSettings;
use modelcut_manifests::Precision::Fp32;
use modelcut_manifests::export::{ExportOptions, OnnxOptions, PixelScaling, SourceFiles};
use modelcut_manifests::manifest::settings_of_arguments;

use crate::harness::options;
use crate::support::onnx::Graph;
use crate::support::vision::LABELS;

pub const IMAGENET: &str = "mean=0.485,0.456,0.406 std=0.229,0.224,0.225";

/// `settings` are `KEY=VALUE`, with spaces between them.
pub fn task(name: &str, settings: &str) -> ExportOptions {
    let pairs = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let settings =
        settings_of_arguments(&Vec::from_iter(pairs.map(|(key, value)| (key.into(), value.into())))).unwrap().0;
    ExportOptions {
        onnx: OnnxOptions { task: name.parse().unwrap(), settings, ..OnnxOptions::default() },
        ..options(Fp32)
    }
}

#[track_caller]
pub fn assert_refused(graph: &Graph, options: &ExportOptions, words: &str) {
    let folder = tempfile::tempdir().unwrap();
    let error = modelcut_exporter::preview(graph.write(folder.path().join("m.onnx")), options).unwrap_err().to_string();
    assert!(error.contains(words) && error.contains("m.onnx"), "{error}");
}

#[test]
fn names_and_scaling_come_from_settings_then_metadata_then_the_files_beside_a_graph() {
    let folder = tempfile::tempdir().unwrap();
    let (graph, write) =
        (&folder.path().join("m.onnx"), |name, text| fs::write(folder.path().join(name), text).unwrap());
    let read = |settings: &str, is_listed: bool| {
        let settings = settings.replace("labels=", &format!("labels={}/", folder.path().display()));
        let (files, given) = (&SourceFiles::from(graph), &task("ocr", &settings).onnx.settings);
        let metadata = &|key: &str| (is_listed && key != "character").then(|| LABELS.to_owned());
        let it = ImageSettings { graph, files, given, metadata };
        (it.labels(3).map(|names| names.join("|")).ok(), it.charset(4).is_ok(), it.pixels().ok())
    };
    assert_eq!(read("", false), (Some("LABEL_0|LABEL_1|LABEL_2".into()), false, None));
    assert_eq!(read("", true), (Some("cat|builder's hat|cup, 3: mug".into()), true, Some(PixelScaling::UNIT)));

    write("config.json", r#"{ "id2label": { "1": "b", "0": "a", "2": "c" } }"#);
    write("preprocessor_config.json", r#"{ "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5] }"#);
    assert_eq!(read("", false), (Some("a|b|c".into()), true, Some(PixelScaling::SIGNED)));
    assert_eq!((read(IMAGENET, false).2, read("std=1,0,1", false).2), (Some(PixelScaling::IMAGENET), None));

    write("windows.txt", "\u{feff}x\r\n \r\nz\r\n\r\n");
    write("short.JSON", r#"["x", "y"]"#);
    assert_eq!(read("labels=windows.txt", true).0.unwrap(), "x| |z");
    assert_eq!((read("labels=windows.txt", true).1, read("labels=short.JSON", true).0), (false, None));
}
