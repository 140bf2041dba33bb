//! ONNX graphs with no task, against ONNX Runtime: what passes, and each way in which a wrong file fails.

use std::path::Path;

use modelcut_formats::tensors::{self, Element};
use modelcut_manifests::Precision::{Fp16, Fp32};
use modelcut_manifests::Target;
use modelcut_manifests::export::{DimRange, Dimension, ExportOptions, Interface, SettingFile};
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};
use modelcut_manifests::smoke::{Array, SmokeResult};

use crate::graphs::bounded;
use crate::harness::{Artifact, SHIPPED, assert_check, assert_failed, assert_passed, options, reference};
use crate::support::onnx::{BOOL, F16, F32, Graph, I32, I64, U8};

/// The export of `wrong`, held to the cases of `right`.
fn passed_off(wrong: &Graph, right: &Graph, options: &ExportOptions) -> SmokeResult {
    let right = Artifact::of_graph(right, options);
    let cases = right.cases();
    assert_passed("the right one", &right.smoke_against(&cases));
    Artifact::of_graph(wrong, options).smoke_against(&cases)
}

fn convolution(seed: u64) -> Graph {
    let graph = Graph::new().seed(seed).input("x", F32, "1,3,H,W").weight("w", &[8, 3, 3, 3]).weight("b", &[8]);
    graph.node("Conv", "x,w,b", "y").with("pads", [1, 1, 1, 1]).output("y", F32, "1,8,H,W")
}

fn sample(folder: &Path, name: &str, arrays: &[(&str, Array)]) -> SettingFile {
    let (path, fp64) = (folder.join(name), Element::find(|element| element.name == "fp64").unwrap());
    let typed = Vec::from_iter(arrays.iter().map(|(name, array)| (*name, array, fp64)));
    std::fs::write(&path, tensors::encode(&path, &typed).unwrap()).unwrap();
    SettingFile::read(&path).unwrap()
}

#[test]
fn a_graph_passes_at_three_shapes_on_the_sdk_and_the_shipped_library_and_its_cases_stay_small() {
    let options = bounded("H=1..128 W=8..128:8");
    let artifact = Artifact::of_graph(&convolution(1), &options);
    let cases = artifact.cases();
    assert_eq!(cases.reference, "ONNX Runtime 1.32.0");
    let shapes =
        cases.suite["tensors"]["cases"].as_array().unwrap().iter().map(|case| case["inputs"][0]["shape"].to_string());
    assert_eq!(Vec::from_iter(shapes)[..3], ["[1,3,44,48]", "[1,3,1,8]", "[1,3,128,128]"]);
    assert!(serde_json::to_vec(&cases).unwrap().len() < 80_000);
    assert_eq!(artifact.cases(), cases);

    let result = artifact.smoke_against(&cases);
    assert!(result.passed_as(&artifact.export.interface), "{:#?}", result.checks);
    assert_check(&result, "parity", Pass, "limit 1e-3");
    assert_check(&result, "outputs", Pass, "on the smallest shape, a usual shape, the largest shape");
    let halved = Artifact::of_graph(&convolution(1), &ExportOptions { precision: Fp16, ..options });
    assert_passed("shipped", &halved.smoke_on(&*SHIPPED));
    let on_gpu = ExportOptions { backend: Target::Vulkan, precision: Fp16, ..bounded("H=1..16 W=2..16") };
    assert_passed("vulkan", &Artifact::of_graph(&convolution(1), &on_gpu).smoke_on(&*SHIPPED));
}

#[test]
fn other_weights_fail_and_so_does_a_range_that_the_file_does_not_declare() {
    let options = bounded("H=4..32 W=16");
    let wrong = passed_off(&convolution(2), &convolution(1), &options);
    assert_failed(&wrong, "parity", "\"y\"");
    assert_failed(&wrong, "cosine", "\"y\"");

    let mut artifact = Artifact::of_graph(&convolution(1), &options);
    let Interface::Tensors { inputs, .. } = &mut artifact.export.interface else { panic!() };
    inputs[0].shape[2] = Dimension::Dynamic { name: "H".to_owned(), range: DimRange { min: 2, max: 32, step: 1 } };
    assert_failed(&artifact.examine(&artifact.cases()), "interface", "what the app may pass is [1, 3, 4..32, 16]");
}

#[test]
fn one_wrong_value_among_thousands_fails_though_the_sample_misses_it() {
    let shifted = |by: f32| {
        let mut offsets = vec![0.0; 200 * 200];
        offsets[31_340] = by;
        let graph = Graph::new().input("x", F32, "200,200").floats("b", &[200, 200], &offsets);
        graph.node("Add", "x,b", "y").output("y", F32, "200,200")
    };
    let result = passed_off(&shifted(0.05), &shifted(0.0), &options(Fp32));
    assert_failed(&result, "parity", "e-3 (limit");
}

#[test]
fn a_file_that_is_wrong_only_at_the_largest_shape_fails() {
    let softened = |limit: f32| {
        let graph = Graph::new().input("x", F32, "L").floats("limit", &[], &[limit]).node("Shape", "x", "n");
        let graph = graph.node("Cast", "n", "size").with("to", 1).node("Min", "size,limit", "divisor");
        graph.node("Div", "x,divisor", "y").output("y", F32, "L")
    };
    assert_failed(&passed_off(&softened(60.0), &softened(64.0), &bounded("L=1..64")), "parity", "the largest");
}

