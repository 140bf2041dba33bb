//! Rotary position frequencies, from either generation of configuration keys.

use std::f32::consts::TAU;

use crate::checkpoint::Config;
use crate::error::Result;

pub fn rope_frequencies(config: &Config, head_size: usize) -> Result<Vec<f32>> {
    if head_size == 0 || !head_size.is_multiple_of(2) {
        return Err(config.invalid("head_dim", "must be even"));
    }
    // transformers 5 gathers everything in `rope_parameters`; `rope_scaling` still wins where both exist.
    let scaling = config.section("rope_scaling")?;
    let rope = if scaling.is_empty() { config.section("rope_parameters")? } else { scaling };
    config.expect("rope_interleaved", false)?;
    config.expect("partial_rotary_factor", 1.0)?;
    rope.expect("partial_rotary_factor", 1.0)?;

    let theta = rope.positive("rope_theta", Some(config.positive("rope_theta", Some(10_000.0))?))?;
    // In f32 and in transformers' order: the last bit shows at long positions.
    let plain = (0..head_size / 2).map(|pair| 1.0 / libm::powf(theta, (2 * pair) as f32 / head_size as f32));

    let type_key = if rope.raw("rope_type").is_some() { "rope_type" } else { "type" };
    match rope.or(type_key, "default".to_owned())?.as_str() {
        "default" => Ok(plain.collect()),
        "linear" => {
            let factor = rope.positive("factor", None)?;
            Ok(plain.map(|frequency| frequency / factor).collect())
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
            Ok(plain.map(stretch).collect())
        }
        _ => Err(rope.unsupported(type_key, "default, linear or llama3")),
    }
}
