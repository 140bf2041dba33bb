//! Classifiers and segmenters, with each layout of their input and each ending.

use modelcut_manifests::export::{DimRange, Interface};
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};

use super::settings::{IMAGENET, assert_refused, task};
use crate::harness::{Artifact, SHIPPED, assert_check, assert_failed, assert_passed};
use crate::support::onnx::{F32, Graph};
use crate::support::vision::{backbone, ending, head, segmenter};

fn classifier(shape: &str, last: &str) -> Graph {
    ending(head(backbone(shape), "logits", &[1, 5]), last, 1)
}

#[test]
fn a_classifier_passes_in_each_layout_and_fails_when_it_is_fed_otherwise() {
    let export =
        |shape, last, settings| Artifact::of_graph(&classifier(shape, last), &task("image-classification", settings));
    let sound = export("N,3,32,32", "Softmax", IMAGENET);
    let cases = sound.cases();
    assert_passed("softmax", &sound.smoke_on(&*SHIPPED));
    assert_passed(
        "nhwc",
        &export("1,32,48,3", "Identity", "scale=1 mean=104,117,124 std=60,50,40 channels=bgr").smoke(),
    );
    assert_passed("grey", &export("1,1,32,32", "LogSoftmax", "mean=0.3,0.3,0.3 std=0.2,0.2,0.2").smoke());

    let swapped = format!("{IMAGENET} channels=bgr");
    assert_failed(&export("N,3,32,32", "Softmax", &swapped).smoke_against(&cases), "cosine", "floor");
    let halved = "mean=0.485,0.456,0.406 std=0.458,0.448,0.45";
    assert_failed(&export("N,3,32,32", "Softmax", halved).smoke_against(&cases), "magnitude", "off by");
    // A softmax that the exporter cannot see stays, and the app would apply a second.
    let hidden = head(backbone("N,3,32,32"), "raw", &[1, 5]).node("Softmax", "raw", "logits");
    let twice = Artifact::of_graph(&ending(hidden, "Abs", 1), &task("image-classification", IMAGENET));
    assert_failed(&twice.smoke(), "magnitude", "off by");
}

#[test]
fn a_segmenter_passes_with_each_ending_and_fails_when_it_is_fed_otherwise() {
    let export = |graph: &Graph, settings| {
        Artifact::of_graph(graph, &task("semantic-segmentation", &format!("{IMAGENET} {settings}")))
    };
    let three = ending(segmenter("1,3,32,48", 3), "Softmax", 1);
    let (sound, swapped) = (export(&three, ""), export(&three, "channels=bgr"));
    let result = sound.smoke_on(&*SHIPPED);
    assert!(result.passed_as(&sound.export.interface), "{:#?}", result.checks);
    assert_check(&result, "overlap", Pass, "over 3 classes");
    let swapped = swapped.smoke_against(&sound.cases());
    assert_failed(&swapped, "overlap", "the least is");
    assert_failed(&swapped, "divergence", "mean KL");

    let last =
        segmenter("1,32,32,3", 4).node("Transpose", "logits", "y").with("perm", [0, 2, 3, 1]).output("y", F32, "*");
    assert_passed("nhwc", &export(&last, "").smoke());

    let one = ending(segmenter("1,3,32,32", 1), "Sigmoid", 1);
    let (both, matte) = (export(&one, ""), export(&one, "matte=true"));
    assert!(matches!(both.export.interface, Interface::SemanticSegmentation { classes: 2, .. }));
    assert_passed("two planes", &both.smoke());
    let result = matte.smoke();
    assert_passed("one plane", &result);
    assert_check(&result, "app-0.9", NotRun, "a single plane");

    let flat =
        segmenter("1,3,32,32", 2).floats("zero", &[], &[0.0]).node("Mul", "logits,zero", "y").output("y", F32, "*");
    assert_failed(&export(&flat, "").smoke(), "divergence", "the same for every pixel");
}

#[test]
fn what_is_not_known_or_does_not_fit_is_refused() {
    let (classify, segment) = (task("image-classification", IMAGENET), task("semantic-segmentation", IMAGENET));
    assert_refused(&classifier("1,3,32,32", "Softmax"), &task("image-classification", ""), "how this graph's pixels");
    assert_refused(&classifier("1,3,32,32", "Sigmoid"), &classify, "final sigmoid");
    assert_refused(&classifier("1,3,32,32", "Softmax").input("mask", F32, "1"), &classify, "has 2 inputs");
    assert_refused(&classifier("1,4,32,32", "Softmax"), &classify, "is no image");
    assert_refused(
        &classifier("1,3,32,32", "Softmax").metadata("character", "a\nb"),
        &classify,
        "5 classes, and there are 2",
    );
    assert_refused(&classifier("1,3,32,32", "Softmax"), &segment, "a plane of scores");
    assert_refused(&ending(segmenter("1,3,32,32", 3), "Identity", 1), &classify, "a score for each");

    let (open, mut sized) = (classifier("N,3,H,W", "Softmax"), classify.clone());
    assert_refused(&open, &classify, "--shape x=1x3x640x640");
    sized.onnx.dims.extend(["H", "W"].map(|side| (side.to_owned(), DimRange::fixed(128))));
    assert_eq!(Artifact::of_graph(&open, &sized).export.interface.image().unwrap().to_string(), "128x128");
}
