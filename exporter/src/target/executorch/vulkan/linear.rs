//! Linear layers at each precision, a tile at a time.

use modelcut_formats::pte::gpu::{Dtype, Value};
use modelcut_formats::pte::write::Blob;
use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_manifests::Precision;

use super::calls::{NULL, PendingCall, arguments};
use super::delegate::{Argument, Lowering};
use super::kind::Kind;
use super::tiles::Tile;
use crate::ir::WeightId;
use crate::quant::GROUP;
use crate::target::executorch::{Shards, Shared, Tensor, with_width};

impl Lowering<'_, '_> {
    /// Each band of rows makes one shard of the result, as the sum over the shards of `x`.
    pub(super) fn linear(&mut self, x: &Shards, weight: WeightId, bias: Option<&[f32]>) -> Shards {
        let mut shards = Vec::new();
        // Before its PR 21444, which 1.4.1 lacks, the backend overran a buffer if it rounded more rows than columns.
        let rounds = |&x: &Tensor| self.shape(x).iter().rev().nth(1).is_none_or(|rows| rows.bound() <= self.width(x));
        let rounds_input = x.iter().all(rounds);
        for band in Tile::place(weight, rounds_input, self.store, &mut self.backend.tiles) {
            let mut sum = self.tile(x[0], &band[0], bias);
            for (&x, tile) in x.iter().zip(&band).skip(1) {
                let term = self.tile(x, tile, None);
                sum = self.add(sum, term);
            }
            shards.push(sum);
        }
        shards
    }

    fn tile(&mut self, x: Tensor, tile: &Tile, bias: Option<&[f32]>) -> Tensor {
        let (rows, columns) = (tile.rows.len(), tile.columns.len());
        let bias = bias.map(|bias| self.constant(&bias[tile.rows.clone()]));
        // Before its PR 18061, the backend's 4-bit shaders took a bias and left it out.
        let (bias, added) = if tile.precision == Precision::Int4 { (None, bias) } else { (bias, None) };
        let shape = with_width(self.shape(x), rows);
        let mut constant = |blob: Option<Blob>, dtype, dims: &[usize]| {
            let shape: Vec<_> = dims.iter().copied().map(Fixed).collect();
            blob.map(|blob| self.held(Kind::Constant(blob, dtype), &shape))
        };
        let (operator, arguments) = match tile.precision {
            Precision::Fp32 | Precision::Fp16 => {
                let dtype = if tile.precision == Precision::Fp16 { Dtype::F16 } else { Dtype::F32 };
                ("aten.linear.default", arguments![x, constant(Some(tile.data), dtype, &[rows, columns]), bias])
            }
            Precision::Int8 => {
                let levels = constant(Some(tile.data), Dtype::I8, &[rows, columns]);
                ("et_vk.linear_q8csw.default", arguments![x, levels, constant(tile.scales, Dtype::F32, &[rows]), bias])
            }
            Precision::Int4 => {
                let levels = constant(Some(tile.data), Dtype::U8, &[rows, columns / 2]);
                let (scales, group) = (constant(tile.scales, Dtype::F32, &tile.group_shape()), GROUP as i64);
                match constant(tile.sums, Dtype::I32, &tile.group_shape()) {
                    Some(sums) => {
                        ("et_vk.linear_dq8ca_q4gsw.default", arguments![x, levels, sums, scales, group, bias])
                    }
                    None => ("et_vk.linear_q4gsw.default", arguments![x, levels, scales, group, bias]),
                }
            }
            other => unreachable!("{other} is refused before"),
        };
        let call = PendingCall::new(operator, arguments, Kind::Texture, &shape);
        let product = if tile.sums.is_some() { self.with_rounded_input(x, call) } else { self.make(call) };
        added.map_or(product, |bias| self.add(product, bias))
    }

    /// Makes `call` with the scale and zero point of each row of `x`, which must come from the same delegate.
    fn with_rounded_input(&mut self, x: Tensor, mut call: PendingCall) -> Tensor {
        let mut rows = self.shape(x);
        rows.pop();
        let block: Vec<i64> = rows.iter().map(|_| 1).chain([self.width(x) as i64]).collect();
        let mapping = Argument::Plain(Value::Text("ASYMMETRIC"));
        let choose = PendingCall {
            operator: "torchao.choose_qparams_affine.default",
            arguments: arguments![x, mapping, block, NULL, -128, 127, NULL, NULL, NULL, false],
            results: vec![(Kind::Texture, rows.clone()), (Kind::ZeroPoints, rows)],
        };
        self.make_room(self.work(&choose) + self.work(&call));
        let scales = self.once_in_delegate(Shared::Quantized(x), |this| this.emit(choose)[0]);
        // A call's results are numbered in a row.
        call.arguments.splice(1..1, arguments![scales, Tensor(scales.0 + 1)]);
        self.emit(call)[0]
    }
}
