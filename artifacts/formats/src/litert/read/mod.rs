//! Summarises any `.litertlm` or `.tflite` file, ours or not, without reading its weights.

#![deny(clippy::arithmetic_side_effects)]

mod container;
mod decoder;
mod defects;
mod graph;
mod lazy;
mod model;
mod names;
mod settings;
mod summary;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use flate2::read::ZlibDecoder;
use modelcut_io::Error;

pub use self::decoder::{Decoder, Input, is_placeholder};
pub use self::defects::{Defect, Effect};
pub use self::graph::{Graph, Operator, OperatorKind, Scales, Signature, Tensor, Usage, Weight, ZeroPoints};
pub use self::settings::{Affixes, Executor, Sampler, Settings, Token};
pub use self::summary::{Section, Summary};
use crate::fault::Fault;

/// Several times the largest that a model has.
const MAX_TOKENIZER_BYTES: u64 = 256 << 20;

impl Summary {
    /// Reads a whole file: one that is truncated or has a damaged section is an error.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_partial(path)?.whole(&path.display().to_string())
    }

    /// Reads what can be read of a file whose header is sound.
    pub fn read_partial(path: &Path) -> Result<Self, Error> {
        let summary = File::open(path).map_err(Fault::Io).and_then(|mut file| container::summarise(&mut file));
        summary.map_err(|fault| fault.of(path.display()))
    }

    /// As [`Summary::read`]; errors call the file `name`.
    pub fn from_reader(name: &str, mut reader: impl Read + Seek) -> Result<Self, Error> {
        container::summarise(&mut reader).map_err(|fault| fault.of(name))?.whole(name)
    }

    fn whole(self, name: &str) -> Result<Self, Error> {
        if self.file_bytes < self.expected_bytes {
            return Err(Fault::Truncated { expected: self.expected_bytes, actual: self.file_bytes }.of(name));
        }
        match self.sections.iter().find_map(|section| Some((section.name(), section.damage.as_ref()?))) {
            Some((section, cause)) => Err(Fault::Damaged(format!("in its {section}, {cause}")).of(name)),
            None => Ok(self),
        }
    }
}

impl Section {
    /// The `tokenizer.json` that a Hugging Face tokenizer's section holds in `file`.
    pub fn tokenizer_json(&self, mut file: impl Read + Seek) -> std::io::Result<Vec<u8>> {
        file.seek(SeekFrom::Start(self.offset))?;
        let (mut section, mut stated, mut json) = (file.take(self.bytes), [0; 8], Vec::new());
        section.read_exact(&mut stated)?;
        let stated = u64::from_le_bytes(stated);
        ZlibDecoder::new(section).take(stated.min(MAX_TOKENIZER_BYTES).saturating_add(1)).read_to_end(&mut json)?;
        match json.len() as u64 == stated {
            true => Ok(json),
            false => Err(std::io::Error::other(format!("it does not unpack to the {stated} bytes that it states"))),
        }
    }
}
