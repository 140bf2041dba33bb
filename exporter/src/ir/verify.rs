//! The verifier: what must hold of a graph after its import, and after each pass.

use super::{Graph, Op, Port, Value, Weights};

impl Graph {
    /// Its first fault, with the pass that left it so and the node.
    pub fn verify(&self, weights: &Weights, pass: &str) -> Result<(), String> {
        let of_node = |value| Some(format!("{}: {}", self.fault(value, weights)?, self.describe(value)));
        let is_useless = || self.results().next().is_none().then(|| format!("`{}` returns nothing", self.name));
        let fault = self.values().find_map(of_node).or_else(is_useless);
        fault.map_or(Ok(()), |fault| Err(format!("the graph is wrong after `{pass}`: {fault}")))
    }

    fn fault(&self, value: Value, weights: &Weights) -> Option<String> {
        let node = &self[value];
        if let Some(input) = node.inputs.iter().find(|&&input| input >= value) {
            return Some(format!("{input} is read before it is computed"));
        }
        let given = || Vec::from_iter(node.inputs.iter().map(|&input| self[input].ty.to_string())).join(", ");
        let is_excused = || {
            matches!(node.op, Op::Tensor(_) | Op::Input(Port::Tensor, _))
                || node.inputs.iter().any(|&input| self[input].ty.can_be_empty())
        };
        let is_sound = |dim: &super::Dim| match dim.range() {
            (0, _) => is_excused(),
            (least, most) => (1..=most).contains(&least),
        };
        match self.infer(&node.op, &node.inputs, weights) {
            None => Some(format!("an operation cannot take ({})", given())),
            Some(ty) if ty != node.ty => Some(format!("{ty} is declared as {}", node.ty)),
            Some(ty) => (!ty.shape.iter().all(is_sound)).then(|| format!("{ty} is or can be empty")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::DType::{F32, I64};
    use crate::ir::{Attention, AttentionMask, Dim, TensorType, Weight};
    use crate::math::Matrix;

    fn rows(width: usize) -> TensorType {
        F32.of([1.into(), Dim::symbol("n", 1, 9), width.into()])
    }

    /// `op` on arguments of these types. The only weight is a layer from 8 columns to 4.
    fn applied(op: impl Fn(Op) -> Op, types: &[TensorType]) -> (Graph, Weights) {
        let (mut graph, mut weights) = (Graph { name: "forward", ..Graph::default() }, Weights::default());
        let weight = weights.add(Weight::auxiliary("dense", Matrix::zeros(4, 8)));
        let mut push = |op, inputs: &[Value]| graph.push(graph.node(op, inputs, &weights));
        let inputs = Vec::from_iter(types.iter().map(|ty| push(Op::Input(Port::Rows, ty.clone()), &[])));
        let result = push(op(Op::Linear { weight, bias: None }), &inputs);
        push(Op::Output, &[result]);
        (graph, weights)
    }

    #[test]
    fn a_layer_takes_any_rank_and_keeps_its_symbols() {
        let planes = (Dim::symbol("height", 2, 64) + 1.into()) / 2;
        let (graph, weights) = applied(|layer| layer, &[F32.of([2.into(), 3.into(), planes, 5.into(), 8.into()])]);
        assert_eq!(graph.verify(&weights, "import"), Ok(()));
        let line = "  %1: f32[2, 3, ((height:2..64+1)/2), 5, 4] = Linear %0  # dense\n";
        assert!(graph.print(|_| String::new()).contains(line));
    }

    #[test]
    fn inputs_that_an_operation_cannot_take_are_refused() {
        let (graph, weights) = applied(|layer| layer, &[rows(7)]);
        assert_eq!(
            graph.verify(&weights, "fold").unwrap_err(),
            "the graph is wrong after `fold`: an operation cannot take (f32[1, n:1..9, 7]): \
             node %1 of `forward`, Linear at `dense`"
        );
        let causal = Op::Attention(Attention::new(2, AttentionMask::Causal { context: 9, window: None }));
        let other_length = F32.of([1.into(), Dim::symbol("m", 1, 9), 8.into()]);
        for (op, types) in [
            (Op::Add, vec![rows(8), other_length]),
            (Op::Add, vec![rows(8), rows(4)]),
            (Op::Add, vec![rows(8)]),
            (Op::Normalize, vec![I64.of([1, 8])]),
            (Op::Normalize, vec![F32.of([Dim::symbol("n", 1, 9)])]),
            (Op::Scale(vec![1.0; 3]), vec![rows(8)]),
            (Op::Columns(4..9), vec![rows(8)]),
            (Op::LastToken, vec![F32.of([1, 8])]),
            (Op::Concatenate, vec![rows(8), F32.of([1, 8])]),
            (Op::Rope { frequencies: vec![1.0; 3], head: 6 }, vec![rows(8), I64.of([Dim::symbol("n", 1, 9)])]),
            (Op::Attention(Attention::new(3, AttentionMask::None)), vec![rows(8); 3]),
            (causal, vec![rows(8); 3]),
        ] {
            let (graph, weights) = applied(|_| op.clone(), &types);
            let fault = graph.verify(&weights, "import").unwrap_err();
            assert!(fault.contains("cannot take") && fault.contains(&format!("node %{}", types.len())), "{fault}");
        }
    }

    #[test]
    fn a_graph_that_a_pass_has_damaged_is_refused() {
        let fault = |damage: fn(&mut Graph)| {
            let (mut graph, weights) = applied(|layer| layer, &[rows(8)]);
            damage(&mut graph);
            graph.verify(&weights, "fold").unwrap_err()
        };
        assert!(fault(|graph| graph.nodes[1].ty = rows(8)).contains("4] is declared as f32[1, n:1..9, 8]: node %1"));
        assert!(fault(|graph| graph.nodes[1].inputs[0] = Value(1)).contains("%1 is read before it is computed"));
        assert!(fault(|graph| graph.nodes[1].inputs[0] = Value(70)).contains("%70 is read before"));
        assert!(fault(|graph| graph.nodes.truncate(2)).contains("`forward` returns nothing"));

        let (graph, weights) = applied(|layer| layer, &[F32.of([Dim::symbol("n", 5, 4), 8.into()])]);
        assert!(graph.verify(&weights, "import").unwrap_err().contains("can be empty: node %0"));
    }
}
