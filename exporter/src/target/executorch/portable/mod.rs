//! What runs on the CPU kernels that every stock runtime holds, whatever the delegate.

mod kernels;
mod signal;
mod special_tokens;
mod tokens;

use super::{Backend, Lowering, Tensor};
use crate::ir::{Node, Op};

impl<B: Backend> Lowering<'_, '_, B> {
    /// `None` for an operation that is left to delegates.
    pub fn portable(&mut self, node: &Node, inputs: &[Tensor]) -> Option<Tensor> {
        Some(match &node.op {
            Op::Input(port, ty) => self.input(*port, ty),
            Op::Output => {
                let result = self.slot(inputs[0]);
                self.method.output(result);
                inputs[0]
            }
            Op::WithSpecialTokens(special) => self.with_special_tokens(inputs[0], inputs[1], special),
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
            _ => return None,
        })
    }
}
