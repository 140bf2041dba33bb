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

pub use self::junit::junit;
pub use self::markdown::{markdown, prose};
pub use self::sarif::sarif;
pub use self::section::{Section, code, marked_up, plain};
pub use self::text::text;
