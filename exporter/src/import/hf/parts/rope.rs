//! Rotary position frequencies, from either generation of configuration keys.

use std::f32::consts::TAU;

use crate::error::Result;
use crate::import::hf::Config;
use crate::ir::{Extension, Rope};

/// transformers 5 gathers everything in `rope_parameters`; `rope_scaling` still wins where both exist.
pub fn rope_parameters(config: &Config) -> Result<Config> {
    let scaling = config.section("rope_scaling")?;
    if scaling.is_empty() { config.section("rope_parameters") } else { Ok(scaling) }
}

const SHARE: &str = "partial_rotary_factor";
const TRAINED: &str = "original_max_position_embeddings";

pub fn read_rope(config: &Config, head_size: usize) -> Result<Rope> {
    let (mut rope, mut size) = (rope_parameters(config)?, head_size);
    config.expect("rope_interleaved", false)?;
    let mut kind = rope.or(type_key(&rope), "default".to_owned())?;
    // In transformers, the other families ignore this share or fail on it.
    if config.raw("model_type").is_some_and(|family| family == "phi3") {
        let source = if rope.raw(SHARE).is_some() { &rope } else { config };
        size = (head_size as f64 * source.or(SHARE, 1.0)?) as usize;
        if !(1..=head_size).contains(&size) || !size.is_multiple_of(2) {
            return Err(source.invalid(SHARE, "must leave an even part of each head"));
        }
        rope.set(SHARE, 1.0);
        // Its first checkpoints had other names for LongRoPE.
        if ["su", "yarn"].contains(&&*kind) {
            kind = "longrope".to_owned();
        }
    } else {
        config.expect(SHARE, 1.0)?;
    }
    let theta = config.positive("rope_theta", Some(10_000.0))?;
    let extended = match &*kind {
        "longrope" => long_rope,
        "yarn" => yarn,
        _ => return scaled_rope(&rope, theta, size),
    };
    rope.expect(SHARE, 1.0)?;
    let (base, positions) = (rope.positive("rope_theta", Some(theta))?, config.size("max_position_embeddings")?);
    let trained = config.size_or(TRAINED, rope.size_or(TRAINED, positions)?)?;
    let factor = rope.positive("factor", Some(positions as f32 / trained as f32))?;
    let scaled = extended(&rope, Rope::new(base, plain_frequencies(&rope, base, size)?), factor, trained)?;
    Ok(Rope { magnitude: rope.positive("attention_factor", Some(scaled.magnitude))?, ..scaled })
}

fn type_key(rope: &Config) -> &'static str {
    if rope.raw("rope_type").is_some() { "rope_type" } else { "type" }
}

/// Each wave has a stretch of its own, from one list for texts that are no longer than it was `trained` on.
fn long_rope(rope: &Config, plain: Rope, factor: f32, trained: usize) -> Result<Rope> {
    let stretched = |key: &str| match rope.required::<Vec<f32>>(key)? {
        list if list.len() == plain.frequencies.len() && list.iter().all(|&stretch| stretch > 0.0) => {
            Ok(Vec::from_iter(plain.frequencies.iter().zip(list).map(|(frequency, stretch)| frequency / stretch)))
        }
        _ => Err(rope.invalid(key, &format!("must be {} numbers above zero", plain.frequencies.len()))),
    };
    let (short, long) = (stretched("short_factor")?, stretched("long_factor")?);
    let magnitude = (1.0 + libm::logf(factor.max(1.0)) / libm::logf(trained.max(2) as f32)).sqrt();
    Ok(Rope {
        magnitude,
        extension: Some(Extension::Long { frequencies: long, trained }),
        ..Rope::new(plain.base, short)
    })
}

/// Fast waves are kept and slow ones stretched, with a ramp between them.
fn yarn(rope: &Config, plain: Rope, factor: f32, trained: usize) -> Result<Rope> {
    const USUAL_TURNS: [f32; 2] = [32.0, 1.0];
    let turns = [rope.positive("beta_fast", Some(USUAL_TURNS[0]))?, rope.positive("beta_slow", Some(USUAL_TURNS[1]))?];
    let (pairs, is_whole) = (plain.frequencies.len() as f64, rope.or("truncate", true)?);
    // The pair that turns so often within the trained positions.
    let [first, last] =
        turns.map(|turns| pairs * libm::log(trained as f64 / f64::from(turns * TAU)) / libm::log(plain.base.into()));
    let (first, last) = if is_whole { (first.floor(), last.ceil()) } else { (first, last) };
    let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
    let blend = |(pair, frequency): (usize, &f32)| {
        let stretched =
            ((pair as f64 - first) / if last == first { 0.001 } else { last - first }).clamp(0.0, 1.0) as f32;
        frequency / factor * stretched + frequency * (1.0 - stretched)
    };
    let growth = |slope: f32| 1.0 + 0.1 * slope * libm::logf(factor.max(1.0));
    let magnitude = match [rope.or("mscale", 0.0)?, rope.or("mscale_all_dim", 0.0)?] {
        [0.0, _] | [_, 0.0] => growth(1.0),
        [own, shared] => growth(own) / growth(shared),
    };
    let is_usual = turns == USUAL_TURNS && is_whole && factor > 1.0 && first <= last;
    let (frequencies, extension) = (
        plain.frequencies.iter().enumerate().map(blend).collect(),
        is_usual.then_some(Extension::Yarn { factor, trained }),
    );
    Ok(Rope { magnitude, extension, ..Rope::new(plain.base, frequencies) })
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
    let kind = rope.or(type_key(rope), "default".to_owned())?;
    if kind != "proportional" {
        rope.expect(SHARE, 1.0)?;
    }
    let frequencies = match kind.as_str() {
        "default" => plain.collect(),
        "proportional" => {
            let turning = (rope.or(SHARE, 1.0)? * head_size as f64 / 2.0) as usize;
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
            let trained = rope.size(TRAINED)? as f32;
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
        _ => {
            return Err(rope.unsupported(
                type_key(rope),
                "default, linear, llama3, proportional or, outside Gemma, longrope or yarn",
            ));
        }
    };
    Ok(Rope::new(base, frequencies))
}
