//! Decides for a whole graph of tensor operations which nodes the GPU takes, and how it holds their values.
//!
//! Convolutions and products each insist on one kind. The other nodes keep the kind that they are given, and where
//! that is free, as after a reshape or the CPU, they take the one that the next such layer wants.

use super::kind::Kind::{self, Image, Large, Texture};
use super::kind::{THREADS_IN_LINE, WORKGROUPS};
use super::tiles::SIDE;
use crate::ir::{Attention, AttentionMask, Binary, Coordinates, Graph, Node, Op, Port, Reduction, Resize};
use crate::ir::{TensorOp, TensorType, Unary, Value};

const ANY: &[Kind] = &[Texture, Image, Large];

pub struct Layouts {
    /// For each value, the kinds in which the GPU can compute it.
    choices: Vec<Vec<Kind>>,
    /// For each value, the kind that a layer wants of it, if the GPU can go all the way there.
    wishes: Vec<Option<Kind>>,
    varying: Vec<bool>,
}

impl Layouts {
    /// The others are made of sequences alone, which are all held alike.
    pub fn are_needed_by(graph: &Graph) -> bool {
        graph.chunk.is_none() && (graph.has_tensor_ops() || graph.arguments().any(|(port, _)| port == Port::Tensor))
    }

    pub fn of(graph: &Graph) -> Self {
        let choices = Vec::from_iter(graph.nodes.iter().map(|node| choices(node, graph)));
        let has_layers = graph.nodes.iter().any(|node| is_heavy(&node.op));
        let mut wishes = vec![None; graph.nodes.len()];
        for (place, node) in graph.nodes.iter().enumerate().rev() {
            let (own, first) = (&choices[place], choices[place].first().copied());
            let wish = match wishes[place] {
                // Without layers, the lighter nodes are all that the GPU has to do.
                _ if matches!(node.op, Op::Output) => (!has_layers).then_some(Texture),
                Some(wish) if own.contains(&wish) => Some(wish),
                wish => first.filter(|_| wish.is_some() || is_heavy(&node.op)),
            };
            node.inputs.iter().for_each(|input| wishes[input.0] = wish.or(wishes[input.0]));
        }
        Self { choices, wishes, varying: graph.varying() }
    }

    /// `None` leaves the node to the CPU. `given` is the kind of its largest input that the GPU has made.
    pub fn choose(&self, graph: &Graph, value: Value, given: Option<Kind>) -> Option<Kind> {
        let (op, choices, wish) = (&graph[value].op, &self.choices[value.0], self.wishes[value.0]);
        // A light node between kernels is not worth a delegate, and nor is what follows from sizes alone.
        let is_worthwhile = self.varying[value.0] && given.or(wish).is_some();
        let preferred = if matches!(op, Op::Tensor(TensorOp::Reshape(_))) { [wish, given] } else { [given, wish] };
        let kind = preferred.into_iter().flatten().find(|kind| choices.contains(kind)).or(choices.first().copied());
        kind.filter(|_| is_worthwhile || is_heavy(op) || matches!(op, Op::Activation(_)))
    }
}

/// Whether it is one of the operations that graphs of any shape have.
pub fn is_general(op: &Op) -> bool {
    is_heavy(op) || matches!(op, Op::Tensor(_) | Op::Activation(_) | Op::Clamp { .. } | Op::Output)
}

/// These take at most four axes, even in a buffer.
pub fn is_unary(op: &Op) -> bool {
    matches!(op, Op::Activation(_) | Op::Clamp { .. } | Op::Tensor(TensorOp::Unary(_)))
}

/// Whether the CPU has no kernel for it, or a slow one.
fn is_heavy(op: &Op) -> bool {
    match op {
        Op::Attention(Attention { mask, bias, .. }) => bias.is_none() && !matches!(mask, AttentionMask::Causal { .. }),
        Op::Tensor(op) => matches!(op, TensorOp::Pool(_) | TensorOp::Resize { .. } | TensorOp::MatMul { .. }),
        op => matches!(op, Op::Conv { .. } | Op::Linear { .. } | Op::Norm(_)),
    }
}

