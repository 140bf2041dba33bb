//! Gets a pinned runtime, builds the runner against it and drives it.
//!
//! An [`Executor`] starts a runner on one file, as a [`Session`] that calls methods on tensors. [`Runtime::build`] makes
//! one of a pin, and [`android`] of the libraries that an app ships. [`Embedder`], [`Decoder`], [`ImageModel`] and
//! [`Transcriber`] know what those methods mean. [`llama`] gives a GGUF file the same methods.

pub mod android;
mod app;
mod compiler;
mod driver;
mod executor;
mod executorch;
mod gpu;
pub mod llama;
mod runtime;
pub mod source;
mod tasks;

pub use app::{App, AppTokenizer, Chat, Convention, Reply};
pub use driver::{Failure, Output, Session, Tensor, Value};
pub use executor::{Executor, Lack};
pub use executorch::Sdk;
pub use modelcut_io::Error;
pub use runtime::Runtime;
pub use tasks::decoder::{Decoder, Ending, Generation, LanguageModel, best_token};
pub use tasks::embedder::{Embedder, Rows, cosine, length};
pub use tasks::speech::{Listener, Protocol, Transcriber, Transcript, split_at_pauses};
pub use tasks::vision::{ImageModel, Viewer, find_image};
