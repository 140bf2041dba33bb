//! ExecuTorch's four bits: a positive scale for each group, kept apart from the levels. A row is padded to whole groups.

use half::bf16;
use modelcut_manifests::Precision;

use super::Encoded;
use super::grouped::{CANDIDATES, GROUP, Grouped, Scale, Search, codes, level};
use super::int8::SMALLEST_SCALE;
use crate::math;

/// A form of `8da4w`, for rows of one length.
#[derive(Clone, Copy)]
pub struct Int4 {
    pub group: usize,
    /// In a row.
    pub groups: usize,
    /// The scale of a whole row is an f32, and that of a group a bf16.
    pub is_by_row: bool,
}

impl Int4 {
    pub fn of(precision: Precision, columns: usize) -> Option<Self> {
        let group = match precision {
            Precision::Int4 => GROUP,
            Precision::Int4G64 => 64,
            Precision::Int4G128 => 128,
            Precision::Int4G256 => 256,
            Precision::Int4Row => columns.max(1).next_multiple_of(GROUP),
            _ => return None,
        };
        Some(Self { group, groups: columns.div_ceil(group), is_by_row: precision == Precision::Int4Row })
    }

    /// With the padding.
    pub fn columns(self) -> usize {
        self.group * self.groups
    }

    pub fn scale_bytes(self) -> usize {
        if self.is_by_row { 4 } else { 2 }
    }

    /// The nearest scale that a file can hold.
    #[inline(always)]
    pub fn storable(self, scale: f32) -> f32 {
        let (half, kept) = if self.is_by_row { (0, u32::MAX) } else { (0x8000, 0xffff_0000) };
        f32::from_bits((scale.max(SMALLEST_SCALE).to_bits() + half) & kept)
    }

    /// Each of the scales that these bytes hold.
    pub fn scales(self, bytes: &[u8]) -> impl Iterator<Item = f32> {
        bytes.chunks_exact(self.scale_bytes()).map(|bytes| match *bytes {
            [a, b, c, d] => f32::from_le_bytes([a, b, c, d]),
            _ => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        })
    }

    /// Reads the bytes as the format describes them, padding and all.
    pub fn decode(self, encoded: &Encoded) -> Vec<f32> {
        let groups = encoded.data.chunks(self.group / 2).zip(self.scales(&encoded.scales));
        let nibbles = |byte: &u8| [byte & 15, byte >> 4];
        groups
            .flat_map(|(bytes, scale)| bytes.iter().flat_map(nibbles).map(move |n| (f32::from(n) - 8.0) * scale))
            .collect()
    }
}

impl Grouped for Int4 {
    #[inline(always)]
    fn group(&self) -> usize {
        self.group
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        level(steps)
    }

    #[inline(always)]
    fn search_block(&self, group: &[f32], importance: &[f32], scales: &mut [Scale]) {
        let spanning = math::max(group, |x| if x < 0.0 { x * (-1.0 / 8.0) } else { x * (1.0 / 7.0) });
        // The extremes of a longer group lie further out, so its candidates spread further.
        let spreads = group.len().div_ceil(GROUP).ilog2().div_ceil(2);
        let mut search = Search::new(self, group, importance, Scale::of(self.storable(spanning)));
        for fractions in CANDIDATES.as_chunks().0 {
            let mut steps = fractions.map(|fraction| spanning * fraction);
            (0..spreads).for_each(|_| steps.iter_mut().zip(fractions).for_each(|(step, fraction)| *step *= fraction));
            search.consider(steps.map(|step| self.storable(step)), Default::default());
        }
        scales[0] = search.best;
    }

    /// Two levels to a byte, the even column in the low half.
    #[inline(always)]
    fn push_block(&self, encoded: &mut Encoded, group: &[f32], scales: &[Scale]) {
        let mut runs = group.chunks(GROUP);
        for _ in 0..self.group / GROUP {
            let nibbles: [u8; GROUP] = codes(self, runs.next().unwrap_or_default(), scales[0], 8);
            encoded.data.extend(nibbles.as_chunks::<2>().0.iter().map(|[even, odd]| even | odd << 4));
        }
        // A bf16 is the upper half of an f32.
        encoded.scales.extend(&scales[0].step.to_le_bytes()[4 - self.scale_bytes()..]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::math::Matrix;

    const FORM: Int4 = Int4 { group: GROUP, groups: 1, is_by_row: false };

    #[test]
    fn each_form_pads_a_row_with_zeros_and_longer_groups_lose_more() {
        let weights =
            Matrix::from_fn(20, 300, |row, column| ((row * 300 + column) as f32).sin().powi(9) * column as f32);
        let losses = Precision::INT4.map(|precision| {
            let form = Int4::of(precision, 300).unwrap();
            let decoded = Matrix::new(form.columns(), form.decode(&form.encode(&weights)));
            assert!(decoded.rows() == 20 && decoded.iter_rows().all(|row| row[300..].iter().all(|&it| it == 0.0)));
            let pairs = weights.iter_rows().zip(decoded.iter_rows()).flat_map(|(a, b)| a.iter().zip(b));
            pairs.map(|(a, b)| (a - b).powi(2)).sum::<f32>() / weights.values().iter().map(|a| a * a).sum::<f32>()
        });
        assert!(losses.is_sorted() && losses[4] < 0.02, "{losses:?}");
    }

    #[test]
    fn weights_on_the_grid_come_back_exactly() {
        let weights: Vec<f32> = (0..GROUP).map(|column| (column % 16) as f32 * 0.25 - 2.0).collect();
        let encoded = FORM.encode(&Matrix::new(GROUP, weights.clone()));
        assert_eq!(encoded.data[..2], [0x10, 0x32]);
        assert_eq!(FORM.decode(&encoded), weights);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn scales_are_positive_and_the_error_is_under_half_a_step(
            group in prop::array::uniform32(-1f32..1.0),
            size in prop::sample::select(vec![0.0, 1e-6, 1.0, 1e5]),
        ) {
            let group = group.map(|weight| weight * size);
            let encoded = FORM.encode(&Matrix::new(GROUP, group.to_vec()));
            prop_assert!(bf16::from_le_bytes([encoded.scales[0], encoded.scales[1]]).to_f32() > 0.0);
            let squares: f32 = FORM.decode(&encoded).iter().zip(group).map(|(a, b)| (a - b).powi(2)).sum();
            prop_assert!((squares / GROUP as f32).sqrt() <= size / 7.0 / 2.0);
        }
    }
}