pub fn choices(node: &Node, graph: &Graph) -> Vec<Kind> {
    let inputs = Vec::from_iter(node.inputs.iter().map(|&input| &graph[input].ty));
    let kinds = match &node.op {
        _ if node.ty.shape.is_empty() => &[],
        op if is_unary(op) && node.ty.shape.len() > 4 => &[],
        Op::Conv { .. } => &[Image][..],
        Op::Activation(_) | Op::Clamp { .. } => ANY,
        Op::Tensor(op) => of_tensor_op(op, node, graph),
        op if is_heavy(op) => &[Texture],
        _ => &[],
    };
    let holds_all = |kind: &Kind| match node.op {
        // It takes its columns a band at a time.
        Op::Linear { .. } => kind.holds(&node.ty.dtype.of(node.ty.outer().iter().cloned().chain([SIDE.into()]))),
        // It reads either kind of texture.
        Op::Tensor(TensorOp::Reshape(_)) if *kind != Large => {
            kind.holds(&node.ty) && [Texture, Image].iter().any(|other| other.holds(inputs[0]))
        }
        Op::Tensor(TensorOp::Concat(_)) if *kind != Large && lined_up(*kind, &node.ty) > THREADS_IN_LINE => false,
        _ => inputs.iter().copied().chain([&node.ty]).all(|ty| kind.holds(ty)),
    };
    kinds.iter().copied().filter(holds_all).collect()
}

/// The threads of a concatenation, which has one more for each run of texels.
fn lined_up(kind: Kind, ty: &TensorType) -> usize {
    let mut texels = kind.texels(ty);
    texels[kind.packed()] += 1;
    texels.iter().product()
}

fn of_tensor_op(op: &TensorOp, node: &Node, graph: &Graph) -> &'static [Kind] {
    let (shape, given) = (&node.ty.shape, |index: usize| &graph[node.inputs[index]].ty);
    let rank = shape.len();
    let only_if = |holds: bool, kinds: &'static [Kind]| if holds { kinds } else { &[] };
    match *op {
        // The GPU's sine and rounding are too loosely defined.
        TensorOp::Unary(op) => {
            use Unary::{Abs, Exp, Hardswish, LeakyRelu, Neg, Sigmoid, Sqrt, Tanh};
            only_if(matches!(op, Abs | Neg | Sqrt | Exp | Sigmoid | Tanh | Hardswish | LeakyRelu(_)), ANY)
        }
        TensorOp::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Min)
        | TensorOp::Reshape(_)
        | TensorOp::Transpose(_)
        | TensorOp::Expand(_)
        | TensorOp::Slice { .. } => ANY,
        // It takes any power of 0 to be 0, and a root of a negative number to be that of its size.
        TensorOp::Binary(Binary::Pow) => {
            let is_whole = |power: f64| power > 0.0 && power.fract() == 0.0;
            only_if(graph[node.inputs[1]].scalar().is_some_and(is_whole) && *given(0) == node.ty, ANY)
        }
        TensorOp::Concat(_) => only_if(rank <= 4, ANY),
        TensorOp::Pad(ref margins, _) => {
            only_if(rank <= 4 && margins.iter().flatten().all(|margin| margin.constant().is_some()), ANY)
        }
        // In a texture the batch and the channels share the depth. In a buffer a result stops at the largest fp16.
        TensorOp::Reduce(Reduction::Sum | Reduction::Mean | Reduction::Max | Reduction::Min, ref axes) => {
            let is_apart = |axis: usize| rank < 4 || axis > 1 || (axis == 1 && shape[0].is_one());
            only_if(matches!(axes[..], [axis] if is_apart(axis)), &[Texture, Image])
        }
        // Along an axis that is not packed, it reads beyond the end of a short one. In a buffer an infinity becomes 0.
        TensorOp::Softmax(axis) if axis + 1 == rank && rank <= 4 && node.ty.rows().bound() <= WORKGROUPS => {
            &[Texture, Large]
        }
        TensorOp::Softmax(axis) | TensorOp::LogSoftmax(axis) => only_if(axis + 1 == rank, &[Texture]),
        TensorOp::MatMul { transposed } => {
            let [a, b] = [0, 1].map(given);
            let turned = || b.dtype.of([0, 2, 1].map(|axis| b.shape[axis].clone()));
            only_if(rank == 3 && a.shape[0] == b.shape[0] && (!transposed || Texture.holds(&turned())), &[Texture])
        }
        // Margins that differ are written out, and would count in a mean.
        TensorOp::Pool(pool) => {
            only_if(!pool.is_mean || pool.windows.iter().all(|it| it.padding[0] == it.padding[1]), &[Image])
        }
        TensorOp::Resize { resize: Resize::Repeat(_), .. } => &[Image],
        // It works out its scale once, from the largest sizes.
        TensorOp::Resize { resize: Resize::Bilinear(size, coordinates), .. } => {
            let has_form = coordinates == Coordinates::HalfPixel
                || (coordinates == Coordinates::AlignCorners && !size.contains(&1));
            only_if(has_form && given(0).shape[2..].iter().all(|dim| dim.constant().is_some()), &[Image])
        }
        _ => &[],
    }
}
