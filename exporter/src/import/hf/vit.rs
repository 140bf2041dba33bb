//! The vision transformer, as an image classifier.

use modelcut_manifests::export::{Interface, WeightRole};
use serde_json::{Map, Value, json};

use super::Request;
use super::parts::{Names, Patches, Stack, Stem};
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::{Attention, AttentionMask, Model, Weights};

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
    let classes = match config.or("id2label", Map::<String, Value>::new())?.len() {
        0 => config.size_or("num_labels", 2)?,
        named => named,
    };
    let names = Names { attention: ATTENTION, biased: [config.or("qkv_bias", true)?; 3], feed_forward: FEED_FORWARD };

    let mut weights = Weights::default();
    let mut b = Builder::new(&checkpoint.tensors, &mut weights);
    let x = patches.embed(&mut b, &STEM, stack.width)?;
    let x = stack.build(
        &mut b,
        "vit.encoder.layer",
        &names,
        (&Attention::new(stack.heads, AttentionMask::None), None),
        x,
    )?;
    let class = b.first_row(x);
    let normed = b.layer_norm("vit.layernorm", class, stack.epsilon)?;
    let head = b.matrix("classifier", WeightRole::Vocabulary, [classes, stack.width])?;
    b.project(normed, head, Some(checkpoint.tensors.vector("classifier.bias", classes)?));

    let (methods, interface) =
        (vec![b.finish("forward", 0)], Interface::ImageClassification { image: patches.image, classes });
    Ok(Model { interface, start_token: None, weights, methods })
}
