//! From a row for each token to one row.

use modelcut_formats::pte::tables::xnnpack::NodeKind;
use modelcut_formats::pte::write::Extent::Fixed;

use super::Lowering;
use crate::ir::Pooling;
use crate::target::executorch::emitter::Tensor;

impl Lowering<'_, '_> {
    pub(super) fn pool(&mut self, x: Tensor, tokens: Tensor, pooling: Pooling) -> Tensor {
        let pooled = match pooling {
            Pooling::First => self.e.slice(x, 1, 0, 1),
            Pooling::Max => self.e.column_maxima(x),
            Pooling::Mean | Pooling::RootMean => {
                let (ones, e) = (self.ones(tokens), &mut self.e);
                let (sum, count) = (e.matmul(ones, x, false), e.matmul(ones, ones, true));
                let divisor = if pooling == Pooling::Mean { count } else { e.unary(NodeKind::XnnSquareRoot, count) };
                e.binary(NodeKind::XnnDiv, sum, divisor)
            }
        };
        self.e.reshape(pooled, &[Fixed(1), Fixed(self.e.width(x))])
    }
}
