//! Judges binaries and model files: audits, smoke tests and their reports.

pub mod reference;
pub mod smoke;
