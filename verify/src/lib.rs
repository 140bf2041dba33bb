//! Judges binaries and model files: audits, smoke tests, timing runs, comparisons and their reports.

pub mod audit;
pub mod bench;
pub mod binary;
pub mod diff;
pub mod reference;
pub mod report;
pub mod smoke;
