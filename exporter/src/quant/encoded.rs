//! What every precision's encoder gives.

/// Rows of a matrix as a file stores them. Blocks of rows concatenate. GGUF keeps its scales among the data.
#[derive(Clone, Default)]
pub struct Encoded {
    pub data: Vec<u8>,
    pub scales: Vec<u8>,
}
