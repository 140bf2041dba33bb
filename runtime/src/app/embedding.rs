//! How the app calls a text embedder.

use super::{App, AppTokenizer};
use crate::{Failure, Rows};

impl App {
    /// Each call that the app may make for `text`. There is none for a text that it refuses by itself.
    pub fn embedder_calls(self, tokenizer: &AppTokenizer, text: &str, max_tokens: usize) -> Result<Vec<Rows>, Failure> {
        let plain = tokenizer.encode(text, false)?;
        Ok(match self {
            // It cuts nothing, and takes id 0 for padding.
            Self::V0_9 => vec![Rows { mask: plain.iter().map(|&id| id != 0).collect(), ids: plain }],
            // Its source expects the special tokens, and asks the tokenizer in the very way that gives 0.9 none.
            Self::V0_10 => {
                let encodings = [plain, tokenizer.encode(text, true)?].into_iter().filter(|ids| !ids.is_empty());
                encodings.map(|ids| Rows::unpadded(ids.into_iter().take(max_tokens).collect())).collect()
            }
        })
    }
}
