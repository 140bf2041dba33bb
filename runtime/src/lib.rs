//! Gets a pinned runtime, builds the runner against it and drives it.
//!
//! An [`Executor`] starts a runner on one file, as a [`Session`] that calls methods on tensors. [`Runtime::build`] makes
//! one of a pin, and [`android`] of the libraries that an app ships. What the methods mean is left to each
//! task, in `modelcut-smoke`. [`llama`] gives a GGUF file the methods of a `.pte`, and [`litert`] takes texts.

pub mod android;
mod app;
mod compiler;
mod driver;
mod executor;
mod executorch;
mod gpu;
pub mod litert;
pub mod llama;
pub mod onnx_runtime;
mod runtime;
pub mod source;
mod usage;
mod wheel;

pub use app::{App, AppTokenizer};
pub use driver::{Failure, Output, Session, Tensor, Value};
pub use executor::{Executor, Lack};
pub use executorch::{ExecuTorch, Sdk};
pub use modelcut_io::Error;
pub use runtime::Runtime;
pub use usage::{Device, Usage};
