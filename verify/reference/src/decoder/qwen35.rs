//! Qwen3.5: blocks with a gated delta rule, and every so often one with gated attention and a RoPE of three axes.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;

use candle_core::{D, DType, Device, Tensor};
use candle_nn::ops::sigmoid;
use serde::Deserialize;
use serde_json::{Value, json};

use super::network::Network;
use crate::blocks::{Attention, Block, GatedMlp, Mixer, RmsNorm};
use crate::config::{Fault, Result, parse, unsupported, with_defaults};
use crate::layers::{Activation, Linear, causal_mask};
use crate::rope::Positions;
use crate::weights::Weights;

#[derive(Deserialize)]
struct Config {
    num_hidden_layers: usize,
    head_dim: NonZeroUsize,
    linear_key_head_dim: NonZeroUsize,
    linear_num_key_heads: NonZeroUsize,
    rms_norm_eps: f32,
    rope_theta: f32,
    partial_rotary_factor: f32,
    /// How many waves follow time, an image's rows and its columns.
    mrope_section: [usize; 3],
}

pub struct Qwen {
    config: Config,
    blocks: Vec<Block>,
    norm: RmsNorm,
    /// The tokens of the image that has been read, if one has.
    image: Range<usize>,
}

impl Qwen {
    pub fn load(folder: &Path, json: &Value, weights: &mut Weights) -> Result<Self, Fault> {
        let defaults = json!({
            "head_dim": 256, "linear_key_head_dim": 128, "linear_num_key_heads": 16, "rms_norm_eps": 1e-6,
            "rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10],
        });
        let rope = if json["rope_scaling"].is_object() { &json["rope_scaling"] } else { &json["rope_parameters"] };
        let settings = with_defaults(rope, with_defaults(json, defaults));
        let assumed = json!({ "rope_type": "default", "hidden_act": "silu", "attention_bias": false });
        let mut assumed = assumed.as_object().into_iter().flatten();
        if let Some((key, _)) = assumed.find(|&(key, value)| settings.get(key).is_some_and(|set| set != value)) {
            let setting = format!("a Qwen3.5 whose `{key}` is {}", settings[key]);
            return Err(unsupported(&folder.join("config.json"), setting).into());
        }
        let config: Config = parse(folder, &settings)?;
        let block = |index| block(&config, &mut weights.take_all(&format!("layers.{index}.")));
        let blocks = (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?;
        Ok(Self { norm: RmsNorm::load(weights, "norm", config.rms_norm_eps)?.plus_one()?, config, blocks, image: 0..0 })
    }

    /// A token's time, row and column. Those of a square image share a time, and the text goes on after its last row.
    fn coordinates(&self, token: usize) -> [usize; 3] {
        let (Range { start, end }, side) = (self.image.clone(), self.image.len().isqrt());
        match token {
            _ if token < start => [token; 3],
            _ if token < end => [start, start + (token - start) / side, start + (token - start) % side],
            _ => [token - end + start + side; 3],
        }
    }

    /// `[tokens, waves]`. The axes take turns, for as long as each has waves left.
    fn angles(&self, tokens: Range<usize>) -> Result<Tensor> {
        let Config { head_dim, partial_rotary_factor, rope_theta, mrope_section, .. } = self.config;
        let waves = (head_dim.get() as f32 * partial_rotary_factor) as usize / 2;
        let angle = |place: [usize; 3], wave: usize| {
            let axis = if wave < 3 * mrope_section[wave % 3] { wave % 3 } else { 0 };
            place[axis] as f32 / rope_theta.powf(wave as f32 / waves as f32)
        };
        let angles = tokens
            .clone()
            .map(|token| self.coordinates(token))
            .flat_map(|place| (0..waves).map(move |wave| angle(place, wave)));
        Tensor::from_vec(angles.collect(), (tokens.len(), waves), &Device::Cpu)
    }
}

impl Network for Qwen {
    fn foresee(&mut self, tokens: &[Option<u32>], start: usize) {
        match tokens.iter().position(Option::is_none) {
            Some(first) => {
                self.image = start + first..start + first + tokens.iter().filter(|token| token.is_none()).count()
            }
            None if start < self.image.end => self.image = 0..0,
            None => {}
        }
    }

