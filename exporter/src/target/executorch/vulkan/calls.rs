//! The backend's operators, each with the shape of its result.

use std::ops::Range;

use modelcut_formats::pte::gpu::{self, Dtype, SUBMISSION_CALLS};
use modelcut_formats::pte::write::Blob;
use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};

use super::delegate::{Argument, Call, Lowering, Vulkan};
use super::kind::Kind;
use crate::target::executorch::{Tensor, broadcast};

pub const NULL: Argument = Argument::NULL;

/// A call's arguments, from tensors, numbers and lists.
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => { vec![$($crate::target::executorch::vulkan::delegate::Argument::from($argument)),*] };
}
pub(super) use arguments;

/// A call that is not yet made. Its results are declared only once it is known which delegate makes it.
pub struct PendingCall {
    pub operator: &'static str,
    pub arguments: Vec<Argument>,
    pub results: Vec<(Kind, Vec<Extent>)>,
}

impl PendingCall {
    pub fn new(operator: &'static str, arguments: Vec<Argument>, kind: Kind, shape: &[Extent]) -> Self {
        Self { operator, arguments, results: vec![(kind, shape.to_vec())] }
    }
}

impl Lowering<'_, '_> {
    pub fn work(&self, call: &PendingCall) -> u64 {
        let read = call.arguments.iter().flat_map(Argument::tensors).map(|&x| (self.kind(x), self.shape(x)));
        let all = read.chain(call.results.iter().cloned());
        let tensors: Vec<_> = all.filter_map(|(kind, shape)| kind.describe(&shape)).collect();
        gpu::work(call.operator, &Vec::from_iter(&tensors))
    }

    /// Sees to it that `work` cannot share a submission with more than the budget allows,
    /// by ending the delegate or by spacing its calls out.
    pub fn make_room(&mut self, work: u64) {
        let &mut Vulkan { submission_flop, cut_after, .. } = self.backend;
        let earlier = || self.open_nodes.iter().rev().map(|call| call.work);
        let mut together = work;
        let too_far_back = earlier().take(SUBMISSION_CALLS - 1).position(|earlier| {
            together += earlier;
            earlier > 0 && together > submission_flop
        });
        let Some(distance) = too_far_back else { return };
        if earlier().sum::<u64>() + work > submission_flop.saturating_mul(cut_after) {
            return self.close();
        }
        // The backend submits by the number of calls, so calls that write one texel push that one out of reach.
        for _ in distance..SUBMISSION_CALLS - 1 {
            let arguments = arguments![vec![1], NULL, NULL, NULL, NULL];
            self.emit(PendingCall::new("aten.zeros.default", arguments, Kind::Texture, &[Fixed(1)]));
        }
    }

    /// Adds the call to the open delegate, for which room has been made.
    pub fn emit(&mut self, call: PendingCall) -> Vec<Tensor> {
        let work = self.work(&call);
        let PendingCall { operator, mut arguments, results } = call;
        let results: Vec<Tensor> = results.iter().map(|(kind, shape)| self.result(*kind, shape)).collect();
        arguments.push(match results[..] {
            [] => NULL,
            [only] => only.into(),
            _ => Argument::Tensors(results.clone()),
        });
        let tensors: Vec<Tensor> = arguments.iter().flat_map(Argument::tensors).copied().collect();
        self.push(Call { operator, arguments, work }, &tensors);
        results
    }

    /// Makes the call wherever there is room, and returns its first result.
    pub fn make(&mut self, call: PendingCall) -> Tensor {
        self.make_room(self.work(&call));
        self.emit(call)[0]
    }

    /// A call whose result is stored as `x` is.
    pub fn like(&mut self, x: Tensor, operator: &'static str, arguments: Vec<Argument>, shape: &[Extent]) -> Tensor {
        let kind = if matches!(self.kind(x), Kind::Constant(..)) { Kind::Texture } else { self.kind(x) };
        self.make(PendingCall::new(operator, arguments, kind, shape))
    }

    pub fn constant(&mut self, values: &[f32]) -> Tensor {
        let blob = self.store.floats(values);
        self.stored_constant(blob, &[Fixed(values.len())])
    }

    pub fn stored_constant(&mut self, floats: Blob, shape: &[Extent]) -> Tensor {
        self.held(Kind::Constant(floats, Dtype::F32), shape)
    }

    pub fn unary(&mut self, operator: &'static str, x: Tensor) -> Tensor {
        self.unary_as(self.kind(x), operator, x)
    }

    pub fn unary_as(&mut self, kind: Kind, operator: &'static str, x: Tensor) -> Tensor {
        self.make(PendingCall::new(operator, arguments![x], kind, &self.shape(x)))
    }

