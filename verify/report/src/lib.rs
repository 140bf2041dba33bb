//! An audit, written for people and for the tools of CI, and the changes between two tags. JSON is the record itself.

pub mod diff;
mod junit;
mod markdown;
pub mod outline;
mod place;
pub mod refusal;
mod sarif;
mod section;
mod text;

use modelcut_io::one_line;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

pub use self::junit::junit;
pub use self::markdown::{markdown, prose};
pub use self::sarif::sarif;
pub use self::section::{Section, code, marked_up, plain};
pub use self::text::text;

/// What is encoded in a URI's path: all but the unreserved characters and the slash.
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');
/// What is encoded in a link that is a URL already.
const IN_A_LINK: &AsciiSet = &IN_A_PATH.remove(b':').remove(b'#').remove(b'?').remove(b'=').remove(b'&').remove(b'%');
