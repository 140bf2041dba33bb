//! The operations that graphs are made of. `infer` has the types that each takes and gives.

use std::ops::Range;
use std::sync::Arc;

use modelcut_manifests::export::ImageSize;

use super::{Conv, TensorOp, TensorType, WeightId};

/// Each case's comment starts with its inputs.
#[derive(Clone, Debug)]
pub enum Op {
    Input(Port, TensorType),
    /// `x`: one of the method's results.
    Output,
    /// `tokens, mask`: the text without its padding, between its special tokens, and cut to fit.
    WithSpecialTokens(SpecialTokens),
    /// `x, ids`: a row of `x` for each of `ids`, and its last row for any that are left. Unless the ids start with
    /// this token, the first row is passed over.
    RowsFor(Option<u32>),
    /// Anything with a row for each token, and `start` if it is not 0: each token's position.
    Positions,
    /// `tokens`: RoBERTa's positions, which skip this padding token and count from its id plus one.
    PositionsAfterPadding(u32),
    /// The same integers at every call, one for each row.
    Indices(Arc<[u32]>),
    /// `ids`: their rows of a table.
    Embedding(WeightId),
    /// `x`
    Linear {
        weight: WeightId,
        bias: Option<Vec<f32>>,
    },
    /// `x`. Each row of the weights is the filter of one output channel, also where it is transposed. A row holds
    /// the group's channels and then the window's places, or the reverse if the channels are last.
    Conv {
        weight: WeightId,
        bias: Vec<f32>,
        conv: Conv,
    },
    /// `x`
    Norm(Norm),
    /// `x`
    Activation(Activation),
    /// `x`
    Sqrt,
    /// `a, b`, where `b` may have one column for all of those of `a`.
    Add,
    /// `x`: plus an auxiliary matrix of its own shape, or of one row.
    AddTable(WeightId),
    /// `a, b`, as for `Add`.
    Multiply,
    /// `x`: each column times its factor, or all times one.
    Scale(Vec<f32>),
    /// `x`
    Clamp {
        low: f32,
        high: f32,
    },
    /// `x, positions`: for each token, the row of the token `steps` before it, or zeros if there is none.
    TokenShift(TokenShift),
    /// `x, positions`: each `head` starts with two runs as long as `frequencies`. Turns element `i` of both by the
    /// position times frequency `i`.
    Rope {
        frequencies: Vec<f32>,
        head: usize,
    },
    /// `queries, keys, values`, then the `positions` if it sees the past, or the `tokens` if it has a bias.
    Attention(Attention),
    /// `x`: each row once for each of so many heads, with zeros outside that head's columns.
    SplitHeads(usize),
    /// `x`: one row from each run of so many rows, each of which gives its own head's columns.
    JoinHeads(usize),
    /// `x, tokens`: one row for the whole input.
    Pool(Pooling),
    /// `x`: its last row.
    LastToken,
    /// `x, tokens`: the row where this token first occurs, or else the last row.
    EndRow(u32),
    /// Any number of values, side by side.
    Concatenate,
    /// `x`: those of its columns.
    Columns(Range<usize>),
    /// `x`, whose rows are fixed: with these columns after each row.
    Append(Vec<f32>),
    /// `x`: scaled to length 1.
    Normalize,
    /// `x`, whose rows are fixed: its elements in another order.
    Gather(Gather),
    /// `samples`: filled up with silence and mirrored at both ends, a row for the window around every `hop`th.
    Frames {
        hop: usize,
        window: usize,
    },
    /// `powers`: as Whisper scales them. See [`LogScale`].
    LogScale,
    /// What a graph of any kind is made of, besides the coarse operations above.
    Tensor(TensorOp),
}

impl From<TensorOp> for Op {
    fn from(op: TensorOp) -> Self {
        Self::Tensor(op)
    }
}

impl Op {
    /// The weights of a linear layer.
    pub fn layer(&self) -> Option<WeightId> {
        if let Self::Linear { weight, .. } = self { Some(*weight) } else { None }
    }

    /// Those of a convolution, and its form.
    pub fn filter(&self) -> Option<(WeightId, Conv)> {
        if let Self::Conv { weight, conv, .. } = *self { Some((weight, conv)) } else { None }
    }
}

/// What a method's argument means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Tokens,
    /// 1 for a token, 0 for padding.
    Mask,
    /// 0 for a token of the first of two texts, and 1 for one of the second.
    TokenTypes,
    /// The position of the first token.
    Start,
    /// The same, which the caller may follow with the position of each other token.
    Starts,
    /// The red, green and blue planes.
    Image {
        size: ImageSize,
        /// The value of full brightness.
        white: u8,
    },
    /// An image in which to find text, as `modelcut_media::ocr::page_values` gives it.
    Page,
    /// One line of that text, as `line_values` gives it.
    TextLine,
    /// Sound, which the caller may cut short.
    Samples,
    /// What another method returned.
    Rows,
    /// Of unknown meaning.
    Tensor,
}

