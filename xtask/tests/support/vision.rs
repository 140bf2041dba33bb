//! Tiny ONNX graphs that take an image, one of each kind that a task adapts.

use super::onnx::{F32, Graph, I64};

/// At this side, YOLO's three grids have more cells than a file keeps.
pub const SIDE: usize = 128;
pub const CELLS: usize = 16 * 16 + 8 * 8 + 4 * 4;

/// It marks what is darker than paper, and is swayed by colour.
pub fn text_detector() -> Graph {
    let filter = Vec::from_iter([0.2, 0.0, -0.5].into_iter().flat_map(|weight| [weight; 5 * 15]));
    let graph = Graph::new().input("x", F32, "N,3,H,W").floats("w", &[1, 3, 5, 15], &filter).floats("b", &[1], &[48.0]);
    graph.node("Conv", "x,w,b", "a").with("pads", [2, 7, 2, 7]).node("Sigmoid", "a", "y").output("y", F32, "*")
}

/// It gives `logits` for the blank, six letters and a space, at every `stride` columns.
pub fn text_recognizer(stride: usize) -> Graph {
    Graph::new()
        .input("x", F32, "N,3,16,W")
        .metadata("character", "a\nb\nc\nd\né\n字")
        .weight("w", &[8, 3, 16, stride])
        .floats("gain", &[], &[8.0])
        .ints("rows", &[1], &[2])
        .node("Conv", "x,w", "a")
        .with("strides", [1, stride as i64])
        .node("Mul", "a,gain", "b")
        .node("Squeeze", "b,rows", "c")
        .node("Transpose", "c", "logits")
        .with("perm", [0, 2, 1])
}

/// Up to `features`, which are 16 planes of 8x8 values.
pub fn backbone(shape: &str) -> Graph {
    let (graph, dims) = (Graph::new().input("x", F32, shape), Vec::from_iter(shape.split(',')));
    let (graph, channels) = match dims[..] {
        [_, _, _, channels @ ("1" | "3")] => {
            (graph.node("Transpose", "x", "image").with("perm", [0, 3, 1, 2]), channels)
        }
        _ => (graph.node("Identity", "x", "image"), dims[1]),
    };
    let sides = |axis: usize| dims[axis - usize::from(dims[1] != channels)].parse::<usize>().unwrap_or(SIDE) / 8;
    let graph = graph.weight("stem", &[16, channels.parse().unwrap(), sides(2), sides(3)]);
    graph.node("Conv", "image,stem", "features").with("strides", [2, 3].map(|axis| sides(axis) as i64))
}

/// Adds `name`, of this shape and about the size of 1, which depends on all of the image.
pub fn head(graph: Graph, name: &str, shape: &[usize]) -> Graph {
    let [mean, row, weight, values, dims] = ["mean", "row", "w", "values", "dims"].map(|part| format!("{name}.{part}"));
    graph
        .weight(&weight, &[shape.iter().product(), 64])
        .ints(&dims, &[shape.len()], &Vec::from_iter(shape.iter().map(|&size| size as i64)))
        .node("AveragePool", "features", &mean)
        .with("kernel_shape", [4, 4])
        .with("strides", [4, 4])
        .node("Flatten", &mean, &row)
        .node("Gemm", &format!("{row},{weight}"), &values)
        .with("transB", 1)
        .node("Reshape", &format!("{values},{dims}"), name)
}

/// Adds the output `name`, `[1,rows,columns]`, each of whose columns lies in one of `ranges`.
pub fn table(graph: Graph, name: &str, rows: usize, ranges: &[[f32; 2]]) -> Graph {
    let [raw, share, span, part, low] = ["raw", "share", "span", "part", "low"].map(|part| format!("{name}.{part}"));
    head(graph, &raw, &[1, rows, ranges.len()])
        .floats(&span, &[ranges.len()], &Vec::from_iter(ranges.iter().map(|[low, high]| high - low)))
        .floats(&low, &[ranges.len()], &Vec::from_iter(ranges.iter().map(|[low, _]| *low)))
        .node("Sigmoid", &raw, &share)
        .node("Mul", &format!("{share},{span}"), &part)
        .node("Add", &format!("{part},{low}"), name)
}

/// A detector of the classes in [`LABELS`], with the outputs that this head has. Its boxes are moved by `shift` pixels.
pub fn detector(head: &str, shift: f32) -> Graph {
    let (centre, size, score) = ([shift - 40.0, shift + 168.0], [20.0, 40.0], [0.0, 1.0]);
    let (near, far, graph) = ([shift, shift + 60.0], [shift + 68.0, shift + 128.0], backbone("1,3,128,128"));
    let queries = |logits: &[[f32; 2]]| {
        let boxes = table(table(graph.clone(), "logits", 12, logits), "y", 12, &[score, score, [0.1, 0.3], [0.1, 0.3]]);
        boxes.output("logits", F32, "*")
    };
    let graph = match head {
        "detr" => queries(&[[-4.0, 4.0]; 4]),
        "rf-detr" => queries(&[[-5.0, 2.0]; 3]),
        "yolov5" => table(graph, "y", 3 * CELLS, &[centre, centre, size, size, score, score, score, score]),
        "yolov8" => {
            let rows = table(graph, "rows", CELLS, &[centre, centre, size, size, score, score, score]);
            rows.node("Transpose", "rows", "y").with("perm", [0, 2, 1])
        }
        "yolov10" => table(graph, "y", 20, &[near, near, far, far, score, [2.0; 2]]),
        _ => {
            let boxes = table(table(graph, "each", 20, &[score; 3]), "y", 20, &[near, near, far, far]);
            let classes = boxes.node("ArgMax", "each", "classes").with("axis", 2).with("keepdims", 0);
            let scores = classes.node("ReduceMax", "each", "scores").with("axes", [2]).with("keepdims", 0);
            scores.output("classes", I64, "*").output("scores", F32, "*")
        }
    };
    graph.output("y", F32, "*").metadata("names", LABELS)
}

pub const LABELS: &str = r#"{0: 'cat', 1: "builder's hat", 2: 'cup, 3: mug'}"#;

/// Up to `logits`, with so many planes of 8x8.
pub fn segmenter(shape: &str, classes: usize) -> Graph {
    backbone(shape).weight("w", &[classes, 16, 1, 1]).node("Conv", "features,w", "logits")
}

/// With one more operator between its `logits` and its output.
pub fn ending(graph: Graph, operator: &str, axis: i64) -> Graph {
    let graph = graph.node(operator, "logits", "y");
    if operator == "Softmax" { graph.with("axis", axis) } else { graph }.output("y", F32, "*")
}
