//! Arithmetic on slices, in forms that vectorize.

/// Independent partial sums, which is what lets the compiler vectorize a reduction.
pub const LANES: usize = 8;

/// Runs `work` with the widest vector instructions that this CPU has. No result changes by it:
/// Rust neither fuses nor reorders floating-point operations. Only inlined code benefits.
macro_rules! vectorized {
    ($work:expr) => {
        $crate::math::vector::dispatch(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use vectorized;

/// The bound makes `work` a closure of that very kind. One of another kind is called through a shim, which is not
/// inlined if it is large, and so is compiled for the narrowest vectors.
#[inline(always)]
pub fn dispatch<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// Adding this pushes the fraction out of a float, and leaves the integer in its low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// Rounds to the nearest integer, ties to even, for `|x| < 2^22`.
#[inline(always)]
pub fn round(x: f32) -> f32 {
    (x + ROUNDER) - ROUNDER
}

/// The low byte of `round(x)`, in two's complement.
#[inline(always)]
pub fn round_to_byte(x: f32) -> u8 {
    (x + ROUNDER).to_bits() as u8
}

/// As `bf16::to_f32`, without the care for NaN that keeps that from being vectorized.
#[inline(always)]
pub fn widen(half: half::bf16) -> f32 {
    f32::from_bits(u32::from(half.to_bits()) << 16)
}

/// `e^x` to about one part in a million, in a form that vectorizes.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let power = (x * std::f32::consts::LOG2_E).clamp(-126.0, 126.0);
    let t = (power - round(power)) * std::f32::consts::LN_2;
    let series = 1.0 + t * (1.0 + t * (0.5 + t * (1.0 / 6.0 + t * (1.0 / 24.0 + t * (1.0 / 120.0 + t / 720.0)))));
    series * f32::from_bits((power + ROUNDER).to_bits().wrapping_add(127) << 23)
}

/// The share of a standard normal distribution that lies below `x`, to about one part in a million of the whole
/// (Abramowitz and Stegun, 26.2.17).
#[inline(always)]
pub fn normal_share(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
    let series = t * (0.319_381_54 + t * (-0.356_563_78 + t * (1.781_477_9 + t * (-1.821_256 + t * 1.330_274_5))));
    let tail = 0.398_942_3 * exp((-0.5 * x * x).max(-40.0)) * series;
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// The value below which this share of a normal distribution lies, by bisection.
pub fn normal_quantile(share: f64) -> f32 {
    let is_below = |x: f64| libm::erfc(-x / std::f64::consts::SQRT_2) < 2.0 * share;
    let nearer = |x: f64, halvings| x + 0.5f64.powi(halvings) * if is_below(x) { 8.0 } else { -8.0 };
    (0..48).fold(0.0, nearer) as f32
}

/// Combines `values` lane by lane and then across lanes.
#[inline(always)]
fn reduce(values: &[f32], start: f32, map: impl Fn(f32) -> f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], map(chunk[lane]));
        }
    }
    rest.iter().map(|&value| map(value)).chain(lanes).fold(start, &combine)
}

#[inline(always)]
pub fn sum(values: &[f32], map: impl Fn(f32) -> f32) -> f32 {
    reduce(values, 0.0, map, |a, b| a + b)
}

#[inline(always)]
pub fn max(values: &[f32], map: impl Fn(f32) -> f32) -> f32 {
    reduce(values, f32::MIN, map, |a, b| if b > a { b } else { a })
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(lanes).sum()
}

/// `target += factor * source`
#[inline(always)]
pub fn add_scaled(target: &mut [f32], factor: f32, source: &[f32]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += factor * source);
}

/// The softmax of `factor * row`, for a positive factor.
#[inline(always)]
pub fn softmax(row: &mut [f32], factor: f32) {
    let highest = max(row, |x| x);
    row.iter_mut().for_each(|x| *x = exp(factor * (*x - highest)));
    let scale = 1.0 / sum(row, |x| x);
    // A weight this small counts for nothing, and would breed slow subnormal numbers.
    row.iter_mut().for_each(|x| *x = if *x < 1e-20 { 0.0 } else { *x * scale });
}

/// Turns the gradient of what [`softmax`] gave into that of what it took.
#[inline(always)]
pub fn through_softmax(gradient: &mut [f32], result: &[f32], factor: f32) {
    let mean = dot(gradient, result);
    gradient.iter_mut().zip(result).for_each(|(gradient, chance)| *gradient = factor * chance * (*gradient - mean));
}

/// Of an even number of values, the upper of the two in the middle.
pub fn median(values: &[f32]) -> f32 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f32::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_agrees_with_the_library() {
        for x in (-800..800).map(|tenths| tenths as f32 / 10.0) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-5, "exp({x}) = {}", exp(x));
        }
    }

    #[test]
    fn the_normal_share_agrees_with_the_library() {
        for x in (-900..900).map(|hundredths| hundredths as f32 / 100.0) {
            assert!((normal_share(x) - libm::erfcf(-x / 2f32.sqrt()) / 2.0).abs() < 1e-6, "{x}");
        }
    }

    #[test]
    fn rounding_takes_ties_to_even_and_keeps_the_sign() {
        assert_eq!([-2.5, -0.6, 0.5, 1.5, 126.7].map(round), [-2.0, -1.0, 0.0, 2.0, 127.0]);
        assert_eq!([-127.2, -1.0, 3.4].map(|x| round_to_byte(x) as i8), [-127, -1, 3]);
    }
}
