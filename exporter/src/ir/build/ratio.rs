//! Arithmetic on sizes that passes through floats or booleans, as in `int(floor(height * 0.5))`, done exactly.

use crate::ir::eval::{expanded, moved};
use crate::ir::{Array, Binary, Constant, DType, Data, Dim, Graph, Op, TensorOp, Unary, Value};

/// Of the nodes that are followed back.
const MOST_STEPS: usize = 128;
/// A float stands for a fraction with up to this below the line.
const FINEST: i64 = 1024;

/// What is `below` is positive.
#[derive(Clone)]
struct Ratio {
    above: Dim,
    below: Dim,
}

/// The few integers that an operation gives in this `shape`, if they follow from sizes.
pub fn truncated(graph: &Graph, op: &Op, inputs: &[Value], shape: &[usize]) -> Option<Array<Dim>> {
    (shape.iter().product::<usize>() <= Constant::FEW).then_some(())?;
    each(&computed(graph, op, inputs, shape, &mut { MOST_STEPS })?, |it| match it.above.range() {
        (0.., _) => it.floor(),
        (_, ..=0) => it.ceil(),
        _ => it.above.divided(&it.below),
    })
}

fn each<T, U>(array: &Array<T>, change: impl Fn(&T) -> Option<U>) -> Option<Array<U>> {
    Some(Array::new(&array.shape, array.values.iter().map(change).collect::<Option<Vec<_>>>()?))
}

fn ratios(graph: &Graph, value: Value, steps: &mut usize) -> Option<Array<Ratio>> {
    *steps = steps.checked_sub(1)?;
    let node = &graph[value];
    let shape = node.ty.fixed().filter(|_| node.ty.elements() <= Constant::FEW)?;
    match node.constant() {
        Some(Constant::Data(_, Data::Floats(floats))) => each(floats, |&float| Ratio::of(float)),
        Some(constant) => Some(constant.sizes()?.map(|size| size.clone().into())),
        None if matches!(node.ty.dtype, DType::F32 | DType::Bool) => {
            computed(graph, &node.op, &node.inputs, &shape, steps)
        }
        None => None,
    }
}

/// Booleans are 0 and 1.
fn computed(graph: &Graph, op: &Op, inputs: &[Value], shape: &[usize], steps: &mut usize) -> Option<Array<Ratio>> {
    let mut inputs: Vec<_> = inputs.iter().map(|&input| ratios(graph, input, steps)).collect::<Option<_>>()?;
    let x = inputs.first()?;
    if let Op::Clamp { low, high } = *op {
        let bounded = |it: Ratio, (op, bound): (Binary, f32)| match bound.abs() < f32::MAX {
            true => it.with(op, &Ratio::of(bound)?),
            false => Some(it),
        };
        return each(x, |it| [(Binary::Max, low), (Binary::Min, high)].into_iter().try_fold(it.clone(), bounded));
    }
    let Op::Tensor(op) = op else { return None };
    let (zero, one) = (Ratio::from(Dim::from(0)), Ratio::from(Dim::from(1)));
    match *op {
        _ if op.sizes().iter().any(|size| size.as_signed().is_none()) => None,
        TensorOp::Cast(DType::Bool) => each(x, |it| one.with(Binary::Sub, &it.with(Binary::Equal, &zero)?)),
        TensorOp::Cast(_) => inputs.pop(),
        TensorOp::Unary(Unary::Not) => each(x, |it| it.with(Binary::Equal, &zero)),
        TensorOp::Where => {
            let [holds, a, b] = [0, 1, 2].map(|at| expanded(&inputs[at], shape));
            let picked =
                |&at: &usize| b[at].with(Binary::Add, &a[at].with(Binary::Sub, &b[at])?.with(Binary::Mul, &holds[at])?);
            each(&Array::new(shape, 0..holds.len()), picked)
        }
        TensorOp::Unary(Unary::Neg) => Some(x.map(Ratio::negated)),
        TensorOp::Unary(Unary::Floor) => each(x, |it| it.floor().map(Ratio::from)),
        TensorOp::Unary(Unary::Ceil) => each(x, |it| it.ceil().map(Ratio::from)),
        TensorOp::Binary(op) => {
            let (a, b) = (expanded(x, shape), expanded(&inputs[1], shape));
            each(&Array::new(shape, a.iter().zip(&*b)), |(a, b)| a.with(op, b))
        }
        ref op => {
            let indices = match op.indices() {
                Some(place) => Some(each(&inputs.remove(place), |it| it.above.as_signed())?),
                None => None,
            };
            moved(op, &Vec::from_iter(&inputs), indices.as_ref(), shape, &|_| 0)
        }
    }
}

