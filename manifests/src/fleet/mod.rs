//! `defaults.json` and the results of `bench`, with the words that they share. The `fleet` crate makes one of the other.

mod band;
pub mod bench;
mod condition;
mod engine;
mod names;
pub mod table;
pub mod task;

pub use self::band::Band;
pub use self::condition::{Facts, Test, Truth, When, fact, numeral};
pub use self::engine::Engine;
pub use self::names::{fold, tidy};
pub use self::table::Table;
