//! Judges binaries and model files: audits, smoke tests, timing runs and their reports.

pub mod audit;
pub mod bench;
pub mod binary;
mod compat;
pub mod reference;
pub mod report;
pub mod smoke;
