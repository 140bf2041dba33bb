//! OCR, a detector and a segmenter through `release`, `run` and `bench`.

use std::fs;

use modelcut_manifests::export::ImageSize;
use modelcut_media::Image;
use serde_json::json;

use crate::project::{Project, example, run};
use crate::support::onnx::F32;
use crate::support::vision::{backbone, ending, segmenter, table, text_detector, text_recognizer};
use crate::{assert_holds, names_in};

const SIGN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../verify/smoke/src/media/sign.png");

fn project(model: &str) -> Project {
    let project = Project::empty();
    let variants = "variants = [{ backend = 'xnnpack', precision = 'fp32' }]";
    project.write(
        "modelcut.toml",
        format!("version = 1\ntag = 'v1'\n[smoke]\nthreads = 1\n[[models]]\nname = 'm'\n{variants}\n{model}"),
    );
    project.write("sign.png", fs::read(SIGN).unwrap());
    project
}

fn bench(project: &Project) -> String {
    project.run("bench dist/v1 --repeats 3 --threads 1 --format json", 0).stdout
}

#[test]
fn a_detector_s_boxes_are_given_and_drawn_in_the_pixels_of_a_person_s_image() {
    let settings = "settings = { std = [1, 1, 1], resize = 'letterbox', labels = 'labels.txt' }";
    let case = |label| {
        format!(
            "task = 'object-detection'\npath = 'm.onnx'\n{settings}\n[[models.smoke]]\nimage = 'sign.png'\nexpect = '{label}'"
        )
    };
    let [project, refused] = ["Dog", "cat"].map(|label| {
        let (project, row) =
            (project(&case(label)), [[32.0; 2], [48.0; 2], [96.0; 2], [80.0; 2], [0.6, 0.9], [1.0; 2]]);
        table(backbone("1,3,128,128"), "y", 2, &row).output("y", F32, "*").write(project.path("m.onnx"));
        project.write("labels.txt", "cat\ndog\n");
        project
    });
    assert_holds(refused.run("release", 1).stdout, [r#"got "dog", and not "cat""#]);
    project.run("release", 0);
    assert_eq!(project.json("dist/v1/m/labels.json"), json!(["cat", "dog"]));

    // The sign is 400x240, so its letterbox is scaled by 0.32 and has 25.6 rows above it.
    assert_holds(project.run("run dist/v1 sign.png -o boxes.png", 0).stdout, ["dog", "100, 70, 300, 170"]);
    let [sign, drawn] = ["sign.png", "boxes.png"].map(|name| Image::read(&project.path(name)).unwrap());
    assert_eq!([(200, 70), (200, 90)].map(|(x, y)| drawn.pixel(x, y) == sign.pixel(x, y)), [false, true]);
    assert_holds(project.run("run dist/v1 sign.png -o boxes.jpg", 2).stderr, ["is a PNG file"]);
    assert_holds(project.run("run dist/v1 sign.png sign.png -o boxes.png", 2).stderr, ["one image at a time"]);
    assert_holds(bench(&project), ["object-detection", "mean IoU 1.0000"]);
}

#[test]
fn a_segmenter_is_released_run_and_timed() {
    let project = project("task = 'semantic-segmentation'\npath = 'm.onnx'\nsettings = { mean = [0.5, 0.5, 0.5] }");
    ending(segmenter("1,3,32,32", 1), "Sigmoid", 1).write(project.path("m.onnx"));
    project.run("release", 0);
    assert_holds(project.run("run dist/v1 sign.png -o mask.png", 0).stdout, ["background", "foreground"]);
    assert_eq!(Image::read(&project.path("mask.png")).unwrap().size(), ImageSize { height: 240, width: 400 });
    assert_holds(bench(&project), ["semantic-segmentation", "mean IoU"]);
}

#[test]
fn ocr_is_released_with_its_characters_run_and_timed() {
    let project = project(
        "task = 'ocr'\ngraphs = { detect = 'd.onnx', recognize = 'r.onnx' }\nshapes = { detect = '1x3x64..288x64..448', recognize = '1x3x16x32..128' }",
    );
    text_detector().write(project.path("d.onnx"));
    ending(text_recognizer(8), "Softmax", 2).write(project.path("r.onnx"));
    project.run("release", 0);
    assert_eq!(project.json("dist/v1/m/charset.json"), json!(["a", "b", "c", "d", "é", "字", " "]));
    assert_holds(names_in(&project.path("dist/v1/m/xnnpack")).join(" "), ["m_xnnpack_fp32.pte"]);
    let report = project.run("run dist/v1 sign.png --format json", 0).json();
    assert_holds(
        project.run("run dist/v1 sign.png", 0).stdout,
        [report["images"][0]["lines"][0]["text"].as_str().unwrap()],
    );
    assert_holds(bench(&project), ["read a page of", "0 of the reference's"]);
}

/// Against the true text, which PP-OCRv6 on ONNX Runtime reads without a fault where no line is cut.
#[test]
#[ignore = "needs the example's graphs: cargo test --release --workspace --test release -- --ignored paddleocr"]
fn the_paddleocr_example_reads_a_page_of_200_words() {
    let (project, truth) = (Project::empty(), fs::read_to_string(example("page.txt")).unwrap());
    assert_eq!(truth.split_whitespace().count(), 200);
    let outcome = run(project.command("release --format json").arg(example("paddleocr.toml")), 0).json();
    assert_eq!(outcome["decision"], "tagged");
    let release = project.json("dist/paddleocr-v0.1.0/release.json");
    for variant in release["models"][0]["variants"].as_array().unwrap() {
        let [backend, precision] = ["backend", "precision"].map(|key| variant[key].as_str().unwrap());
        let runtimes = ["sdk", "npm:react-native-executorch@0.9.2"];
        for on in runtimes.into_iter().skip((backend == "vulkan").into()) {
            let arguments = format!("run dist/paddleocr-v0.1.0 --backend {backend} --precision {precision} --on {on}");
            let text = run(project.command(&arguments).arg(example("page.png")), 0).stdout;
            let errors = strsim::levenshtein(text.trim(), truth.trim());
            println!("{backend} {precision} on {on}: {errors} of {} characters differ", truth.trim().len());
            assert!(errors * 100 < truth.len(), "{text}");
        }
    }
}
