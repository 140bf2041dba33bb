//! The values that several formats share.

mod census;
pub mod check;
pub mod export;
pub mod file;
pub mod gpu;
mod interface;
pub(crate) mod location;
pub mod space;
pub(crate) mod target;
pub(crate) mod variant;
