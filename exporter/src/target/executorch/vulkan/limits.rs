//! The shapes that the backend's operators cannot take, or get wrong.

use modelcut_formats::pte::gpu::TEXTURE_3D;
use modelcut_manifests::Precision;

use super::tiles::SIDE;
use crate::ir::{AttentionMask, DType, Graph, Node, Op};
use crate::quant::Quantized;

/// The most rows in a texture.
pub const HEIGHT: usize = TEXTURE_3D as usize;
/// The most columns in one, whose texels hold four.
pub const WIDTH: usize = 4 * HEIGHT;

/// Why an operation that needs each value in one texture cannot have that.
pub fn of_textures(node: &Node, graph: &Graph) -> Option<String> {
    node.inputs.iter().map(|&input| &graph[input]).chain([node]).find_map(|Node { ty, .. }| {
        match (ty.width(), ty.rows().constant().unwrap_or(0)) {
            (width, _) if width > SIDE && ty.dtype == DType::F32 => {
                Some(format!("it is {width} wide outside its feed-forward layers, and the limit is {SIDE}"))
            }
            (_, rows) => (rows > HEIGHT).then(|| format!("it has {rows} positions at once, and the limit is {HEIGHT}")),
        }
    })
}

pub fn of_operation(node: &Node, Quantized { model, plan, .. }: &Quantized) -> Option<String> {
    let heads = |size: usize| (size, format!("its heads have size {size}"));
    let layer = |size: usize, side: &str| (size, format!("a layer has {size} {side}"));
    let ((size, subject), needs, multiple) = match node.op {
        Op::Linear { weight, .. } => match plan.of(weight) {
            Precision::Int8 => (layer(model.weights[weight].columns, "inputs"), "int8 needs", 4),
            form if form.is_int4() && node.ty.shape.len() > 2 => (layer(node.ty.width(), "outputs"), "8da4w needs", 4),
            _ => return None,
        },
        Op::Rope { ref frequencies, head } => match 2 * frequencies.len() {
            _ if !head.is_multiple_of(8) => (heads(head), "rotary positions need", 8),
            turning => ((turning, format!("{turning} elements of each head turn")), "rotary positions need", 8),
        },
        Op::Attention(ref it) if matches!(it.mask, AttentionMask::Causal { .. }) => {
            (heads(node.ty.width() / it.heads), "a cache needs", 4)
        }
        _ => return None,
    };
    (!size.is_multiple_of(multiple)).then(|| format!("{subject}, and {needs} a multiple of {multiple}"))
}