#[test]
fn an_output_that_ignores_its_input_fails_even_within_the_limit() {
    let offset = |gain: f32| {
        let graph = Graph::new().input("x", F32, "1,64").floats("a", &[], &[gain]).floats("b", &[], &[5000.0]);
        graph.node("Mul", "x,a", "m").node("Add", "m,b", "y").output("y", F32, "1,64")
    };
    let result = passed_off(&offset(1e-9), &offset(1.0), &options(Fp32));
    assert_check(&result, "parity", Pass, "");
    assert_failed(&result, "contrast", "do not follow the inputs");
    assert_failed(&Artifact::of_graph(&offset(1e-9), &options(Fp32)).smoke(), "contrast", "the graph itself");
}

#[test]
fn whole_numbers_and_booleans_must_be_the_same() {
    let deciding = |threshold: f32, pick: &str| {
        let graph = Graph::new().input("pixels", U8, "4,16").floats("t", &[], &[threshold]);
        let graph = graph.node("Cast", "pixels", "x").with("to", 1).node("Greater", "x,t", "bright");
        graph.node(pick, "x", "where").with("axis", 1).output("bright", BOOL, "4,16").output("where", I64, "4,1")
    };
    let right = deciding(128.0, "ArgMax");
    assert_failed(&passed_off(&deciding(120.0, "ArgMax"), &right, &options(Fp32)), "parity", "\"bright\"");
    assert_failed(&passed_off(&deciding(128.0, "ArgMin"), &right, &options(Fp32)), "parity", "\"where\"");
}

#[test]
fn ids_stay_within_their_table_and_a_file_that_ignores_the_mask_fails() {
    let embedding = |masking: &str, operands: &str| {
        let graph = Graph::new().input("input_ids", I64, "1,L").input("attention_mask", I32, "1,L");
        let graph = graph.weight("table", &[50, 8]).ints("last", &[1], &[2]).node("Gather", "table,input_ids", "rows");
        let graph = graph.node("Cast", "attention_mask", "m").with("to", 1).node("Unsqueeze", "m,last", "mask");
        graph.node(masking, operands, "y").output("y", F32, "1,L,8")
    };
    let result = passed_off(&embedding("Identity", "rows"), &embedding("Mul", "rows,mask"), &bounded("L=1..24"));
    assert_failed(&result, "parity", "a second input");
}

#[test]
fn a_logarithm_gets_positive_inputs_and_half_floats_are_floats_at_the_edges() {
    let graph = Graph::new().input("x", F16, "2,32").node("Cast", "x", "wide").with("to", 1).node("Log", "wide", "y");
    let artifact = Artifact::of_graph(&graph.output("y", F32, "2,32"), &options(Fp32));
    assert_check(&artifact.smoke(), "interface", Pass, "forward(fp32[2, 32])");
    assert_passed("log", &artifact.smoke());
}

#[test]
fn a_random_graph_is_refused_until_its_noise_is_switched_off() {
    let graph = Graph::new().input("x", F32, "1,64").input("noise", F32, "1").node("RandomNormalLike", "x", "n");
    let graph = graph.node("Mul", "n,noise", "m").node("Add", "x,m", "y").output("y", F32, "1,64");
    let error = Artifact::of_graph(&graph, &options(Fp32)).prepare().unwrap_err();
    assert!(error.cause.contains("\"y\" is random") && error.hint.contains("`samples`"), "{error}");

    let mut silenced = options(Fp32);
    silenced.onnx.values.insert("noise".to_owned(), 0.0);
    assert_passed("bound", &Artifact::of_graph(&graph, &silenced).smoke());

    let (folder, mut sampled) = (tempfile::tempdir().unwrap(), options(Fp32));
    for (name, gain) in [("a.npz", 1.0), ("b.safetensors", -2.0)] {
        let x = Array::new([64], (0..64).map(|at| gain * f64::from(at)));
        sampled.onnx.settings.samples.push(sample(folder.path(), name, &[("x", x), ("noise", Array::new([], [0]))]));
    }
    let result = Artifact::of_graph(&graph, &sampled).smoke();
    assert_passed("samples", &result);
    assert_check(&result, "outputs", Pass, "sample 1, sample 2");
    assert_check(&result, "shapes", NotRun, "a usual shape");

    sampled.onnx.settings.samples =
        vec![sample(folder.path(), "c.npz", &[("x", Array::new([3], [1, 2, 3])), ("noise", Array::new([], [0]))])];
    let error = Artifact::of_graph(&graph, &sampled).prepare().unwrap_err().to_string();
    assert!(error.contains("c.npz: gives the shape [1, 3] to x fp32[1, 64]"), "{error}");
}

#[test]
fn the_reference_gives_a_graphs_ports_metadata_and_values() {
    let (folder, graph) =
        (tempfile::tempdir().unwrap(), Graph::new().input("x", F32, "N,2").floats("b", &[2], &[0.5, 2.0]));
    let graph =
        graph.node("Add", "x,b", "y").output("y", F32, "N,2").metadata("character", "a\nb").external_data("b.bin");
    let mut graph = reference(&graph.write(folder.path().join("add.onnx")));
    assert_eq!(
        (&graph.inputs[0].shape[..], graph.metadata("character").as_deref()),
        (&[None, Some(2)][..], Some("a\nb"))
    );
    assert_eq!(graph.run(&[("x", &Array::new([1, 2], [1, 2]))]).unwrap(), [Array::new([1, 2], [1.5, 4.0])]);
    assert!(
        graph
            .run(&[("x", &Array::new([1, 1], [1]))])
            .unwrap_err()
            .cause
            .contains("add.onnx: ONNX Runtime cannot run it")
    );
}
