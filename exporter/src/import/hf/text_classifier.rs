//! DistilBERT with its head for classifying a text: two layers on the state of the first token.

use modelcut_manifests::export::Interface;

use super::bert::DISTILBERT;
use super::parts::TextInput;
use super::{Builder, Checkpoint, Request};
use crate::error::Result;
use crate::ir::{Activation, Model, Op, Pooling};

pub fn distilbert(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    // An embedder that was trained from a classifier can keep its class, and sentence-transformers ignores the head.
    if checkpoint.folder.join("modules.json").exists() {
        return DISTILBERT.embedder(checkpoint, request);
    }
    // The others' outputs are not classes of which one is right.
    checkpoint.config.expect("problem_type", "single_label_classification")?;
    let mut b = Builder::new(checkpoint);
    let (x, TextInput { tokens, max_tokens }) = DISTILBERT.encode(&mut b, request, checkpoint.usual_length()?)?;
    let first = b.apply(Op::Pool(Pooling::First), &[x, tokens]);
    let hidden = b.linear("pre_classifier", first, b.width(first), true)?;
    let active = b.activate(hidden, Activation::Relu);
    let logits = b.classify("classifier", active)?;
    let classes = b.width(logits);
    if classes < 2 {
        let cause = "it has one output, which is a score and not a choice of classes";
        return Err(checkpoint.error(cause, "export it elsewhere, and name the file under [[brought]]"));
    }
    b.method("forward", logits);
    Ok(b.finish(Interface::TextClassification { max_tokens, classes }))
}
