//! Loops over a sequence.

use super::{Builder, Built, Expr};
use crate::ir::{DType, Node, Port, Step, TensorOp};

impl Expr<'_> {
    /// The state after each place along this one's first axis. `step` is given the state, the place and the `others`.
    pub fn scan(self, state: Self, others: &[Self], step: impl for<'b> FnOnce(&[Expr<'b>]) -> Expr<'b>) -> Self {
        self.scan_for(state, others, |given| [step(given); 2])
    }

    /// The same, where `step` gives the next state and then, computed last, what to keep of the place.
    pub fn scan_for(
        self,
        state: Self,
        others: &[Self],
        step: impl for<'b> FnOnce(&[Expr<'b>]) -> [Expr<'b>; 2],
    ) -> Self {
        let inputs = [&[state, self], others].concat();
        let steps = || {
            let body = Builder::new("scan");
            let mut types = inputs.iter().map(|input| input.node(|node| node.ty.clone())).collect::<Built<Vec<_>>>()?;
            types[1] = DType::F32.of(types[1].shape.iter().skip(1).cloned());
            let results = step(&Vec::from_iter(types.into_iter().map(|ty| body.input("step", Port::Tensor, ty))));
            results.into_iter().for_each(|result| body.output("step", result));
            let nodes = body.finish()?.nodes;
            let (nodes, [state, _]) = nodes
                .split_last_chunk()
                .filter(|(nodes, [_, kept])| kept.inputs[0].0 + 1 == nodes.len())
                .ok_or("a scan's result is not its last step")?;
            let step = |(place, node): (usize, &Node)| {
                let op = node.tensor_op().ok_or("a step is no tensor operation")?.clone();
                let inputs = node.inputs.iter().map(|input| input.0).collect();
                Ok(Step { op, inputs, ty: node.ty.clone(), is_state: place == state.inputs[0].0 })
            };
            nodes.iter().enumerate().skip(inputs.len()).map(step).collect::<Built<_>>()
        };
        self.builder.attempt(|| Ok(self.builder.apply(TensorOp::Scan(steps()?), &inputs)))
    }
}
