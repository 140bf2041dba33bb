//! Graphs below fp32: calibrated convolutions, the layers that are spared, and a transformer on text.

use std::fs;

use modelcut_exporter::Export;
use modelcut_formats::pte::read::Summary;
use modelcut_formats::tensors::{self, Element};
use modelcut_io::progress::Silent;
use modelcut_manifests::Calibration;
use modelcut_manifests::Precision::{self, Fp16, Fp32, Int4, Int8};
use modelcut_manifests::export::{ExportOptions, LayerPrecision, OnnxTask, SourceFiles};
use modelcut_manifests::manifest::list_calibration_media;
use modelcut_manifests::smoke::{Array, Outcome, Quality};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::{bounded, operations, passing};
use crate::harness::{Artifact, SHIPPED, assert_check, assert_passed, repository};
use crate::support::onnx::{F32, Graph, I64};
use crate::support::tokenizer;
use crate::support::vision::{ending, text_detector, text_recognizer};

const BOUNDS: &str = "h=8..24:4 w=8..32:4";

/// `x` to `y`, with a bias and the padding that keeps the size. `shape` is the filter's.
fn conv(graph: Graph, x: &str, y: &str, shape: [usize; 4]) -> Graph {
    let graph = graph.weight(&format!("{y}.w"), &shape);
    let bias = Vec::from_iter((0..shape[0]).map(|channel| (channel % 5) as f32 / 20.0 - 0.1));
    let graph = graph.floats(&format!("{y}.bias"), &[shape[0]], &bias);
    graph.node("Conv", &format!("{x},{y}.w,{y}.bias"), y).with("pads", [shape[2] as i64 / 2; 4])
}

fn image() -> Graph {
    Graph::new().input("x", F32, "1,3,h,w")
}

/// With every kind of node that stays in bytes.
fn network() -> Graph {
    let graph = conv(image(), "x", "a", [16, 3, 3, 3]).node("Relu", "a", "b");
    let graph = conv(graph, "b", "c", [16, 1, 3, 3]).with("group", 16).node("Add", "c,b", "d").node("Relu", "d", "e");
    let graph = graph.node("MaxPool", "e", "f").with("kernel_shape", [2, 2]).with("strides", [2, 2]);
    let graph = conv(graph, "f", "g", [16, 8, 3, 3]).with("group", 2).node("Sigmoid", "g", "gate");
    let graph = graph.node("Mul", "g,gate", "silu").node("GlobalAveragePool", "silu", "means");
    let graph = conv(graph, "means", "i", [16, 16, 1, 1]).node("Sigmoid", "i", "j").node("Mul", "silu,j", "k");
    let graph = graph.floats("twice", &[4], &[1.0, 1.0, 2.0, 2.0]).node("Resize", "k,,twice", "wide");
    let graph = graph.weight("up", &[16, 8, 2, 2]).node("ConvTranspose", "k,up", "l").with("strides", [2, 2]);
    let graph = graph
        .node("LeakyRelu", "l", "m")
        .ints("halves", &[2], &[8, 8])
        .node("Split", "e,halves", "n,o")
        .with("axis", 1);
    let graph = conv(graph.node("Concat", "wide,m,o", "p").with("axis", 1), "p", "q", [16, 32, 1, 1]);
    conv(graph.node("HardSwish", "q", "r"), "r", "y", [8, 16, 3, 3]).opset(14).output("y", F32, "*")
}

/// Five layers. The third gives one channel that is ten thousand times too large, which the fourth ignores.
/// With `all`, so do the others.
fn fragile(all: bool) -> Graph {
    let mut graph = conv(image().opset(14), "x", "x0", [16, 3, 3, 3]);
    for layer in 1..5 {
        let along = |is_odd: bool, odd: f32, even: f32| {
            Vec::from_iter((0..16).map(|at| if is_odd && at == 0 { odd } else { even }))
        };
        let is_reader = all || layer == 3;
        let name = |part: &str| format!("{part}{layer}");
        graph = graph.floats(&name("loud"), &[16, 1, 1], &along(is_reader, 1e4, 0.0));
        graph = graph.node("Add", &format!("x{},{}", layer - 1, name("loud")), &name("a")).node(
            "HardSwish",
            &name("a"),
            &name("b"),
        );
        graph =
            graph.floats(&name("deaf"), &[16, 1, 1], &along(is_reader, 0.0, 2.0)).weight(&name("w"), &[16, 16, 3, 3]);
        graph = graph.node("Mul", &format!("w{layer},deaf{layer}"), &name("filter"));
        graph = graph.node("Conv", &format!("b{layer},filter{layer}"), &name("x")).with("pads", [1; 4]);
    }
    graph.output("x4", F32, "*")
}

