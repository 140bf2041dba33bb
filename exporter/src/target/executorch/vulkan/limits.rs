//! The shapes that the backend's operators cannot take, or get wrong.

use modelcut_manifests::Precision;

use super::shards::HEIGHT;
use crate::ir::{AttentionMask, Graph, Node, Op, Rows, Weight};
use crate::quant::Quantized;
use crate::target::executorch::vulkan::tiles::SIDE;

/// Why the method cannot run on Vulkan at any budget.
pub fn first(graph: &Graph, quantized: &Quantized) -> Option<String> {
    graph.nodes.iter().find_map(|node| too_wide(node, graph).or_else(|| of_operation(node, graph, quantized)))
}

fn too_wide(node: &Node, graph: &Graph) -> Option<String> {
    let read = node.inputs.iter().map(|&input| graph[input].width).max().unwrap_or(0);
    let widest = match node.op {
        // These take their values in shards.
        Op::Linear { .. } | Op::Activation(_) | Op::Clamp { .. } | Op::Scale(_) | Op::Add | Op::Multiply => {
            return None;
        }
        // These run on the CPU.
        Op::Input(_) | Op::Positions | Op::Embedding(_) | Op::Frames { .. } | Op::Gather(_) | Op::Append(_) => {
            return None;
        }
        Op::Concatenate if node.inputs.iter().all(|&part| matches!(graph[part].op, Op::Embedding(_))) => return None,
        Op::Columns { .. } => node.width,
        _ => read.max(node.width),
    };
    (widest > SIDE).then(|| format!("it is {widest} wide outside its feed-forward layers, and the limit is {SIDE}"))
}

fn of_operation(node: &Node, graph: &Graph, quantized: &Quantized) -> Option<String> {
    match &node.op {
        Op::Linear { weight, .. } => {
            let Weight { name, rows, columns, .. } = &quantized.model.weights[*weight];
            match quantized.plan.of(*weight) {
                Precision::Int8 if !columns.is_multiple_of(4) => {
                    Some(format!("`{name}` has {columns} inputs, and an int8 layer needs a multiple of 4"))
                }
                Precision::Int4 if !rows.is_multiple_of(4) && node.rows != Rows::One => {
                    Some(format!("`{name}` has {rows} outputs, and an 8da4w layer needs a multiple of 4"))
                }
                _ => None,
            }
        }
        Op::Rope { frequencies } => (!frequencies.len().is_multiple_of(4)).then(|| {
            format!("its heads have size {}, and rotary positions need a multiple of 8", 2 * frequencies.len())
        }),
        Op::Attention(attention) => match (attention.mask, graph[node.inputs[1]].rows, node.width / attention.heads) {
            (AttentionMask::Causal { .. }, _, size) if !size.is_multiple_of(4) => {
                Some(format!("its heads have size {size}, and a cache needs a multiple of 4"))
            }
            (_, Rows::Fixed(rows), _) if rows > HEIGHT => {
                Some(format!("it attends to {rows} positions at once, and the limit is {HEIGHT}"))
            }
            _ => None,
        },
        _ => None,
    }
}
