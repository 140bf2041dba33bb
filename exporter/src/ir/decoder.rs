//! What a language model's configuration comes to. It is read once, for its graph and for runtimes that have their own.

use super::Activation;

#[derive(Clone)]
pub struct DecoderConfig {
    /// What the names of its tensors start with.
    pub prefix: &'static str,
    pub width: usize,
    pub vocabulary: usize,
    /// How many it was trained on.
    pub positions: usize,
    pub blocks: Vec<Block>,
    pub activation: Activation,
    pub epsilon: f32,
    pub logit_cap: Option<f32>,
    pub streams: Option<Streams>,
    /// Of a tower that has no graph.
    pub vision: Option<VisionConfig>,
}

impl DecoderConfig {
    pub fn name(&self, part: &str) -> String {
        [self.prefix, part].concat()
    }
}

/// Of a decoder that keeps several streams for each token, and computes only one in its blocks.
#[derive(Clone)]
pub struct Streams {
    pub count: usize,
    pub active: usize,
    /// Whether that one is scaled on its way to the gate of a block's own embedding.
    pub scales_output: bool,
    /// Of the path beside each attention.
    pub laurel_rank: usize,
    /// For each block that is sparse, by how many deviations a neuron must exceed the mean of all to fire.
    pub cutoffs: Vec<Option<f32>>,
}

/// A block that does not attend has the heads and the RoPE of those that do.
#[derive(Clone)]
pub struct Block {
    pub mixer: Mixer,
    pub heads: Heads,
    pub rope: Rope,
    /// The width of its feed-forward layers.
    pub inner: usize,
}

/// How a block mixes tokens.
#[derive(Clone, Copy, PartialEq)]
pub enum Mixer {
    /// With a `window`, a token sees only so many tokens, itself included.
    /// It `reuses` the keys and values of the last block of its kind that has any.
    Attention {
        window: Option<usize>,
        reuses: bool,
    },
    Convolution {
        taps: usize,
        biased: bool,
    },
    /// The gated delta rule, in which `queries` heads of values share `keys` heads of queries and keys.
    DeltaRule {
        heads: Heads,
        taps: usize,
    },
}

impl Mixer {
    pub const FULL_ATTENTION: Self = Self::Attention { window: None, reuses: false };

    pub fn window(self) -> Option<usize> {
        if let Self::Attention { window, .. } = self { window } else { None }
    }

    pub fn reuses(self) -> bool {
        matches!(self, Self::Attention { reuses: true, .. })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

#[derive(Clone)]
pub struct Rope {
    pub base: f32,
    /// With any scaling, for each pair of a head's elements that turns.
    pub frequencies: Vec<f32>,
    /// How many of those follow time, an image's rows and its columns, where that differs.
    pub sections: Option<[u16; 3]>,
    /// What the elements that turn are multiplied by, in queries and in keys.
    pub magnitude: f32,
    pub extension: Option<Extension>,
}

impl Rope {
    pub fn new(base: f32, frequencies: Vec<f32>) -> Self {
        Self { base, frequencies, sections: None, magnitude: 1.0, extension: None }
    }
}

/// How a model that was `trained` on so many positions takes more, for a runtime that knows the method by its name.
#[derive(Clone)]
pub enum Extension {
    /// With the ramp that its paper gives.
    Yarn { factor: f32, trained: usize },
    /// A longer text has these frequencies from its start.
    Long { frequencies: Vec<f32>, trained: usize },
}

#[derive(Clone)]
pub struct VisionConfig {
    pub width: usize,
    pub inner: usize,
    pub heads: usize,
    pub blocks: usize,
    pub patch: usize,
    /// Patches along a side of the position table, and of the square that becomes one token.
    pub grid: usize,
    pub merged: usize,
    /// A still image is so many equal frames.
    pub frames: usize,
    /// The mean and the deviation of each channel.
    pub normalization: [[f32; 3]; 2],
}
