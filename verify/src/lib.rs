//! Judges binaries and model files: audits, smoke tests and their reports.
