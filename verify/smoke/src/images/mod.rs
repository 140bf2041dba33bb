//! The smoke test of a classifier of images, or of their embedder.

mod cases;
mod checks;

pub use self::cases::prepare;
pub use self::checks::Test;
