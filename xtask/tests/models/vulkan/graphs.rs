//! ONNX graphs on the app's library, against ONNX Runtime: each family of operator, and each form that it gets wrong.

use modelcut_formats::pte::read::Summary;
use modelcut_manifests::Precision::{self, Fp16, Fp32, Int8};
use modelcut_manifests::Target;
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::smoke::Array;
use modelcut_runtime::{Tensor, Value};

use super::assert_says;
use crate::graphs::bounded;
use crate::harness::{Artifact, SHIPPED, assert_passed, reference};
use crate::support::onnx::{F32, Graph};

/// Each line is an operator, its inputs, its output and its attributes. An output that starts with `y` is a result.
/// Among the inputs, `4x3` stands for weights of that shape, `#0:1` for integers, and `~1:2` or `~1` for floats.
fn graph(rank: usize, lines: &str) -> Graph {
    fn numbers<T: std::str::FromStr>(list: &str, separator: char) -> Option<Vec<T>> {
        list.split(separator).map(|number| number.parse().ok()).collect()
    }
    let mut graph = Graph::new().opset(20).input("x", F32, &vec!["?"; rank].join(","));
    for line in lines.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let mut inputs = Vec::new();
        for (place, input) in words[1].split(',').enumerate() {
            let name = format!("{}.{place}", words[2]);
            let listed = |mark: char| input.strip_prefix(mark).and_then(|list| numbers::<f32>(list, ':'));
            graph = match (numbers(input, 'x'), listed('#'), listed('~')) {
                (Some(shape), ..) => graph.weight(&name, &shape),
                (_, Some(ints), _) => {
                    graph.ints(&name, &[ints.len()], &Vec::from_iter(ints.iter().map(|&it| it as i64)))
                }
                (.., Some(floats)) => graph.floats(&name, &[floats.len()][..usize::from(floats.len() > 1)], &floats),
                _ => {
                    inputs.push(input.to_owned());
                    continue;
                }
            };
            inputs.push(name);
        }
        graph = graph.node(words[0], &inputs.join(","), words[2]);
        for (key, value) in words[3..].iter().map(|word| word.split_once('=').unwrap()) {
            graph = match numbers::<i64>(value, ':') {
                Some(list) if list.len() == 1 => graph.with(key, list[0]),
                Some(list) => graph.with(key, list),
                None => graph.with(key, value),
            };
        }
        graph = if words[2].starts_with('y') { graph.output(words[2], F32, "*") } else { graph };
    }
    graph
}

fn options(shape: &str, precision: Precision) -> ExportOptions {
    ExportOptions { backend: Target::Vulkan, precision, ..bounded(&format!("x={shape}")) }
}

/// At the largest size and then at the smallest, which finds what the first left behind. Returns how many delegates
/// it has, and which kernels that compute anything but sizes.
#[track_caller]
fn agreeing(shape: &str, precision: Precision, lines: &str) -> (usize, Vec<String>) {
    let (folder, options) = (tempfile::tempdir().unwrap(), options(shape, precision));
    let ranges = &options.onnx.shapes["x"];
    let path = graph(ranges.len(), lines).write(folder.path().join("model.onnx"));
    let (artifact, mut reference) = (Artifact::from_folder(&path, &options), reference(&path));
    let mut session = artifact.load_on(&*SHIPPED);
    for sizes in [Vec::from_iter(ranges.iter().map(|it| it.max)), Vec::from_iter(ranges.iter().map(|it| it.min))] {
        let x = Array::new(sizes.clone(), (0..sizes.iter().product()).map(|at: usize| 2.0 * (at as f32 * 1.7).sin()));
        let found = session.call("forward", &[Tensor::F32 { shape: sizes.clone(), data: x.floats() }]).unwrap().values;
        let expected = reference.run(&[("x", &x)]).unwrap();
        assert_eq!(found.len(), expected.len());
        for (place, (found, expected)) in found.into_iter().zip(expected).enumerate() {
            let Value::Tensor(Tensor::F32 { shape, data }) = found else { panic!("no floats") };
            let largest = expected.floats().into_iter().fold(1.0, |largest: f32, it| largest.max(it.abs()));
            let tolerance = largest * if precision == Fp32 { 5e-5 } else { 2e-3 };
            let is_near = data.iter().zip(expected.floats()).all(|(a, b)| (a - b).abs() < tolerance);
            assert!(shape == expected.shape && is_near, "result {place} at {sizes:?} of {lines}");
        }
    }
    let summary = Summary::read(&artifact.file).unwrap();
    let computes = |name: &&str| name.starts_with("aten::") && !["aten::sym_size.int", "aten::full.out"].contains(name);
    (summary.delegates().count(), summary.kernels().into_iter().filter(computes).map(str::to_owned).collect())
}

