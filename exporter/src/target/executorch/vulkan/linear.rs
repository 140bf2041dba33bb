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
use crate::quant::Int4;
use crate::target::executorch::{Shards, Shared, Tensor, with_width};

/// In a longer group, the backend's shader that rounds inputs counts some of them twice in their sum.
const LONGEST_ROUNDED_GROUP: usize = 128;

impl Lowering<'_, '_> {
    /// Each band of rows makes one shard of the result, as the sum over the shards of `x`.
    pub(super) fn linear(&mut self, x: &Shards, weight: WeightId, bias: Option<&[f32]>) -> Shards {
        let (mut shards, rounds_input) = (Vec::new(), x.iter().all(|&x| self.can_round(x, weight)));
        for band in Tile::place(weight, rounds_input, self.store, &mut self.backend.tiles) {
            let mut sum = self.tile(x[0], &band[0], bias, rounds_input);
            for (&x, tile) in x.iter().zip(&band).skip(1) {
                let term = self.tile(x, tile, None, rounds_input);
                sum = self.add(sum, term);
            }
            shards.push(sum);
        }
        shards
    }

    pub(super) fn float_matrix(&mut self, blob: Blob, precision: Precision, dims: &[usize]) -> Tensor {
        self.matrix(blob, if precision == Precision::Fp16 { Dtype::F16 } else { Dtype::F32 }, dims)
    }

    fn matrix(&mut self, blob: Blob, dtype: Dtype, dims: &[usize]) -> Tensor {
        self.held(Kind::Constant(blob, dtype), &Vec::from_iter(dims.iter().copied().map(Fixed)))
    }

    /// Whether a 4-bit layer takes the operator that rounds its input.
    fn can_round(&self, x: Tensor, id: WeightId) -> bool {
        let weight = &self.store.quantized.model.weights[id];
        let Some(form) = Int4::of(self.store.quantized.plan.of(id), weight.columns) else { return false };
        match self.shape(x).iter().rev().nth(1).map_or(1, |rows| rows.bound()) {
            // Neither operator rounds one row, and in later backends the other gives only whole texels.
            1 => !weight.rows.is_multiple_of(4),
            // Before its PR 21444, which 1.4.1 lacks, the backend overran a buffer if it rounded more rows than columns.
            rows => rows <= self.width(x) && form.group <= LONGEST_ROUNDED_GROUP && !self.backend.economy.has_no_sums,
        }
    }

    fn tile(&mut self, x: Tensor, tile: &Tile, bias: Option<&[f32]>, rounds_input: bool) -> Tensor {
        let (dims @ [rows, _], bias) =
            ([tile.rows.len(), tile.columns.len()], bias.map(|bias| self.constant(&bias[tile.rows.clone()])));
        if let Some(form) = tile.form() {
            let product = self.four_bit_tile(x, tile, form, tile.sums.filter(|_| rounds_input));
            // Before its PR 18061, the backend's 4-bit shaders took a bias and left it out.
            return bias.map_or(product, |bias| self.add(product, bias));
        }
        let (operator, arguments) = match tile.scales {
            Some(scales) => {
                let levels = self.matrix(tile.data, Dtype::I8, &dims);
                ("et_vk.linear_q8csw.default", arguments![x, levels, self.matrix(scales, Dtype::F32, &[rows]), bias])
            }
            None => ("aten.linear.default", arguments![x, self.float_matrix(tile.data, tile.precision, &dims), bias]),
        };
        self.make(PendingCall::new(operator, arguments, Kind::Texture, &with_width(self.shape(x), rows)))
    }

    fn four_bit_tile(&mut self, x: Tensor, tile: &Tile, form: Int4, sums: Option<Blob>) -> Tensor {
        // The shaders take only whole groups.
        let margin = [[0, form.columns() - tile.columns.len()]];
        let x = self.once(Shared::Padded(x, form.columns()), |this| this.pad(x, &margin, 0.0));
        let (rows, group, by_group) = (tile.rows.len(), form.group as i64, tile.group_shape(form));
        // A scale for each row has no axis of groups, by which a reader tells it from a group of the same length.
        let by_group = &by_group[usize::from(form.is_by_row)..];
        let levels = self.matrix(tile.data, Dtype::U8, &[rows, form.columns() / 2]);
        let scales = tile.scales.map(|scales| self.matrix(scales, Dtype::F32, by_group));
        let shape = with_width(self.shape(x), rows);
        let Some(sums) = sums else {
            let arguments = arguments![x, levels, scales, group, NULL];
            return self.make(PendingCall::new("et_vk.linear_q4gsw.default", arguments, Kind::Texture, &shape));
        };
        let arguments = arguments![x, levels, self.matrix(sums, Dtype::I32, by_group), scales, group, NULL];
        self.with_rounded_input(
            x,
            PendingCall::new("et_vk.linear_dq8ca_q4gsw.default", arguments, Kind::Texture, &shape),
        )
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
