//! From the bytes of GGUF's types back to floats.

use half::f16;
use modelcut_formats::gguf::TensorType;
use modelcut_manifests::Precision;

use super::symmetric::Iq4Nl;

/// `None` for a precision that is none of them.
pub fn decode(data: &[u8], precision: Precision) -> Option<Vec<f32>> {
    let (length, bytes) = TensorType::of(precision)?.block()?;
    let mut values = Vec::with_capacity(data.len() / bytes as usize * length as usize);
    for block in data.chunks_exact(bytes as usize) {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        // In runs of `run` bytes from `start`, whose low halves come first.
        let nibble = |start: usize, run: usize, at: usize| {
            block[start + at / (2 * run) * run + at % run] >> (at / run % 2 * 4) & 15
        };
        let five = |start: usize, at: usize| nibble(start + 4, 16, at) | (block[start + at / 8] >> (at % 8) & 1) << 4;
        // A group's six bits of scale, or of minimum if `part` is 1.
        let multiple = |part: usize, group: usize| {
            let own = block[4 + 4 * part + group % 4];
            f32::from(if group < 4 { own & 63 } else { block[8 + group] >> (4 * part) & 15 | own >> 6 << 4 })
        };
        let affine =
            |level: u8, at: usize| half(0) * multiple(0, at / 32) * f32::from(level) - half(2) * multiple(1, at / 32);
        values.extend((0..length as usize).map(|at| match precision {
            Precision::Fp32 => f32::from_le_bytes([block[0], block[1], block[2], block[3]]),
            Precision::Q8_0 => half(0) * f32::from(block[2 + at] as i8),
            Precision::Q6K => {
                let level = nibble(0, 64, at) | (block[128 + at / 128 * 32 + at % 32] >> (at / 32 % 4 * 2) & 3) << 4;
                half(208) * f32::from(block[192 + at / 16] as i8) * (f32::from(level) - 32.0)
            }
            Precision::Q5_1 => half(0) * f32::from(five(4, at)) + half(2),
            Precision::Q5K => affine(nibble(48, 32, at) | (block[16 + at % 32] >> (at / 32) & 1) << 4, at),
            Precision::Q5_0 => half(0) * (f32::from(five(2, at)) - 16.0),
            Precision::Q4K => affine(nibble(16, 32, at), at),
            Precision::Iq4Nl => half(0) * f32::from(Iq4Nl::LEVELS[usize::from(nibble(2, 16, at))]),
            Precision::Q4_0 => half(0) * (f32::from(nibble(2, 16, at)) - 8.0),
            _ => half(0),
        }));
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use modelcut_manifests::Target;

    use super::*;
    use crate::quant::encoded::Encoded;
    use crate::quant::formats::with_format;
    use crate::quant::grouped::{Grouped, Scale};

    /// Compensated rounding counts on it.
    #[test]
    fn the_bytes_hold_the_nearest_values_even_of_blocks_that_are_flat_or_lopsided() {
        let wave = |at: usize| (at as f32 * 1.7).sin() * (1 + at / 32 % 5) as f32;
        let shapes: [&dyn Fn(usize) -> f32; 6] =
            [&wave, &|at| wave(at) * 1e-3, &|at| wave(at).abs() + 2.0, &|at| wave(at) * 1e4, &|_| -0.5, &|_| 0.0];
        let importance = Vec::from_iter((0..512).map(|at| 1e9 * (1 + at % 7) as f32));
        for &precision in Target::Gguf.layer_precisions().iter().filter(|&&it| it >= Precision::Q8_0) {
            for row in shapes.map(|shape| Vec::from_iter((0..512).map(shape))) {
                let mut encoded = Encoded::default();
                let nearest = with_format!(precision, row.len(), |format| {
                    let mut scales = vec![Scale::default(); row.len() / format.group()];
                    format.search_row(&row, &importance, &mut scales);
                    let nearest = |at: usize| format.nearest(row[at], scales[at / format.group()]);
                    let nearest = Vec::from_iter((0..row.len()).map(nearest));
                    format.push_row(&mut encoded, &nearest, &scales);
                    nearest
                });
                assert_eq!(decode(&encoded.data, precision).unwrap(), nearest, "{precision}");
                let largest = crate::math::max(&row, f32::abs).max(1e-4);
                assert!(row.iter().zip(nearest).all(|(a, b)| (a - b).abs() < largest / 4.0), "{precision}");
            }
        }
    }
}
