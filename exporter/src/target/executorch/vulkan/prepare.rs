//! Brings a graph of tensor operations into the forms that the backend's operators take.

use modelcut_manifests::Precision;

use super::filter::in_sound_form;
use super::layouts::{Layouts, choices, is_unary};
use super::limits::{HEIGHT, WIDTH};
use crate::error::{OUR_FAULT, Result};
use crate::ir::{Attention, AttentionMask, TensorOp, Unary, Unfit, Value, Window};
use crate::ir::{Binary, Built, Conv, DType, Dim, Expr, Graph, Model, Node, Norm, Op, Reduction, Rewriter};
use crate::quant::Quantized;

/// The softmax shader gives zeros for a row that lies wholly below about this, as one of `f32::MIN` does.
const LEAST_SCORE: f32 = -3.4e38;

/// Each of the methods that are `chosen`.
pub fn prepare(quantized: &mut Quantized, chosen: impl Fn(&Graph) -> bool) -> Result<()> {
    let Quantized { model: Model { methods, weights, source, .. }, plan, .. } = quantized;
    for graph in methods.iter_mut().filter(|graph| Layouts::are_needed_by(graph) && chosen(graph)) {
        for node in &graph.nodes {
            if let Op::Conv { weight, .. } = node.op
                && plan.of(weight) >= Precision::Int8
            {
                let cause =
                    format!("`{}` cannot be {}: Vulkan convolutions are fp32 or fp16", node.name, plan.of(weight));
                return Err(source.error(cause, "choose fp16, or int8 on the xnnpack backend"));
            }
        }
        *graph = graph
            .rewritten(weights, decompose)
            .map_err(|Unfit { cause, hint, .. }| source.error(cause, hint.as_deref().unwrap_or(OUR_FAULT)))?;
    }
    Ok(())
}

fn decompose<'a>(rewriter: &Rewriter<'a>, value: Value) -> Option<Expr<'a>> {
    let node = &rewriter.old[value];
    let input = |index: usize| rewriter.input(value, index);
    let (x, rank) = (rewriter.get(*node.inputs.first()?), node.ty.shape.len());
    if node.ty.dtype != DType::F32 || node.ty.can_be_empty() {
        return None;
    }
    let is_taken = || !choices(node, rewriter.old).is_empty();
    let built = match node.op {
        Op::Linear { .. } if rank != 2 || !node.ty.shape[0].is_one() => by_rows(x, &node.op),
        Op::Attention(Attention { mask: AttentionMask::Added, .. }) => Ok(rewriter
            .builder
            .apply(node.op.clone(), &[x, input(1), input(2), input(3).clamp(LEAST_SCORE, f32::INFINITY)])),
        Op::Norm(ref norm) if norm.gain.len() > WIDTH => spelled_out(x, norm, rank - 1),
        Op::Norm(_) if !is_taken() => by_rows(x, &node.op),
        ref op if (is_unary(op) && rank > 4) || (matches!(op, Op::Activation(_)) && rank == 0) => {
            Ok(x.flatten(0, rank).then(op.clone()).reshape(&node.ty.shape))
        }
        Op::Conv { weight, ref bias, conv } => match conv {
            Conv { windows: [Window::POINT, Window::POINT], groups: 1, transposed: None, .. }
                if !is_taken() || !node.ty.shape[0].is_one() =>
            {
                let layer = Op::Linear { weight, bias: Some(bias.clone()) };
                by_rows(x.transpose(&[0, 2, 3, 1]), &layer).map(|y| y.transpose(&[0, 3, 1, 2]))
            }
            _ => convolution(x, conv, node, |x, conv| in_sound_form(x, weight, bias, conv)),
        },
        Op::Tensor(ref op) => match *op {
            TensorOp::Unary(Unary::Elu(alpha)) => {
                Ok(x.clamp(0.0, f32::INFINITY) + (x.clamp(f32::NEG_INFINITY, 0.0).unary(Unary::Exp) - 1.0) * alpha)
            }
            TensorOp::Binary(Binary::Max) if rank <= 4 => Ok(match input(1).scalar() {
                Some(low) if low.is_finite() => x.clamp(low as f32, f32::INFINITY).reshape(&node.ty.shape),
                _ => -(-x).min(-input(1)),
            }),
            TensorOp::Reduce(kind @ (Reduction::Sum | Reduction::Mean | Reduction::Max | Reduction::Min), ref axes)
                if x.node(|it| !it.ty.can_be_empty()).ok()? =>
            {
                axes.iter().rev().try_fold(x, |x, &axis| reduction(x, kind, axis))
            }
            TensorOp::Softmax(axis) => {
                let may_be_masked = matches!(x.source(), Some((TensorOp::Binary(Binary::Add) | TensorOp::Where, _)));
                let x = if may_be_masked { x.clamp(LEAST_SCORE, f32::INFINITY) } else { x };
                if is_taken() { Ok(x.softmax(axis)) } else { along_last(x, axis, TensorOp::Softmax(2)) }
            }
            TensorOp::LogSoftmax(axis) if !is_taken() => along_last(x, axis, TensorOp::LogSoftmax(2)),
            TensorOp::Concat(axis) if rank > 4 => {
                let parts = (0..node.inputs.len()).map(|index| input(index).flatten(axis, rank).flatten(0, axis));
                Ok(rewriter.builder.concat(1, &Vec::from_iter(parts)).reshape(&node.ty.shape))
            }
            TensorOp::MatMul { .. } if !is_taken() => product([x, input(1)], op, &node.ty.shape),
            TensorOp::Pool(pool) if !is_taken() => Ok(x.pool_by_slices(pool)),
            TensorOp::Resize { resize, .. } if !is_taken() => Ok(x.resize_by_lookups(resize)),
            _ => return None,
        },
        _ => return None,
    };
    Some(rewriter.builder.attempt(|| built))
}