/// Twelve calls of several sizes, each with patches of colour and some grain.
fn samples() -> TempDir {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    for number in 0..12 {
        let shape = [1, 3, 8 + 4 * (number % 5), 32 - 4 * (number % 7)];
        let patches = Vec::from_iter((0..shape[2] * 3).map(|_| random.random_range(-0.7..1.0)));
        let values =
            (0..shape.iter().product()).map(|at: usize| patches[at / shape[3] / 4] + random.random_range(-0.3..0.3f32));
        let (file, float) =
            (folder.path().join(format!("{number}.npy")), Element::find(|it| it.name == "fp32").unwrap());
        fs::write(&file, tensors::encode(&file, &[("x", &Array::new(shape, values), float)]).unwrap()).unwrap();
    }
    folder
}

fn at(precision: Precision, bounds: &str) -> ExportOptions {
    ExportOptions { precision, calibration: Calibration::Auto, ..bounded(bounds) }
}

fn calibrated(samples: &TempDir, bounds: &str) -> ExportOptions {
    let options = at(Int8, bounds);
    ExportOptions { calibration_media: list_calibration_media(samples.path(), &options, true).unwrap(), ..options }
}

#[track_caller]
fn passing_everywhere(graph: &Graph, options: &ExportOptions) -> Artifact {
    let artifact = Artifact::of_graph(graph, options);
    assert_passed("the SDK", &artifact.smoke());
    assert_passed("the shipped library", &artifact.smoke_on(&*SHIPPED));
    artifact
}

#[track_caller]
fn assert_refused(graph: &Graph, options: &ExportOptions, words: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("model.pte");
    let error =
        modelcut_exporter::export(graph.write(folder.path().join("model.onnx")), options, &out, &Silent).unwrap_err();
    let text = format!("{} {}", error.cause, error.hint);
    assert!(words.iter().all(|word| text.contains(word)) && !out.exists(), "{text}");
}

/// The shipped library keeps packed filters by their bytes.
#[test]
fn equal_filters_with_other_windows_or_scales_are_kept_apart() {
    let first = conv(image(), "x", "a", [32, 3, 3, 3]);
    let shared = first.clone().weight("up", &[32, 32, 2, 2]).node("ConvTranspose", "a,up", "b").with("strides", [2, 2]);
    passing_everywhere(&shared.node("ConvTranspose", "b,up", "y").output("y", F32, "*"), &bounded(BOUNDS));

    let twice = first.floats("twice", &[4], &[1.0, 1.0, 2.0, 2.0]).node("Resize", "a,,twice", "b");
    let twice = conv(twice, "b", "c", [32, 32, 1, 1]).node("Relu", "c", "d").node("Resize", "d,,twice", "e");
    passing_everywhere(&conv(twice, "e", "y", [8, 32, 1, 1]).output("y", F32, "*"), &calibrated(&samples(), BOUNDS));
}

#[test]
fn a_calibrated_network_stays_in_bytes_at_any_size_and_thread_count() {
    let samples = samples();
    let options = calibrated(&samples, BOUNDS);
    let artifact = passing_everywhere(&network(), &options);
    assert_eq!(artifact.export.in_float, [""; 0]);
    let summary = Summary::read(&artifact.file).unwrap();
    let [delegate] = Vec::from_iter(summary.delegates())[..] else { panic!("it has several delegates") };
    // At both ends, around each of two tables, and three around the layer on one pixel.
    assert_eq!(delegate.operators.as_ref().unwrap()["XNNConvert"], 9);

    for threads in [1, 5] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let again = pool.install(|| Artifact::of_graph(&network(), &options));
        assert!(fs::read(&again.file).unwrap() == fs::read(&artifact.file).unwrap(), "{threads} threads");
    }
}

