//! What a file spells out becomes the coarse operation that it is, and what only looks like one does not.

use super::{operations, passing};
use crate::support::onnx::{F32, Graph, I64};

#[track_caller]
fn assert_becomes(graph: &Graph, bounds: &str, expected: &str) {
    assert_eq!(operations(graph, bounds).unwrap().join(" "), expected);
    passing(graph, bounds);
}

/// Steps such as `Mul x,0.5 y`, in which a number stands for a constant.
fn with_steps(mut graph: Graph, steps: &str) -> Graph {
    for (place, step) in steps.split(';').enumerate() {
        let [operator, inputs, output] = step.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{step}") };
        let mut names = Vec::new();
        for input in inputs.split(',') {
            names.push(input.parse::<f32>().map_or(input.to_owned(), |_| format!("{input}#{place}")));
            if let Ok(number) = input.parse() {
                graph = graph.floats(names.last().unwrap(), &[], &[number]);
            }
        }
        graph = graph.node(operator, &names.join(","), output);
        if operator == "ReduceMean" {
            graph = graph.with("axes", [-1]);
        }
    }
    graph
}

fn of_rows(steps: &str) -> Graph {
    let rows = Graph::new().input("x", F32, "1,n,8").weight("gain", &[8]).weight("bias", &[8]);
    with_steps(rows, steps).output("y", F32, "1,n,8")
}

#[test]
fn an_activation_is_known_in_any_spelling() {
    for (steps, expected) in [
        ("Div x,1.4142135 a; Erf a b; Add b,1 c; Mul x,c d; Mul d,0.5 y", "Gelu"),
        ("Mul 0.5,x h; Mul x,0.70710677 a; Erf a b; Add 1,b c; Mul c,h y", "Gelu"),
        ("Div x,1.4142135 a; Erf a b; Add b,1 c; Mul x,c y", "Gelu Mul"),
        (
            "Pow x,3 a; Mul a,0.044715 b; Add x,b c; Mul c,0.7978846 d; Tanh d e; Add e,1 f; Mul x,0.5 h; Mul h,f y",
            "GeluTanh",
        ),
        ("Sigmoid x a; Mul a,x y", "Silu"),
        ("Mul x,1.702 a; Sigmoid a b; Mul x,b y", "QuickGelu"),
        ("Add x,3 a; Clip a,0,6 b; Mul x,b c; Div c,6 y", "Hardswish"),
        // None of these is one.
        ("HardSigmoid x a; Mul x,a y", "Mul Add Clamp Mul"),
        ("Mul x,1.01 a; Sigmoid a b; Mul x,b y", "Mul Sigmoid Mul"),
        ("Sigmoid x a; Min x,5000 b; Mul a,b y", "Sigmoid Min Mul"),
    ] {
        assert_becomes(&of_rows(steps), "n=1..5", expected);
    }
}

#[test]
fn a_norm_takes_in_its_gain_and_bias() {
    let centred = "ReduceMean x m; Sub x,m d; Pow d,2 s; ReduceMean s v; Add v,1e-5 e; Sqrt e r";
    for (steps, expected) in [
        (&format!("{centred}; Div d,r n; Mul n,gain g; Add g,bias y")[..], "LayerNorm"),
        ("LayerNormalization x,gain,bias y", "LayerNorm"),
        ("Mul x,x s; ReduceMean s v; Add v,1e-6 e; Sqrt e r; Reciprocal r i; Mul x,i n; Mul gain,n y", "RmsNorm"),
        (&format!("{centred}; Div x,r y"), "Mean Sub Mul Mean Add Sqrt Div"),
    ] {
        assert_becomes(&of_rows(steps), "n=1..5", expected);
    }
}

