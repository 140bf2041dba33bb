//! The vision transformer, as an image classifier.

use modelcut_manifests::export::Interface;
use serde_json::json;

use super::parts::{Names, Patches, Stack, Stem};
use super::{Builder, Checkpoint, Request};
use crate::error::Result;
use crate::ir::Model;

const STEM: Stem = Stem {
    prefix: "vit.embeddings",
    convolution: "patch_embeddings.projection",
    biased: true,
    positions: "position_embeddings",
    class: Some("cls_token"),
    batched: true,
};

const ATTENTION: [&str; 5] = [
    "layernorm_before",
    "attention.attention.query",
    "attention.attention.key",
    "attention.attention.value",
    "attention.output.dense",
];
const FEED_FORWARD: [&str; 3] = ["layernorm_after", "intermediate.dense", "output.dense"];

pub fn classifier(checkpoint: &Checkpoint, _: Request) -> Result<Model> {
    let config = &checkpoint.config.with_defaults(json!({ "image_size": 224, "patch_size": 16 }));
    config.expect_class(&["ForImageClassification"], "an image classifier")?;
    let stack = Stack::read(config, Stack::KEYS, "gelu", 1e-12)?;
    let patches = Patches::read(checkpoint, config, 1)?;
    let names = Names { attention: ATTENTION, biased: [config.or("qkv_bias", true)?; 3], feed_forward: FEED_FORWARD };

    let mut b = Builder::new(checkpoint);
    let x = patches.embed(&mut b, &STEM, stack.width)?;
    let x = stack.encode(&mut b, "vit.encoder.layer", &names, x)?;
    let class = b.first_row(x);
    let normed = b.layer_norm("vit.layernorm", class, stack.epsilon)?;
    let logits = b.classify("classifier", normed)?;
    let interface = Interface::ImageClassification { image: patches.image, classes: b.width(logits) };
    b.method("forward", logits);
    Ok(b.finish(interface))
}
