//! What several architectures read from a checkpoint in the same way.

mod blocks;
mod language;
mod mel;
mod patches;
mod rope;
mod sentence;
mod stack;
mod stop_tokens;
mod text_input;

pub use blocks::{KvCache, convolve, gated, layer_types, read_heads};
pub use language::{Decoder, Language, Layers, output_projection, read_decoder};
pub use mel::log_mel;
pub use patches::{Patches, Stem};
pub use rope::{plain_frequencies, read_rope, rope_parameters, scaled_rope};
pub use sentence::SentenceHead;
pub use stack::{Names, Stack};
pub use text_input::{Form, TextInput};
