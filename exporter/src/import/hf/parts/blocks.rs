//! What the layers of most decoders share: rotary attention with grouped keys, and a gated feed-forward block.

use crate::error::Result;
use crate::import::hf::{Builder, Config};
use crate::ir::{Activation, Attention, AttentionMask, Block, Heads, Op, TokenShift, Value};
use crate::math::Matrix;

/// What the caches hold beyond the context. After a reply, react-native-executorch 0.10 reads it once more with the
/// tokens that end a turn, and it loses the reply if that fails.
const SPARE_POSITIONS: usize = 32;
const MOST_LAYERS: usize = 1024;

/// A decoder's cache, and where in it the tokens of one call go.
#[derive(Clone, Copy)]
pub struct KvCache {
    pub positions: Value,
    pub context: usize,
}

impl KvCache {
    /// How many tokens a cache holds.
    pub fn capacity(self) -> usize {
        self.context + SPARE_POSITIONS
    }

    /// Turns queries or keys by their positions.
    pub fn turn(self, b: &mut Builder, Block { heads, rope, .. }: &Block, mut x: Value) -> Value {
        if rope.magnitude != 1.0 {
            let factor = |column| if column % heads.size < 2 * rope.frequencies.len() { rope.magnitude } else { 1.0 };
            x = b.apply(Op::Scale((0..b.width(x)).map(factor).collect()), &[x]);
        }
        b.apply(Op::Rope { frequencies: rope.frequencies.clone(), head: heads.size }, &[x, self.positions])
    }

    pub fn attend(self, b: &mut Builder, block: &Block, [q, k, v]: [Value; 3]) -> Value {
        let (heads, window) = (block.heads, block.mixer.window().filter(|&window| window < self.context));
        let mask = AttentionMask::Causal { context: self.capacity(), window };
        let attention = Attention { key_heads: heads.keys, ..Attention::new(heads.queries, mask) };
        b.apply(Op::Attention(attention), &[q, k, v, self.positions])
    }
}

/// Without a `head_dim`, the heads share out the width.
pub fn read_heads(config: &Config) -> Result<Heads> {
    let queries = config.size("num_attention_heads")?;
    let keys = config.size_or("num_key_value_heads", queries)?;
    if queries % keys != 0 {
        return Err(config.invalid("num_key_value_heads", "does not divide `num_attention_heads`"));
    }
    Ok(Heads { queries, keys, size: config.size_or("head_dim", config.size("hidden_size")? / queries)? })
}

/// For each layer, whether it is of the kind `special` and not of full attention. `usual` says so where no list does.
pub fn layer_types(config: &Config, special: Option<&str>, usual: impl Fn(usize) -> bool) -> Result<Vec<bool>> {
    let count = config.size("num_hidden_layers")?;
    if count > MOST_LAYERS {
        return Err(config.unsupported("num_hidden_layers", &format!("at most {MOST_LAYERS}")));
    }
    let Some(kinds) = config.optional::<Vec<String>>("layer_types")? else {
        return Ok((0..count).map(usual).collect());
    };
    let known = Vec::from_iter(special.into_iter().chain(["full_attention"]));
    if kinds.len() != count || kinds.iter().any(|kind| !known.contains(&kind.as_str())) {
        return Err(config.unsupported("layer_types", &format!("{} for each of {count} layers", known.join(" or "))));
    }
    Ok(kinds.iter().map(|kind| Some(kind.as_str()) == special).collect())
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
    let product = b.multiply(gate, up);
    linear(b, &down, product, b.width(x))
}

/// LFM2's short gated convolution, over `length` tokens.
pub fn convolve(
    b: &mut Builder,
    name: &str,
    (length, biased): (usize, bool),
    x: Value,
    cache: KvCache,
) -> Result<Value> {
    let width = b.width(x);
    let thirds = b.linear_parts(&format!("{name}.in_proj"), x, &[width; 3], biased)?;
    let gated = b.multiply(thirds[0], thirds[2]);

    let taps = b.tensors.matrix(&format!("{name}.conv.weight"), &[width, 1, length])?;
    let tap = |steps: usize| Op::Scale(taps.iter_rows().map(|taps| taps[length - 1 - steps]).collect());
    let mut sum = b.apply(tap(0), &[gated]);
    for steps in 1..length {
        let shift = TokenShift { steps, reach: length - 1, context: cache.capacity() };
        let earlier = b.apply(Op::TokenShift(shift), &[gated, cache.positions]);
        let term = b.apply(tap(steps), &[earlier]);
        sum = b.add(sum, term);
    }
    if biased {
        let bias = Matrix::new(width, b.tensors.vector(&format!("{name}.conv.bias"), width)?);
        sum = b.add_table(&format!("{name}.conv.bias"), sum, bias);
    }
    let y = b.multiply(thirds[1], sum);
    b.linear(&format!("{name}.out_proj"), y, width, biased)
}
