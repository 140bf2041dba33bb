//! Gaussian noise. Stored cases depend on it, so it is not left to a library that may change its numbers.

use std::f64::consts::TAU;

/// Of unit variance, by Box and Muller's transform of Knuth's linear congruential generator.
pub fn noise(seed: u64) -> impl Iterator<Item = f32> {
    let mut state = seed;
    let mut uniform = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((state >> 32) as f64 + 0.5) / 2_f64.powi(32)
    };
    std::iter::repeat_with(move || ((-2.0 * uniform().ln()).sqrt() * (TAU * uniform()).cos()) as f32)
}
