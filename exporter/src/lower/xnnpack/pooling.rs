//! From a row for each token to one row, leaving out the padding.

use modelcut_artifacts::pte::tables::xnnpack::NodeKind;
use modelcut_artifacts::pte::write::Extent::Fixed;

use super::Lowering;
use crate::graph::Pooling;
use crate::lower::emitter::Tensor;

impl Lowering<'_, '_> {
    pub(super) fn pool(&mut self, x: Tensor, mask: Tensor, pooling: Pooling) -> Tensor {
        let pooled = match pooling {
            Pooling::First => self.e.slice(x, 1, 0, 1),
            Pooling::Max => {
                let bias = self.padding_bias(mask);
                let bias = self.e.reshape(bias, &[self.tokens, Fixed(1)]);
                let masked = self.e.add(x, bias);
                self.e.column_maxima(masked)
            }
            Pooling::Mean | Pooling::RootMean => {
                let mask = self.float(mask);
                let e = &mut self.e;
                let mask = e.reshape(mask, &[Fixed(1), Fixed(1), self.tokens]);
                let (sum, count) = (e.matmul(mask, x, false), e.matmul(mask, mask, true));
                let count = e.with_scalar(NodeKind::XnnMaximum, count, 1e-9);
                let divisor = if pooling == Pooling::Mean { count } else { e.unary(NodeKind::XnnSquareRoot, count) };
                e.binary(NodeKind::XnnDiv, sum, divisor)
            }
        };
        self.e.reshape(pooled, &[Fixed(1), Fixed(self.e.width(x))])
    }
}
