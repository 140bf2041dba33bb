//! What every other library needs: errors with a next step, digests, files that arrive whole, and progress.

mod digest;
pub mod disk;
mod error;
pub mod os_metadata;
mod parallel;
pub mod progress;

pub use digest::{Digest, Hasher};
pub use error::{AtPath, Error, OUR_FAULT, one_line};
pub use parallel::side_by_side;
