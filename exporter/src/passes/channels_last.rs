//! Puts the channels of images last, for the whole graph, and moves elements only where it must.
//!
//! A value is held with its axes in any order. Convolutions ask for one order, most operations take what they are
//! given, and a transpose only renames axes. So a network moves its elements at its two ends and seldom between.

use crate::ir::{Builder, Built, Conv, Dim, Edit, Expr, Graph, Node, Op, Pool, TensorOp, Weights};

/// For each axis of what is held, the value's axis that it is. Any other axis, of either, has a size of 1.
type Order = Vec<Option<usize>>;

#[derive(Clone)]
struct Held<'a> {
    expr: Expr<'a>,
    order: Order,
    /// The value's own.
    shape: Vec<Dim>,
}

pub fn channels_last(graph: &Graph, weights: &mut Weights) -> Built<Graph> {
    graph.rebuilt(weights, |builder| {
        let mut values: Vec<Held> = Vec::new();
        for node in &graph.nodes {
            builder.name(&node.name);
            let (expr, order) =
                place(builder, node, &Vec::from_iter(node.inputs.iter().map(|it| values[it.0].clone())));
            values.push(Held { expr, order, shape: node.ty.shape.clone() });
        }
    })
}

fn plain(rank: usize) -> Order {
    (0..rank).map(Some).collect()
}

fn place<'a>(builder: &'a Builder, node: &Node, inputs: &[Held<'a>]) -> (Expr<'a>, Order) {
    let shape = &node.ty.shape;
    let renamed = match node.tensor_op() {
        Some(TensorOp::Transpose(from)) => Some(inputs[0].renamed(|axis| from.iter().position(|&it| it == axis))),
        Some(TensorOp::Reshape(_)) if sized(shape).map(|it| it.1).eq(sized(&inputs[0].shape).map(|it| it.1)) => {
            let pairs = Vec::from_iter(sized(&inputs[0].shape).zip(sized(shape)));
            Some(inputs[0].renamed(|axis| pairs.iter().find(|it| it.0.0 == axis).map(|it| it.1.0)))
        }
        _ => None,
    };
    if let Some(order) = renamed {
        return (inputs[0].expr, order);
    }
    match rearranged(builder, node, inputs) {
        Some((op, order)) => {
            let arrange = |(index, input): (usize, &Held<'a>)| match (&op, index) {
                (Op::Tensor(TensorOp::Select(_)), 1) => input.arranged(&plain(1), 1),
                _ => input.arranged(&order, shape.len()),
            };
            let inputs = Vec::from_iter(inputs.iter().enumerate().map(arrange));
            (builder.apply(op, &inputs), order)
        }
        None => {
            let inputs = Vec::from_iter(inputs.iter().map(|it| it.arranged(&plain(it.shape.len()), it.shape.len())));
            (builder.apply(node.op.clone(), &inputs), plain(shape.len()))
        }
    }
}