#[track_caller]
fn assert_all_on_the_gpu(shape: &str, precision: Precision, lines: &str) {
    assert_eq!(agreeing(shape, precision, lines), (1, Vec::new()));
}

#[test]
fn convolutions_of_every_form_are_right_after_a_larger_image() {
    let lines = "Conv x,8x8x3x3,8 a pads=0:1:2:1 strides=2:1
        Clip a,~-0.1,~0.2 y_uneven
        Conv x,8x1x3x3 y_strided_depthwise group=8 pads=1:1:1:1 strides=2:1
        Conv x,8x1x7x7 y_wide_depthwise group=8 pads=3:3:3:3
        Conv x,8x1x2x2 y_no_shader group=8 strides=2:2
        Conv x,16x1x3x3 y_multiplied group=8 dilations=2:1
        Conv x,8x4x1x1 y_grouped_pointwise group=2
        Conv x,1x8x1x1 one
        Conv one,1x1x2x2 y_one_channel strides=2:2
        ConvTranspose x,8x3x3x3,6 y_transposed group=2 strides=2:2 dilations=2:1 pads=1:0:0:2 output_padding=1:0
        ConvTranspose x,8x2x3x3 y_odd_stride strides=3:7 pads=1:1:1:1 output_padding=2:0";
    assert_all_on_the_gpu("1x8x7..12x9..13", Fp32, lines);
}

#[test]
fn the_images_of_a_batch_do_not_meet_and_fp16_keeps_a_large_bias() {
    let lines = "Conv x,5x3x3x3,5 y_strided pads=1:1:1:1 strides=2:2
        Conv x,5x3x1x1,5 y_pointwise
        Conv x,2x3x2x2,~1e6:-1e6 large
        Relu large y_large
        ConvTranspose x,3x2x4x4,2 y_transposed strides=2:2 pads=1:1:1:1";
    assert_all_on_the_gpu("1..3x3x7x5..8", Fp16, lines);
}

#[test]
fn pools_and_resizing_are_right() {
    let lines = "MaxPool x y_uneven kernel_shape=2:2 pads=0:0:1:1
        AveragePool x y_mean kernel_shape=3:3 strides=2:2 pads=1:1:1:1
        GlobalAveragePool y_mean gap
        Mul y_mean,gap y_gated
        Resize x,,~1:1:2:3 y_nearest coordinate_transformation_mode=asymmetric nearest_mode=floor
        Slice x,#0:0,#3:4,#2:3 corner
        Resize corner,,,#2:5:7:9 y_bilinear mode=linear";
    assert_all_on_the_gpu("2x5x3..9x5..10", Fp32, lines);
}

#[test]
fn spare_places_of_a_texel_spoil_no_product() {
    let lines = "Abs x a
        Add a,~1 b
        ReduceMin b,#2 least
        Sub b,least c
        Sqrt c roots
        MatMul roots,5x3 y";
    assert_all_on_the_gpu("1x2..6x5", Fp32, lines);
}

