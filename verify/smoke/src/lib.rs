//! Runs an artifact on the real runtime, as the app would, and judges it against what the reference computed.
//!
//! Each kind of model is a [`Task`], with a folder in [`tasks`]. [`prepare`] needs the checkpoint and is done once for a
//! model. [`run`] and [`bench`] need only what a bundle holds.

pub mod bench;
mod checks;
mod examine;
mod file;
mod gguf_tokens;
mod harness;
mod media;
mod prelude;
mod prepare;
mod run;
mod shipped;
mod task;
pub mod tasks;
mod texts;

pub use modelcut_reference::{count_threads, forbid_telemetry, memory as reference_memory};

pub use self::checks::vectors::cosine;
pub use self::examine::examine;
pub use self::harness::onnx::Onnx;
pub use self::harness::request::{Console, Options, Report, Request, RunError, Shown};
pub use self::harness::subject::{Subject, read_cases};
pub use self::prepare::{prepare, prepare_onnx, user_case};
pub use self::run::run;
pub use self::shipped::host;
pub use self::task::{Spec, Task};
