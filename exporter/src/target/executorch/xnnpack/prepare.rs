//! Brings a graph of tensor operations into the form that XNNPACK takes.

use modelcut_manifests::Precision;

use crate::error::Result;
use crate::ir::{Conv, Expr, Graph, Model, Op, Resize, Rewriter, TensorOp, Value, Weight, Window};
use crate::math::Matrix;
use crate::passes::channels_last;
use crate::quant::{Plan, Quantized};

/// A kernel computes about so many channels at once, so a group of them costs no more than one.
const GROUP: usize = 16;

/// Each of the methods that are `chosen`.
pub fn prepare(quantized: &mut Quantized, chosen: impl Fn(&Graph) -> bool) -> Result<()> {
    let Quantized { model: Model { methods, weights, source, .. }, plan, .. } = quantized;
    for graph in methods.iter_mut().filter(|graph| graph.has_tensor_ops() && chosen(graph)) {
        let decomposed = graph.rewritten(weights, |rewriter, value| decompose(rewriter, value, plan));
        let prepared = decomposed.and_then(|graph| channels_last(&graph, weights));
        *graph =
            prepared.map_err(|fault| source.error(fault.cause, "this is a fault in modelcut; please report it"))?;
    }
    Ok(())
}

fn decompose<'a>(rewriter: &Rewriter<'a>, value: Value, plan: &mut Plan) -> Option<Expr<'a>> {
    let node = &rewriter.old[value];
    match *node.tensor_op()? {
        // It has no node for this, and a transposed convolution that copies each channel does it at any size.
        TensorOp::Resize { resize: resize @ Resize::Repeat(times), .. } => {
            let x = rewriter.input(value, 0);
            let Some(channels) = node.ty.shape[1].constant() else { return Some(x.resize_by_lookups(resize)) };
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
