//! The frame of a comparison in Markdown.

use modelcut_report::code;
use modelcut_report::diff::Change;

use crate::terminal::paragraphs;

/// A title that names both sides, and then each part that is not empty.
pub fn document(names: Change<&str>, parts: impl IntoIterator<Item = String>) -> String {
    let title = format!("## {} → {}", code(names.old), code(names.new));
    paragraphs(&Vec::from_iter([title].into_iter().chain(parts).filter(|part| !part.is_empty())))
}
