//! What ONNX's node tests leave out: operators at sizes that vary, ties, and ONNX Runtime's own operators.

use super::{operations, passing};
use crate::support::onnx::{BOOL, F32, Graph, I8, I32, I64, Tensor, U8};

fn from(shape: &str) -> Graph {
    Graph::new().input("x", F32, shape)
}

/// Each of these outputs is of floats.
#[track_caller]
fn check(graph: Graph, outputs: &str, bounds: &str) {
    passing(&outputs.split(',').fold(graph, |graph, name| graph.output(name, F32, "*")), bounds);
}

#[test]
fn sizes_that_pass_through_floats_stay_sizes() {
    let sizes = from("1,2,h,w").node("Shape", "x", "shape").node("Cast", "shape", "sides").with("to", 1);
    let scaled = sizes.floats("by", &[4], &[1.0, 1.0, 0.5, 1.5]).node("Mul", "sides,by", "exact");
    let graph = ["Floor", "Ceil"].iter().fold(scaled, |graph, round| {
        let graph = graph.node(round, "exact", &format!("{round}.0"));
        let graph = graph.node("Cast", &format!("{round}.0"), &format!("{round}.1")).with("to", 7);
        graph.node("Resize", &format!("x,,,{round}.1"), round).with("mode", "linear")
    });
    let graph = graph.node("Div", "exact,sides", "scales").node("Resize", "x,,scales", "scaled");
    let graph = graph.floats("third", &[4], &[1.0, 1.0, 1.0 / 3.0, 1.0]).node("Resize", "x,,third", "cubic");
    let graph = graph.with("mode", "cubic").opset(18).ints("small", &[4], &[1, 2, 3, 5]);
    let graph = graph.node("Resize", "x,,,small", "smooth").with("mode", "linear").with("antialias", 1);
    check(graph, "Floor,Ceil,scaled,cubic,smooth", "h=3..17 w=5..12");
}

#[test]
fn sizes_that_are_compared_or_taken_modulo_another_stay_sizes() {
    let graph = from("n").node("Shape", "x", "n").ints("two", &[1], &[2]).ints("six", &[1], &[6]);
    let graph = graph.node("Sub", "n,two", "back").node("Mod", "back,n", "start").node("Slice", "x,start,n", "rolled");
    let graph = graph.node("Less", "n,six", "is_short").node("Where", "is_short,n,two", "count");
    let graph = graph.node("Sub", "n,six", "over").node("Div", "over,two", "half").node("Add", "half,count", "times");
    check(graph.node("Tile", "x,times", "tiled"), "rolled,tiled", "n=3..11");
}

#[test]
fn a_factor_that_floats_round_the_wrong_way_is_not_folded() {
    // In floats, 100 * 0.53 is less than 53.
    let graph = from("1,1,n").floats("by", &[3], &[1.0, 1.0, 0.53]).node("Resize", "x,,by", "y").output("y", F32, "*");
    assert!(operations(&graph, "n=2..200").unwrap_err().contains("`by` decides a size"));
    passing(&graph, "n=2..100 by=1..53");
}

#[test]
fn integers_keep_their_sign_their_width_and_their_order() {
    let graph = from("3,n")
        .floats("many", &[], &[3.0])
        .node("Mul", "x,many", "wide")
        .node("Cast", "wide", "ints")
        .with("to", 7);
    let graph = graph.ints("by", &[3, 1], &[3, -3, 2]).node("Mod", "ints,by", "rest").output("rest", I64, "*");
    let graph = graph.ints("k", &[1], &[20]).node("TopK", "ints,k", "best,places").output("places", I64, "*");
    let graph = graph.node("Abs", "ints", "small").node("Cast", "small", "bytes").with("to", 2);
    let graph = graph.initializer("two", Tensor::raw(U8, &[], [2])).node("Sub", "bytes,two", "wrapped");
    let graph = graph.ints("pads", &[4], &[0, 3, 0, 2]).node("Pad", "x,pads", "around").with("mode", "wrap").opset(19);
    check(graph.node("Cast", "wrapped", "y").with("to", 1), "y,around", "n=20..90");
}

