//! A detector, which gives its best candidates as corners, scores and classes. The app thresholds and suppresses them.

use modelcut_manifests::export::DetectionHead::{self, Boxes, Detr, RfDetr, Yolov5, Yolov8, Yolov10};
use modelcut_manifests::export::{ImageSize, Interface};

use super::images::{ImageGraph, is_sigmoid, misfit, without};
use crate::error::Result;
use crate::import::onnx::file::Declared;
use crate::import::onnx::methods::Methods;
use crate::ir::{DType, Expr, Reduction, Unfit};

/// As many as Ultralytics keeps.
const MOST_BOXES: usize = 300;
/// Of YOLO's grids.
const STRIDES: [usize; 3] = [8, 16, 32];
const KNOWN: &str = "DETR's logits and boxes, YOLO's [1,A,5+C], [1,4+C,A] or [1,N,6], or boxes, scores and classes";

/// One row for each candidate.
struct Candidates<'a> {
    corners: Expr<'a>,
    scores: Expr<'a>,
    /// Without these, `scores` has a column for each class.
    classes: Option<Expr<'a>>,
}

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    let graph = ImageGraph::open(methods, methods.files.only_graph()?, &["head", "resize"])?;
    let (given, labels) = (methods.options.settings.head, graph.settings(|it| it.names())?.map(|names| names.len()));
    let (image, head, boxes, classes) = graph.add_forward(methods, |builder, run, size| {
        let outputs = run(usize::MAX)?;
        let (tables, shapes) = tables(&outputs, &graph.file.outputs).ok_or_else(|| misfit(&outputs, KNOWN))?;
        let head = match (given, &fitting(&shapes, size, labels, given.is_some())[..]) {
            (Some(given), heads) if heads.contains(&given) => given,
            (Some(given), _) => {
                return Err(misfit(&outputs, &format!("the outputs of a {given} head, as `head` says")));
            }
            (None, &[head]) => head,
            (None, [_, _]) => {
                let hint =
                    "set `head` to detr for a softmax with a last class of no object, or to rf-detr for sigmoids";
                return Err(Unfit::from("its shapes do not tell how its logits become scores").with_hint(hint));
            }
            (None, _) => {
                return Err(misfit(&outputs, KNOWN).with_hint("set `head` if it is one of those at other strides"));
            }
        };
        let Candidates { corners, scores, classes } = decode(head, &tables, &shapes, size);
        let unlabelled =
            || Unfit::from("nothing says how many classes it has").with_hint("set `labels` to their names");
        let count = if classes.is_some() { labels.ok_or_else(unlabelled)? } else { scores.length(1)?.bound() };

        let (rows, best) = (scores.length(0)?.bound(), scores.reduce(Reduction::Max, [1]).squeeze(1));
        let places = (rows > MOST_BOXES).then(|| best.top(0, MOST_BOXES.into(), true)[1]);
        let kept = |table| places.map_or(table, |places| Expr::select(table, 0, places));
        let classes = classes.map_or_else(|| kept(scores).reduce(Reduction::ArgMax, [1]), kept);
        builder.output("boxes", kept(corners));
        builder.output("scores", kept(best));
        builder.output("classes", classes.squeeze(1).cast(DType::F32));
        Ok((size, head, rows.min(MOST_BOXES), count))
    })?;
    graph.settings(|it| it.labels(classes))?;
    Ok(Interface::ObjectDetection { image, resize: graph.settings(|it| it.resize()), head, boxes, classes })
}

/// Each output as rows and columns, without its batch. Boxes come first and integers last.
fn tables<'a, 'n>(outputs: &[Expr<'a>], declared: &'n [Declared]) -> Option<(Vec<Expr<'a>>, Vec<[usize; 2]>)> {
    let table = |output: &Expr<'a>| {
        let shape = match output.node(|node| node.ty.fixed()).ok()??[..] {
            [rows] | [1, rows] => [rows, 1],
            [rows, columns] | [1, rows, columns] => [rows, columns],
            _ => return None,
        };
        Some((output.reshape(&shape.map(Into::into)), shape))
    };
    let named = |(output, declared): (_, &'n Declared)| Some((table(output)?, &declared.name));
    let mut tables = outputs.iter().zip(declared).map(named).collect::<Option<Vec<_>>>()?;
    // Four logits have the shape of boxes. Then `transformers` names them, and DETR's boxes end in a sigmoid.
    tables.sort_by_key(|&((table, [_, columns]), name)| {
        let is_boxes = columns == 4 && !name.contains("logits");
        (!is_boxes, table.dtype() != DType::F32, is_boxes && without(table, is_sigmoid).is_none())
    });
    Some(tables.into_iter().map(|(table, _)| table).unzip())
}

/// The heads that give such tables. Unless one `is_named`, YOLO's must have a row for each cell of its usual grids.
fn fitting(shapes: &[[usize; 2]], size: ImageSize, labels: Option<usize>, is_named: bool) -> Vec<DetectionHead> {
    let cells: usize = STRIDES.iter().map(|&it| size.height.div_ceil(it) * size.width.div_ceil(it)).sum();
    match *shapes {
        [[rows, columns]] if is_named => {
            let fits = [(Yolov5, columns > 5), (Yolov8, rows > 4), (Yolov10, columns == 6)];
            fits.into_iter().filter_map(|(head, fits)| fits.then_some(head)).collect()
        }
        [[rows, columns]] if rows > 4 && columns == cells => vec![Yolov8],
        [[rows, columns]] if columns > 5 && rows == 3 * cells => vec![Yolov5],
        [[rows, 6]] if rows != cells => vec![Yolov10],
        [[rows, 4], [queries, logits]] if rows == queries => match labels.filter(|_| !is_named) {
            Some(labels) if labels + 1 == logits => vec![Detr],
            _ if labels == Some(logits) && !is_named || logits == 1 => vec![RfDetr],
            _ => vec![Detr, RfDetr],
        },
        [[rows, 4], scores, classes] if [scores, classes] == [[rows, 1]; 2] => vec![Boxes],
        _ => Vec::new(),
    }
}

fn decode<'a>(head: DetectionHead, tables: &[Expr<'a>], shapes: &[[usize; 2]], size: ImageSize) -> Candidates<'a> {
    let (first, [rows, columns], builder) = (tables[0], shapes[0], tables[0].builder);
    let centred = |boxes: Expr<'a>, scores| {
        let (centres, halves) = (boxes.slice(1, 0, 2), boxes.slice(1, 2, 2) * 0.5);
        Candidates { corners: builder.concat(1, &[centres - halves, centres + halves]), scores, classes: None }
    };
    let in_pixels =
        || first * builder.floats(&[1, 4], [size.width, size.height].repeat(2).into_iter().map(|it| it as f32));
    match head {
        Detr => centred(in_pixels(), tables[1].softmax(1).slice(1, 0, shapes[1][1] - 1)),
        RfDetr => centred(in_pixels(), tables[1].sigmoid()),
        Yolov5 => centred(first, first.slice(1, 5, columns - 5) * first.slice(1, 4, 1)),
        Yolov8 => centred(first.swap(0, 1), first.swap(0, 1).slice(1, 4, rows - 4)),
        Yolov10 => Candidates {
            corners: first.slice(1, 0, 4),
            scores: first.slice(1, 4, 1),
            classes: Some(first.slice(1, 5, 1)),
        },
        Boxes => Candidates { corners: first, scores: tables[1], classes: Some(tables[2]) },
    }
}