    fn apply(&mut self, x: Tensor, tokens: &[Option<u32>], start: usize) -> Result<Tensor> {
        let rows = start..start + tokens.len();
        let place = Positions {
            start,
            angles: vec![self.angles(rows.clone())?],
            gain: 1.0,
            mask: Some(causal_mask(rows, None)?),
        };
        self.norm.apply(&self.blocks.iter_mut().try_fold(x, |x, block| block.apply(&x, &place))?)
    }
}

fn block(config: &Config, weights: &mut Weights) -> Result<Block> {
    let norm = |weights: &mut Weights, name| RmsNorm::load(weights, name, config.rms_norm_eps)?.plus_one();
    let (head_size, mixer) = match weights.take_f32("linear_attn.A_log") {
        Ok(decays) => (None, delta_rule(config, &decays, &mut weights.take_all("linear_attn."))?),
        Err(_) => {
            let [q, k, v, o] =
                ["q", "k", "v", "o"].map(|it| Linear::load(weights, &format!("self_attn.{it}_proj"), false));
            let mut attention = Attention::new(q?, Some([k?, v?]), o?, NonZeroUsize::MIN)?;
            attention.norms =
                [Some(norm(weights, "self_attn.q_norm")?), Some(norm(weights, "self_attn.k_norm")?), None];
            (attention.head_size, attention.is_gated) = (config.head_dim.get(), true);
            (Some(attention.head_size), attention.into_mixer())
        }
    };
    let mlp = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"].map(|name| Linear::load(weights, name, false));
    let norms = [norm(weights, "input_layernorm")?, norm(weights, "post_attention_layernorm")?];
    Ok(Block { norms, mixer, head_size, window: None, mlp: GatedMlp::new(mlp, Activation::Silu)? })
}

fn delta_rule(config: &Config, log_rates: &Tensor, weights: &mut Weights) -> Result<Mixer> {
    let mut linear = |name| Linear::load(weights, name, false);
    // Queries, keys and values; the output's gate; the time step; the strength of a write; and the output.
    let (mixed, gate) = (linear("in_proj_qkv")?, linear("in_proj_z")?);
    let (step, strength, output) = (linear("in_proj_a")?, linear("in_proj_b")?, linear("out_proj")?);
    // `[channels, taps]`
    let filter = weights.take_f32("conv1d.weight")?.squeeze(1)?;
    let (rates, step_bias) = (log_rates.exp()?, weights.take_f32("dt_bias")?);
    let norm = RmsNorm::load(weights, "norm", config.rms_norm_eps)?;
    let (key_heads, size) = (config.linear_num_key_heads.get(), config.linear_key_head_dim.get());
    // The tokens that have been read, the convolution's last inputs, and each head's `[key, value]` memory.
    let mut state: Option<(usize, Tensor, Tensor)> = None;

    Ok(Box::new(move |x: &Tensor, &Positions { start, .. }: &Positions| {
        let (tokens, (channels, taps), heads) = (x.dim(0)?, filter.dims2()?, rates.dim(0)?);
        let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &Device::Cpu);
        let (earlier, mut memory) = match state.take() {
            _ if start == 0 => (zeros(&[taps - 1, channels])?, zeros(&[heads, size, size])?),
            Some((read, earlier, memory)) if read == start => (earlier, memory),
            _ => candle_core::bail!("the delta rule cannot go back to position {start}"),
        };

        let inputs = Tensor::cat(&[earlier, mixed.apply(x)?], 0)?;
        let term = |tap| inputs.narrow(0, tap, tokens)?.broadcast_mul(&filter.narrow(1, tap, 1)?.t()?);
        let convolved =
            (1..taps).try_fold(term(0)?, |sum, tap| sum + term(tap)?)?.silu()?.reshape((tokens, (), size))?;
        // Neighbouring heads of values share one of keys.
        let owners = Tensor::from_iter((0..heads).map(|head| (head * key_heads / heads) as u32), &Device::Cpu)?;
        let unit = |first| {
            let shared = convolved.narrow(1, first, key_heads)?.contiguous()?.index_select(&owners, 1)?;
            shared.broadcast_div(&(shared.sqr()?.sum_keepdim(D::Minus1)? + 1e-6)?.sqrt()?)
        };
        let (queries, keys) = ((unit(0)? / (size as f64).sqrt())?, unit(key_heads)?);
        let values = convolved.narrow(1, 2 * key_heads, heads)?;
        let steps = step.apply(x)?.broadcast_add(&step_bias)?;
        let softplus = (steps.relu()? + (steps.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
        let (kept, strengths) = (softplus.broadcast_mul(&rates)?.neg()?.exp()?, sigmoid(&strength.apply(x)?)?);

        let mut recalled = Vec::new();
        for token in 0..tokens {
            let row = |of: &Tensor| of.get(token)?.reshape((heads, 1, ()));
            memory = memory.broadcast_mul(&row(&kept)?)?;
            let surprise = (row(&values)? - row(&keys)?.matmul(&memory)?)?.broadcast_mul(&row(&strengths)?)?;
            memory = (memory + row(&keys)?.t()?.broadcast_mul(&surprise)?)?;
            recalled.push(row(&queries)?.matmul(&memory)?.squeeze(1)?);
        }
        state = Some((start + tokens, inputs.narrow(0, tokens, taps - 1)?, memory));
        let normed = norm.apply(&Tensor::stack(&recalled, 0)?)?.reshape((tokens, ()))?;
        output.apply(&(normed * gate.apply(x)?.silu()?)?)
    }))
}