#[test]
fn volumes_are_convolved_and_pools_say_where() {
    let graph =
        from("n,4,d,5,w").weight("f", &[6, 2, 3, 2, 3]).weight("b", &[6]).node("Conv", "x,f,b", "y").with("group", 2);
    let graph = graph.with("strides", [2, 1, 1]).with("pads", [1, 0, 1, 2, 1, 0]).with("dilations", [2, 1, 1]);
    let graph = graph.weight("g", &[4, 3, 3, 2, 2]).node("ConvTranspose", "x,g", "z").with("group", 2);
    let graph = graph.with("strides", [2, 2, 1]).with("pads", [1, 0, 1, 0, 1, 0]).with("output_padding", [1, 0, 0]);
    let graph = graph.node("MaxPool", "x", "most,at").with("kernel_shape", [2, 2, 2]).with("strides", [2, 2, 2]);
    check(graph.output("at", I64, "*"), "y,z,most", "n=1..2 d=3..6 w=3..5");
}

#[test]
fn signals_products_and_samples_follow_their_sizes() {
    let graph = from("1,n,1").ints("hop", &[], &[5]).ints("size", &[], &[16]).node("HannWindow", "size", "window");
    let graph = graph.node("STFT", "x,hop,window", "spectrum").weight("w", &[2, 9, 3]);
    let graph = graph.node("Einsum", "spectrum,w,spectrum", "y").with("equation", "...tfc,cfo,...ufc->...out");
    let graph = graph.weight("image", &[1, 3, 4, 5]).node("GridSample", "image,spectrum", "z");
    check(graph.with("padding_mode", "reflection"), "spectrum,y,z", "n=16..50");
}

#[test]
fn the_first_bin_of_a_real_signal_lies_on_the_side_of_the_angle_pi() {
    let graph = from("1,6,1").node("DFT", "x", "y").with("onesided", 1).output("y", F32, "*");
    let signal = modelcut_runtime::Tensor::F32 { shape: vec![1, 6, 1], data: vec![-1.0; 6] };
    let output = passing(&graph, "").load().call("forward", &[signal]).unwrap();
    let bins = output.into_floats(3).unwrap().1.values;
    assert!(bins[0] == -6.0 && bins[1] > 0.0 && bins[1] < 1e-20, "{bins:?}");
}

#[test]
fn loops_and_sequences_are_written_out() {
    let body = Graph::new().input("i", I64, "").input("on", BOOL, "").input("sum", F32, "*");
    let body =
        body.node("SequenceAt", "rows,i", "row").node("Add", "sum,row", "next").node("ReduceMax", "next", "most");
    let body = body.with("keepdims", 0).floats("limit", &[], &[1.2]).node("Less", "most,limit", "again");
    let body = body.output("again", BOOL, "").output("next", F32, "*");
    let graph = from("4,n").node("SplitToSequence", "x", "rows").node("SequenceLength", "rows", "count");
    let graph = graph.initializer("yes", Tensor::raw(BOOL, &[], [1])).ints("last", &[], &[-1]);
    let graph = graph.node("SequenceAt", "rows,last", "first").node("Loop", "count,yes,first", "y").with("body", body);
    let graph = graph.node("SequenceErase", "rows", "fewer").node("SequenceInsert", "fewer,y,last", "others");
    check(graph.node("ConcatFromSequence", "others", "z").with("axis", 1).with("new_axis", 1), "y,z", "n=1..9");
}

#[test]
fn overlapping_boxes_are_suppressed() {
    let graph = from("2,n,4").input("scores", F32, "2,3,n").ints("most", &[1], &[7]).floats("share", &[1], &[0.2]);
    let graph = graph.floats("least", &[1], &[0.1]).node("NonMaxSuppression", "x,scores,most,share,least", "kept");
    passing(&graph.output("kept", I64, "*"), "n=1..40");
}