impl From<Dim> for Ratio {
    fn from(above: Dim) -> Self {
        Self { above, below: 1.into() }
    }
}

impl Ratio {
    fn of(float: f32) -> Option<Self> {
        let above = |below: i64| (f64::from(float) * below as f64).round();
        let below = (1..=FINEST).find(|&below| float.abs() < 1e9 && above(below) as f32 / below as f32 == float)?;
        Some(Self { above: Dim::signed(above(below) as i64), below: Dim::signed(below) })
    }

    fn negated(&self) -> Self {
        Self { above: -self.above.clone(), below: self.below.clone() }
    }

    fn floor(&self) -> Option<Dim> {
        match self.below.constant() {
            Some(below @ 1..) => Some(self.above.clone() / below),
            _ => self.above.divided(&self.below),
        }
    }

    fn ceil(&self) -> Option<Dim> {
        match self.below.constant() {
            Some(below @ 1..) => Some((self.above.clone() + (below - 1).into()) / below),
            _ => self.above.divided(&self.below),
        }
    }

    fn with(&self, op: Binary, other: &Self) -> Option<Self> {
        let (a, b) = (self.above.clone() * &other.below, other.above.clone() * &self.below);
        let below = self.below.clone() * &other.below;
        let is_less = |a: &Dim, b: &Dim| (b.clone() - a.clone()).lesser(1.into()).greater(0.into());
        let (above, below) = match op {
            Binary::Add => (a + b, below),
            Binary::Sub => (a - b, below),
            Binary::Min | Binary::And => (a.lesser(b), below),
            Binary::Max | Binary::Or => (a.greater(b), below),
            Binary::Less => (is_less(&a, &b), 1.into()),
            Binary::LessEqual => (Dim::from(1) - is_less(&b, &a), 1.into()),
            Binary::Equal => (Dim::from(1) - is_less(&a, &b) - is_less(&b, &a), 1.into()),
            Binary::Mul if self.rounds_true(op, other) && other.rounds_true(op, self) => {
                (self.above.clone() * &other.above, below)
            }
            Binary::Div if b.range().0 > 0 && self.rounds_true(op, other) => (a, b),
            _ => return None,
        };
        let parts = [above, below];
        let is_small = |part: &Dim| part.terms().all(|(_, times)| times.unsigned_abs() < 1 << 40);
        let is_plain = Dim::are_plain(&parts) && parts.iter().all(is_small);
        let [above, below] = parts;
        // Sizes that are on both sides of the line cancel.
        let rest = Dim::from(below.step());
        let cancelled = (is_plain && below.constant().is_none()).then(|| (above.clone() * &rest).divided(&below));
        is_plain.then(|| cancelled.flatten().map_or(Self { above, below }, |above| Self { above, below: rest }))
    }

    /// Whether floats give each whole result that a fixed `factor` should. They can fall just short of it.
    fn rounds_true(&self, op: Binary, factor: &Self) -> bool {
        let (Some(above), Some(below @ 2..)) = (factor.above.as_signed(), factor.below.as_signed()) else {
            return true;
        };
        let float = above as f32 / below as f32;
        let (given, result) = if op == Binary::Mul { (below, above) } else { (above, below) };
        let most = self.above.range().1 / given.abs().max(1);
        let computed = |size: f32| if op == Binary::Mul { size * float } else { size / float };
        (1..=most.min(4096)).all(|times| computed((times * given) as f32) == (times * result) as f32)
    }
}
