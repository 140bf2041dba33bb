//! Eight bits: symmetric weights with a scale for each row, and what the runtime does to activations.

use super::Encoded;
use crate::math::{self, Matrix, vectorized};

/// The runtime refuses a scale of zero, which a row of zeros would have.
pub const SMALLEST_SCALE: f32 = 1e-20;

pub fn encode(block: &Matrix) -> Encoded {
    encode_with(block, |_, _| None)
}

/// Some rows may have a `known` scale, by their index or their values.
pub fn encode_with(block: &Matrix, known: impl Fn(usize, &[f32]) -> Option<f32>) -> Encoded {
    let mut encoded = Encoded { data: vec![0; block.values().len()], scales: Vec::new() };
    vectorized!({
        for (index, (row, bytes)) in block.iter_rows().zip(encoded.data.chunks_exact_mut(block.columns())).enumerate() {
            let scale = known(index, row).unwrap_or(math::max(row, f32::abs) / 127.0).max(SMALLEST_SCALE);
            let inverse = 1.0 / scale;
            // Some kernels add two products in 16 bits, which a level of -128 could overflow.
            let level = |weight: &f32| math::round_to_byte((weight * inverse).max(-127.0));
            bytes.iter_mut().zip(row).for_each(|(byte, weight)| *byte = level(weight));
            encoded.scales.extend(scale.to_le_bytes());
        }
    });
    encoded
}

pub fn scales(encoded: &Encoded) -> Vec<f32> {
    encoded.scales.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

pub fn decode(encoded: &Encoded) -> Matrix {
    let scales = scales(encoded);
    let columns = encoded.data.len() / scales.len();
    Matrix::from_fn(scales.len(), columns, |row, column| {
        f32::from(encoded.data[row * columns + column] as i8) * scales[row]
    })
}

/// Rounds each row to 256 levels between its extremes, zero among them, as a quantized layer does to its input.
pub fn round_activations(activations: &mut Matrix) {
    activations.update_rows(|_, row| {
        let range = math::max(row, |x| x).max(0.0) + math::max(row, |x| -x).max(0.0);
        let step = (range / 255.0).max(SMALLEST_SCALE);
        let inverse = 1.0 / step;
        row.iter_mut().for_each(|x| *x = math::round(*x * inverse) * step);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_uses_its_whole_range_and_zeros_get_a_usable_scale() {
        let encoded = encode(&Matrix::new(3, vec![-2.54, 1.0, 0.011, 0.0, 0.0, 0.0]));
        assert_eq!(bytemuck::cast_slice::<u8, i8>(&encoded.data), [-127, 50, 1, 0, 0, 0]);
        assert_eq!(encoded.scales, [2.54 / 127.0, SMALLEST_SCALE].map(f32::to_le_bytes).as_flattened());
    }
}
