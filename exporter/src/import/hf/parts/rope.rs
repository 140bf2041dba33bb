//! Rotary position frequencies, from either generation of configuration keys.

use std::f32::consts::TAU;

use crate::error::Result;
use crate::import::hf::Config;
use crate::ir::Rope;

/// transformers 5 gathers everything in `rope_parameters`; `rope_scaling` still wins where both exist.
pub fn rope_parameters(config: &Config) -> Result<Config> {
    let scaling = config.section("rope_scaling")?;
    if scaling.is_empty() { config.section("rope_parameters") } else { Ok(scaling) }
}

pub fn read_rope(config: &Config, head_size: usize) -> Result<Rope> {
    let rope = rope_parameters(config)?;
    config.expect("rope_interleaved", false)?;
    config.expect("partial_rotary_factor", 1.0)?;
    scaled_rope(&rope, config.positive("rope_theta", Some(10_000.0))?, head_size)
}

/// For heads of `size`. In f32 and in transformers' order: the last bit shows at long positions.
pub fn plain_frequencies(config: &Config, theta: f32, size: usize) -> Result<Vec<f32>> {
    if !(1..=4096).contains(&size) || !size.is_multiple_of(2) {
        return Err(config.invalid("head_dim", "must be even, and at most 4096"));
    }
    Ok((0..size / 2).map(|pair| 1.0 / libm::powf(theta, (2 * pair) as f32 / size as f32)).collect())
}

/// By one set of rotary parameters, which may leave `rope_theta` to `default_theta`.
pub fn scaled_rope(rope: &Config, default_theta: f32, head_size: usize) -> Result<Rope> {
    let base = rope.positive("rope_theta", Some(default_theta))?;
    let plain = plain_frequencies(rope, base, head_size)?.into_iter();
    let type_key = if rope.raw("rope_type").is_some() { "rope_type" } else { "type" };
    let kind = rope.or(type_key, "default".to_owned())?;
    if kind != "proportional" {
        rope.expect("partial_rotary_factor", 1.0)?;
    }
    let frequencies = match kind.as_str() {
        "default" => plain.collect(),
        "proportional" => {
            let turning = (rope.or("partial_rotary_factor", 1.0)? * head_size as f64 / 2.0) as usize;
            let factor = rope.positive("factor", Some(1.0))?;
            plain.enumerate().map(|(pair, frequency)| if pair < turning { frequency / factor } else { 0.0 }).collect()
        }
        "linear" => {
            let factor = rope.positive("factor", None)?;
            plain.map(|frequency| frequency / factor).collect()
        }
        "llama3" => {
            let factor = rope.positive("factor", None)?;
            let (low, high) = (rope.positive("low_freq_factor", None)?, rope.positive("high_freq_factor", None)?);
            let trained = rope.size("original_max_position_embeddings")? as f32;
            // Slow waves are stretched, fast ones kept, and those between are blended.
            let stretch = |frequency: f32| match trained / (TAU / frequency) {
                turns if turns < low => frequency / factor,
                turns if turns >= high => frequency,
                turns => {
                    let kept = (turns - low) / (high - low);
                    (1.0 - kept) * frequency / factor + kept * frequency
                }
            };
            plain.map(stretch).collect()
        }
        _ => return Err(rope.unsupported(type_key, "default, linear, llama3 or proportional")),
    };
    Ok(Rope { base, frequencies, sections: None })
}
