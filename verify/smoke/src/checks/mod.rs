//! The ways of judging an output that several tasks share.

pub mod finding;
pub mod gpu;
pub mod phrases;
pub mod predictions;
pub mod probes;
pub mod teacher_forcing;
pub mod token_ids;
pub mod user_cases;
pub mod vectors;
