//! What every precision's encoder gives.

use std::ops::Range;

/// Rows of a matrix as a file stores them. Blocks of rows concatenate. GGUF keeps its scales among the data.
#[derive(Clone, Default)]
pub struct Encoded {
    pub data: Vec<u8>,
    pub scales: Vec<u8>,
}

impl Encoded {
    /// Some `rows` of so many in `all`.
    pub fn rows(&self, rows: Range<usize>, all: usize) -> Self {
        let own = |bytes: &[u8]| bytes[rows.start * (bytes.len() / all)..rows.end * (bytes.len() / all)].to_vec();
        Self { data: own(&self.data), scales: own(&self.scales) }
    }
}

impl FromIterator<Self> for Encoded {
    fn from_iter<I: IntoIterator<Item = Self>>(blocks: I) -> Self {
        blocks.into_iter().fold(Self::default(), |mut all, block| {
            all.data.extend(block.data);
            all.scales.extend(block.scales);
            all
        })
    }
}
