//! MPNet: BERT with a learned bias for the distance between tokens.

use super::bert::{Family, ROBERTA};
use super::{Checkpoint, Request};
use crate::error::Result;
use crate::ir::{DistanceBias, Model, Tensors};

const BUCKETS: usize = 32;

const MPNET: Family = Family {
    prefix: "mpnet.",
    attention: ["attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o", "attention.LayerNorm"],
    token_types: false,
    // Whatever the configuration says.
    padding: Some(1),
    bias: Some(distance_bias),
    ..ROBERTA
};

pub fn mpnet(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    checkpoint.config.expect("relative_attention_num_buckets", BUCKETS)?;
    MPNET.model(checkpoint, request)
}

fn distance_bias(tensors: &Tensors, prefix: &str, heads: usize, tokens: usize) -> Result<DistanceBias> {
    let table = tensors.matrix(&format!("{prefix}encoder.relative_attention_bias.weight"), &[BUCKETS, heads])?;
    Ok(DistanceBias::new(heads, tokens, |head, distance| table.row(bucket(distance))[head]))
}

/// Each way, a bucket for each distance below 8, and then two for each doubling.
fn bucket(distance: isize) -> usize {
    let length = match distance.unsigned_abs() {
        near @ ..8 => near,
        far => (8 + (far * far / 64).ilog2() as usize).min(BUCKETS / 2 - 1),
    };
    length + if distance > 0 { BUCKETS / 2 } else { 0 }
}
