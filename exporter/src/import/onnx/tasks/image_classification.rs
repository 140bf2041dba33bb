//! An image classifier, which gives logits, since the app applies a softmax.

use modelcut_manifests::export::Interface;

use super::images::{ImageGraph, float_sizes, is_sigmoid, is_softmax, misfit, without};
use crate::error::Result;
use crate::import::onnx::methods::Methods;

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    let graph = ImageGraph::open(methods, methods.files.only_graph()?, &[])?;
    let (image, classes) = graph.add_forward(methods, |builder, run, size| {
        let output = run(1)?[0];
        let sizes = Vec::from_iter(float_sizes(output).into_iter().flatten().filter(|&size| size != 1));
        let [classes] = sizes[..] else { return Err(misfit(&[output], "a score for each of two classes or more")) };
        if without(output, is_sigmoid).is_some() {
            return Err(misfit(&[output], "classes that exclude each other, where a final sigmoid scores each alone"));
        }
        builder.output("logits", without(output, is_softmax).unwrap_or(output).reshape(&[1.into(), classes.into()]));
        Ok((size, classes))
    })?;
    graph.settings(|it| it.labels(classes))?;
    Ok(Interface::ImageClassification { image, classes })
}
