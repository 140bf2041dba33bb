//! The nodes that the Vulkan backend takes.

use modelcut_formats::pte::write::Extent::{Fixed, UpTo};
use modelcut_manifests::Precision;

use super::calls::{PendingCall, arguments};
use super::delegate::{Lowering, Vulkan};
use super::kind::Kind;
use super::layouts::is_general;
use super::limits::{self, HEIGHT};
use super::tiles::{SIDE, bands};
use crate::ir::{Node, Op, Value};
use crate::target::executorch::{Declined, Delegate, Shards, Tensor};

impl Delegate for Vulkan {
    const NAME: &str = "Vulkan";

    fn take(this: &mut Lowering, value: Value, inputs: &mut [Shards]) -> Result<Shards, Declined> {
        let (node, kind) = (&this.graph[value], this.backend.kinds[value.0]);
        let within = |limit: Option<String>| limit.map(Declined::Limit).map_or(Ok(()), Err);
        if let Some(layouts) = this.backend.layouts.clone() {
            if is_general(&node.op) {
                within(limits::of_operation(node, this.store.quantized))?;
                return this.general(&layouts, value, inputs);
            }
            this.as_sequences(node, inputs)?;
        }
        if !matches!(node.op, Op::Rope { .. } | Op::Attention(_)) {
            inputs.iter_mut().flatten().for_each(|x| *x = this.in_texture(*x));
        }
        if matches!(node.op, Op::LogScale) {
            // Its kernels reduce over the rows, which may be folded.
            let powers = this.joined(&inputs[0]);
            inputs[0] = vec![this.rearranged(powers, &this.shape_of(node))];
        }
        within(limits::of_operation(node, this.store.quantized))?;
        let x = inputs.first().cloned().unwrap_or_default();
        if let Some(result) = this.projection(value, &x).or_else(|| this.layer_in_parts(value, &x)) {
            return Ok(vec![result]);
        }
        if let Some(shards) = this.shard_by_shard(node, inputs, kind) {
            return Ok(shards);
        }
        if let (&Op::Embedding(table), Kind::Half, ..=SIDE) = (&node.op, kind, node.ty.width()) {
            let table = this.store.place(table);
            let rows = this.look_up_unwidened(table, inputs[0][0]);
            return Ok(vec![this.taken_as(kind, rows)]);
        }
        within(limits::of_textures(node, this.graph))?;
        if let Some(rows) = this.first_rows(node, &x) {
            return Ok(vec![rows]);
        }
        this.whole(value, &inputs.concat(), kind).map(|result| vec![result]).ok_or(Declined::NoOperator)
    }
}

impl Lowering<'_, '_> {
    /// The operations that take values of any size.
    fn shard_by_shard(&mut self, node: &Node, inputs: &[Shards], kind: Kind) -> Option<Shards> {
        let mut input = |index: usize| self.fit_to_textures(&inputs[index]).into_iter();
        Some(match &node.op {
            Op::Linear { weight, bias } => {
                let x = input(0).collect();
                self.linear(&x, *weight, bias.as_deref())
            }
            &Op::Activation(function) => input(0).map(|x| self.activation(x, function, kind)).collect(),
            &Op::Clamp { low, high } => input(0).map(|x| self.clamp(x, low, Some(high))).collect(),
            Op::Scale(factors) => {
                let own = |band| if factors.len() == 1 { &factors[..] } else { &factors[band] };
                input(0).zip(bands(node.ty.width())).map(|(x, band)| self.scale(x, own(band))).collect()
            }
            Op::Sqrt => input(0).map(|x| self.unary("aten.sqrt.default", x)).collect(),
            // A lone column serves every shard.
            Op::Add => input(0).zip(input(1).cycle()).map(|(a, b)| self.add(a, b)).collect(),
            Op::Multiply => input(0).zip(input(1).cycle()).map(|(a, b)| self.multiply(a, b)).collect(),
            _ => return None,
        })
    }

    /// Those that need each value in one texture.
    fn whole(&mut self, value: Value, inputs: &[Tensor], kind: Kind) -> Option<Tensor> {
        let node = &self.graph[value];
        Some(match &node.op {
            Op::Norm(norm) => self.norm(inputs[0], norm, kind),
            Op::AddTable(table) => {
                let table = self.store.place(*table);
                let table = self.stored_constant(table.data, &[table.rows, table.columns].map(Fixed));
                self.add(inputs[0], table)
            }
            Op::Rope { frequencies, head } => self.rope(inputs[0], inputs[1], frequencies, *head),
            Op::Attention(attention) => self.attention(attention, inputs, value, kind),
            Op::SplitHeads(heads) => self.split_heads(inputs[0], *heads, node),
            Op::JoinHeads(heads) => self.join_heads(inputs[0], *heads, node),
            Op::Pool(pooling) => self.pool(inputs[0], inputs[1], *pooling),
            Op::LastToken => self.row(inputs[0], true),
            // The class row, which is not worth leaving the GPU for.
            Op::Gather(it) if it.shape == [1, self.width(inputs[0])] && *it.picks == [Some(0)] => {
                self.row(inputs[0], false)
            }
            Op::Concatenate if !inputs.iter().all(|&part| self.is_outside(part)) => {
                self.concatenate(inputs, node.ty.outer().len())
            }
            Op::Normalize => self.normalize(inputs[0]),
            _ => return None,
        })
    }

    /// A small table's rows at the positions from 0 on, which the GPU keeps so that they are not sent at every call.
    fn first_rows(&mut self, node: &Node, ids: &[Tensor]) -> Option<Tensor> {
        let (&Op::Embedding(id), &[ids]) = (&node.op, ids) else { return None };
        let end = self.spans.get(&ids).filter(|span| span.start.is_none())?.end;
        let (table, shape) = (self.store.place(id), self.shape_of(node));
        let (&[UpTo(longest), _], Precision::Fp32) = (&shape[..], table.precision) else { return None };
        (longest <= table.rows && table.rows <= HEIGHT).then(|| {
            let whole = [table.rows, table.columns].map(Fixed);
            let (table, end) = (self.stored_constant(table.data, &whole), self.passed(end));
            let table = self.make(PendingCall::new("et_vk.prepack.default", arguments![table], Kind::Table, &whole));
            let arguments = arguments![table, 0, 0, end, 1];
            self.make(PendingCall::new("aten.slice_copy.Tensor", arguments, Kind::Texture, &shape))
        })
    }

    /// What the CPU has made may be too wide or too tall for one texture. Equal runs of its rows are then stacked
    /// along the first dimension, which float layers and element-wise calls take as a batch.
    fn fit_to_textures(&mut self, shards: &Shards) -> Shards {
        let &[x] = &shards[..] else { return shards.clone() };
        let width = self.width(x);
        if width > SIDE {
            return bands(width).map(|band| self.columns(x, band)).collect();
        }
        let [Fixed(1), Fixed(rows), _] = self.shape(x)[..] else { return vec![x] };
        match (rows.div_ceil(HEIGHT)..=rows).find(|folds| rows.is_multiple_of(*folds)) {
            Some(folds @ 2..) => vec![self.rearranged(x, &[folds, rows / folds, width].map(Fixed))],
            _ => vec![x],
        }
    }
}
