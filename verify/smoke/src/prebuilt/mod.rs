//! The smoke test of a file that was exported elsewhere. Its task is unknown, and its cases are the user's.

mod artifact;
mod checks;
mod file;
mod label;
mod tensors;

pub use self::checks::Test;
pub use self::file::{Contents, describe, examine};
