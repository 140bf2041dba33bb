//! Gets a pinned runtime, builds the runner against it and drives it.
//!
//! [`Runtime::build`] turns a pin into a runner. [`Runtime::load`] starts that runner on one file, as a [`Session`]
//! that calls methods on tensors. [`Embedder`], [`Decoder`], [`ImageModel`] and [`Transcriber`] know what those methods
//! mean. [`llama`] gives a GGUF file the same methods.

mod compiler;
mod driver;
mod executorch;
mod gpu;
pub mod llama;
mod runtime;
pub mod source;
mod tasks;

pub use driver::{Failure, Output, Session, Tensor, Value};
pub use executorch::Sdk;
pub use modelcut_artifacts::Error;
pub use runtime::Runtime;
pub use tasks::decoder::{Decoder, Ending, Generation, LanguageModel, best_token};
pub use tasks::embedder::{Embedder, cosine, length};
pub use tasks::speech::{Listener, Protocol, Transcriber, Transcript, split_at_pauses};
pub use tasks::vision::{ImageModel, Viewer, find_image};
