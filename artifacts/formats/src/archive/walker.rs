//! A walk's settings, and what it reports.

use std::io::{Read, Seek};

use modelcut_io::Error;
use modelcut_io::progress::Task;

use super::{Limits, Placement};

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
    /// A `.pte`, a GGUF or a `tokenizer.json`, open at its start. So many of its bytes had to be `copied`.
    Model { path: String, copied: u64, file: Box<dyn Input> },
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