#[test]
fn elements_are_mapped_reduced_and_moved_at_any_rank() {
    let lines = "Gelu x y
        Elu y a
        Max a,y b
        Softmax b y_softmax axis=1
        ReduceSum y,#0:3 y_sums
        Transpose y c perm=2:0:3:1
        Reshape c,#0:-1 y_two_unknowns
        Slice y,#1,#-1,#2,#2 d
        Concat d,x,d,y y_joined axis=2
        Unsqueeze y,#1 e
        Add e,1x3x1x1x1 f
        Sigmoid f g
        Concat f,g y_five_axes axis=0
        Transpose y turned perm=0:1:3:2
        MatMul x,turned y_products";
    assert_all_on_the_gpu("2x1..3x4..7x5", Fp32, lines);
}

#[test]
fn what_is_too_long_for_a_texture_stays_on_the_gpu() {
    let rows = "LayerNormalization x,8,8 a
        MatMul a,8x4 y";
    assert_all_on_the_gpu("1x3..2100x8", Fp32, rows);
    let columns = "MatMul x,4x8300 a
        Softmax a y_softmax
        MatMul a,8300x2 y_narrow
        Add a,~100 b
        ReduceSum b,#2 y_beyond_fp16
        ReduceMax a,#2 y_largest
        LayerNormalization a,8300,8300 y_normed";
    assert_all_on_the_gpu("1x1..3x4", Fp32, columns);
}

#[test]
fn a_norm_of_two_or_three_texels_is_right() {
    assert_all_on_the_gpu("2x4..5x10", Fp32, "LayerNormalization x,10,10 y");
    assert_all_on_the_gpu("3x4..5x6", Fp32, "LayerNormalization x,6,6 y");
}

#[test]
fn attention_adds_a_mask() {
    let lines = "Reshape x,#1:-1:2:4 split
        Transpose split heads perm=0:2:1:3
        Transpose split keys perm=0:2:3:1
        ReduceSum x,#2 sums
        Reshape sums,#1:1:1:-1 mask
        MatMul heads,keys scores
        Add scores,mask masked
        Softmax masked weights
        MatMul weights,heads y";
    assert_all_on_the_gpu("1x2..7x8", Fp32, lines);
    let hidden = lines.replace("Add scores,mask", "Min mask,~-3.4028235e38 all\nAdd scores,all");
    assert_all_on_the_gpu("1x2..7x8", Fp32, &format!("{hidden}\nAdd mask,all sum\nSoftmax sum y_row"));
}

#[test]
fn what_the_backend_lacks_runs_on_the_cpu_between_delegates() {
    let lines = "Conv x,4x3x3x3 a
        Floor a b
        Conv b,2x4x1x1 c
        Sin c d
        Add d,~1 y";
    let (delegates, kernels) = agreeing("1x3x4..6x4", Fp32, lines);
    assert_eq!((delegates, kernels.join(" ")), (2, "aten::add.out aten::floor.out aten::sin.out".to_owned()));
}

#[test]
fn filters_that_are_filled_out_bear_out_their_label() {
    let graph = graph(4, "Conv x,8x2x1x1,8 y group=4");
    assert_passed("grouped", &Artifact::of_graph(&graph, &options("1x8x2..5x3", Fp16)).smoke_on(&*SHIPPED));
}

#[test]
fn what_no_phone_can_run_is_refused_by_node() {
    let refusal = |shape: &str, precision: Precision| {
        let folder = tempfile::tempdir().unwrap();
        let path = graph(4, "Conv x,4x4x3x3 a\nConv a,4x4x3x3 y").write(folder.path().join("model.onnx"));
        let error = modelcut_exporter::Export::prepare(path, &options(shape, precision)).err().unwrap();
        format!("{} {}", error.cause, error.hint)
    };
    assert_says(&refusal("1x4x8x8..3000", Fp32), &["more than 2048 texels", "Conv", "--dim", "xnnpack"]);
    assert_says(&refusal("1x4x8x8", Int8), &["cannot be int8", "choose fp16"]);
}
