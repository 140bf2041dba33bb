//! What `inspect` says of where a method leaves its delegate.

use std::process::Command;

use modelcut_manifests::Precision;
use serde_json::{Value, json};

use super::bounded;
use crate::harness::Artifact;
use crate::support::Tiny;
use crate::support::onnx::{F32, Graph};

fn inspect(artifact: &Artifact, format: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_modelcut"));
    String::from_utf8(command.arg("inspect").arg(&artifact.file).args(["--format", format]).output().unwrap().stdout)
        .unwrap()
}

fn partitions(artifact: &Artifact) -> Value {
    serde_json::from_str::<Value>(&inspect(artifact, "json")).unwrap()["methods"][0]["partitions"].take()
}

#[test]
fn each_partition_names_the_kernel_and_the_node_that_end_it() {
    let graph = Graph::new().input("x", F32, "2,8").weight("w", &[8, 8]).node("MatMul", "x,w", "a");
    let graph = graph.node("Sigmoid", "a", "b").node("Cosh", "x", "aside").node("Atan", "b", "c").node("Tan", "c", "d");
    let artifact = Artifact::of_graph(&graph.node("Add", "d,aside", "y").output("y", F32, "2,8"), &bounded(""));
    let reason = "Atan: XNNPACK lacks it, at least in this form";
    let reads = json!({ "dtype": "fp32", "dims": [2, 8], "dynamic": false });
    let end = json!({ "at": "kernel", "kernel": "aten::atan.out", "reads": reads, "origin": { "node": "Atan_3", "reason": reason } });
    let expected = json!([
        { "backend": "XnnpackBackend", "nodes": 2, "end": end, "kernels_after": { "aten::atan.out": 1, "aten::tan.out": 1 } },
        { "backend": "XnnpackBackend", "nodes": 1, "end": { "at": "return" }, "kernels_after": {} },
    ]);
    assert_eq!(partitions(&artifact), expected);
    let text = inspect(&artifact, "text");
    for line in [
        "first 1 kernel call",
        "1  XnnpackBackend, 2 nodes, until aten::atan.out reads its fp32[2, 8]",
        &format!("for `Atan_3`: {reason}"),
        "then on the CPU: 1 atan, 1 tan",
        "2  XnnpackBackend, 1 node, until the method returns",
    ] {
        assert!(text.contains(line), "no {line:?} in {text}");
    }
}

#[test]
fn a_file_that_names_no_node_still_shows_the_kernel() {
    let partitions = partitions(&Artifact::of(&Tiny::new("llama"), Precision::Fp32));
    assert_eq!([&partitions[0]["end"]["at"], &partitions[0]["end"]["origin"]], [&json!("kernel"), &Value::Null]);
}

#[test]
fn a_graph_that_is_not_exported_yet_is_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let graph = Graph::new().input("x", F32, "2").node("Relu", "x", "y").output("y", F32, "2");
    let mut command = Command::new(env!("CARGO_BIN_EXE_modelcut"));
    let output = command.arg("inspect").arg(graph.write(folder.path().join("net.onnx"))).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("net.onnx: is an ONNX graph"));
}
