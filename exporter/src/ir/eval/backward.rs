//! The backward pass: how a loss changes with the result of each layer and each lookup.
//!
//! It holds the values of one stretch of the graph at a time, and runs each earlier stretch again when it gets there.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::gradients;
use super::run::Run;
use crate::error::Result;
use crate::ir::{Binary, DType, Graph, Op, TensorOp, Value, Weights};
use crate::math::Matrix;

/// A stretch ends at the first sum after it holds so many elements.
pub const STRETCH: usize = if cfg!(test) { 64 } else { 32 << 20 };
/// And so many times those that the next one starts with, since each start is kept to the end.
pub const STARTS_IN_STRETCH: usize = if cfg!(test) { 1 } else { 8 };

/// Gets a `Linear` or an `Embedding`, its input, and the gradient of its result.
pub type Visitor<'a> = dyn FnMut(Value, &Matrix, &Matrix) -> Result<()> + 'a;

/// A node that a gradient would have to pass through, and cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoBackward(pub Value);

pub fn check_backward(graph: &Graph) -> Result<(), NoBackward> {
    let wanted = wanted(graph);
    let blocks = |&value: &Value| {
        let mut inputs = graph[value].inputs.iter().enumerate();
        wanted[value.0] && inputs.any(|(place, input)| wanted[input.0] && !gradients::passes(&graph[value].op, place))
    };
    graph.values().find(blocks).map_or(Ok(()), |value| Err(NoBackward(value)))
}

/// For each value, whether it is of floats that come from a layer or a table.
fn wanted(graph: &Graph) -> Vec<bool> {
    graph.nodes.iter().fold(Vec::new(), |mut wanted, node| {
        let follows = is_visited(&node.op) || node.inputs.iter().any(|input| wanted[input.0]);
        wanted.push(follows && node.ty.dtype == DType::F32);
        wanted
    })
}

fn is_visited(op: &Op) -> bool {
    matches!(op, Op::Linear { .. } | Op::Embedding(_))
}

