//! What changes from one native package to another, from one model file to another, and from one tag to the next.

mod change;
pub mod files;
pub mod packages;
pub mod tags;

pub use self::change::Change;
