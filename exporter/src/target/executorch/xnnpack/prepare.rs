//! Brings a graph of tensor operations into the form that XNNPACK takes.

use modelcut_manifests::Precision;

use crate::error::{OUR_FAULT, Result};
use crate::ir::{Conv, Expr, Graph, Model, Op, Resize, Rewriter, Storage, TensorOp, Value, Weight, WeightId, Window};
use crate::math::Matrix;
use crate::passes::channels_last;
use crate::quant::{Plan, Quantized};

/// A kernel computes about so many channels at once, so a group of them costs no more than one.
const GROUP: usize = 16;
/// The largest window of its depthwise kernels. Beyond that it multiplies a matrix for each channel, which is far slower.
const MOST_PLACES: usize = 25;

/// Each of the methods that are `chosen`.
pub fn prepare(quantized: &mut Quantized, chosen: impl Fn(&Graph) -> bool) -> Result<()> {
    let Quantized { model: Model { methods, weights, source, .. }, plan, .. } = quantized;
    for graph in methods.iter_mut().filter(|graph| graph.has_tensor_ops() && chosen(graph)) {
        let decomposed = graph.rewritten(weights, |rewriter, value| decompose(rewriter, value, plan));
        let prepared = decomposed.and_then(|graph| channels_last(&graph, weights));
        *graph = prepared.map_err(|fault| source.error(fault.cause, OUR_FAULT))?;
    }
    Ok(())
}

fn decompose<'a>(rewriter: &Rewriter<'a>, value: Value, plan: &mut Plan) -> Option<Expr<'a>> {
    let node = &rewriter.old[value];
    if let Op::Conv { weight, bias, conv } = &node.op {
        return in_parts(rewriter.input(value, 0), *weight, bias, *conv, plan);
    }
    match *node.tensor_op()? {
        // Its reshape works out one size at most, and a transposed convolution that copies each channel takes any.
        TensorOp::Resize { resize: resize @ Resize::Repeat(times), .. }
            if node.ty.shape.iter().filter(|it| it.constant().is_none()).count() > 1 =>
        {
            let x = rewriter.input(value, 0);
            let is_allowed = |channels: &usize| rewriter.builder.allow(channels * GROUP * times[0] * times[1]).is_ok();
            let Some(channels) = node.ty.shape[1].constant().filter(is_allowed) else {
                return Some(x.resize_by_lookups(resize));
            };
            let (group, places) = ((1..=GROUP).rfind(|&it| channels.is_multiple_of(it))?, times[0] * times[1]);
            let copies =
                Matrix::from_fn(channels, group * places, |row, column| f32::from(column / places == row % group));
            let weight = rewriter.builder.weights().add(Weight::auxiliary(&node.name, copies));
            plan.set(weight, Precision::Fp32);
            let windows = times.map(|size| Window { size, stride: size, ..Window::POINT });
            let conv = Conv { windows, groups: channels / group, transposed: Some([0; 2]), channels_last: false };
            Some(x.then(Op::Conv { weight, bias: vec![0.0; channels], conv }))
        }
        // Its nodes need the channels to be fixed, and a window of several places.
        TensorOp::Pool(pool) if node.ty.shape[1].constant().is_none() || pool.windows.iter().all(|it| it.size == 1) => {
            Some(rewriter.input(value, 0).pool_by_slices(pool))
        }
        _ => None,
    }
}

/// A large depthwise filter as the sum of its middle rows and of each pair of rows around those, which is a dilated one.
fn in_parts<'a>(x: Expr<'a>, id: WeightId, bias: &[f32], conv: Conv, plan: &mut Plan) -> Option<Expr<'a>> {
    let ([down, across], mut weights) = (conv.windows, x.builder.weights());
    let whole = &weights[id];
    let most_rows = MOST_PLACES / across.size;
    let pairs = down.size.saturating_sub(most_rows).div_ceil(2);
    let is_depthwise = conv.transposed.is_none() && conv.groups == whole.rows && conv.inputs(whole.columns) == 1;
    let is_padded = down.padding.iter().all(|&padding| padding >= pairs * down.dilation);
    if !is_depthwise || conv.groups == 1 || pairs == 0 || most_rows < 2 || !is_padded {
        return None;
    }
    let (filters, name, role) = (whole.read_all().ok()?, whole.name.clone(), whole.role);
    let mut part = |first: usize| {
        let inner = down.size - 2 * first;
        let (size, gap) = if first == pairs { (inner, 1) } else { (2, inner - 1) };
        let place = |column: usize| (first + column / across.size * gap) * across.size + column % across.size;
        let values = Matrix::from_fn(filters.rows(), size * across.size, |row, column| filters.row(row)[place(column)]);
        let shape = [values.rows(), values.columns()];
        let part = Weight::new(&format!("{name}.{first}"), role, Storage::Computed(values), shape);
        // The middle takes the whole's place, so that no weight is counted twice.
        let (weight, bias) = if first == pairs {
            weights[id] = part;
            (id, bias.to_vec())
        } else {
            (weights.add(part), vec![0.0; bias.len()])
        };
        plan.set_like(weight, id);
        let padding = down.padding.map(|padding| padding - first * down.dilation);
        let down = Window { size, dilation: gap * down.dilation, padding, ..down };
        Op::Conv { weight, bias, conv: Conv { windows: [down, across], ..conv } }
    };
    let parts = Vec::from_iter((0..=pairs).map(&mut part));
    drop(weights);
    parts.into_iter().map(|part| x.then(part)).reduce(|sum, part| sum + part)
}
