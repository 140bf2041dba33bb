//! An audit, written for people and for the tools of CI, and the changes between two tags. JSON is the record itself.

mod junit;
mod markdown;
pub mod outline;
mod sarif;
mod section;
pub mod tags;
mod text;

use modelcut_artifacts::one_line;

pub use self::junit::junit;
pub use self::markdown::{markdown, prose};
pub use self::sarif::sarif;
pub use self::section::{Section, code, marked_up, plain};
pub use self::text::text;

/// Encodes every byte that is not unreserved in a URI, or among `kept`.
fn percent_encoded(text: &str, kept: &[u8]) -> String {
    let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || kept.contains(&byte);
    text.bytes().map(|byte| if is_kept(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}
