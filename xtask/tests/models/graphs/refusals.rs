//! Bad graphs, through the command line. Each is refused soon, in little memory, and by what is wrong with it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::support::onnx::{BOOL, F32, Graph, I64, Tensor};

/// Runs a program with at most 2 GB of data, and for at most so many seconds of a processor.
pub fn confined(program: impl AsRef<Path>, seconds: u32) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -d 2000000 && ulimit -t {seconds} && exec \"$@\""), "sh"]);
    command.arg(program.as_ref());
    command
}

#[track_caller]
fn assert_file_refused(file: &Path, flags: &str, words: &[&str]) {
    let out = file.with_extension("pte");
    let mut command = confined(env!("CARGO_BIN_EXE_modelcut"), 20);
    command.arg("export").arg(file).args(["--backend", "xnnpack", "--precision", "fp32", "-o"]).arg(&out);
    let output = command.args(flags.split_whitespace()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{words:?}: {said}");
    for word in words.iter().chain(&["model.onnx", "hint: "]) {
        assert!(said.contains(word), "no {word:?} in: {said}");
    }
    assert!(!out.exists() && !said.contains('\x1b'), "{said}");
}

#[track_caller]
fn assert_refused(bytes: &[u8], flags: &str, words: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.onnx"), bytes).unwrap();
    assert_file_refused(&folder.path().join("model.onnx"), flags, words);
}

fn from(shape: &str) -> Graph {
    Graph::new().input("x", F32, shape).output("y", F32, "*")
}

fn layer() -> Graph {
    from("1,8").weight("w", &[8, 8]).node("MatMul", "x,w", "y")
}

/// A field of a message, in protobuf's encoding.
fn field(tag: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(tag, &bytes.to_vec(), &mut encoded);
    encoded
}

#[test]
fn a_file_that_is_cut_or_is_no_graph_is_refused() {
    let bytes = layer().bytes();
    for length in [0, 1, 40, bytes.len() / 2, bytes.len() - 1] {
        assert_refused(&bytes[..length], "", &["no whole ONNX model"]);
    }
    assert_refused(b"<!DOCTYPE html><title>Not found</title>", "", &["no whole ONNX model"]);
    assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "", &["git lfs pull"]);
}

#[test]
fn a_graph_that_cannot_run_is_refused_by_its_node() {
    let cycle = from("4").node("Add", "x,b", "a").node("Relu", "a", "b").node("Relu", "b", "y");
    let twice = from("4").node("Relu", "x", "y").node("Abs", "x", "y");
    let misfit = from("1,7").weight("w", &[8, 8]).node("MatMul", "x,w", "y");
    let training = from("1,2").weight("w", &[2]).node("BatchNormalization", "x,w,w,w,w", "y,mean,variance");
    for (graph, words) in [
        (cycle, &["cycle", "`Add_0`"][..]),
        (twice, &["`y` is computed twice", "`Abs_1`"]),
        (from("4").node("Add", "x,lost", "y"), &["`lost`", "`Add_0`"]),
        (misfit, &["`MatMul_0`", "f32[1, 7]"]),
        (training, &["`BatchNormalization_0`", "`mean`"]),
        (from("4").opset(6).node("Add", "x,x", "y"), &["`Add_0`", "opset 6", "version_converter"]),
    ] {
        assert_refused(&graph.bytes(), "", words);
    }
}

#[test]
fn every_unsupported_node_is_listed_at_once() {
    let branch = Graph::new().node("Unique", "b", "inner").output("inner", F32, "*");
    let graph = from("2,2").input("if", BOOL, "").node("Det", "x", "a").node("my.Fancy\x1b[2J", "a", "b");
    let graph = graph.node("If", "if", "c").with("then_branch", branch.clone()).with("else_branch", branch);
    let words = ["Det at `Det_0`, `Det_3`", "my.Fancy", "Unique at `Unique_0`", "onnx-operators.md"];
    assert_refused(&graph.node("Det", "c", "y").bytes(), "", &words);
}

