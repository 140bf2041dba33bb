//! Between text and tokens, with the tokenizer files of a checkpoint or a bundle.

pub mod app;
pub mod bundled;
mod charsmap;
pub mod chat;
mod files;
mod image_marks;
pub mod litert;
pub mod samples;
mod template;
mod tokenizer;

pub use self::chat::{Message, Role};
pub use self::files::{normalized, parse_tokenizer, read_json, steps};
pub use self::image_marks::ImageMarks;
pub use self::tokenizer::Tokenizer;
