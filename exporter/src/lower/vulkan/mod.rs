//! Decomposes each operation of a graph into operators that both upstream's Vulkan backend and
//! react-native-executorch 0.9.2 register.
//!
//! Shapes are as for XNNPACK. Activations live in textures, whose shaders compute in fp32 and can read any type of
//! float. So they are fp32 at every precision, except where `halves` proves that fp16 cannot overflow.
//! Lookups stay on the CPU: it has no limit on a
//! table's size, and refuses an id that is out of range.

mod attention;
mod calls;
mod delegate;
mod fit;
mod halves;
mod linear;
mod rows;

use modelcut_artifacts::pte::gpu::Needs;
use modelcut_artifacts::pte::write::Extent::Fixed;
use modelcut_artifacts::pte::write::Method;
use modelcut_manifests::gpu::GpuBudget;

use super::emitter::Tensor;
use super::store::Store;
use crate::graph::{Graph, Node, Op};
use delegate::{Kind, Vulkan};
pub use fit::fit;

type Emitter<'a, 'b> = super::emitter::Emitter<'a, 'b, Vulkan>;
type Lowering<'a, 'b> = super::lowering::Lowering<'a, 'b, Vulkan>;

/// A value's columns, in the bands of [`super::tiles::bands`]. Most values have one.
type Pieces = Vec<Tensor>;

pub struct Lowered {
    pub methods: Vec<Method>,
    delegates: usize,
    needs: Needs,
}

pub fn lower(graphs: &[Graph], budget: &GpuBudget, store: &mut Store) -> Lowered {
    let mut backend = Vulkan { submission_flop: budget.submission_flop(), needs: Vec::new() };
    let mut methods = Vec::new();
    for graph in graphs {
        let kinds = halves::kinds(graph, store);
        let mut lowering = Lowering::new(backend, graph, store);
        let mut results: Vec<Pieces> = Vec::new();
        for (node, kind) in graph.nodes.iter().zip(kinds) {
            let inputs: Vec<&Pieces> = node.inputs.iter().map(|input| &results[input.0]).collect();
            results.push(lowering.node(node, &inputs, kind));
        }
        let result = lowering.e.joined(&results[results.len() - 1]);
        let method;
        (method, backend) = lowering.e.finish(result);
        methods.push(method);
    }
    Lowered {
        methods,
        delegates: backend.needs.len(),
        needs: backend.needs.into_iter().fold(Needs::default(), Needs::and),
    }
}

impl Lowering<'_, '_> {
    fn node(&mut self, node: &Node, pieces: &[&Pieces], kind: Kind) -> Pieces {
        let pairs = || pieces[0].iter().zip(pieces[1]);
        // `fit` has made sure that only the four operations that handle pieces ever meet more than one.
        let inputs: Vec<Tensor> = pieces.iter().map(|pieces| pieces[0]).collect();
        let whole = match &node.op {
            Op::Linear { weight, bias } => return self.linear(pieces[0], *weight, bias.as_deref()),
            Op::Activation(activation) => return pieces[0].iter().map(|&x| self.activation(x, *activation)).collect(),
            Op::Add => return pairs().map(|(&a, &b)| self.e.add(a, b)).collect(),
            Op::Multiply => return pairs().map(|(&a, &b)| self.e.multiply(a, b)).collect(),

            Op::Input(port) => self.input(*port, node),
            Op::Positions => self.positions(inputs[0], inputs.get(1).copied()),
            Op::PositionsAfterPadding { padding } => self.positions_after_padding(inputs[0], *padding),
            Op::Embedding(table) if kind == Kind::Half => {
                let table = self.e.store.place(*table);
                let rows = self.e.look_up_unwidened(table, inputs[0]);
                self.e.taken_as(kind, rows)
            }
            Op::Embedding(table) => self.embedding(*table, inputs[0]),
            Op::Norm(norm) => self.norm(inputs[0], norm, kind),
            Op::Scale(factors) => {
                let factors = self.e.constant(factors);
                self.e.multiply(inputs[0], factors)
            }
            Op::Rope { frequencies } => self.rope(inputs[0], inputs[1], frequencies),
            Op::Attention(attention) => {
                self.attention(attention, [inputs[0], inputs[1], inputs[2]], inputs[3], node.width)
            }
            Op::Pool(pooling) => self.pool(inputs[0], inputs[1], *pooling),
            Op::LastToken => {
                let row = self.e.end_row(inputs[0], true);
                self.e.reshape(row, &[Fixed(1), Fixed(node.width)])
            }
            Op::Concatenate => self.e.concatenate(&inputs),
            Op::Normalize => self.normalize(inputs[0]),
            _ => unreachable!("`fit` refuses this operation"),
        };
        vec![whole]
    }
}
