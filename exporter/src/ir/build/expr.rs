//! A value of a graph in the making, where such values come from, and what can be asked of them.

use std::sync::Arc;

use super::{Builder, Built, Unfit};
use crate::ir::{Array, Constant, DType, Data, Dim, Node, Op, Port, TensorOp, TensorType, Value};

#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub builder: &'a Builder,
    /// `None` once something did not fit.
    value: Option<Value>,
}

/// What can stand beside an [`Expr`] in arithmetic. A number or a size takes the other's dtype.
pub trait Operand<'a> {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f32 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.builder.floats(&[], [self]).cast(other.dtype())
    }
}

impl<'a> Operand<'a> for &Dim {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.builder.sizes(&[], [self.clone()]).cast(other.dtype())
    }
}

impl Builder {
    pub fn apply(&self, op: impl Into<Op>, inputs: &[Expr]) -> Expr<'_> {
        let inputs: Built<Vec<Value>> = inputs.iter().map(|input| input.value()).collect();
        self.attempt(|| Ok(self.at(self.push(op.into(), &inputs?)?)))
    }

    /// For a calculation that looks at shapes as it goes.
    pub fn attempt<'a>(&'a self, calculate: impl FnOnce() -> Built<Expr<'a>>) -> Expr<'a> {
        calculate().unwrap_or_else(|fault| {
            self.fail(fault);
            Expr { builder: self, value: None }
        })
    }

    pub fn at(&self, value: Value) -> Expr<'_> {
        Expr { builder: self, value: Some(value) }
    }

    /// The method's next argument.
    pub fn input(&self, name: &str, port: Port, ty: TensorType) -> Expr<'_> {
        self.name(name);
        self.apply(Op::Input(port, ty), &[])
    }

    /// The method's next result.
    pub fn output(&self, name: &str, result: Expr) {
        self.name(name);
        self.apply(Op::Output, &[result]);
    }

    pub fn constant(&self, constant: Constant) -> Expr<'_> {
        self.apply(TensorOp::Constant(Arc::new(constant)), &[])
    }

    pub fn floats(&self, shape: &[usize], values: impl IntoIterator<Item = f32>) -> Expr<'_> {
        self.attempt(|| Ok(self.constant(Constant::Data(DType::F32, Data::Floats(filled(shape, values)?)))))
    }

    pub fn ints(&self, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Expr<'_> {
        self.attempt(|| Ok(self.constant(Constant::Data(DType::I64, Data::Ints(filled(shape, values)?)))))
    }

    pub fn sizes(&self, shape: &[usize], values: impl IntoIterator<Item = Dim>) -> Expr<'_> {
        let values = Vec::from_iter(values);
        match values.iter().map(Dim::as_signed).collect::<Option<Vec<_>>>() {
            Some(fixed) => self.ints(shape, fixed),
            None => self.attempt(|| Ok(self.constant(Constant::Sizes(filled(shape, values)?)))),
        }
    }

    /// The integers from 0, so many.
    pub fn range(&self, length: &Dim) -> Expr<'_> {
        self.apply(TensorOp::Range(length.clone()), &[])
    }
}

fn filled<T>(shape: &[usize], values: impl IntoIterator<Item = T>) -> Built<Array<T>> {
    let array = Array::new(shape, values);
    let count = array.values.len();
    let fits = shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length)) == Some(count);
    if fits { Ok(array) } else { Err(format!("{count} numbers do not fill the shape {shape:?}").into()) }
}

impl<'a> Expr<'a> {
    pub fn value(self) -> Built<Value> {
        self.value.ok_or_else(|| self.builder.fault())
    }

    pub fn node<T>(self, look: impl FnOnce(&Node) -> T) -> Built<T> {
        Ok(look(&self.builder.graph()[self.value()?]))
    }

    pub fn dtype(self) -> DType {
        self.node(|node| node.ty.dtype).unwrap_or(DType::F32)
    }

    pub fn shape(self) -> Built<Vec<Dim>> {
        self.node(|node| node.ty.shape.clone())
    }

    pub fn rank(self) -> Built<usize> {
        self.node(|node| node.ty.shape.len())
    }

    /// Its shape, which must have so many axes.
    pub fn dims<const RANK: usize>(self) -> Built<[Dim; RANK]> {
        let ty = self.node(|node| node.ty.clone())?;
        ty.shape.clone().try_into().map_err(|_| format!("{ty} does not have {RANK} dimensions").into())
    }

    pub fn length(self, axis: usize) -> Built<Dim> {
        self.node(|node| {
            node.ty.shape.get(axis).cloned().ok_or_else(|| format!("{} has no axis {axis}", node.ty).into())
        })?
    }

    /// The operation that gives it, and that one's first input.
    pub fn source(self) -> Option<(TensorOp, Self)> {
        self.node(|node| Some((node.tensor_op()?.clone(), self.builder.at(*node.inputs.first()?)))).ok()?
    }

    /// Whether its elements are the same at every call.
    pub fn is_constant(self) -> bool {
        self.node(|node| matches!(node.constant(), Some(Constant::Data(..) | Constant::Stored(_)))).unwrap_or(false)
    }

    /// Its value, if it is a constant of one number.
    pub fn scalar(self) -> Option<f64> {
        self.node(Node::scalar).ok()?
    }

    /// Its elements, if they are few integers that follow from constants and sizes.
    pub fn as_sizes(self) -> Option<Vec<Dim>> {
        Some(self.node(|node| node.constant()?.sizes()).ok()??.values)
    }

    /// Its elements, if they are constant.
    pub fn as_floats(self) -> Built<Option<Vec<f32>>> {
        self.cast(DType::F32).node(|node| {
            let data = node.constant().map_or(Ok(None), Constant::data).map_err(Unfit::unreadable)?;
            Ok(data.and_then(|data| Some(data.floats()?.values.clone())))
        })?
    }

    pub fn then(self, op: impl Into<Op>) -> Self {
        self.builder.apply(op, &[self])
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.then(TensorOp::Cast(dtype))
    }
}
