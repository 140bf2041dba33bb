//! Picks the activations that are stored as fp16, which halves what linear layers and transfers must fetch.

use half::f16;
use modelcut_manifests::Precision;

use super::delegate::Kind;
use crate::graph::{Graph, Norm, Op, Value};
use crate::lower::store::Store;

/// For each value, [`Kind::Half`] if no input can make it overflow and its readers lose nothing by it.
pub fn kinds(graph: &Graph, store: &Store) -> Vec<Kind> {
    let readers = graph.readers();
    let is_fp16_layer = |value: &Value| matches!(graph[*value].op, Op::Linear { weight, .. } if store.precision(weight) == Precision::Fp16);
    let is_half = |value: Value| {
        let readers = &readers[value.0];
        let suits_readers = readers.iter().all(|reader| is_fp16_layer(reader) || matches!(graph[*reader].op, Op::Add));
        suits_readers
            && match &graph[value].op {
                &Op::Embedding(table) => store.precision(table) == Precision::Fp16,
                Op::Norm(norm) => norm.centred && readers.iter().any(is_fp16_layer) && bound(norm) < f16::MAX.to_f32(),
                _ => false,
            }
    };
    graph.values().map(|value| if is_half(value) { Kind::Half } else { Kind::Texture }).collect()
}

/// The squares of a normalized row add up to its length at most.
fn bound(norm: &Norm) -> f32 {
    let largest = |values: &[f32]| values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    (norm.gain.len() as f32).sqrt() * largest(&norm.gain) + norm.bias.as_deref().map_or(0.0, largest)
}
