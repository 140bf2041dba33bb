//! The smoke test of the image path of a vision-language model. Its text path takes that of any decoder.

mod cases;
mod checks;

pub use self::cases::prepare;
pub use self::checks::Test;