/// The special tokens that a tokenizer puts around a text. A caller may give them or leave them out.
#[derive(Clone, Debug)]
pub struct SpecialTokens {
    pub opening: Vec<u32>,
    /// It follows the opening, whatever the caller gives.
    pub prompt: Vec<u32>,
    pub closing: Vec<u32>,
    /// At the end of the ids it is padding, whatever the mask says.
    pub padding: Option<u32>,
    /// With all of these.
    pub longest: usize,
}

#[derive(Clone, Debug)]
pub struct Norm {
    /// Whether the mean is subtracted first: layer norm, as against RMS norm.
    pub centred: bool,
    /// A row is normalized in runs of this length, so a head's length makes a norm for each head.
    pub gain: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub epsilon: f32,
}

impl Norm {
    /// Multiplies each column of its result by a factor.
    pub fn scale(&mut self, factors: &[f32]) {
        for values in [&mut self.gain].into_iter().chain(&mut self.bias) {
            values.iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
        }
    }
}

/// One cache of `context` tokens serves the operations on a value, none of which has more `steps` than `reach`.
#[derive(Clone, Copy, Debug)]
pub struct TokenShift {
    pub steps: usize,
    pub reach: usize,
    pub context: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Gelu,
    GeluTanh,
    QuickGelu,
    Relu,
    Silu,
    Tanh,
}

impl Activation {
    /// `GeluTanh` is `x * sigmoid(GELU_SLOPE * (x + GELU_CUBIC * x³))`.
    pub const GELU_SLOPE: f32 = 1.595_769;
    pub const GELU_CUBIC: f32 = 0.044_715;
    /// `QuickGelu` is `x * sigmoid(QUICK_SLOPE * x)`.
    pub const QUICK_SLOPE: f32 = 1.702;
}

#[derive(Clone, Debug)]
pub struct Attention {
    pub heads: usize,
    /// A divisor of `heads`: neighbouring query heads share keys and values.
    pub key_heads: usize,
    pub mask: AttentionMask,
    /// Only with [`AttentionMask::None`].
    pub bias: Option<DistanceBias>,
}

impl Attention {
    pub fn new(heads: usize, mask: AttentionMask) -> Self {
        Self { heads, key_heads: heads, mask, bias: None }
    }
}

/// Added to a score to hide a token. It is finite, so a row that is all hidden gives no NaN.
pub const MASKED: f32 = -1e9;

/// Which rows a row attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionMask {
    /// Every key, of which there may be more than there are queries.
    None,
    /// The same, and a fourth input is added to the scores: `[heads, queries, keys]`, where either of the first may be 1.
    Added,
    /// Itself and those before it, which a cache of `context` tokens keeps between calls.
    /// With a `window`, only the latest so many. Operations on the same keys and values share the cache.
    Causal { context: usize, window: Option<usize> },
}

/// What is added to a score, by how far the key lies after the query. A method has one at most.
#[derive(Clone, Debug)]
pub struct DistanceBias {
    /// The longest distance either way.
    pub reach: usize,
    /// For each head, or once for all, the values from `-reach` to `reach`.
    pub values: Arc<[f32]>,
}

impl DistanceBias {
    pub fn new(heads: usize, tokens: usize, bias: impl Fn(usize, isize) -> f32) -> Self {
        let (reach, bias) = (tokens as isize - 1, &bias);
        let values = (0..heads).flat_map(|head| (-reach..=reach).map(move |distance| bias(head, distance))).collect();
        Self { reach: tokens - 1, values }
    }

    pub fn heads(&self) -> usize {
        self.values.len() / (2 * self.reach + 1)
    }

    /// For the keys from the first on.
    pub fn row(&self, head: usize, query: usize) -> &[f32] {
        &self.values[head % self.heads() * (2 * self.reach + 1) + self.reach - query..]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    First,
    Max,
    Mean,
    /// The sum, divided by the square root of the number of tokens.
    RootMean,
}

/// Cuts a value into runs of equal length, and lays some of them end to end.
#[derive(Clone, Debug)]
pub struct Gather {
    pub run: usize,
    /// The runs by number, or `None` for one of zeros.
    pub picks: Arc<[Option<u32>]>,
    /// Of the result.
    pub shape: Vec<usize>,
}

/// `(log10(power) + OFFSET) * FACTOR`, where the logarithm is at most `RANGE` below the clip's largest.
pub struct LogScale;

impl LogScale {
    pub const SMALLEST_POWER: f32 = 1e-10;
    pub const RANGE: f32 = 8.0;
    pub const OFFSET: f32 = 4.0;
    pub const FACTOR: f32 = 0.25;
}