#[test]
fn a_quantized_table_and_layer_are_an_embedding_and_a_layer() {
    let bytes = |count: usize| (0..count).map(|at| (at * 37 % 101) as u8);
    let graph = Graph::new().input("ids", I64, "1,n").initializer("table", Tensor::raw(U8, &[40, 8], bytes(320)));
    let graph = graph.floats("scale", &[], &[0.03]).initializer("zero", Tensor::raw(U8, &[], [50]));
    let graph = graph.node("Gather", "table,ids", "rows").node("DequantizeLinear", "rows,scale,zero", "even");
    // Values on a grid would fall halfway between two steps, where the last bit decides.
    let graph = graph.weight("offsets", &[8]).node("Add", "even,offsets", "x");
    let graph = graph.node("DynamicQuantizeLinear", "x", "q,s,z").initializer("w", Tensor::raw(I8, &[8, 4], bytes(32)));
    let graph = graph.node("MatMulInteger", "q,w,z", "sums").output("sums", I32, "*");
    let found = operations(&graph, "n=1..9").unwrap();
    assert!(["Embedding", "Linear"].iter().all(|name| found.iter().any(|it| it == name)), "{found:?}");
    let graph = graph.node("com.microsoft.DynamicQuantizeMatMul", "x,w,scale", "dynamic");
    check(graph.node("com.microsoft.MatMulIntegerToFloat", "q,w,s,scale,z", "whole"), "dynamic,whole", "n=1..9");
}

#[test]
fn what_onnx_runtimes_optimizer_fuses_is_read() {
    let own = |graph: Graph, name: &str, inputs: &str, outputs: &str| {
        graph.node(&format!("com.microsoft.{name}"), inputs, outputs)
    };
    let mut graph = from("1,n,8").weight("g", &[8]).weight("b", &[8]).weight("w", &[8, 24]).weight("wb", &[24]);
    graph = graph.input("mask", I32, "1,n").weight("table", &[300, 8]).weight("filter", &[8, 8, 1]);
    graph = own(graph, "Attention", "x,w,wb,mask", "a").with("num_heads", 2);
    graph = own(graph, "MultiHeadAttention", "x,a,a,wb", "m").with("num_heads", 4).with("unidirectional", 1);
    graph = own(graph, "SkipLayerNormalization", "m,x,g,b,b", "n,,,sum");
    graph = own(graph, "SkipSimplifiedLayerNormalization", "n,sum,g,b", "r");
    graph = own(own(own(graph, "BiasGelu", "r,b", "g1"), "FastGelu", "g1,b", "g2"), "QuickGelu", "g2", "g3");
    graph = own(graph, "Gelu", "g3", "g4").node("SimplifiedLayerNormalization", "g4,g", "s");
    graph = own(graph, "FusedMatMul", "s,x", "p").with("transA", 1).with("alpha", 0.5f32);
    graph = own(graph, "FusedConv", "p,filter,b,p", "c")
        .with("activation", "Clip")
        .with("activation_params", [-0.5f32, 0.7]);
    graph = own(graph, "EmbedLayerNormalization", "mask,mask,table,table,table,g,b", "e,lengths");
    graph = own(graph, "FusedGemm", "table,w,wb", "f").with("activation", "LeakyRelu").with("activation_alpha", 0.3f32);
    check(graph, "a,m,s,p,c,e,f", "n=1..9");
}

#[test]
fn integers_are_not_interpolated() {
    let bytes = Graph::new().input("x", U8, "1,1,3,3").floats("by", &[4], &[1.0, 1.0, 2.0, 2.0]);
    let resized = bytes.node("Resize", "x,,by", "y").output("y", U8, "*");
    passing(&resized, "");
    assert!(operations(&resized.with("mode", "linear"), "").unwrap_err().contains("cast the image to floats"));
}
