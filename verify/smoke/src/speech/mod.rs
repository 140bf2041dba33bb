//! The smoke test of a model that transcribes speech.

mod cases;
mod checks;

pub use self::cases::prepare;
pub use self::checks::Test;
