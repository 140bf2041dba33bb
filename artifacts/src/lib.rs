//! Bytes: downloads and their cache, archives, model files and bundles.

pub mod progress;
pub mod pte;