impl Run<'_> {
    /// Runs through `last`, of whose value `seed` makes a gradient, and takes that back to where the run stood.
    /// Returns the gradients of the values before that. The graph must have passed [`check_backward`].
    pub fn backward(
        mut self,
        (graph, weights): (&Graph, &Weights),
        last: Value,
        seed: impl FnOnce(&Matrix, &mut Visitor) -> Result<Matrix>,
        visit: &mut Visitor,
    ) -> Result<BTreeMap<Value, Matrix>> {
        let (wanted, last_readers) = (wanted(graph), self.last_readers.clone());
        for node in &graph.nodes {
            let read = node.inputs.iter().enumerate().filter(|(place, _)| gradients::reads(&node.op, *place));
            read.for_each(|(_, input)| self.last_readers[input.0] = None);
        }

        // Where each stretch starts, and the values that it starts with.
        let mut starts = vec![(self.done, self.values.clone())];
        for value in (self.done..=last.0).map(Value) {
            self.step(graph, weights, value)?;
            let is_sum = matches!(graph[value].op, Op::Add | Op::Tensor(TensorOp::Binary(Binary::Add)));
            let is_needed = |held: &Value| last_readers[held.0] > Some(value);
            let size = |counts: &dyn Fn(&Value) -> bool| -> usize {
                self.values.iter().filter(|(held, _)| counts(held)).map(|(_, it)| it.values().len()).sum()
            };
            if is_sum && value < last && size(&|_| true) > STRETCH.max(STARTS_IN_STRETCH * size(&is_needed)) {
                self.values.retain(|held, _| is_needed(held));
                starts.push((self.done, self.values.clone()));
            }
        }

        let (mut found, mut end) = (BTreeMap::from([(last, seed(&self[last], visit)?)]), self.done);
        for (start, values) in starts.into_iter().rev() {
            if end <= last.0 {
                (self.done, self.values) = (start, values);
                self.run_through(graph, weights, Value(end - 1))?;
            }
            for value in (start..end).rev().map(Value) {
                self.values.remove(&value);
                let (node, Some(gradient)) = (&graph[value], found.remove(&value)) else { continue };
                if is_visited(&node.op) {
                    visit(value, &self[node.inputs[0]], &gradient)?;
                }
                if !node.inputs.iter().any(|input| wanted[input.0]) {
                    continue;
                }
                let each = node.inputs.iter().zip(gradients::of_inputs(&self, graph, weights, value, gradient)?);
                for (&input, gradient) in each.filter(|(input, _)| wanted[input.0]) {
                    match found.entry(input) {
                        Entry::Vacant(entry) => drop(entry.insert(gradient)),
                        Entry::Occupied(entry) => entry.into_mut().add_scaled(1.0, &gradient),
                    }
                }
            }
            end = start;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::eval::{Batch, Sample};
    use crate::ir::{Activation, Array, Attention, AttentionMask, Dim, Norm, Pooling, Port, Reduction, TokenShift};
    use crate::ir::{Unary, Weight};
    use crate::math;

    fn noise(rows: usize, columns: usize, seed: usize) -> Matrix {
        Matrix::from_fn(rows, columns, |row, column| {
            (((row * columns + column + seed * 97) as f32).powi(2) * 0.37).sin()
        })
    }

    #[derive(Default)]
    struct Net(Graph, Weights);

    impl Net {
        fn add(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Value {
            let op = op.into();
            assert!(self.0.infer(&op, inputs, &self.1).is_some(), "{op:?}");
            self.0.push(self.0.node(op, inputs, &self.1))
        }

        fn linear(&mut self, x: Value, width: usize) -> Value {
            let mut values = noise(width, self.0[x].ty.width(), self.0.nodes.len());
            values.scale_columns(&[0.5]);
            let weight = self.1.add(Weight::auxiliary("layer", values));
            self.add(Op::Linear { weight, bias: None }, &[x])
        }

        /// At each layer, the gradient must foretell what a nudge does to the loss.
        fn check(&self, batch: &Batch, layers: usize) {
            let (Self(graph, weights), last, mut visited) = (self, Value(self.0.nodes.len() - 1), 0);
            let seed = |y: &Matrix| noise(y.rows(), y.columns(), 1);
            let mut visit = |value: Value, _: &Matrix, gradient: &Matrix| {
                let nudge = noise(gradient.rows(), gradient.columns(), 2);
                let [above, below] = [2e-3, -2e-3].map(|step| {
                    let mut run = Run::new(graph, batch, None);
                    run.run_through(graph, weights, value).unwrap();
                    run.update(value, |y| y.add_scaled(step, &nudge));
                    let y = run.complete(graph, weights).unwrap();
                    math::dot(y.values(), seed(&y).values())
                });
                let (measured, foretold) = ((above - below) / 4e-3, math::dot(gradient.values(), nudge.values()));
                let size = math::dot(gradient.values(), gradient.values()).sqrt();
                assert!((measured - foretold).abs() < 0.02 * size, "{value:?}: {measured} against {foretold}");
                visited += 1;
                Ok(())
            };
            assert_eq!(check_backward(graph), Ok(()));
            Run::new(graph, batch, None).backward((graph, weights), last, |y, _| Ok(seed(y)), &mut visit).unwrap();
            assert_eq!(visited, layers);
        }
    }

    #[test]
    fn the_gradients_of_coarse_operations_agree_with_finite_differences() {
        let mut net = Net::default();
        let tokens = net.add(Op::Input(Port::Tokens, DType::I64.of([1.into(), Dim::symbol("tokens", 1, 8)])), &[]);
        let (positions, table) = (net.add(Op::Positions, &[tokens]), net.1.add(Weight::auxiliary("", noise(9, 8, 0))));
        let mut x = net.add(Op::Embedding(table), &[tokens]);
        let causal = AttentionMask::Causal { context: 8, window: Some(3) };
        for (centred, mask, activation) in
            [(false, causal, Activation::Silu), (true, AttentionMask::None, Activation::Gelu)]
        {
            let normed =
                net.add(Op::Norm(Norm { centred, gain: vec![0.5, 1.0, 1.5, 2.0], bias: None, epsilon: 0.1 }), &[x]);
            let [q, k, v] = [8, 4, 4].map(|width| net.linear(normed, width));
            let [q, k] = [q, k].map(|it| net.add(Op::Rope { frequencies: vec![1.0, 0.3], head: 4 }, &[it, positions]));
            let attention = Op::Attention(Attention { key_heads: 1, ..Attention::new(2, mask) });
            let mixed = net.add(attention, &[q, k, v, positions][..if centred { 3 } else { 4 }]);
            let gate = net.linear(mixed, 12);
            let gate = net.add(Op::Columns(2..10), &[gate]);
            let gate = net.add(Op::Activation(activation), &[gate]);
            let earlier = net.add(Op::TokenShift(TokenShift { steps: 1, reach: 1, context: 8 }), &[x, positions]);
            let update = net.add(Op::Multiply, &[gate, earlier]);
            let update = net.add(Op::Scale(vec![0.7]), &[update]);
            x = net.add(Op::Add, &[x, update]);
        }
        let (shift, factor) = (net.linear(x, 1), net.linear(x, 2));
        let squares = net.add(Op::Multiply, &[factor, factor]);
        let ones = net.1.add(Weight::auxiliary("", Matrix::new(2, vec![1.0; 2])));
        let sum = net.add(Op::Linear { weight: ones, bias: Some(vec![0.5]) }, &[squares]);
        let (root, shifted) = (net.add(Op::Sqrt, &[sum]), net.add(Op::Add, &[x, shift]));
        x = net.add(Op::Multiply, &[shifted, root]);
        let poolings = [Pooling::First, Pooling::Max, Pooling::Mean, Pooling::RootMean];
        let mut pooled = poolings.map(|it| net.add(Op::Pool(it), &[x, tokens])).to_vec();
        pooled.push(net.add(Op::LastToken, &[x]));
        let all = net.add(Op::Concatenate, &pooled);
        net.add(Op::Normalize, &[all]);
        net.check(&Batch::new(&[vec![1, 5, 2, 8, 3], vec![4, 0, 7]], 0), 12);
    }

    #[test]
    fn so_do_those_of_tensor_operations_and_one_that_has_none_is_named() {
        let mut net = Net::default();
        let input = net.add(Op::Input(Port::Tensor, DType::F32.of([2, 3, 4])), &[]);
        let [q, k, v] = [4; 3].map(|width| net.linear(input, width));
        let scores = net.add(TensorOp::MatMul { transposed: true }, &[q, k]);
        let chances = net.add(TensorOp::Softmax(2), &[scores]);
        let x = net.add(TensorOp::MatMul { transposed: false }, &[chances, v]);
        let x = net.add(TensorOp::Transpose(vec![2, 0, 1]), &[x]);
        let squares = net.add(TensorOp::Binary(Binary::Mul), &[x, x]);
        let mean = net.add(TensorOp::Reduce(Reduction::Mean, vec![0]), &[squares]);
        let root = net.add(TensorOp::Unary(Unary::Sqrt), &[mean]);
        let x = net.add(TensorOp::Binary(Binary::Div), &[x, root]);
        let x = net.add(TensorOp::Concat(0), &[x, mean]);
        let sample = |seed| Sample::new(&net.0, vec![Array::new(&[2, 3, 4], noise(6, 4, seed).into_values())]).unwrap();
        net.check(&Batch::of([3, 4].map(sample)), 3);

        let sums = net.add(TensorOp::CumSum(0), &[x]);
        assert_eq!(check_backward(&net.0), Err(NoBackward(sums)));
    }
}
