//! Loops over a sequence.

use super::{Builder, Built, Expr};
use crate::ir::{DType, Port, Step, TensorOp};

impl Expr<'_> {
    /// The state after each place along this one's first axis. `step` is given the state, the place and the `others`.
    pub fn scan(self, state: Self, others: &[Self], step: impl for<'b> FnOnce(&[Expr<'b>]) -> Expr<'b>) -> Self {
        let inputs = [&[state, self], others].concat();
        let steps = || {
            let body = Builder::new("scan");
            let mut types = inputs.iter().map(|input| input.node(|node| node.ty.clone())).collect::<Built<Vec<_>>>()?;
            types[1] = DType::F32.of(types[1].shape.iter().skip(1).cloned());
            body.output(
                "state",
                step(&Vec::from_iter(types.into_iter().map(|ty| body.input("step", Port::Tensor, ty)))),
            );
            let nodes = body.finish()?.nodes;
            let step = |node: &crate::ir::Node| {
                let inputs = node.inputs.iter().map(|input| input.0).collect();
                Ok(Step {
                    op: node.tensor_op().ok_or("a step is no tensor operation")?.clone(),
                    inputs,
                    ty: node.ty.clone(),
                })
            };
            nodes[inputs.len()..nodes.len() - 1].iter().map(step).collect::<Built<_>>()
        };
        self.builder.attempt(|| Ok(self.builder.apply(TensorOp::Scan(steps()?), &inputs)))
    }
}
