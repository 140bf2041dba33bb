//! What runs on the CPU kernels that every stock runtime holds, whatever the delegate.

mod kernels;
mod scan;
mod signal;
mod sizes;
mod special_tokens;
mod tables;
mod tensor;
mod tokens;

use modelcut_formats::pte::write::Element;

use super::{Backend, Lowering, Tensor};
use crate::ir::{Node, Op, TensorOp};

impl<B: Backend> Lowering<'_, '_, B> {
    /// `None` for an operation that is left to delegates.
    pub fn portable(&mut self, node: &Node, inputs: &[Tensor]) -> Option<Tensor> {
        Some(match &node.op {
            Op::Input(port, ty) => self.input(*port, ty),
            Op::Output => {
                let whole = self.of_all_chunks(inputs[0]);
                let result = self.slot(whole);
                self.method.output(result);
                inputs[0]
            }
            Op::WithSpecialTokens(special) => self.with_special_tokens(inputs[0], inputs[1], special),
            Op::RowsFor(opening) => self.rows_for(inputs[0], inputs[1], *opening),
            Op::Positions => self.positions(inputs[0], inputs.get(1).copied()),
            Op::PositionsAfterPadding(padding) => self.positions_after_padding(inputs[0], *padding),
            Op::Indices(indices) => self.indices(indices.iter().map(|&index| index.into())),
            Op::Embedding(table) => {
                let table = self.store.place(*table);
                self.look_up(table, inputs[0])
            }
            Op::TokenShift(shift) => self.token_shift(inputs[0], inputs[1], *shift),
            Op::LastToken => self.last_row(inputs[0]),
            Op::EndRow(token) => self.end_row(inputs[0], inputs[1], *token),
            Op::Concatenate => self.joined(inputs),
            Op::Columns(columns) => self.columns(inputs[0], columns.clone()),
            Op::Append(columns) => self.append(inputs[0], columns),
            Op::Gather(gather) => self.gather(inputs[0], gather),
            &Op::Frames { hop, window } => self.frames(inputs[0], hop, window),
            Op::LogScale => self.log_scale(inputs[0]),
            Op::Tensor(TensorOp::Scan(steps)) => self.scan(steps, inputs, &node.ty)?,
            Op::Tensor(op) => self.tensor_op(op, inputs, &node.ty)?,
            &Op::Clamp { low, high } => {
                let bounds = [low, high].map(|bound| self.method.double(bound.clamp(f32::MIN, f32::MAX).into()));
                self.map("aten::clamp.out", inputs[0], &bounds, Element::F32)
            }
            _ => return None,
        })
    }
}
