//! A stack of transformer layers: its sizes, and the layer that vision, speech and CLIP towers share.

use crate::error::Result;
use crate::import::hf::{Builder, Config};
use crate::ir::{Activation, Attention, AttentionMask, Op, Value};

/// Large SigLIP towers are 4304 wide inside. Zeros change nothing, and give such layers whole groups of columns.
const ALIGNMENT: usize = 32;

/// An attention, and its fourth input.
type Attending<'a> = (&'a Attention, Option<Value>);

pub struct Stack {
    pub width: usize,
    pub inner: usize,
    pub heads: usize,
    pub layers: usize,
    pub activation: Activation,
    pub epsilon: f32,
}

/// What a family calls the parts of a layer in which each branch starts with a layer norm.
pub struct Names {
    /// The norm, then the queries, keys, values and output.
    pub attention: [&'static str; 5],
    /// Whether the queries, keys and values have a bias.
    pub biased: [bool; 3],
    /// The norm, then the two layers.
    pub feed_forward: [&'static str; 3],
}

impl Names {
    /// SigLIP's are the same.
    pub const CLIP: Self = Self {
        attention: ["layer_norm1", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj"],
        biased: [true; 3],
        feed_forward: ["layer_norm2", "mlp.fc1", "mlp.fc2"],
    };
}

impl Stack {
    /// What most configurations call the width, the feed-forward width, heads, layers and the activation.
    pub const KEYS: [&str; 5] =
        ["hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers", "hidden_act"];

    pub fn read(config: &Config, keys: [&str; 5], default_activation: &str, default_epsilon: f32) -> Result<Self> {
        let [width_key, inner_key, heads_key, layers_key, activation_key] = keys;
        let (width, heads) = (config.size(width_key)?, config.size(heads_key)?);
        if width % heads != 0 {
            return Err(config.invalid(heads_key, &format!("does not divide `{width_key}`")));
        }
        Ok(Self {
            width,
            heads,
            inner: config.size(inner_key)?,
            layers: config.size(layers_key)?,
            activation: config.activation(activation_key, default_activation)?,
            epsilon: config.positive("layer_norm_eps", Some(default_epsilon))?,
        })
    }

    /// Every layer under `prefix`, in which each row sees all.
    pub fn encode(&self, b: &mut Builder, prefix: &str, names: &Names, x: Value) -> Result<Value> {
        self.build(b, prefix, names, (&Attention::new(self.heads, AttentionMask::None), None), x)
    }

    pub fn build(&self, b: &mut Builder, prefix: &str, names: &Names, how: Attending, mut x: Value) -> Result<Value> {
        for layer in 0..self.layers {
            let layer = format!("{prefix}.{layer}");
            x = self.attend(b, &layer, names, how, x)?;
            x = self.feed_forward(b, &layer, names, x)?;
        }
        b.tensors.check_all_taken(|name| name.starts_with(prefix))?;
        Ok(x)
    }

    pub fn attend(&self, b: &mut Builder, layer: &str, names: &Names, how: Attending, x: Value) -> Result<Value> {
        let (attention, extra) = how;
        let [norm, projections @ .., output] = names.attention.map(|part| format!("{layer}.{part}"));
        let normed = b.layer_norm(&norm, x, self.epsilon)?;
        let projected =
            projections.iter().zip(names.biased).map(|(name, bias)| b.linear(name, normed, self.width, bias));
        let inputs = projected.chain(extra.map(Ok)).collect::<Result<Vec<_>>>()?;
        let mixed = b.apply(Op::Attention(attention.clone()), &inputs);
        let update = b.linear(&output, mixed, self.width, true)?;
        Ok(b.add(x, update))
    }

    pub fn feed_forward(&self, b: &mut Builder, layer: &str, names: &Names, x: Value) -> Result<Value> {
        let [norm, up, down] = names.feed_forward.map(|part| format!("{layer}.{part}"));
        let normed = b.layer_norm(&norm, x, self.epsilon)?;
        let wide = b.padded_linear(&up, normed, [self.inner, self.width], self.inner.next_multiple_of(ALIGNMENT))?;
        let active = b.activate(wide, self.activation);
        let update = b.padded_linear(&down, active, [self.width, self.inner], self.width)?;
        Ok(b.add(x, update))
    }
}
