//! How any of the formats is read, and described to editors.

pub mod document;
pub(crate) mod invalid;
mod plain;
pub mod schema;
pub(crate) mod spanned;
pub(crate) mod texts;
pub(crate) mod vocabulary;
