//! Norms, activations and pooling.

use modelcut_formats::pte::write::Extent::Fixed;

use super::Lowering;
use super::calls::{Planned, arguments, with_width};
use super::delegate::Kind;
use crate::ir::{Activation, Norm, Pooling};
use crate::target::executorch::emitter::Tensor;

/// With these, `x * sigmoid(a * x + b * x³)` is within 0.0003 of the exact GELU, which the backend lacks.
const EXACT_GELU: [f32; 2] = [1.600_31, 0.069_40];
const TANH_GELU: [f32; 2] = [Activation::GELU_SLOPE, Activation::GELU_SLOPE * Activation::GELU_CUBIC];

impl Lowering<'_, '_> {
    pub(super) fn norm(&mut self, x: Tensor, norm: &Norm, kind: Kind) -> Tensor {
        let (shape, length) = (self.e.shape(x), norm.gain.len());
        let runs = match self.e.width(x) / length {
            1 => x,
            runs => self.e.reshape(x, &[shape[shape.len() - 2], Fixed(runs), Fixed(length)]),
        };
        let normed = if norm.centred { self.layer_norm(runs, norm, kind) } else { self.rms_norm(runs, norm) };
        self.e.reshape(normed, &shape)
    }

    fn layer_norm(&mut self, x: Tensor, norm: &Norm, kind: Kind) -> Tensor {
        let (e, length) = (&mut self.e, norm.gain.len());
        let (gain, bias) = (e.constant(&norm.gain), e.constant(norm.bias.as_ref().unwrap_or(&vec![0.0; length])));
        let statistic = (kind, with_width(e.shape(x), 1));
        e.make(Planned {
            operator: "aten.native_layer_norm.default",
            arguments: arguments![x, vec![length as i64], gain, bias, norm.epsilon],
            results: vec![(kind, e.shape(x)), statistic.clone(), statistic],
        })
    }

    /// Upstream and react-native-executorch each have an operator for this, under different names.
    fn rms_norm(&mut self, x: Tensor, norm: &Norm) -> Tensor {
        let e = &mut self.e;
        let squares = e.multiply(x, x);
        let (mean, epsilon) = (e.reduce_rows("aten.mean.dim", squares), e.constant(&[norm.epsilon]));
        let variance = e.add(mean, epsilon);
        let scale = e.unary("aten.rsqrt.default", variance);
        let mut y = e.multiply(x, scale);
        if norm.gain.iter().any(|&gain| gain != 1.0) {
            y = e.scale(y, &norm.gain);
        }
        if let Some(bias) = &norm.bias {
            let bias = e.constant(bias);
            y = e.add(y, bias);
        }
        y
    }

    pub(super) fn activation(&mut self, x: Tensor, activation: Activation, kind: Kind) -> Tensor {
        let e = &mut self.e;
        let gate = match activation {
            Activation::Relu => return e.unary_as(kind, "aten.relu.default", x),
            Activation::Tanh => return e.unary_as(kind, "aten.tanh.default", x),
            Activation::Silu => x,
            Activation::QuickGelu => e.scale(x, &[Activation::QUICK_SLOPE]),
            // The backend's own GELU takes the tanh of a cube, which on Mali is NaN from about 13 on.
            Activation::Gelu | Activation::GeluTanh => {
                let [linear, cubic] = if activation == Activation::Gelu { EXACT_GELU } else { TANH_GELU };
                let (linear, squares) = (e.constant(&[linear]), e.multiply(x, x));
                let slope = e.add_scaled(linear, cubic, squares);
                e.multiply(slope, x)
            }
        };
        // The first operand decides the type of the product.
        let gate = e.unary_as(kind, "aten.sigmoid.default", gate);
        e.multiply(gate, x)
    }

    pub(super) fn pool(&mut self, x: Tensor, tokens: Tensor, pooling: Pooling) -> Tensor {
        let pooled = match pooling {
            Pooling::First => return self.row(x, false),
            Pooling::Max => self.e.largest_of_columns(x),
            Pooling::Mean | Pooling::RootMean => {
                let (ones, e) = (self.ones(tokens), &mut self.e);
                let (sum, count) = (e.matmul(ones, x), e.reduce_rows("aten.sum.dim_IntList", ones));
                let divisor = if pooling == Pooling::Mean { count } else { e.unary("aten.sqrt.default", count) };
                e.divide(sum, divisor)
            }
        };
        self.e.reshape(pooled, &[Fixed(1), Fixed(self.e.width(x))])
    }

    /// `[1, n, width]` to its first or last row, `[1, width]`.
    pub(super) fn row(&mut self, x: Tensor, last: bool) -> Tensor {
        let row = if last { self.e.last_of_rows(x) } else { self.e.slice(x, 1, 0..1) };
        self.e.reshape(row, &[Fixed(1), Fixed(self.e.width(x))])
    }

    pub(super) fn normalize(&mut self, x: Tensor) -> Tensor {
        let e = &mut self.e;
        let squares = e.multiply(x, x);
        let sum = e.reduce_rows("aten.sum.dim_IntList", squares);
        let length = e.unary("aten.sqrt.default", sum);
        let length = e.clamp(length, 1e-12, None);
        e.divide(x, length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gelu_is_as_close_to_the_exact_one_as_stated() {
        let [linear, cubic] = EXACT_GELU;
        for x in (-2000..2000).map(|step| step as f32 / 100.0).chain([-1e6, 1e6]) {
            let exact = x * (1.0 + libm::erff(x / 2f32.sqrt())) / 2.0;
            assert!((x / (1.0 + (-x * (linear + cubic * x * x)).exp()) - exact).abs() < 3e-4, "at {x}");
        }
    }
}
