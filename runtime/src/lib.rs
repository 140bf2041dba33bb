//! Gets a pinned runtime, builds the runner against it and drives it.
//!
//! [`Runtime::build`] turns a pin into a runner. [`Runtime::load`] starts that runner on one file, as a [`Session`]
//! that calls methods on tensors. [`Embedder`], [`Decoder`], [`ImageModel`] and [`Transcriber`] know what those methods
//! mean. [`llama`] gives a GGUF file the same methods.

mod compiler;
mod decoder;
mod driver;
mod embedder;
mod gpu;
pub mod llama;
mod runner;
mod sdk;
pub mod source;
mod speech;
mod vision;

pub use decoder::{Decoder, Ending, Generation, LanguageModel, best_token};
pub use driver::{Failure, Output, Session, Tensor, Value};
pub use embedder::{Embedder, cosine, length};
pub use modelcut_artifacts::Error;
pub use runner::Runtime;
pub use sdk::Sdk;
pub use speech::{Listener, Protocol, Transcriber, Transcript, split_at_pauses};
pub use vision::{ImageModel, Viewer, find_image};
