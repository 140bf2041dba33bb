//! Products, convolutions and lookups with a constant, which become layers with weights of their own.

use modelcut_manifests::export::WeightRole;

use super::affine::Affine;
use crate::ir::{
    Built, Constant, Conv, DType, Dim, Edit, Expr, Op, Rewriter, Storage, TensorOp, Value, Weight, WeightId,
};
use crate::math::Matrix;

/// A table with so many rows has one for each token. Others are of positions or types.
const SMALLEST_VOCABULARY: usize = 1100;

pub fn fuse<'a>(rewriter: &Rewriter<'a>, value: Value) -> Option<Expr<'a>> {
    let (graph, node) = (rewriter.old, &rewriter.old[value]);
    // The shape of an input that is a constant of floats.
    let constant = |index: usize| {
        let ty = &graph[node.inputs[index]].ty;
        ty.fixed().filter(|_| rewriter.input(value, index).is_constant() && ty.dtype == DType::F32 && ty.elements() > 0)
    };
    match *node.tensor_op()? {
        TensorOp::MatMul { transposed } => {
            let shape = constant(1)?;
            let (batch, &[height, width]) = shape.split_last_chunk()?;
            let shape = if transposed { [height, width] } else { [width, height] };
            batch
                .iter()
                .all(|&it| it == 1)
                .then(|| rewriter.builder.attempt(|| linear(rewriter, value, shape, transposed)))
        }
        TensorOp::Conv(conv) => {
            constant(1).map(|shape| rewriter.builder.attempt(|| convolution(rewriter, value, conv, &shape)))
        }
        TensorOp::Select(0) if let [rows, columns] = constant(0)?[..] => {
            let role = if rows >= SMALLEST_VOCABULARY { WeightRole::Vocabulary } else { WeightRole::Auxiliary };
            let ids = rewriter.input(value, 1);
            let ids = if let Some((TensorOp::Reshape(_), shaped)) = ids.source()
                && shaped.rank().is_ok_and(|rank| rank > 0)
            {
                shaped
            } else {
                ids
            };
            Some(rewriter.builder.attempt(|| {
                let table = Weight::new(
                    &node.name,
                    role,
                    storage(rewriter.input(value, 0), [rows, columns], true)?,
                    [rows, columns],
                );
                let table = rewriter.builder.weights().add(table);
                Ok(ids.then(Op::Embedding(table)).reshape(&node.ty.shape))
            }))
        }
        _ => None,
    }
}

fn linear<'a>(rewriter: &Rewriter<'a>, value: Value, shape: [usize; 2], by_row: bool) -> Built<Expr<'a>> {
    let affine = Affine::after(rewriter, value, rewriter.old[value].ty.shape.len() - 1);
    // A file does not show one row to be a layer, since norms take their means with such.
    let role = if shape[0] > 1 { WeightRole::Layer } else { WeightRole::Auxiliary };
    let weight = add(
        rewriter,
        Weight::new(&rewriter.old[value].name, role, storage(rewriter.input(value, 1), shape, by_row)?, shape),
        &affine,
    );
    Ok(affine.replace(rewriter, rewriter.input(value, 0).then(Op::Linear { weight, bias: affine.bias_if_any() })))
}

fn convolution<'a>(rewriter: &Rewriter<'a>, value: Value, conv: Conv, shape: &[usize]) -> Built<Expr<'a>> {
    let (mut filter, affine) = (rewriter.input(value, 1), Affine::after(rewriter, value, 1));
    if conv.transposed.is_some() {
        filter = filter.reshape_axes(0, 1, &[conv.groups, shape[0] / conv.groups].map(Dim::from)).swap(1, 2);
    }
    let rows = affine.scale.len();
    let shape = [rows, shape.iter().product::<usize>() / rows];
    let weight = add(
        rewriter,
        Weight::new(&rewriter.old[value].name, WeightRole::Layer, storage(filter, shape, true)?, shape),
        &affine,
    );
    Ok(affine.replace(rewriter, rewriter.input(value, 0).then(Op::Conv { weight, bias: affine.bias.clone(), conv })))
}

fn add(rewriter: &Rewriter, mut weight: Weight, affine: &Affine) -> WeightId {
    if affine.scales() {
        weight.edit(Edit::ScaleRows(affine.scale.clone()));
    }
    rewriter.builder.weights().add(weight)
}

/// A constant as a matrix of this shape, which it holds row by row or else column by column.
fn storage(constant: Expr, [rows, columns]: [usize; 2], by_row: bool) -> Built<Storage> {
    let stored =
        constant.node(|node| if let Some(Constant::Stored(it)) = node.constant() { Some(it.clone()) } else { None })?;
    Ok(match stored {
        Some(stored) if by_row => Storage::Stored(stored),
        Some(stored) => Storage::Transposed(stored),
        None => {
            let matrix = if by_row { constant } else { constant.reshape(&[columns, rows].map(Dim::from)).swap(0, 1) };
            let values = matrix.as_floats()?.filter(|values| values.iter().all(|value| value.is_finite()));
            Storage::Computed(Matrix::new(columns, values.ok_or("a layer's weights hold NaN or infinity")?))
        }
    })
}
