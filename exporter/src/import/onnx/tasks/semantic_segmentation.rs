//! A segmenter, which gives logits at the size of its input.

use modelcut_manifests::export::Interface;

use super::images::{ImageGraph, float_sizes, is_sigmoid, is_softmax, misfit, without};
use crate::error::Result;
use crate::import::onnx::methods::Methods;
use crate::ir::{Coordinates, Resize, TensorOp};

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    let graph = ImageGraph::open(methods, methods.files.only_graph()?, &["matte"])?;
    let is_matte = methods.options.settings.matte;
    let (image, classes) = graph.add_forward(methods, |builder, run, size| {
        let output = run(1)?[0];
        let planes = match float_sizes(output).as_deref() {
            Some([1, _, _, _]) if graph.has_channels_last => output.transpose(&[0, 3, 1, 2]),
            Some([1, _, _, _] | [_, _, _]) => output.with_rank(4),
            _ => return Err(misfit(&[output], "a plane of scores for each class, before any ArgMax")),
        };
        let (mut logits, classes) = match (planes.length(1)?.bound(), without(planes, is_sigmoid)) {
            (1, logits) => (logits.unwrap_or(planes), 1),
            (classes, None) if !is_matte => (without(planes, is_softmax).unwrap_or(planes), classes),
            (_, None) => return Err(misfit(&[output], "a single mask, if `matte` is set")),
            _ => {
                return Err(misfit(
                    &[output],
                    "classes that exclude each other, where a final sigmoid scores each alone",
                ));
            }
        };
        let sides = [size.height, size.width];
        if logits.shape()?[2..] != sides.map(Into::into) {
            let resize = Resize::Bilinear(sides, Coordinates::HalfPixel);
            logits = logits.then(TensorOp::Resize { resize, channels_last: false });
        }
        // Of a single plane, 0.10 takes the sigmoid and 0.9 does not. Of two, both take the softmax, which is the same.
        if classes == 1 && !is_matte {
            logits = logits * builder.floats(&[1, 2, 1, 1], [-0.5, 0.5]);
        }
        builder.output("logits", logits);
        Ok((size, logits.length(1)?.bound()))
    })?;
    graph.settings(|it| it.mask_labels(classes))?;
    Ok(Interface::SemanticSegmentation { image, classes })
}
