//! The smoke test of a decoder.

mod cases;
mod checks;
mod reply;

pub use self::cases::prepare;
pub use self::checks::{REPLY_TOKENS, Test};
pub use self::reply::is_degenerate;
