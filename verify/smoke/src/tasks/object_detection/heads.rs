//! What each kind of detector means by its outputs, worked out apart from the exporter.

use modelcut_manifests::export::{DetectionHead, TensorDtype};
use modelcut_manifests::smoke::Array;

use super::objects::Object;
use crate::prelude::*;
use crate::tasks::images::graph::{ImageGraph, is_probability, transposed};

/// Every candidate, with its best class.
pub fn decode(
    head: DetectionHead,
    graph: &ImageGraph,
    outputs: &[Array],
    size: ImageSize,
) -> Result<Vec<Object>, Error> {
    let width = |array: &Array| array.shape.last().copied().unwrap_or(1).max(1);
    let rows = |values: Vec<f32>, width: usize| Vec::from_iter(values.chunks(width).map(<[f32]>::to_vec));
    let first = || rows(outputs[0].floats(), width(&outputs[0])).into_iter();
    let corners = |row: &[f32]| [row[0], row[1], row[2], row[3]];
    let objects: Vec<Object> = match head {
        DetectionHead::Detr | DetectionHead::RfDetr => {
            // With four classes the shapes are alike, and only the boxes lie between 0 and 1.
            let is_boxes = |it: &Array| width(it) == 4 && it.values.iter().all(|value| (-0.5..1.5).contains(value));
            let [boxes, logits] = if is_boxes(&outputs[0]) { [0, 1] } else { [1, 0] }.map(|index| &outputs[index]);
            let logits = rows(logits.floats(), width(logits));
            require_fitting_head(head, graph, &logits)?;
            let object = |(logits, shares): (&Vec<f32>, &[f32])| {
                let scores = match head {
                    DetectionHead::Detr => softmax(logits)[..logits.len() - 1].to_vec(),
                    _ => logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect(),
                };
                centred(&[0, 1, 2, 3].map(|it| shares[it] * [size.width, size.height][it % 2] as f32), &scores, 1.0)
            };
            logits.iter().zip(boxes.floats().chunks(4)).map(object).collect()
        }
        DetectionHead::Yolov5 => first().map(|row| centred(&row, &row[5..], row[4])).collect(),
        DetectionHead::Yolov8 => {
            let fields = outputs[0].values.len() / width(&outputs[0]);
            transposed(&outputs[0].floats(), fields).chunks(fields).map(|row| centred(row, &row[4..], 1.0)).collect()
        }
        DetectionHead::Yolov10 => {
            first().map(|row| Object { class: row[5] as usize, score: row[4], bounds: corners(&row) }).collect()
        }
        DetectionHead::Boxes => {
            let mut order = [0, 1, 2];
            let is_whole = |index: usize| graph.graph.outputs[index].dtype != TensorDtype::F32;
            order.sort_by_key(|&index| (usize::MAX - outputs[index].values.len(), is_whole(index)));
            let [boxes, scores, classes] = order.map(|index| outputs[index].floats());
            let each = boxes.chunks(4).zip(scores).zip(classes);
            each.map(|((row, score), class)| Object { class: class as usize, score, bounds: corners(row) }).collect()
        }
    };
    if let Some(object) = objects.iter().find(|object| !is_probability(object.score)) {
        let cause = format!("read as a {head} head, it gives the score {}, which is no probability", object.score);
        return Err(graph.refusal(&cause, "set `head` to the kind that it has, or export it with its decoding"));
    }
    Ok(objects)
}

/// `place` starts with the centre and the size.
fn centred(place: &[f32], scores: &[f32], objectness: f32) -> Object {
    let (class, [x, y, across, down]) =
        (best_token(scores) as usize, [place[0], place[1], place[2] / 2.0, place[3] / 2.0]);
    Object { class, score: scores[class] * objectness, bounds: [x - across, y - down, x + across, y + down] }
}

/// No shape tells DETR's heads apart. But most queries find nothing, which one says by its last class, and the other by
/// logits that are all below 0.
fn require_fitting_head(head: DetectionHead, graph: &ImageGraph, logits: &[Vec<f32>]) -> Result<(), Error> {
    let most = |holds: &dyn Fn(&[f32]) -> bool| logits.iter().filter(|row| holds(row)).count() * 2 > logits.len();
    let other = match head {
        DetectionHead::Detr if most(&|row| row.iter().all(|&logit| logit < 0.0)) => DetectionHead::RfDetr,
        DetectionHead::RfDetr if most(&|row| row[row.len() - 1] > 0.0 && best_token(row) as usize == row.len() - 1) => {
            DetectionHead::Detr
        }
        _ => return Ok(()),
    };
    let cause = format!("its logits are those of a {other} head, and it was taken for a {head} one");
    Err(graph.refusal(&cause, &format!("set `head` to {other}, with a label for each of its classes")))
}