/// An operation on each row, with the rows stacked in equal runs that a texture can hold.
fn by_rows<'a>(x: Expr<'a>, op: &Op) -> Built<Expr<'a>> {
    let ty = x.node(|node| node.ty.clone())?;
    let (rows, last) = (ty.rows(), ty.outer().len());
    let y = match ty.outer() {
        _ if rows.bound() <= HEIGHT => x.flatten(0, last).with_rank(3).then(op.clone()),
        [runs @ .., run] if run.bound().max(runs.iter().product::<Dim>().bound()) <= HEIGHT => {
            x.flatten(0, last - 1).then(op.clone())
        }
        _ => in_runs(x.flatten(0, last), 0, HEIGHT, 0.0)?.then(op.clone()).flatten(0, 2).slice(0, 0, rows),
    };
    Ok(y.reshape_axes(0, y.rank()? - 1, ty.outer()))
}

/// A matrix with one axis cut into equal runs of at most `longest`, the last of which is filled up.
fn in_runs(x: Expr<'_>, axis: usize, longest: usize, fill: f32) -> Built<Expr<'_>> {
    let (length, mut margins) = (x.length(axis)?, <[[Dim; 2]; 2]>::default());
    let runs = length.bound().div_ceil(longest);
    let run = (length.clone() + (runs - 1).into()) / runs;
    let filled = run.clone() * &runs.into();
    margins[axis][1] = (filled.clone() - length).bound().into();
    Ok(x.pad(&margins, fill).slice(axis, 0, filled).reshape_axes(axis, axis + 1, &[runs.into(), run]))
}

fn spelled_out<'a>(x: Expr<'a>, norm: &Norm, axis: usize) -> Built<Expr<'a>> {
    let row = |values: &[f32]| x.builder.floats(&[values.len()], values.to_vec());
    let x = if norm.centred { x - reduction(x, Reduction::Mean, axis)? } else { x };
    let y = x / (reduction(x * x, Reduction::Mean, axis)? + norm.epsilon).sqrt() * row(&norm.gain);
    Ok(norm.bias.as_deref().map_or(y, |bias| y + row(bias)))
}

