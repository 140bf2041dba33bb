//! Judges binaries and model files: audits, smoke tests and their reports.

pub mod audit;
pub mod binary;
mod compat;
pub mod reference;
pub mod report;
pub mod smoke;