#[test]
fn batch_norms_fold_into_a_convolution_unless_something_else_reads_it() {
    let normalized = |operator: &str, shape: &str, filter: &[usize]| {
        let graph = Graph::new().input("x", F32, shape).weight("w", filter).node(operator, "x,w", "c").with("group", 2);
        let graph = ["scale", "bias", "mean"].iter().fold(graph, |graph, name| graph.weight(name, &[4]));
        let graph = graph.floats("variance", &[4], &[0.5, 1.0, 2.0, 3.0]);
        graph.node("BatchNormalization", "c,scale,bias,mean,variance", "y").output("y", F32, "*")
    };
    assert_becomes(&normalized("Conv", "1,4,n,6", &[4, 2, 3, 2]), "n=3..9", "Transpose Conv Transpose");
    assert_becomes(
        &normalized("ConvTranspose", "1,4,n,6", &[4, 2, 3, 2]),
        "n=3..9",
        "Transpose TransposedConv Transpose",
    );
    assert_becomes(&normalized("Conv", "1,4,n", &[4, 2, 3]), "n=3..9", "Transpose Reshape Conv Transpose Reshape");
    let shared = normalized("Conv", "1,4,n,6", &[4, 2, 3, 2]).output("c", F32, "*");
    assert_becomes(&shared, "n=3..9", "Transpose Conv Mul Add Transpose Transpose");
}

/// One layer of BERT as PyTorch writes it, with the sizes of each reshape computed from shapes.
fn encoder(batch: &str, masking: &str) -> Graph {
    let tokens = format!("{batch},n");
    let graph =
        Graph::new().input("ids", I64, &tokens).input("attention_mask", I64, &tokens).weight("table", &[100, 8]);
    let mut graph = graph.node("Gather", "table,ids", "x").node("Shape", "ids", "rows").ints("heads", &[2], &[2, 4]);
    graph = graph.node("Concat", "rows,heads", "parted").with("axis", 0);
    for (name, order) in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])] {
        let steps = format!(
            "MatMul x,{name}w {name}1; Add {name}b,{name}1 {name}2; Reshape {name}2,parted {name}3; Transpose {name}3 {name}"
        );
        graph = with_steps(graph.weight(&format!("{name}w"), &[8, 8]).weight(&format!("{name}b"), &[8]), &steps)
            .with("perm", order);
    }
    let graph = graph.ints("axes", &[2], &[1, 2]).node("Cast", "attention_mask", "kept").with("to", 1);
    let steps = format!(
        "Unsqueeze kept,axes m; Sub 1,m hidden; MatMul q,k s; Div s,3 t; {masking}; MatMul p,v mixed; Transpose mixed by_token"
    );
    let graph = with_steps(graph, &steps).with("perm", [0, 2, 1, 3]).ints("joined", &[3], &[0, 0, -1]);
    graph.node("Reshape", "by_token,joined", "y").output("y", F32, "*")
}

#[test]
fn a_transformer_gets_the_operations_of_its_checkpoint() {
    let added = "Mul hidden,-3.4e38 bias; Add t,bias u; Softmax u p";
    let filled = "Greater hidden,0 h; Where h,-3.4e38,t u; Softmax u p";
    let guarded = "Greater hidden,0 h; Where h,-inf,0 bias; Add t,bias u; Softmax u w; IsNaN w nan_; Where nan_,0,w p";
    for masking in [added, filled, guarded] {
        let found = operations(&encoder("1", masking), "n=1..12").unwrap();
        let heavy = ["Embedding", "Linear", "Attention", "MatMul", "Softmax", "Transpose"];
        let heavy = Vec::from_iter(found.iter().filter(|it| heavy.contains(&it.as_str())));
        assert_eq!(heavy, ["Embedding", "Linear", "Linear", "Linear", "Attention"], "{found:?}");
        passing(&encoder("1", masking), "n=1..12");
    }

    // The kernel takes one sequence, so a batch stays as it is written.
    assert!(operations(&encoder("b", added), "b=1..3 n=1..12").unwrap().contains(&"Softmax".to_owned()));
    passing(&encoder("b", added), "b=1..3 n=1..12");
}
