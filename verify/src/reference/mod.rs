//! The second opinion: each architecture computed in fp32 on candle, straight from the original checkpoint.
//!
//! Nothing here is shared with the exporter, not even the reading of `config.json`, so that one misreading cannot
//! both make an artifact and approve it.

mod bert;
mod layers;
mod llama;
mod rope;
mod sentence;
mod weights;

use std::path::Path;

use modelcut_artifacts::Error;

pub use self::llama::Decoder;
pub use self::sentence::Embedder;

/// What reports call this implementation.
pub const NAME: &str = "modelcut's fp32 reference on candle";

/// Tensor code fails with candle's error, which gains the checkpoint's name on its way out of this module.
type Result<T, E = candle_core::Error> = std::result::Result<T, E>;

fn failed(checkpoint: &Path, error: candle_core::Error) -> Error {
    let hint = "check that the configuration, the tokenizer and the weights are those of one model";
    Error::new(checkpoint.display(), format!("the reference cannot compute this model: {error}"), hint)
}

fn unsupported(file: &Path, what: impl std::fmt::Display) -> Error {
    let hint = "an artifact cannot be tested without a reference; docs/smoke.md lists what is covered";
    Error::new(file.display(), format!("the reference does not implement {what}"), hint)
}
