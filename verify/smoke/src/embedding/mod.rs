//! The smoke test of a text embedder.

mod cases;
mod checks;

pub use self::cases::prepare;
pub use self::checks::Test;
