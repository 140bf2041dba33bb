//! The smoke test of a decoder from text to text, as each version of the app uses it.

mod cases;
mod checks;

pub use self::cases::prepare;
pub use self::checks::Test;
