//! Dimensions that vary: their bounds, what must hold between them, and loops and counts over them.

use modelcut_manifests::export::Interface;

use super::{operations, passing};
use crate::harness::{SHIPPED, assert_passed};
use crate::support::onnx::{F32, Graph, I32, I64, Tensor};

/// The sizes that its record gives each input.
fn recorded(graph: &Graph, bounds: &str) -> String {
    let Interface::Tensors { inputs, .. } = passing(graph, bounds).export.interface else { panic!("it has a task") };
    Vec::from_iter(inputs.iter().flat_map(|input| &input.shape).map(|dim| dim.range().to_string())).join(" ")
}

/// Pools its rows three times, repeats them again, and adds the two.
fn pyramid() -> Graph {
    let halved =
        |graph: Graph, (from, to)| graph.node("MaxPool", from, to).with("kernel_shape", [2, 1]).with("strides", [2, 1]);
    let graph = [("x", "a"), ("a", "b"), ("b", "c")].into_iter().fold(Graph::new().input("x", F32, "1,2,h,w"), halved);
    let graph = graph.floats("scales", &[4], &[1.0, 1.0, 8.0, 1.0]).node("Resize", "c,,scales", "d");
    graph.node("Add", "x,d", "y").output("y", F32, "*")
}

#[test]
fn only_the_size_that_must_be_a_multiple_gets_a_step() {
    assert_eq!(recorded(&pyramid(), "h=9..45 w=1..20"), "1 2 16..40:8 1..20");
    let refusal = operations(&pyramid(), "h=9..15 w=4").unwrap_err();
    assert!(refusal.contains("node `Add_4` (Add)") && refusal.contains("--dim"), "{refusal}");
}

#[test]
fn a_size_that_is_too_small_for_a_window_is_raised_and_gets_no_step() {
    let graph = Graph::new().input("x", F32, "1,2,h,w").weight("filter", &[2, 2, 5, 3]).node("Conv", "x,filter", "y");
    assert_eq!(recorded(&graph.output("y", F32, "*"), "h=1..32 w=1..32"), "1 2 5..32 3..32");
}

#[test]
fn the_flags_in_a_hint_can_be_pasted_into_a_shell() {
    let graph = Graph::new().input("my input", F32, "batch size,4").node("Relu", "my input", "y").output("y", F32, "*");
    let refusal = operations(&graph, "").unwrap_err();
    assert!(refusal.contains("`--dim 'batch size'=SIZE`") && refusal.contains("`--shape 'my input'=1x4`"), "{refusal}");
}

#[test]
fn sizes_without_a_name_are_made_equal_where_they_must_be() {
    let sum = Graph::new().input("a", F32, "1,?").input("b", F32, "1,?").node("Add", "a,b", "y").output("y", F32, "*");
    assert_eq!(recorded(&sum, "a=1x2..9 b=1x2..9"), "1 2..9 1 2..9");
    assert!(operations(&sum, "a=1x2..9 b=1x2..7").unwrap_err().contains("node `Add_0`"));
}

#[test]
fn a_bound_that_is_missing_or_fits_nothing_is_refused_with_the_flag_to_give() {
    for (bounds, words) in [
        ("h=8", "`--dim w=SIZE` or `--dim w=MIN..MAX`"),
        ("h=8 w=4 width=3", "no input has a dimension `width`"),
        ("z=1x2x8x8", "the graph has no input `z`"),
        ("x=1x3x8x8", "is declared as 1x2x?x?"),
        ("x=2x8x8", "--shape x=1x2xMIN..MAXxMIN..MAX"),
    ] {
        let refusal = operations(&pyramid(), bounds).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn arithmetic_on_shapes_leaves_no_operation() {
    let graph = Graph::new().input("x", F32, "1,n,6").node("Shape", "x", "shape").ints("one", &[1], &[1]);
    let graph = graph.node("Gather", "shape,one", "n").ints("two", &[1], &[2]).node("Mul", "n,two", "twice");
    let graph = graph.ints("rest", &[1], &[-1]).node("Concat", "twice,rest", "new").with("axis", 0);
    let graph = graph.node("Reshape", "x,new", "y").output("y", F32, "*");
    assert_eq!(operations(&graph, "n=1..7").unwrap(), ["Reshape"]);
    passing(&graph, "n=1..7");
}

#[test]
fn recurrent_cells_take_any_length_on_the_sdk_and_on_the_shipped_library() {
    for (cell, gates) in [("LSTM", 4), ("GRU", 3), ("RNN", 1)] {
        let graph =
            Graph::new().input("x", F32, "t,b,3").weight("w", &[2, gates * 5, 3]).weight("r", &[2, gates * 5, 5]);
        let graph = graph.weight("bias", &[2, gates * 10]).node(cell, "x,w,r,bias", "y,last").with("hidden_size", 5);
        let graph = graph.with("direction", "bidirectional").output("y", F32, "*").output("last", F32, "*");
        assert_passed(cell, &passing(&graph, "t=1..9 b=1..2").smoke_on(&*SHIPPED));
    }
}

#[test]
fn the_sequences_of_a_batch_may_end_early() {
    let lengths = Tensor::raw(I32, &[3], [5, 1, 3].into_iter().flat_map(i32::to_le_bytes));
    let graph = Graph::new().input("x", F32, "5,3,2").weight("w", &[2, 16, 2]).weight("r", &[2, 16, 4]);
    let graph = graph.initializer("lengths", lengths).node("LSTM", "x,w,r,,lengths", "y,last,memory");
    let graph = graph.with("hidden_size", 4).with("direction", "bidirectional");
    passing(&graph.output("y", F32, "*").output("last", F32, "*").output("memory", F32, "*"), "");
}

#[test]
fn an_output_may_be_as_long_as_its_values_say() {
    let graph = Graph::new().input("x", F32, "1,n").floats("half", &[], &[0.3]).node("Greater", "x,half", "high");
    let graph =
        graph.node("NonZero", "high", "places").node("Transpose", "places", "pairs").node("GatherND", "x,pairs", "y");
    passing(&graph.output("y", F32, "*").output("x", F32, "*"), "n=1..40");

    let counted =
        Graph::new().input("x", F32, "1,n").input("length", I64, "1").ints("zero", &[], &[0]).ints("one", &[], &[1]);
    let counted = counted.node("Squeeze", "length", "end").node("Range", "zero,end,one", "steps");
    let counted = counted.node("Gather", "x,steps", "y").with("axis", 1).output("y", F32, "*");
    assert!(operations(&counted, "n=1..9").unwrap_err().contains("--dim end=1..1000"));
    passing(&counted, "n=1..9 end=1..9");
}
