//! What a family learns from a model's graph: what its settings came to, and the vectors that calibration may change.

use crate::error::{Error, Result};
use crate::ir::{Activation, AttentionMask, Graph, Model, Node, Op, Value, WeightId};

/// One of the checkpoint's matrices, and the vectors around it. Those that it lacks are empty.
#[derive(Default)]
pub struct Layer {
    /// A graph may take a matrix as several, by rows.
    pub parts: Vec<WeightId>,
    pub rows: usize,
    pub bias: Vec<f32>,
    /// Of the norm that it reads, and of the norm that reads it.
    pub gain_before: Vec<f32>,
    pub gain_after: Vec<f32>,
}

impl Layer {
    /// The one whose name in the checkpoint ends in `name`, after whatever prefix the model was saved with.
    pub fn find(model: &Model, name: &str) -> Option<Self> {
        let (_, first) = model.weights.iter().find(|(_, weight)| weight.name.ends_with(name))?;
        let parts: Vec<WeightId> =
            model.weights.iter().filter(|(_, it)| it.name == first.name).map(|(id, _)| id).collect();
        let mut layer =
            Self { rows: parts.iter().map(|&part| model.weights[part].rows).sum(), parts, ..Self::default() };
        for (graph, node) in nodes(model) {
            let is_ours = |node: &Node| matches!(node.op, Op::Linear { weight, .. } if layer.parts.contains(&weight));
            match (&node.op, node.inputs.first().map(|&input| &graph[input])) {
                (Op::Linear { bias, .. }, Some(input)) if is_ours(node) => {
                    layer.bias.extend(bias.iter().flatten());
                    if let Op::Norm(norm) = &input.op {
                        layer.gain_before.clone_from(&norm.gain);
                    }
                }
                (Op::Norm(norm), Some(input)) if is_ours(input) => layer.gain_after.clone_from(&norm.gain),
                _ => {}
            }
        }
        Some(layer)
    }

    pub fn named(model: &Model, name: &str) -> Result<Self> {
        let hint = "check that config.json belongs to these weights";
        Self::find(model, name).ok_or_else(|| Error::new(name.as_ref(), "the model has no such layer", hint))
    }
}

/// One attention of a decoder.
pub struct Attention<'a> {
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub window: Option<usize>,
    pub frequencies: &'a [f32],
    /// Which keys it reads. Two that read the same share them.
    pub keys: Value,
}

pub fn attentions(model: &Model) -> Vec<Attention<'_>> {
    let mut found = Vec::new();
    for (graph, node) in nodes(model) {
        if let (Op::Attention(attention), &[queries, keys, ..]) = (&node.op, &node.inputs[..])
            && let (AttentionMask::Causal { window, .. }, Op::Rope { frequencies, .. }) =
                (attention.mask, &graph[queries].op)
        {
            let (heads, key_heads) = (attention.heads, attention.key_heads);
            found.push(Attention { heads, key_heads, head_size: node.width / heads, window, frequencies, keys });
        }
    }
    found
}

pub fn operations(model: &Model) -> impl Iterator<Item = &Op> {
    nodes(model).map(|(_, node)| &node.op)
}

pub fn activates_only_by(model: &Model, allowed: &[Activation]) -> bool {
    operations(model).all(|op| !matches!(op, Op::Activation(activation) if !allowed.contains(activation)))
}

fn nodes(model: &Model) -> impl Iterator<Item = (&Graph, &Node)> {
    model.methods.iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)))
}
