//! An app's source folder: what its lock files pin, and what is installed for it.

mod app;
mod fetch;
mod graph;
mod locked;
mod locks;
mod node;
mod pins;
mod survey;
mod tree;

pub use self::app::{App, AppPackage};
pub use self::pins::{is_part, is_project};
pub use self::survey::survey;
