//! Norms, activations and pooling.

use modelcut_formats::pte::write::Extent::Fixed;

use super::calls::{NULL, PendingCall, arguments};
use super::delegate::Lowering;
use super::kind::Kind;
use crate::ir::{Activation, Norm, Pooling};
use crate::target::executorch::{Tensor, with_width};

/// With these, `x * sigmoid(a * x + b * x³)` is within 0.0003 of the exact GELU, which the backend lacks.
const EXACT_GELU: &[f32] = &[1.600_31, 0.069_40];
/// With terms up to `x⁹`, it is within 0.000005.
const FINE_GELU: &[f32] = &[1.595_655_2, 0.072_939_86, -2.509_523e-4, -6.093_441e-5, 2.225_264e-6];
const TANH_GELU: &[f32] = &[Activation::GELU_SLOPE, Activation::GELU_SLOPE * Activation::GELU_CUBIC];

impl Lowering<'_, '_> {
    pub(super) fn norm(&mut self, x: Tensor, norm: &Norm, kind: Kind) -> Tensor {
        let (shape, length) = (self.shape(x), norm.gain.len());
        let runs = match self.width(x) / length {
            1 => x,
            runs => self.reshape(x, &[shape[shape.len() - 2], Fixed(runs), Fixed(length)]),
        };
        let normed = if norm.centred { self.layer_norm(runs, norm, kind) } else { self.rms_norm(runs, norm) };
        self.reshape(normed, &shape)
    }

    fn layer_norm(&mut self, x: Tensor, norm: &Norm, kind: Kind) -> Tensor {
        let length = norm.gain.len();
        // Two or three texels, at such a depth, make a workgroup three wide. Its sum needs a power of two.
        if matches!(length.div_ceil(4), 2 | 3) && self.shape(x).iter().rev().skip(2).any(|&extent| extent != Fixed(1)) {
            let mean = self.reduce_rows("aten.mean.dim", x);
            let centred = self.add_scaled(x, -1.0, mean);
            return self.rms_norm(centred, norm);
        }
        let (gain, bias) = (self.constant(&norm.gain), self.constant(norm.bias.as_ref().unwrap_or(&vec![0.0; length])));
        let statistic = (kind, with_width(self.shape(x), 1));
        self.make(PendingCall {
            operator: "aten.native_layer_norm.default",
            arguments: arguments![x, vec![length as i64], gain, bias, norm.epsilon],
            results: vec![(kind, self.shape(x)), statistic.clone(), statistic],
        })
    }

    /// Upstream and react-native-executorch each have an operator for this, under different names.
    fn rms_norm(&mut self, x: Tensor, norm: &Norm) -> Tensor {
        let squares = self.multiply(x, x);
        let (mean, epsilon) = (self.reduce_rows("aten.mean.dim", squares), self.constant(&[norm.epsilon]));
        let variance = self.add(mean, epsilon);
        let scale = self.unary("aten.rsqrt.default", variance);
        let mut y = self.multiply(x, scale);
        if norm.gain.iter().any(|&gain| gain != 1.0) {
            y = self.scale(y, &norm.gain);
        }
        if let Some(bias) = &norm.bias {
            let bias = self.constant(bias);
            y = self.add(y, bias);
        }
        y
    }

    pub(super) fn activation(&mut self, x: Tensor, activation: Activation, kind: Kind) -> Tensor {
        let gate = match activation {
            Activation::Relu => return self.unary_as(kind, "aten.relu.default", x),
            Activation::Tanh => return self.unary_as(kind, "aten.tanh.default", x),
            Activation::Silu => x,
            Activation::QuickGelu => self.scale(x, &[Activation::QUICK_SLOPE]),
            // The backend's own GELU takes the tanh of a cube, which on Mali is NaN from about 13 on.
            Activation::GeluTanh => self.odd_polynomial(x, TANH_GELU),
            Activation::Gelu => self.odd_polynomial(x, if self.backend.has_fine_gelu { FINE_GELU } else { EXACT_GELU }),
        };
        // The first operand decides the type of the product.
        let gate = self.unary_as(kind, "aten.sigmoid.default", gate);
        self.multiply(gate, x)
    }

    /// `x * (terms[0] + terms[1] * x² + ..)`, of two terms or more.
    fn odd_polynomial(&mut self, x: Tensor, terms: &[f32]) -> Tensor {
        let (lower, highest) = terms.split_at(terms.len() - 2);
        let (next, squares) = (self.constant(&highest[..1]), self.multiply(x, x));
        let mut sum = self.add_scaled(next, highest[1], squares);
        for &term in lower.iter().rev() {
            let (product, term) = (self.multiply(sum, squares), self.constant(&[term]));
            sum = self.add(product, term);
        }
        self.multiply(sum, x)
    }

    pub(super) fn pool(&mut self, x: Tensor, tokens: Tensor, pooling: Pooling) -> Tensor {
        let pooled = match pooling {
            Pooling::First => return self.row(x, false),
            Pooling::Max => {
                self.like(x, "aten.amax.default", arguments![x, vec![1], true], &[1, 1, self.width(x)].map(Fixed))
            }
            Pooling::Mean => self.reduce("aten.mean.dim", x, 1),
            Pooling::RootMean => {
                let ones = self.ones(tokens);
                let (sum, count) = (self.matmul(ones, x), self.reduce_rows("aten.sum.dim_IntList", ones));
                let divisor = self.unary("aten.sqrt.default", count);
                self.divide(sum, divisor)
            }
        };
        self.reshape(pooled, &[Fixed(1), Fixed(self.width(x))])
    }

    /// `[1, n, width]` to its first or last row, `[1, width]`.
    pub(super) fn row(&mut self, x: Tensor, last: bool) -> Tensor {
        let arguments = if last { arguments![x, 1, -1, NULL, 1] } else { arguments![x, 1, 0, 1, 1] };
        let row = self.like(x, "aten.slice_copy.Tensor", arguments, &[1, 1, self.width(x)].map(Fixed));
        self.reshape(row, &[Fixed(1), Fixed(self.width(x))])
    }

    pub(super) fn normalize(&mut self, x: Tensor) -> Tensor {
        let squares = self.multiply(x, x);
        let sum = self.reduce_rows("aten.sum.dim_IntList", squares);
        let length = self.unary("aten.sqrt.default", sum);
        let length = self.clamp(length, 1e-12, None);
        self.divide(x, length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gelu_is_as_close_to_the_exact_one_as_stated() {
        for x in (-2000..2000).map(|step| step as f32 / 100.0).chain([-1e6, 1e6]) {
            let exact = x * (1.0 + libm::erff(x / 2f32.sqrt())) / 2.0;
            let error = |terms: &[f32]| {
                (x / (1.0 + (-x * terms.iter().rfold(0.0, |sum, term| sum * x * x + term)).exp()) - exact).abs()
            };
            assert!(error(EXACT_GELU) < 3e-4 && error(FINE_GELU) < 5e-6, "at {x}");
        }
    }
}
