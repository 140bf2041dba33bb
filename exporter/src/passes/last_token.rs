//! Skips the work on tokens whose results a decoder throws away: most of its last layer.

use std::collections::BTreeMap;

use super::Context;
use crate::error::Result;
use crate::ir::{Graph, Model, Node, Op, Value, Weights};

pub fn run(cx: &mut Context) -> Result<()> {
    let Model { methods, weights, .. } = &mut cx.quantized.model;
    methods.iter_mut().filter(|_| cx.stores_graph).for_each(|graph| *graph = narrowed(graph, weights));
    Ok(())
}

/// Takes the last token as early as possible, before every operation that treats each token by itself.
pub fn narrowed(graph: &Graph, weights: &Weights) -> Graph {
    let mut narrow = vec![false; graph.nodes.len()];
    for (value, readers) in graph.readers().iter().enumerate().rev() {
        narrow[value] = match graph.nodes[value].op {
            Op::LastToken => true,
            Op::Linear { .. }
            | Op::Norm(_)
            | Op::Activation(_)
            | Op::Add
            | Op::Multiply
            | Op::Scale(_)
            | Op::Sqrt
            | Op::Clamp { .. } => !readers.is_empty() && readers.iter().all(|reader| narrow[reader.0]),
            _ => false,
        };
    }

    let (mut new, mut last_rows) = (Graph { nodes: Vec::new(), ..*graph }, BTreeMap::new());
    let mut renamed: Vec<Value> = Vec::new();
    for (index, mut node) in graph.nodes.iter().cloned().enumerate() {
        for input in &mut node.inputs {
            let (needs_cut, whole) = (narrow[index] && !narrow[input.0], renamed[input.0]);
            let cut = || new.push(new.node(Op::LastToken, &[whole], weights));
            *input = if needs_cut { *last_rows.entry(whole).or_insert_with(cut) } else { whole };
        }
        renamed.push(match node.op {
            Op::LastToken => node.inputs[0],
            op if narrow[index] => new.push(Node { name: node.name, ..new.node(op, &node.inputs, weights) }),
            _ => new.push(node),
        });
    }
    new
}
