//! The release manifest: which models to cut, in which variants, and the gates that they must pass.

mod calibration;
mod complaints;
mod source;
mod starter;

pub use self::calibration::{is_calibrated, read_calibration_text};
pub use self::complaints::Complaints;
pub use self::source::{HubModel, ModelSource, is_commit};
pub use self::starter::starter;

pub const VERSION: i64 = 1;

/// The manifest that commands look for in the current folder.
pub const FILE_NAME: &str = "modelcut.toml";

const BUILT_IN: &str = include_str!("../../default.toml");

/// A range of bytes of the manifest's text.
pub type Span = std::ops::Range<usize>;
