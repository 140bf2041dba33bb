//! The estimate, on graphs that other exporters write and ours does not.

use std::process::Command;

use modelcut_formats::pte::gpu::{Call, Dtype, Home, Needs, Storage, Tensor, Value};
use modelcut_formats::pte::write::{Method, Program, ProgramFile, VulkanGraph};
use serde_json::json;

use super::assert_says;

fn texture(dims: &[u64]) -> Tensor {
    Tensor { dtype: Dtype::F16, dims: dims.to_vec(), storage: Storage::Texture3d, packed: 0, home: Home::Own }
}

fn constant(dims: &[u64]) -> Tensor {
    Tensor { home: Home::Constant(0), ..texture(dims) }
}

fn graph(calls: &[(&str, Vec<Tensor>)]) -> VulkanGraph {
    let mut built = VulkanGraph::default();
    for (operator, tensors) in calls {
        let arguments = tensors.iter().map(|tensor| built.value(Value::Tensor(tensor.clone()))).collect();
        built.graph.calls.push(Call { operator: (*operator).to_owned(), arguments });
    }
    built
}

fn needs(operator: &str, tensors: &[Tensor]) -> Needs {
    Needs::of(&graph(&[(operator, tensors.to_vec())]).graph)
}

#[test]
fn work_follows_the_arithmetic() {
    let work = |operator, tensors: &[Tensor]| needs(operator, tensors).submission_flop;
    let patches = [texture(&[1, 3, 768, 768]), constant(&[64, 3, 16, 16]), texture(&[1, 64, 48, 48])];
    assert_eq!(work("aten.convolution.default", &patches), 2 * (64 * 48 * 48) * (3 * 16 * 16));
    let transposed = [texture(&[1, 3, 8, 8]), constant(&[3, 5, 2, 2]), texture(&[1, 5, 16, 16])];
    assert_eq!(work("aten.convolution.default", &transposed), 2 * (3 * 8 * 8) * (5 * 2 * 2));
    let biased = [constant(&[7]), texture(&[3, 5]), constant(&[5, 7]), texture(&[3, 7])];
    assert_eq!(work("aten.addmm.default", &biased), 2 * 3 * 5 * 7);
    let [queries, keys] = [100, 300].map(|tokens| texture(&[1, 12, tokens, 64]));
    assert_eq!(work("et_vk.sdpa.default", &[queries.clone(), keys.clone(), keys, queries]), 4 * 12 * 100 * 300 * 64);
}

#[test]
fn a_submission_is_the_heaviest_run_of_128_calls() {
    let product = |side| ("aten.mm.default", vec![texture(&[side, side]); 3]);
    let calls = [vec![product(1); 200], vec![product(10); 130], vec![product(1); 200]].concat();
    assert_eq!(Needs::of(&graph(&calls).graph).submission_flop, 128 * 2000);
}

#[test]
fn each_limit_is_flagged_just_past_it() {
    let flaws = |tensor: Tensor| needs("aten.relu.default", &[tensor.clone(), tensor]).flaws.concat();
    let stored = |storage, dims: &[u64]| Tensor { storage, ..texture(dims) };
    for (within, past, words) in [
        (texture(&[8192]), texture(&[8193]), "3-D texture 2049"),
        (texture(&[2, 1024, 1, 4]), texture(&[3, 683, 1, 4]), "3-D texture 2049"),
        (stored(Storage::Texture2d, &[16_384, 4]), stored(Storage::Texture2d, &[16_385, 4]), "2-D texture 16385"),
        (stored(Storage::Buffer, &[1 << 26]), stored(Storage::Buffer, &[(1 << 26) + 1]), "buffer of 134217730"),
        (constant(&[1 << 16, 1024]), constant(&[1 << 16, 1025]), "buffer of"),
    ] {
        assert_eq!(flaws(within), "");
        assert_says(&flaws(past), &[words]);
    }
    // The scores are in no file, and are far larger than what is.
    let [queries, cache] = [512, 8192].map(|tokens| stored(Storage::Buffer, &[1, tokens, 32, 64]));
    let attention = needs("llama.custom_sdpa.default", &[queries.clone(), cache.clone(), cache, queries]);
    assert_says(&attention.flaws.concat(), &["[1, 32, 512, 8192]"]);
}

#[test]
fn absurd_sizes_saturate() {
    let huge = vec![texture(&[u32::MAX.into(); 4]), constant(&[u32::MAX.into(); 2]), texture(&[u32::MAX.into(); 4])];
    for operator in ["aten.linear.default", "aten.bmm.default", "aten.convolution.default", "et_vk.sdpa.default", "x"] {
        assert_eq!(needs(operator, &huge).memory.total(), u64::MAX);
    }
}

/// Of a program that looks up rows of MiniLM's number of words.
fn inspect_lookup(result: Tensor, format: &str) -> String {
    let ids = Tensor { dtype: Dtype::I32, ..texture(&[1, 8]) };
    let mut built = graph(&[("aten.embedding.default", vec![constant(&[30_522, 4]), ids, result])]);
    let (mut program, mut method) = (Program::default(), Method::new("forward"));
    built.constant(program.literal(&[0; 30_522 * 8]), 30_522 * 8);
    method.call_delegate(built, Vec::new());
    program.add(method);
    let file = tempfile::NamedTempFile::new().unwrap();
    ProgramFile::create(program, file.as_file()).unwrap().finish().unwrap();
    let mut inspect = Command::new(env!("CARGO_BIN_EXE_modelcut"));
    String::from_utf8(inspect.args(["inspect", "--format", format]).arg(file.path()).output().unwrap().stdout).unwrap()
}

#[test]
fn inspect_flags_the_lookup_that_scrambles_a_tall_table() {
    let by_height = Tensor { packed: 1, ..texture(&[1, 8, 4]) };
    let flagged = inspect_lookup(by_height.clone(), "text");
    assert_says(&flagged, &["resident memory", "largest submission", "UNFIT", "over 16384 rows", "22333"]);
    for sound in [texture(&[1, 8, 4]), Tensor { storage: Storage::Buffer, ..by_height }] {
        let report: serde_json::Value = serde_json::from_str(&inspect_lookup(sound, "json")).unwrap();
        assert_eq!(report["gpu"]["objections"], json!([]));
        assert_eq!(report["gpu"]["memory"]["weights"], 30_522 * 8);
    }
}
