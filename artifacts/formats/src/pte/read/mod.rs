//! Summarises any `.pte` file, ours or not, without reading the weights in its segments.

#![deny(clippy::arithmetic_side_effects)]

mod blob;
mod budget;
mod demands;
mod partitions;
mod program;
mod source;
mod summary;
mod vulkan;
mod xnnpack;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use modelcut_io::Error;
pub use summary::{
    Delegate, Demand, End, Group, Method, Origin, Partition, Summary, TensorType, Usage, VULKAN, Value, Weight, XNNPACK,
};

use crate::fault::Fault;

impl Summary {
    /// Reads a whole file: a truncated one is an error.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_partial(path)?.whole(&path.display().to_string())
    }

    /// Reads what is left of a file whose segments may be cut short.
    pub fn read_partial(path: &Path) -> Result<Self, Error> {
        let summary = File::open(path).map_err(Fault::Io).and_then(|mut file| program::summarise(&mut file));
        summary.map_err(|fault| fault.of(path.display()))
    }

    /// As [`Summary::read`]; errors call the file `name`.
    pub fn from_reader(name: &str, mut reader: impl Read + Seek) -> Result<Self, Error> {
        program::summarise(&mut reader).map_err(|fault| fault.of(name))?.whole(name)
    }

    fn whole(self, name: &str) -> Result<Self, Error> {
        if self.is_truncated() {
            return Err(Fault::Truncated { expected: self.expected_bytes, actual: self.file_bytes }.of(name));
        }
        Ok(self)
    }
}