/// One axis at a time has far more threads than the backend gives to two.
fn reduction(x: Expr<'_>, kind: Reduction, axis: usize) -> Built<Expr<'_>> {
    let (last, length) = (x.rank()? - 1, x.length(axis)?);
    if length.is_one() {
        return Ok(x);
    }
    let y = x.reduce(kind, [axis]);
    let is_taken = y.node(|node| !choices(node, &x.builder.graph()).is_empty())?;
    if is_taken {
        return Ok(y);
    } else if length.bound() <= WIDTH {
        return along_last(x, axis, TensorOp::Reduce(kind, vec![2]));
    }
    let (step, fill) = match kind {
        Reduction::Max => (kind, f32::NEG_INFINITY),
        Reduction::Min => (kind, f32::INFINITY),
        _ => (Reduction::Sum, 0.0),
    };
    let x = x.swap(axis, last);
    let all = in_runs(x.flatten(0, last), 1, WIDTH, fill)?.reduce(step, [2]).reduce(step, [1]);
    let all = if kind == Reduction::Mean { all / x.like(&length).with_rank(1) } else { all };
    Ok(all.reshape_axes(0, 2, &x.shape()?[..last]).swap(axis, last))
}

/// An operation on the last of three axes, along any one.
fn along_last(x: Expr<'_>, axis: usize, op: TensorOp) -> Built<Expr<'_>> {
    let last = x.rank()? - 1;
    Ok(by_rows(x.swap(axis, last), &op.into())?.swap(axis, last))
}

/// The backend multiplies two equally long lists of matrices.
fn product<'a>(factors: [Expr<'a>; 2], op: &TensorOp, shape: &[Dim]) -> Built<Expr<'a>> {
    let batches = shape.len() - 2;
    let all = [&shape[..batches], &[1.into(), 1.into()]].concat();
    Ok(factors[0].builder.apply(op.clone(), &factors.map(|x| x.expand(&all).flatten(0, batches))).reshape(shape))
}

/// The backend takes one image, so those of a batch go one below the other, too far apart for a window to span.
fn convolution<'a>(
    x: Expr<'a>,
    conv: Conv,
    node: &Node,
    layer: impl Fn(Expr<'a>, Conv) -> Built<Expr<'a>>,
) -> Built<Expr<'a>> {
    let (x, mut conv) = (0..2).try_fold((x, conv), |(x, conv), axis| with_plain_stride(x, conv, axis))?;
    let ([batch, _, height, _], count) = (x.dims()?, node.ty.shape[2].clone());
    if batch.is_one() {
        return layer(x, conv);
    }
    let down @ Window { stride, padding: [before, _], .. } = conv.windows[0];
    let reach = (down.span() - 1) / stride;
    let (margins, rows, first) = match &mut conv.transposed {
        None => {
            conv.windows[0].padding = [0, down.span() - 1];
            let rows = count.clone() + reach.into();
            ([before.into(), rows.clone() * &stride.into() - height - before.into()], rows, 0)
        }
        Some([extra, _]) => {
            (conv.windows[0].padding, *extra) = ([0; 2], stride - 1);
            ([0.into(), (reach + 1).into()], (height + (reach + 1).into()) * &stride.into(), before)
        }
    };
    let tall = layer(x.pad(&[margins, Default::default()], 0.0).swap(0, 1).flatten(1, 3).unsqueeze(0), conv)?;
    let each = tall.slice(2, 0, batch.clone() * &rows).squeeze(0).reshape_axes(1, 2, &[batch, rows]);
    Ok(each.slice(2, first, count).swap(0, 1))
}

/// The transposed shader divides by its stride in floats, which is exact only for a power of two.
/// Any other becomes zeros between the pixels.
fn with_plain_stride(x: Expr<'_>, mut conv: Conv, axis: usize) -> Built<(Expr<'_>, Conv)> {
    let window = &mut conv.windows[axis];
    let Some(extra) = conv.transposed.as_mut().filter(|_| !window.stride.is_power_of_two()) else {
        return Ok((x, conv));
    };
    let (mut shape, zeros) = (x.shape()?, window.stride - 1);
    let runs = [shape[..3 + axis].iter().product(), 1.into(), shape[3 + axis..].iter().product()];
    shape[2 + axis] = shape[2 + axis].clone() * &window.stride.into();
    window.padding[1] += zeros - std::mem::take(&mut extra[axis]);
    window.stride = 1;
    Ok((x.reshape(&runs).pad(&[[0.into(), zeros.into()], Default::default()], 0.0).reshape(&shape), conv))
}