#[test]
fn a_data_file_must_be_whole_and_inside_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (file, outside) = (folder.path().join("in/model.onnx"), folder.path().join("w.bin"));
    for location in ["../w.bin", outside.to_str().unwrap()] {
        assert_file_refused(&layer().external_data(location).write(&file), "", &["`w`", "outside the model's folder"]);
    }
    let data = layer().external_data("w.bin").write(&file).with_file_name("w.bin");
    fs::write(&data, [0; 255]).unwrap();
    assert_file_refused(&file, "", &["`w`", "`w.bin`", "ends too soon"]);
    fs::remove_file(&data).unwrap();
    assert_file_refused(&file, "", &["w.bin"]);
    symlink(&outside, &data).unwrap();
    assert_file_refused(&file, "", &["`w`", "outside the model's folder"]);
}

#[test]
fn a_size_without_a_bound_is_refused_with_its_flag() {
    assert_refused(&from("1,tokens").node("Relu", "x", "y").bytes(), "", &["--dim tokens=MIN..MAX"]);
    assert_refused(&from("1,?").node("Relu", "x", "y").bytes(), "", &["--shape x=1xMIN..MAX"]);
    let computed = from("").input("count", I64, "1").node("Expand", "x,count", "y");
    assert_refused(&computed.bytes(), "", &["`Expand_0`", "--dim count=1..1000"]);
}

#[test]
fn a_huge_tensor_is_refused_before_it_is_made() {
    let declared = from("1").initializer("w", Tensor::raw(F32, &[1 << 20, 1 << 20], [0; 4])).node("Add", "x,w", "y");
    assert_refused(&declared.bytes(), "", &["`w`", "holds 4 bytes"]);
    assert_refused(&from("100000,100000").node("Relu", "x", "y").bytes(), "", &["larger than a tensor can be"]);
    assert_refused(&from("a,b").node("Relu", "x", "y").bytes(), "--dim a=1..99999 --dim b=1..99999", &["--dim"]);
    let filled = from("1").ints("s", &[2], &[1 << 20, 1 << 20]).node("ConstantOfShape", "s", "y");
    assert_refused(&filled.bytes(), "", &["`ConstantOfShape_0`", "larger than a tensor can be"]);
}

#[test]
fn a_small_file_cannot_take_much_memory_or_time() {
    let empty_nodes = field(7, &field(1, &[]).repeat(2_000_000));
    assert_refused(&[layer().bytes(), empty_nodes].concat(), "", &["more nodes, attributes or names"]);

    let nest = |graph: Vec<u8>, _| field(1, &field(5, &field(6, &graph)));
    assert_refused(&[layer().bytes(), field(7, &(0..500).fold(Vec::new(), nest))].concat(), "", &["nested more than"]);

    let doubled = |graph: Graph, at| graph.node("Concat", &format!("c{at},c{at}"), &format!("c{}", at + 1));
    let constants = (0..29).fold(from("1").floats("c0", &[1], &[1.0]), doubled).node("Add", "x,c29", "y");
    assert_refused(&constants.bytes(), "", &["far more constants than it holds"]);

    let round =
        |body: Graph| body.input("i", I64, "").input("on", BOOL, "").output("on", BOOL, "").output("y", F32, "");
    let repeated =
        |body: Graph, _| round(Graph::new()).input("x", F32, "").node("Loop", "count,,x", "y").with("body", body);
    let body = (0..3).fold(round(Graph::new()).input("y", F32, ""), repeated);
    let loops = from("").ints("count", &[], &[4000]).node("Loop", "count,,x", "y").with("body", body);
    assert_refused(&loops.bytes(), "", &["`Loop_0`", "too many nodes"]);

    // Each axis is a sum of five sizes, so the elements would be a sum of 5¹² products.
    let names = ["a", "b", "c", "d", "e"];
    let graph = names.iter().fold(from("1"), |graph, name| graph.input(name, F32, name));
    let graph = graph.node("Concat", &names.join(","), "all").node("Shape", "all", "sum").ints("open", &[1], &[-1]);
    let graph = graph.node("Concat", &format!("{}open", "sum,".repeat(12)), "shape").node("Reshape", "x,shape", "y");
    let flags = String::from_iter(names.map(|name| format!("--dim {name}=1..2 ")));
    assert_refused(&graph.bytes(), &flags, &["`Reshape_3`", "too involved"]);
}
