//! Decomposes each operation of a graph into operators that both upstream's Vulkan backend and
//! react-native-executorch 0.9.2 register.
//!
//! Shapes are as for XNNPACK. Activations live in textures, whose shaders compute in fp32 and can read any type of
//! float. So they are fp32 at every precision, except where `fp16_activations` proves that fp16 cannot overflow.
//! Lookups stay on the CPU, which has no limit on a table's size and refuses an id that is out of range.

mod attention;
mod budget;
mod cache;
mod calls;
mod delegate;
mod fp16_activations;
mod limits;
mod linear;
mod rows;
mod shards;
mod submissions;
pub mod tiles;

use std::path::Path;

use modelcut_formats::pte::gpu::Needs;
use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_formats::pte::write::Method;
use modelcut_manifests::export::ExportOptions;

use super::emitter::Tensor;
use super::gpu_methods;
use super::store::Store;
use crate::error::Result;
use crate::ir::{Graph, Node, Op, Rows};
use crate::quant::Quantized;
use budget::DryRun;
pub use budget::fit;
use delegate::{Kind, Vulkan};
use fp16_activations::Fp16Activations;
use shards::Shards;
use submissions::CutPolicy;
use tiles::bands;

type Emitter<'a, 'b> = super::emitter::Emitter<'a, 'b, Vulkan>;
type Lowering<'a, 'b> = super::lowering::Lowering<'a, 'b, Vulkan>;

/// The methods that are not kept on the CPU, for the file that errors call `path`.
pub fn lower(quantized: &Quantized, options: &ExportOptions, store: &mut Store, path: &Path) -> Result<Vec<Method>> {
    let graphs = gpu_methods(&quantized.model, options);
    let fp16 = Fp16Activations::measure(&graphs, quantized)?;
    // Calibration may have added a little since the model was fitted.
    let policy = DryRun { graphs: &graphs, fp16: &fp16, quantized, options }.choose_policy(path)?;
    Ok(graphs.iter().map(|graph| method(graph, &fp16, policy, store).0).collect())
}

/// Also returns what each of the method's delegates needs.
fn method(graph: &Graph, fp16: &Fp16Activations, policy: CutPolicy, store: &mut Store) -> (Method, Vec<Needs>) {
    let kinds = fp16.kinds(graph, store);
    let mut lowering = Lowering::new(Vulkan { policy, needs: Vec::new() }, graph, store);
    let mut results: Vec<Shards> = Vec::new();
    for (node, kind) in graph.nodes.iter().zip(kinds) {
        let inputs = node.inputs.iter().map(|input| results[input.0].clone()).collect();
        results.push(lowering.node(node, inputs, kind));
    }
    let result = lowering.e.joined(&results[results.len() - 1]);
    let (method, backend) = lowering.finish(result);
    (method, backend.needs)
}

impl Lowering<'_, '_> {
    fn node(&mut self, node: &Node, mut shards: Vec<Shards>, kind: Kind) -> Shards {
        if !matches!(node.op, Op::Rope { .. } | Op::Attention(_)) {
            shards.iter_mut().flatten().for_each(|x| *x = self.plain(*x));
        }
        let (each, pairs) = (|| shards[0].iter().copied(), || shards[0].iter().zip(&shards[1]));
        match &node.op {
            Op::Linear { weight, bias } => self.linear(&shards[0], *weight, bias.as_deref()),
            &Op::Activation(function) => each().map(|x| self.activation(x, function, kind)).collect(),
            &Op::Clamp { low, high } => each().map(|x| self.e.clamp(x, low, Some(high))).collect(),
            Op::Scale(factors) => {
                let own = |band| if factors.len() == 1 { &factors[..] } else { &factors[band] };
                each().zip(bands(node.width)).map(|(x, band)| self.e.scale(x, own(band))).collect()
            }
            Op::Add => pairs().map(|(&a, &b)| self.e.add(a, b)).collect(),
            Op::Multiply => pairs().map(|(&a, &b)| self.e.multiply(a, b)).collect(),
            _ => {
                // `limits` has made sure that only those that run on the CPU meet several shards.
                let inputs: Vec<Tensor> = shards.iter().map(|shards| self.e.joined(shards)).collect();
                let whole = self.whole(node, &inputs, kind);
                if matches!(node.op, Op::Gather(_) | Op::Frames { .. }) { self.e.in_shards(whole) } else { vec![whole] }
            }
        }
    }

    fn whole(&mut self, node: &Node, inputs: &[Tensor], kind: Kind) -> Tensor {
        match &node.op {
            Op::Linear { .. } | Op::Activation(_) | Op::Clamp { .. } | Op::Scale(_) | Op::Add | Op::Multiply => {
                unreachable!("it is lowered shard by shard")
            }
            Op::Input(port) => self.input(*port, node),
            Op::WithSpecialTokens(frame) => self.e.with_special_tokens(inputs[0], inputs[1], frame),
            Op::Positions => self.positions(inputs[0], inputs.get(1).copied()),
            Op::PositionsAfterPadding { padding } => self.positions_after_padding(inputs[0], *padding),
            Op::Embedding(table) if kind == Kind::Half => {
                let table = self.e.store.place(*table);
                let rows = self.e.look_up_unwidened(table, inputs[0]);
                self.e.taken_as(kind, rows)
            }
            Op::Embedding(table) => self.embedding(*table, inputs[0]),
            Op::EndRow { token } => self.end_row(inputs[0], inputs[1], *token),
            // The class row, which is not worth leaving the GPU for.
            Op::Gather(gather) if node.rows == Rows::One && *gather.picks == [Some(0)] => self.row(inputs[0], false),
            Op::Gather(gather) => self.gather(inputs[0], gather, node),
            Op::Frames { hop } => self.frames(inputs[0], *hop, node),
            Op::Indices(indices) => self.e.indices(indices.iter().map(|&index| index.into())),
            Op::TokenShift(shift) => self.token_shift(inputs[0], inputs[1], *shift),
            Op::Columns { start } => self.e.columns(inputs[0], *start, node.width),
            Op::Append(columns) => self.append(inputs[0], columns),
            Op::Concatenate if inputs.iter().all(|&part| self.e.is_outside(part)) => self.e.joined(inputs),
            Op::LogScale => {
                let unfolded = self.e.rearranged(inputs[0], &self.shape_of(node));
                self.log_scale(unfolded)
            }

            Op::Norm(norm) => self.norm(inputs[0], norm, kind),
            Op::AddTable(table) => {
                let table = self.e.store.place(*table);
                let table = self.e.stored_constant(table.data, &[table.rows, table.columns].map(Fixed));
                self.e.add(inputs[0], table)
            }
            Op::Rope { frequencies } => self.rope(inputs[0], inputs[1], frequencies),
            Op::Attention(attention) => self.attention(attention, inputs, node, kind),
            Op::SplitHeads { heads } => self.split_heads(inputs[0], *heads, node),
            Op::JoinHeads { heads } => self.join_heads(inputs[0], *heads, node),
            Op::Pool(pooling) => self.pool(inputs[0], inputs[1], *pooling),
            Op::LastToken => self.row(inputs[0], true),
            Op::Concatenate => self.e.concatenate(inputs, self.e.shape(inputs[0]).len() - 1),
            Op::Normalize => self.normalize(inputs[0]),
        }
    }
}
