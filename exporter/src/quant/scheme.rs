//! Static int8: which nodes of a graph compute on bytes, and the levels of the values that they read and give.
//!
//! Its convolutions are chosen. What lies between two of those follows them, so that no conversion is made there.

use modelcut_manifests::export::WeightRole;

use super::levels::Levels;
use crate::ir::{Binary, DType, Graph, Op, Reduction, TensorOp, Unary, Value, Weights};
use crate::math::Sets;

/// Kernels multiply by a ratio of scales in fixed point, which holds one below 256.
const LARGEST_RATIO: f32 = 250.0;
/// A sum's kernel also needs the larger of its two ratios to be no less.
const SMALLEST_RATIO: f32 = 1.0 / 1000.0;

/// How a node computes on bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    Convolution,
    /// It picks among its inputs' elements or lies between them, so all have the same levels.
    Copy,
    /// A function of one byte, which is looked up.
    Table,
    Sum,
    Product,
    /// Of each channel, over an image.
    Mean,
}

impl Kernel {
    pub fn of(graph: &Graph, weights: &Weights, value: Value) -> Option<Self> {
        let node = &graph[value];
        let mut types = node.inputs.iter().map(|&input| &graph[input].ty).chain([&node.ty]);
        if !types.all(|ty| ty.dtype == DType::F32 && (1..=6).contains(&ty.shape.len()) && !ty.can_be_empty()) {
            return None;
        }
        Some(match &node.op {
            // The only one that is no layer of the model repeats pixels.
            Op::Conv { weight, .. } if weights[*weight].role == WeightRole::Auxiliary => Self::Copy,
            Op::Conv { .. } => Self::Convolution,
            Op::Clamp { .. } => Self::Copy,
            Op::Activation(_) => Self::Table,
            Op::Tensor(op) => match op {
                TensorOp::Unary(
                    Unary::Sigmoid | Unary::Hardswish | Unary::Tanh | Unary::LeakyRelu(_) | Unary::Elu(_),
                ) => Self::Table,
                TensorOp::Binary(Binary::Add) => Self::Sum,
                TensorOp::Binary(Binary::Mul) => Self::Product,
                TensorOp::Reduce(Reduction::Mean, axes) if axes == &[1, 2] && node.ty.shape.len() == 4 => Self::Mean,
                TensorOp::Pool(pool) if !pool.is_mean => Self::Copy,
                TensorOp::Slice { step: 1, .. } | TensorOp::Concat(_) | TensorOp::Resize { .. } => Self::Copy,
                TensorOp::Reshape(_) | TensorOp::Transpose(_) | TensorOp::Pad(_, 0.0) => Self::Copy,
                _ => return None,
            },
            _ => return None,
        })
    }
}

pub struct Scheme {
    /// For each node, unless it computes on floats.
    pub kernels: Vec<Option<Kernel>>,
    /// For each value, should it be needed in bytes.
    pub levels: Vec<Levels>,
}

impl Scheme {
    /// `ranges` are those that the values are to span. `chosen` gives the scale of a convolution's largest filter.
    /// A node whose scales its kernel cannot take is left out.
    pub fn new(
        graph: &Graph,
        weights: &Weights,
        ranges: &[Option<[f32; 2]>],
        chosen: impl Fn(Value) -> Option<f32>,
    ) -> Self {
        let can_take = |&value: &Value| graph[value].inputs.iter().chain([&value]).all(|it| ranges[it.0].is_some());
        let kernel = |value| {
            let kernel = Kernel::of(graph, weights, Some(value).filter(can_take)?)?;
            (kernel != Kernel::Convolution || chosen(value).is_some()).then_some(kernel)
        };
        let mut kernels = Vec::from_iter(graph.values().map(kernel));
        loop {
            keep_between_convolutions(graph, &mut kernels);
            let scheme = Self { levels: shared_levels(graph, &kernels, ranges), kernels };
            let Some(misfit) = graph.values().find(|&value| !scheme.fits(graph, value, chosen(value))) else {
                return scheme;
            };
            kernels = scheme.kernels;
            kernels[misfit.0] = None;
        }
    }

    fn fits(&self, graph: &Graph, value: Value, filter: Option<f32>) -> bool {
        let (inputs, own) = (graph[value].inputs.iter().map(|it| self.levels[it.0].scale), self.levels[value.0].scale);
        match self.kernels[value.0] {
            Some(Kernel::Convolution | Kernel::Product) => inputs.chain(filter).product::<f32>() / own < LARGEST_RATIO,
            Some(Kernel::Sum | Kernel::Mean) => {
                (SMALLEST_RATIO..LARGEST_RATIO).contains(&(inputs.fold(0.0, f32::max) / own))
            }
            Some(Kernel::Copy | Kernel::Table) | None => true,
        }
    }
}

/// Any other node is worth it only if it is given bytes and asked for bytes. A mean saves converting a whole image.
fn keep_between_convolutions(graph: &Graph, kernels: &mut [Option<Kernel>]) {
    for value in graph.values() {
        let node = &graph[value];
        // A gate of one number for each channel does not count.
        let is_gate = |input: Value| kernels[value.0] == Some(Kernel::Product) && graph[input].ty != node.ty;
        let is_fed = node.inputs.iter().any(|&input| kernels[input.0].is_some() && !is_gate(input));
        kernels[value.0].take_if(|kernel| *kernel != Kernel::Convolution && !is_fed);
    }
    for (place, readers) in graph.readers().iter().enumerate().rev() {
        let is_read = readers.iter().any(|reader| kernels[reader.0].is_some());
        kernels[place].take_if(|kernel| !matches!(kernel, Kernel::Convolution | Kernel::Mean) && !is_read);
    }
}

fn shared_levels(graph: &Graph, kernels: &[Option<Kernel>], ranges: &[Option<[f32; 2]>]) -> Vec<Levels> {
    let mut sets = Sets::new(ranges.len());
    for value in graph.values().filter(|value| kernels[value.0] == Some(Kernel::Copy)) {
        graph[value].inputs.iter().for_each(|input| sets.join(input.0, value.0));
    }
    let mut spans = vec![[0.0f32; 2]; ranges.len()];
    for (place, range) in ranges.iter().enumerate() {
        let ([low, high], span) = (range.unwrap_or_default(), &mut spans[sets.first(place)]);
        *span = [span[0].min(low), span[1].max(high)];
    }
    (0..ranges.len()).map(|place| Levels::spanning(spans[sets.first(place)])).collect()
}
