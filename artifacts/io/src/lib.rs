//! What every other library needs: errors with a next step, files that arrive whole, and progress.

pub mod disk;
mod error;
pub mod os_metadata;
pub mod progress;

pub use error::{AtPath, Error, one_line};