#[test]
fn only_the_layer_that_would_cost_the_floor_is_left_in_floats() {
    let samples = samples();
    let options = calibrated(&samples, BOUNDS);
    let artifact = passing_everywhere(&fragile(false), &options);
    assert_eq!(artifact.export.in_float, ["Conv_12"]);
    let words = "7344 of 9648 layer weights are int8; the export left 1 of the layers in fp32";
    assert_check(&artifact.smoke(), "label", Outcome::Pass, words);

    // A pattern overrules the measurement, and the smoke test then shows what that cost.
    let layers = vec![LayerPrecision { pattern: "Conv_12".to_owned(), precision: Int8 }];
    let forced = Artifact::of_graph(&fragile(false), &ExportOptions { layers, ..options.clone() });
    assert!(forced.export.in_float.is_empty() && forced.smoke().failed());
    assert_refused(&fragile(true), &options, &["only 432 of 9648 layer weights are int8", "floor", "fp16"]);
}

#[test]
fn the_variants_own_floor_decides() {
    let samples = samples();
    let mut options = calibrated(&samples, BOUNDS);
    options.floors.min_cosine = Some(0.999_999);
    assert_refused(&network(), &options, &["layer weights are int8", "would cost the floor"]);
}

#[test]
fn without_samples_convolutions_are_refused_unless_they_may_round_as_they_run() {
    assert_refused(&network(), &at(Int8, BOUNDS), &["--calibration-media", "--calibration none"]);
    let quick = passing_everywhere(&network(), &ExportOptions { calibration: Calibration::None, ..at(Int8, BOUNDS) });
    assert_eq!((&quick.export.in_float[..], &quick.export.calibration), (&["Conv_2".to_owned()][..], &None));

    assert_refused(&network(), &at(Int4, BOUNDS), &["only 0 of", "8da4w"]);
    assert_refused(&network(), &calibrated(&samples(), "h=8..12:4 w=8..32:4"), &["the shape [1, 3, "]);
}

#[test]
fn fp16_filters_keep_a_large_bias_and_refuse_a_weight_that_would_overflow() {
    passing_everywhere(&network(), &at(Fp16, BOUNDS));
    let scaled = |size: usize, factor: f32| {
        let graph =
            conv(image(), "x", "a", [4, 3, size, size]).floats("factor", &[], &[factor]).floats("bias", &[], &[1e5]);
        graph.node("Mul", "a,factor", "b").node("Mul", "b,factor", "c").node("Add", "c,bias", "y").output("y", F32, "*")
    };
    for size in [1, 3] {
        passing_everywhere(&scaled(size, 200.0), &at(Fp16, BOUNDS));
        // It is the folded factor that overflows, and no weight of the graph.
        assert_refused(&scaled(size, 9000.0), &at(Fp16, BOUNDS), &["would overflow in fp16", "Conv_0"]);
    }
    passing_everywhere(&scaled(3, 9000.0), &at(Fp32, BOUNDS));
}

#[test]
fn the_evaluator_computes_images_as_onnx_runtime_does() {
    // It folds whatever is computed from constants, so its result is what the file adds to `x`.
    let constant = |filter: &[usize]| Graph::new().input("x", F32, "1").weight("c", &[2, 4, 9, 8]).weight("w", filter);
    let window = |graph: Graph| graph.with("strides", [2, 1]).with("pads", [1, 0, 2, 1]);
    let resized = |mode: &str| {
        let graph = constant(&[1]).ints("sizes", &[4], &[2, 4, 13, 5]).node("Resize", "c,,,sizes", "a");
        graph.with("mode", "linear").with("coordinate_transformation_mode", mode)
    };
    for graph in [
        window(constant(&[6, 4, 3, 2]).node("Conv", "c,w", "a")).with("dilations", [2, 3]),
        window(constant(&[6, 2, 3, 2]).node("Conv", "c,w", "a")).with("group", 2),
        window(constant(&[4, 1, 3, 2]).node("Conv", "c,w", "a")).with("group", 4),
        constant(&[6, 2, 1, 1]).node("Conv", "c,w", "a").with("group", 2),
        window(constant(&[4, 3, 3, 2]).node("ConvTranspose", "c,w", "a"))
            .with("group", 2)
            .with("output_padding", [1, 0]),
        window(constant(&[1]).node("MaxPool", "c", "a")).with("kernel_shape", [3, 2]),
        window(constant(&[1]).node("AveragePool", "c", "a")).with("kernel_shape", [3, 2]),
        constant(&[1]).floats("times", &[4], &[1.0, 1.0, 2.0, 3.0]).node("Resize", "c,,times", "a"),
        resized("half_pixel"),
        resized("align_corners"),
        resized("asymmetric"),
    ] {
        let graph = graph.node("Add", "x,a", "y").output("y", F32, "*");
        assert!(operations(&graph, "").unwrap().iter().all(|it| it == "Add" || it == "Reshape"));
        passing(&graph, "");
    }
}

