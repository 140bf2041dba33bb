//! A decoder from text to text, as each version of the app uses it, and the checks of that.

pub mod cases;
pub mod chat;
pub mod checks;
mod runner;
