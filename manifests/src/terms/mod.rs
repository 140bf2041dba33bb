//! The values that several formats share.

mod census;
pub mod check;
pub mod export;
pub mod file;
pub mod gpu;
mod interface;
pub(crate) mod location;
mod onnx;
mod shape;
mod source_files;
pub mod space;
mod speech;
pub mod supertonic;
pub(crate) mod target;
mod task_settings;
pub mod tuning;
pub(crate) mod variant;
mod vision;