#[test]
fn a_graph_of_tokens_is_calibrated_on_text() {
    let graph = Graph::new().input("input_ids", I64, "1,n").input("attention_mask", I64, "1,n");
    let graph = graph.weight("table", &[tokenizer::VOCABULARY as usize, 64]).node("Gather", "table,input_ids", "x");
    let graph = graph.weight("up", &[64, 64]).node("MatMul", "x,up", "a").node("Relu", "a", "b");
    let graph = graph.weight("down", &[64, 64]).node("MatMul", "b,down", "c").node("Add", "c,x", "d");
    let graph = graph.node("Cast", "attention_mask", "kept").with("to", 1).node("Transpose", "kept", "rows");
    let folder = tempfile::tempdir().unwrap();
    let file = graph.node("Mul", "d,rows", "y").output("y", F32, "*").write(folder.path().join("model.onnx"));
    tokenizer::write(folder.path(), Some(tokenizer::END), &[], None);

    let error = |calibration| {
        let artifact = Artifact::from_folder(&file, &ExportOptions { calibration, ..at(Int4, "n=1..40") });
        let result = artifact.smoke();
        assert_passed("8da4w", &result);
        let Some(Quality::Parity { cosine, .. }) = result.quality else { panic!("{result:?}") };
        (artifact.export.calibration.map(|it| it.tokens), 1.0 - cosine)
    };
    let (tokens, fitted) = error(Calibration::Auto);
    let (none, plain) = error(Calibration::None);
    assert!(tokens > Some(5000) && none.is_none());
    assert!(fitted < 0.8 * plain, "{fitted} against {plain}");
}

#[test]
fn a_large_depthwise_filter_is_cut_into_parts_that_have_a_kernel() {
    for (size, stride, parts) in [([7, 7], 1, 3), ([9, 9], 2, 5), ([6, 5], 1, 2), ([5, 5], 1, 1), ([3, 13], 1, 1)] {
        let graph = conv(image(), "x", "y", [3, 1, size[0], size[1]]).with("group", 3).with("strides", [stride; 2]);
        let graph = graph.output("y", F32, "*");
        assert_eq!(operations(&graph, "h=1..12 w=12..14").unwrap().iter().filter(|it| *it == "Conv").count(), parts);
        let artifact = passing(&graph, "h=1..12 w=12..14");
        assert_eq!(artifact.export.weights[0].count as usize, 3 * size[0] * size[1]);
    }
}

#[test]
fn pictures_are_fed_as_the_app_feeds_them() {
    let (graphs, pictures) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::copy(repository().join("manifests/examples/page.png"), pictures.path().join("page.png")).unwrap();
    let roles = [("detect", text_detector()), ("recognize", ending(text_recognizer(8), "Softmax", 2))];
    let files = SourceFiles::of_graphs(
        roles.map(|(role, graph)| (role, graph.write(graphs.path().join(format!("{role}.onnx"))))),
    );
    let mut options = calibrated(&pictures, "detect=1x3x64..288x64..448 recognize=1x3x16x32..128");
    options.onnx.task = OnnxTask::Ocr;
    // Loose enough that no layer is spared.
    options.floors.max_cer = Some(0.5);
    let export = Export::prepare(files, &options).unwrap().compile(None, &Silent).unwrap();
    assert_eq!(export.print_graph().matches("static int8").count(), 2);
    assert_eq!(export.record().calibration.and_then(|it| it.media).map(|it| (it.own, it.built_in)), Some((1, 0)));

    assert_refused(&network(), &calibrated(&pictures, BOUNDS), &["pictures need a `--task`"]);
}

/// As the head of a network that gives one mask.
#[test]
fn a_pointwise_convolution_to_one_channel_bears_out_its_label() {
    let graph = conv(conv(image(), "x", "a", [16, 3, 3, 3]), "a", "y", [1, 16, 1, 1]).output("y", F32, "*");
    for precision in [Fp32, Fp16, Int8] {
        let options = ExportOptions { precision, calibration: Calibration::None, ..bounded(BOUNDS) };
        assert_passed(precision.name(), &Artifact::of_graph(&graph, &options).smoke());
    }
}