/// The node's operation on values in another order, if it has such a form, and that order.
fn rearranged(builder: &Builder, node: &Node, inputs: &[Held]) -> Option<(Op, Order)> {
    let (shape, image) = (&node.ty.shape, [0, 2, 3, 1].map(Some).to_vec());
    let lead = inputs.iter().filter(|it| it.shape.len() == shape.len() && !it.expr.is_constant());
    let lead = lead.rev().max_by_key(|it| (sized(&it.shape).count(), !it.is_in_order()));
    // The order of the largest input, if that names all the axes that are needed.
    let given = |needed: &[usize]| {
        let needed = Vec::from_iter(needed.iter().copied().chain(sized(shape).map(|it| it.0)));
        lead.filter(|it| it.order.len() >= shape.len())
            .map(|it| it.naming(&needed))
            .filter(|it| needed.iter().all(|&axis| it.contains(&Some(axis))))
    };
    let ending_in = |axis: usize| {
        let mut order = given(&[axis]).unwrap_or_else(|| plain(shape.len()));
        order.sort_by_key(|it| *it == Some(axis));
        order
    };
    let along = |axis: usize, op: &dyn Fn(usize) -> TensorOp| {
        let order = given(&[axis])?;
        Some((op(order.iter().position(|it| *it == Some(axis))?).into(), order))
    };

    let op = match &node.op {
        &Op::Conv { weight, ref bias, conv } => {
            builder.weights()[weight].edit(Edit::ChannelsLast(inputs[0].shape[1].bound() / conv.groups));
            return Some((Op::Conv { weight, bias: bias.clone(), conv: Conv { channels_last: true, ..conv } }, image));
        }
        Op::Activation(_) | Op::Clamp { .. } => return Some((node.op.clone(), given(&[])?)),
        Op::Linear { .. } | Op::Norm(_) => return Some((node.op.clone(), ending_in(shape.len() - 1))),
        Op::Tensor(op) => op,
        _ => return None,
    };
    match *op {
        TensorOp::Pool(pool) => Some((TensorOp::Pool(Pool { channels_last: true, ..pool }).into(), image)),
        TensorOp::Resize { resize, .. } => Some((TensorOp::Resize { resize, channels_last: true }.into(), image)),
        TensorOp::Cast(_) | TensorOp::Unary(_) | TensorOp::Binary(_) | TensorOp::Where => {
            Some((node.op.clone(), given(&[])?))
        }
        TensorOp::Softmax(axis) => {
            Some(ending_in(axis)).map(|order| (TensorOp::Softmax(order.len() - 1).into(), order))
        }
        TensorOp::Concat(axis) => along(axis, &TensorOp::Concat),
        TensorOp::Flip(axis) => along(axis, &TensorOp::Flip),
        TensorOp::Select(axis) if shape.len() > 1 => along(axis, &TensorOp::Select),
        TensorOp::Slice { axis, ref start, ref length, step } => {
            along(axis, &|axis| TensorOp::Slice { axis, start: start.clone(), length: length.clone(), step })
        }
        TensorOp::Reduce(kind, ref axes) => {
            let order = given(axes)?;
            let places = (0..order.len()).filter(|&at| order[at].is_some_and(|axis| axes.contains(&axis)));
            Some((TensorOp::Reduce(kind, places.collect()).into(), order))
        }
        TensorOp::Pad(ref margins, fill) => {
            let order = given(&[])?;
            Some((
                TensorOp::Pad(
                    order.iter().map(|it| it.map(|axis| margins[axis].clone()).unwrap_or_default()).collect(),
                    fill,
                )
                .into(),
                order,
            ))
        }
        _ => None,
    }
}

/// The axes that are not of size 1.
fn sized(shape: &[Dim]) -> impl Iterator<Item = (usize, &Dim)> {
    shape.iter().enumerate().filter(|(_, dim)| !dim.is_one())
}

impl<'a> Held<'a> {
    fn renamed(&self, rename: impl Fn(usize) -> Option<usize>) -> Order {
        self.order.iter().map(|axis| axis.and_then(&rename)).collect()
    }

    /// Its axes that are not of size 1, as they are held.
    fn sized_order(&self) -> Vec<usize> {
        self.order.iter().flatten().copied().filter(|&axis| !self.shape[axis].is_one()).collect()
    }

    fn is_in_order(&self) -> bool {
        self.sized_order().is_sorted()
    }

    /// Its order, with spare places given to those of the `needed` axes that have none.
    fn naming(&self, needed: &[usize]) -> Order {
        let mut order = self.order.clone();
        for &axis in needed {
            if !order.contains(&Some(axis)) {
                order.iter_mut().find(|it| it.is_none()).into_iter().for_each(|spare| *spare = Some(axis));
            }
        }
        order
    }

    /// In the `wanted` order of the axes of a result of this rank, to which it broadcasts.
    fn arranged(&self, wanted: &Order, rank: usize) -> Expr<'a> {
        let own = |axis: &Option<usize>| (axis.as_ref()? + self.shape.len()).checked_sub(rank);
        let shape =
            Vec::from_iter(wanted.iter().map(|axis| own(axis).map_or(1.into(), |axis| self.shape[axis].clone())));
        // The axes of size 1 stay where they are, and the others trade places.
        let mut sources = wanted.iter().filter_map(own).filter(|&axis| !self.shape[axis].is_one());
        let is_sized = |at: usize| self.order[at].is_some_and(|axis| !self.shape[axis].is_one());
        let mut next = || sources.next().and_then(|axis| self.order.iter().position(|it| *it == Some(axis)));
        let order =
            Vec::from_iter((0..self.order.len()).map(|at| if is_sized(at) { next().unwrap_or(at) } else { at }));
        // One transpose may do it all, which saves a reshape that could have several unknown sizes.
        let whole: Option<Vec<usize>> =
            wanted.iter().map(|it| self.order.iter().position(|held| held.is_some() && *held == own(it))).collect();
        self.expr.transpose(&whole.filter(|it| it.len() == order.len()).unwrap_or(order)).reshape(&shape)
    }
}
