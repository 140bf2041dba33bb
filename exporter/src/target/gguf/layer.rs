//! A matrix of the checkpoint, with the vectors around it in the graph, which passes may have changed.

use crate::error::{Result, refusal};
use crate::ir::{Model, Node, Op, WeightId};

/// The vectors that it lacks are empty.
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
        for (graph, node) in model.methods.iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node))) {
            let is_ours = |node: &Node| node.op.layer().is_some_and(|weight| layer.parts.contains(&weight));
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
        Self::find(model, name).ok_or_else(|| refusal(name.as_ref(), "the model has no such layer", hint))
    }
}
