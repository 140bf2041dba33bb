//! Finds the native binaries and the models in a file or folder, through nested archives.
//!
//! Formats go by their magic. A binary is held in memory while it is in use. A nested zip or model is copied, into a
//! nameless temporary file if it is large.

#![deny(clippy::arithmetic_side_effects)]

mod android;
mod decompress;
mod embedded;
mod extract;
mod folder;
mod impostor;
mod limits;
mod links;
mod pack;
mod sniff;
mod unpack;
mod zipped;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

pub use android::Placement;
pub use extract::extract;
pub use limits::Limits;
pub use pack::pack_tarball;
pub use sniff::is_archive;
pub(crate) use zipped::open_zip;

use modelcut_io::progress::Task;
use modelcut_io::{AtPath, Error, one_line};

/// A file's whole contents. Its path leads into archives with `!`, as in `a.tgz!b.aar!libx.so`.
pub struct Member {
    pub path: String,
    pub bytes: Vec<u8>,
    pub placement: Placement,
}

pub trait Input: Read + Seek + Send {}
impl<T: Read + Seek + Send> Input for T {}

pub enum Found {
    /// ELF, Mach-O, PE or a static archive.
    Binary(Member),
    /// A small file that the caller asked for by its path.
    Wanted(Member),
    /// A `.pte`, a GGUF or a `tokenizer.json`, open at its start.
    Model { path: String, bytes: u64, file: Box<dyn Input> },
    /// Another name for the file at `target`, which is walked too.
    Link { path: String, target: String },
    /// Something that may hold a binary, and that is damaged or in a format that we cannot open.
    Unreadable { path: String, cause: String },
}

pub struct Walker<'a> {
    pub limits: Limits,
    /// Chooses the files that are reported as [`Found::Wanted`].
    pub wants: &'a dyn Fn(&str) -> bool,
    /// Takes what is found. An error ends the walk.
    pub sink: &'a mut dyn FnMut(Found) -> Result<(), Error>,
    /// Advances by the bytes that are read from disk.
    pub task: &'a dyn Task,
}

impl Walker<'_> {
    /// Walks one file, which paths call `name`. It is an error if the file itself cannot be read.
    pub fn file(&mut self, path: &Path, name: &str) -> Result<(), Error> {
        if !path.metadata().at(path)?.is_file() {
            return Err(Error::new(path.display(), "not a regular file", "name a file or a folder"));
        }
        match unpack::file(self, File::open(path).at(path)?, name, true) {
            Ok(()) => Ok(()),
            Err(unpack::Stop::Refused(error)) => Err(error),
            Err(unpack::Stop::Unreadable(cause)) => Err(unreadable(name, &cause)),
        }
    }
}

/// The error for a target that cannot be read at all.
pub fn unreadable(name: &str, cause: &str) -> Error {
    Error::new(name, one_line(cause), "check that this is the whole file, and the one you meant")
}
