//! The constant factors and offsets that follow a value, by channel: biases, gains and batch norms.

use crate::ir::{Binary, Dim, Expr, Rewriter, TensorOp, Value};

pub struct Affine {
    pub scale: Vec<f32>,
    pub bias: Vec<f32>,
    /// The nodes that it stands for.
    nodes: Vec<Value>,
}

impl Affine {
    /// Of all that follows `value` while nothing else reads it. Its channels lie along `axis`.
    pub fn after(rewriter: &Rewriter, mut value: Value, axis: usize) -> Self {
        let (graph, leading) = (rewriter.old, &rewriter.old[value].ty.shape[..=axis]);
        let channels = leading[axis].bound();
        let mut affine = Self { scale: vec![1.0; channels], bias: vec![0.0; channels], nodes: Vec::new() };
        while let [next] = rewriter.readers[value.0][..]
            && graph[next].inputs[0] == value
            && graph[next].ty.shape.starts_with(leading)
        {
            match graph[next].tensor_op() {
                Some(TensorOp::Reshape(_)) => {}
                Some(&TensorOp::Binary(op)) if graph[next].ty == graph[value].ty => {
                    let after = graph[next].ty.shape.len() - 1 - axis;
                    let Some(()) =
                        by_channel(rewriter, graph[next].inputs[1], after).and_then(|it| affine.then(op, &it))
                    else {
                        break;
                    };
                }
                _ => break,
            }
            affine.nodes.push(next);
            value = next;
        }
        affine
    }

    pub fn scales(&self) -> bool {
        self.scale.iter().any(|&factor| factor != 1.0)
    }

    pub fn bias_if_any(&self) -> Option<Vec<f32>> {
        self.bias.iter().any(|&offset| offset != 0.0).then(|| self.bias.clone())
    }

    /// Has `result`, which took it in, stand for its nodes.
    pub fn replace<'a>(&self, rewriter: &Rewriter<'a>, result: Expr<'a>) -> Expr<'a> {
        self.nodes.iter().for_each(|&node| rewriter.set(node, result.reshape(&rewriter.old[node].ty.shape)));
        result
    }

    fn then(&mut self, op: Binary, numbers: &[f32]) -> Option<()> {
        let step = |&number: &f32| match op {
            Binary::Mul => Some((number, 0.0)),
            Binary::Div => Some((number.recip(), 0.0)),
            Binary::Add => Some((1.0, number)),
            Binary::Sub => Some((1.0, -number)),
            _ => None,
        };
        // A mask's huge numbers would overflow narrow weights.
        let steps: Vec<_> =
            numbers.iter().map(|it| step(it).filter(|(a, b)| a.abs() < 1e4 && b.abs() < 1e8)).collect::<Option<_>>()?;
        for ((scale, bias), (factor, offset)) in self.scale.iter_mut().zip(&mut self.bias).zip(steps.iter().cycle()) {
            (*scale, *bias) = (*scale * factor, *bias * factor + offset);
        }
        Some(())
    }
}

/// A constant's numbers, if it varies only along the axis that has so many `after` it.
fn by_channel(rewriter: &Rewriter, value: Value, after: usize) -> Option<Vec<f32>> {
    let node = &rewriter.old[value];
    let is_flat = |(back, dim): (usize, &Dim)| back == after || dim.is_one();
    let constant = node.constant().filter(|_| node.ty.shape.iter().rev().enumerate().all(is_flat))?;
    Some(constant.data().ok()??.floats()?.values.clone())
}
