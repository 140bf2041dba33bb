//! Source builds, of a small C library in repositories that each test makes.

mod archives;
mod compiling;
mod engine;
mod fixes;
mod receipts;
mod releasing;
mod repositories;
