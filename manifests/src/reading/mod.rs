//! How any of the formats is read, and described to editors.

pub mod document;
mod plain;
pub mod schema;
pub(crate) mod spanned;
pub(crate) mod vocabulary;
