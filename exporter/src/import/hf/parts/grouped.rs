//! What the layers of most decoders share: rotary attention with grouped keys, and a gated feed-forward block.

use super::Place;
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::Config;
use crate::ir::{Activation, Attention, AttentionMask, Op, Value};

#[derive(Clone, Copy)]
pub struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl Heads {
    /// Without a `head_dim`, the heads share out the width.
    pub fn read(config: &Config) -> Result<Self> {
        let queries = config.size("num_attention_heads")?;
        let keys = config.size_or("num_key_value_heads", queries)?;
        if queries % keys != 0 {
            return Err(config.invalid("num_key_value_heads", "does not divide `num_attention_heads`"));
        }
        Ok(Self { queries, keys, size: config.size_or("head_dim", config.size("hidden_size")? / queries)? })
    }

    /// With a `window`, a token sees only so many tokens, itself included.
    pub fn attend(&self, b: &mut Builder, [q, k, v]: [Value; 3], place: Place, window: Option<usize>) -> Value {
        let Place { positions, context } = place;
        let mask =
            AttentionMask::Causal { context: place.capacity(), window: window.filter(|&window| window < context) };
        b.apply(
            Op::Attention(Attention { key_heads: self.keys, ..Attention::new(self.queries, mask) }),
            &[q, k, v, positions],
        )
    }
}

/// `down(activation(gate(x)) * up(x))`, where `linear` makes the layer of a name, an input and a width.
pub fn gated(
    b: &mut Builder,
    [gate, up, down]: [String; 3],
    (x, inner, activation): (Value, usize, Activation),
    linear: impl Fn(&mut Builder, &str, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let gate = linear(b, &gate, x, inner)?;
    let gate = b.activate(gate, activation);
    let up = linear(b, &up, x, inner)?;
    let product = b.apply(Op::Multiply, &[gate, up]);
    linear(b, &down, product, b.width(x))
}
