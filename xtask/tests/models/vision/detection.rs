//! Detectors, with each kind of head.

use modelcut_manifests::export::Interface;
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};

use super::settings::{IMAGENET, assert_refused, task};
use crate::harness::{Artifact, RUNTIME, SHIPPED, assert_check, assert_failed};
use crate::support::onnx::{F32, Graph};
use crate::support::vision::{CELLS, LABELS, backbone, detector, table};

fn export(graph: &Graph, settings: &str) -> Artifact {
    Artifact::of_graph(graph, &task("object-detection", &format!("{IMAGENET} {settings}")))
}

#[test]
fn each_head_is_known_by_its_shapes_and_passes() {
    let heads = [("detr", 12), ("rf-detr", 12), ("yolov5", 300), ("yolov8", 300), ("yolov10", 20), ("boxes", 20)];
    for (name, count) in heads {
        let artifact = export(&detector(name, 0.0), "");
        let Interface::ObjectDetection { head, boxes, classes, .. } = artifact.export.interface else { panic!() };
        assert_eq!((head.name(), boxes, classes), (name, count, 3));
        let result = if name == "yolov8" { artifact.smoke_on(&*SHIPPED) } else { artifact.smoke_on(&*RUNTIME) };
        assert!(result.passed_as(&artifact.export.interface), "{name}: {:#?}", result.checks);
        ["app-0.9", "app-0.10"].iter().for_each(|app| assert_check(&result, app, Pass, "F1 1.000"));
    }
}

#[test]
fn shifted_boxes_swapped_channels_and_other_classes_fail() {
    let rows = |score, class: f32| {
        let ranges = [[0.0, 60.0], [0.0, 60.0], [68.0, 128.0], [68.0, 128.0], [0.0, score], [class; 2]];
        export(&table(backbone("1,3,128,128"), "y", 20, &ranges).output("y", F32, "*").metadata("names", LABELS), "")
    };
    let cases = rows(1.0, 2.0).cases();
    assert_failed(&export(&detector("yolov10", 1.0), "").smoke_against(&cases), "overlap", "mean IoU 0.9");
    assert_failed(&export(&detector("yolov10", 0.0), "channels=bgr").smoke_against(&cases), "overlap", "floor 0.99");
    assert_failed(&rows(0.9, 2.0).smoke_against(&cases), "scores", "off by");
    assert_failed(&rows(1.0, 1.0).smoke_against(&cases), "app-0.10", r#"it misses "cup, 3: mug""#);
    assert_failed(&rows(1.0, 3.0).smoke_against(&cases), "outputs", "the class 3, and there are 3 labels");
}

#[test]
fn what_was_not_seen_to_work_in_an_app_is_not_passed() {
    let ranges = [[0.0, 20.0], [0.0, 20.0], [30.0, 60.0], [30.0, 60.0], [0.0, 0.1], [0.0; 2]];
    let wide = table(backbone("1,3,64,128"), "y", 20, &ranges).output("y", F32, "*").metadata("names", LABELS);
    let result = export(&wide, "").smoke();
    assert_check(&result, "overlap", Pass, "strongest boxes");
    assert_check(&result, "app-0.9", NotRun, "swaps the height and the width");
    assert_check(&result, "app-0.10", NotRun, "add a case");
}

#[test]
fn other_outputs_are_refused_by_their_shapes_or_else_by_their_values() {
    let one = |rows, ranges: &[[f32; 2]]| table(backbone("1,3,128,128"), "y", rows, ranges).output("y", F32, "*");
    let options = |settings| task("object-detection", &format!("std=1,1,1 {settings}"));
    // YOLOX's boxes are still to be decoded.
    assert_refused(&one(CELLS, &[[0.0, 1.0]; 8]), &options(""), "it gives f32[1, 336, 8]");
    assert_refused(&one(20, &[[0.0, 1.0]; 6]), &options(""), "set `labels`");
    assert_refused(&detector("yolov8", 0.0), &options("head=detr"), "the outputs of a detr head");
    let queries = table(one(9, &[[0.0, 1.0]; 4]), "logits", 9, &[[-9.0, -1.0]; 4]).output("logits", F32, "*");
    assert_refused(&queries, &options(""), "set `head` to detr");

    let refusal = |graph: Graph| export(&graph.metadata("names", LABELS), "").prepare().unwrap_err().to_string();
    assert!(refusal(one(20, &[[0.0, 1.0]; 6])).contains("not in pixels"));
    assert!(refusal(one(20, &[[0.0, 50.0]; 6])).contains("no probability"));
    let sigmoids = table(backbone("1,3,128,128"), "logits", 9, &[[-9.0, -1.0]; 4]);
    let sigmoids = table(sigmoids, "y", 9, &[[0.0, 1.0]; 4]).output("y", F32, "*").output("logits", F32, "*");
    assert!(refusal(sigmoids).contains("set `head` to rf-detr"));
}
