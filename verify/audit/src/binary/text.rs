//! Finds the text in a binary. Most data is not text, so it is tested a block at a time.

use modelcut_manifests::ledger::Probe;

const BLOCK: usize = u64::BITS as usize;

/// The runs of printable ASCII in `data` that are long enough to be taken for text.
pub fn strings(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let mask = printable(data);
            let starts = (1..Probe::MIN_STRING_BYTES).fold(mask, |starts, shift| starts & mask >> shift);
            if starts != 0 {
                data = data.get(starts.trailing_zeros() as usize..)?;
                break;
            }
            // A run may begin in the block's last bytes.
            data = data.get(BLOCK + 1 - Probe::MIN_STRING_BYTES..)?;
        }
        let mut length = 0usize;
        loop {
            let run = printable(data.get(length..)?).trailing_ones() as usize;
            length = length.saturating_add(run);
            if run < BLOCK {
                return data.split_off(..length);
            }
        }
    })
}

/// A bit for each of the first [`BLOCK`] bytes, set where it is from a space to a tilde.
fn printable(data: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|index| data.get(index).copied().unwrap_or(0));
    let block: [u8; BLOCK] = data.first_chunk().copied().unwrap_or_else(padded);
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    block.as_chunks().0.iter().rev().fold(0, |mask, &word| {
        let word = u64::from_le_bytes(word);
        // Adding to a byte's low seven bits carries into its high bit, and no further.
        let low = word & each(0x7f);
        let (from_space, delete) = (low.wrapping_add(each(0x80 - b' ')), low.wrapping_add(each(1)));
        let flags = (from_space & !delete & !word & each(0x80)) >> 7;
        // The product gathers one bit of each byte into the top byte.
        mask << 8 | flags.wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn blocks_find_what_single_bytes_do(runs in prop::collection::vec((any::<u8>(), prop_oneof![1..5usize, 55..140usize]), 0..60)) {
            let data: Vec<u8> = runs.into_iter().flat_map(|(byte, count)| vec![byte; count]).collect();
            let runs = data.split(|byte| !(b' '..=b'~').contains(byte));
            prop_assert!(strings(&data).eq(runs.filter(|run| run.len() >= Probe::MIN_STRING_BYTES)));
        }
    }
}
