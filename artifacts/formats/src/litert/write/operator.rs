//! The operators of TFLite that we write. LiteRT-LM has each for the CPU and for the GPU.

use crate::tables::tflite::Options;

/// Each case's comment has its inputs, where they are not plain.
#[derive(Clone, Copy)]
pub enum Operator {
    Add,
    /// `a, b`: with the transpose of `b`.
    BatchMatmul,
    Cast,
    Concatenation {
        axis: usize,
    },
    Cos,
    Dequantize,
    /// `x, part, starts`
    DynamicUpdateSlice,
    /// `ids, table`
    EmbeddingLookup,
    /// `x, weights`, and perhaps a `bias`. With quantized weights, the CPU rounds each row of `x` to 8 bits.
    FullyConnected,
    /// `x, indices`
    Gather {
        axis: usize,
    },
    Gelu {
        approximate: bool,
    },
    Logistic,
    Maximum,
    /// `x, axes`, which are kept.
    Mean,
    Minimum,
    Mul,
    /// `x, paddings`
    Pad,
    Relu,
    /// `x, shape`
    Reshape,
    Rsqrt,
    Sin,
    /// `x, starts, sizes`
    Slice,
    Softmax,
    Sqrt,
    Sub,
    Tanh,
    /// `x, order`
    Transpose,
}

impl Operator {
    /// Its number in `BuiltinOperator`.
    pub(super) fn code(self) -> i32 {
        match self {
            Self::Add => 0,
            Self::Concatenation { .. } => 2,
            Self::Dequantize => 6,
            Self::EmbeddingLookup => 7,
            Self::FullyConnected => 9,
            Self::Logistic => 14,
            Self::Mul => 18,
            Self::Relu => 19,
            Self::Reshape => 22,
            Self::Softmax => 25,
            Self::Tanh => 28,
            Self::Pad => 34,
            Self::Gather { .. } => 36,
            Self::Transpose => 39,
            Self::Mean => 40,
            Self::Sub => 41,
            Self::Cast => 53,
            Self::Maximum => 55,
            Self::Minimum => 57,
            Self::Slice => 65,
            Self::Sin => 66,
            Self::Sqrt => 75,
            Self::Rsqrt => 76,
            Self::Cos => 108,
            Self::BatchMatmul => 126,
            Self::Gelu { .. } => 150,
            Self::DynamicUpdateSlice => 151,
        }
    }

    /// Its case in `BuiltinOptions` and that table's fields, unless the defaults will do.
    pub(super) fn options(self) -> Option<(u8, Options)> {
        let (case, [first, second, third, fourth]) = match self {
            // No activation, the usual layout, the input's rank, and an input with a zero point.
            Self::FullyConnected => (8, [0, 0, 1, 1]),
            Self::Softmax => (9, [1f32.to_bits(), 0, 0, 0]),
            Self::Concatenation { axis } => (10, [axis as u32, 0, 0, 0]),
            Self::Gather { axis } => (23, [axis as u32, 0, 0, 0]),
            Self::Mean => (27, [1, 0, 0, 0]),
            Self::BatchMatmul => (101, [0, 1, 0, 0]),
            Self::Gelu { approximate } => (116, [approximate.into(), 0, 0, 0]),
            _ => return None,
        };
        Some((case, Options { first, second, third, fourth }))
    }
}
