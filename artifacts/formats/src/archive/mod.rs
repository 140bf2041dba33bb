//! Finds the native binaries and the models in a file or folder, through nested archives.
//!
//! Formats go by their magic. A binary is held in memory while it is in use. A nested zip or model is copied, into a
//! nameless temporary file if it is large. A model that a zip on disk stores as it is, as an APK does, is read in place.

#![deny(clippy::arithmetic_side_effects)]

mod android;
mod bad_download;
mod brotli;
mod decompress;
mod embedded;
mod extract;
mod files;
mod limits;
mod links;
mod pack;
mod section;
mod sniff;
mod unpack;
mod walker;
mod zipped;

pub use android::Placement;
pub use extract::extract;
pub use files::unreadable;
pub use limits::Limits;
pub use pack::pack_tarball;
pub use sniff::is_archive;
pub use walker::{Found, Input, Member, Walker};
pub(crate) use {embedded::zip_member_name, sniff::head, zipped::open_zip};