    pub fn clamp(&mut self, x: Tensor, low: f32, high: Option<f32>) -> Tensor {
        self.like(x, "aten.clamp.default", arguments![x, low, high.map_or(NULL, Argument::from)], &self.shape(x))
    }

    /// `a + factor * b`
    pub fn add_scaled(&mut self, a: Tensor, factor: f32, b: Tensor) -> Tensor {
        let lead = if matches!(self.kind(a), Kind::Constant(..)) && self.kind(b) != Kind::Half { b } else { a };
        self.like(lead, "aten.add.Tensor", arguments![a, b, factor], &broadcast(&self.shape(a), &self.shape(b)))
    }

    pub fn add(&mut self, a: Tensor, b: Tensor) -> Tensor {
        // The first operand decides the type of the sum.
        if self.kind(a) == Kind::Half { self.add_scaled(b, 1.0, a) } else { self.add_scaled(a, 1.0, b) }
    }

    pub fn multiply(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.like(a, "aten.mul.Tensor", arguments![a, b], &broadcast(&self.shape(a), &self.shape(b)))
    }

    /// By one factor, or by one for each column.
    pub fn scale(&mut self, x: Tensor, factors: &[f32]) -> Tensor {
        let factors = self.constant(factors);
        self.multiply(x, factors)
    }

    pub fn divide(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.like(a, "aten.div.Tensor", arguments![a, b], &broadcast(&self.shape(a), &self.shape(b)))
    }

    /// The sum or the mean along `axis`, which keeps a length of 1.
    pub fn reduce(&mut self, operator: &'static str, x: Tensor, axis: usize) -> Tensor {
        let mut shape = self.shape(x);
        let from_last = axis as i64 - shape.len() as i64;
        shape[axis] = Fixed(1);
        self.like(x, operator, arguments![x, vec![from_last], true, NULL], &shape)
    }

    pub fn reduce_rows(&mut self, operator: &'static str, x: Tensor) -> Tensor {
        self.reduce(operator, x, self.shape(x).len() - 1)
    }

    pub fn slice(&mut self, x: Tensor, axis: usize, range: Range<usize>) -> Tensor {
        self.slice_as(self.kind(x), x, axis, range)
    }

    pub fn slice_as(&mut self, kind: Kind, x: Tensor, axis: usize, range: Range<usize>) -> Tensor {
        let mut shape = self.shape(x);
        shape[axis] = Fixed(range.len());
        let arguments = arguments![x, axis as i64, range.start as i64, range.end as i64, 1];
        self.make(PendingCall::new("aten.slice_copy.Tensor", arguments, kind, &shape))
    }

    /// Of tensors with three dimensions.
    pub fn matmul(&mut self, a: Tensor, b: Tensor) -> Tensor {
        let shape = [self.shape(a)[0], self.shape(a)[1], self.shape(b)[2]];
        self.like(a, "aten.bmm.default", arguments![a, b], &shape)
    }

    /// At most one extent of `shape` may be dynamic.
    pub fn reshape(&mut self, x: Tensor, shape: &[Extent]) -> Tensor {
        if self.shape(x) == shape { x } else { self.reshape_as(self.kind(x), x, shape) }
    }

    pub fn reshape_as(&mut self, kind: Kind, x: Tensor, shape: &[Extent]) -> Tensor {
        let sizes: Vec<i64> = shape.iter().map(|extent| extent.or_inferred()).collect();
        self.make(PendingCall::new("aten.view_copy.default", arguments![x, sizes], kind, shape))
    }

    pub fn permute(&mut self, x: Tensor, order: [usize; 3]) -> Tensor {
        let (shape, axes) = (order.map(|axis| self.shape(x)[axis]), order.map(|axis| axis as i64));
        self.like(x, "aten.permute_copy.default", arguments![x, axes.to_vec()], &shape)
    }

    pub fn concatenate(&mut self, parts: &[Tensor], axis: usize) -> Tensor {
        if let [only] = parts {
            return *only;
        }
        let mut shape = self.shape(parts[0]);
        let lengths = || parts.iter().map(|&part| self.shape(part)[axis]);
        let length = lengths().map(Extent::bound).sum();
        shape[axis] = if lengths().all(|it| matches!(it, Fixed(_))) { Fixed(length) } else { UpTo(length) };
        self.like(parts[0], "aten.cat.default", arguments![Argument::Tensors(parts.to_vec()), axis as i64], &shape)
    }

    pub fn stored_as(&mut self, kind: Kind, x: Tensor) -> Tensor {
        if self.kind(x) == kind {
            return x;
        }
        self.make(PendingCall::new("aten.clone.default", arguments![x, NULL], kind, &self.shape(x)))
    }
}
