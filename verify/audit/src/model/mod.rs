//! What a file needs of whatever loads it: a `.pte`, a GGUF, a `.litertlm` or a `tokenizer.json`.

#![deny(clippy::arithmetic_side_effects)]

pub mod gguf;
pub mod litert;
pub mod pte;
mod re2;
pub mod tokenizer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read, SeekFrom};
use std::path::Path;

use modelcut_formats::archive::Input;
use modelcut_formats::gguf::Header;
use modelcut_formats::identify;
use modelcut_formats::pte::read::Summary;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::audit::{Need, NeedKind};
use modelcut_manifests::ledger::{EXECUTORCH, GGML};
use modelcut_manifests::{Digest, RuntimeKind};

use self::gguf::Split;
use crate::paths::app_of;

/// Several times the largest that a model has.
const MAX_TOKENIZER_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub struct Model {
    /// What reports call it.
    pub name: String,
    pub sha256: Digest,
    pub loader: Loader,
    pub needs: BTreeSet<Need>,
    /// Of a `.pte`.
    pub schema_version: u32,
    /// Of a `.litertlm`: how a library shows each need.
    pub(crate) signs: BTreeMap<Need, litert::Sign>,
    split: Option<Split>,
    /// What the paths of the binaries start with that answer for it.
    pub(crate) scope: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    Executorch,
    LlamaCpp,
    LitertLm,
    /// ExecuTorch's C++ tokenizer, or Hugging Face's in Rust.
    Tokenizer,
}

impl Model {
    /// The first part of a split GGUF is read with the others.
    pub fn read(path: &Path, name: impl Into<String>) -> Result<Self, Error> {
        Self::read_known(path, name, None)
    }

    /// As [`Self::read`], for a caller that may have hashed the file already.
    pub fn read_known(path: &Path, name: impl Into<String>, sha256: Option<Digest>) -> Result<Self, Error> {
        let mut model = Self::open(path, sha256)?;
        if model.split.is_some_and(|split| split.index > 0) {
            model.add_flaw("a split file that is not opened by its first part".to_owned());
        }
        model.join(|part| Path::new(part).exists().then(|| Self::open(Path::new(part), None)).transpose())?;
        Ok(Self { name: name.into(), ..model })
    }

    fn open(path: &Path, sha256: Option<Digest>) -> Result<Self, Error> {
        let mut file = File::open(path).at(path)?;
        let mut model = Self::unread(&path.to_string_lossy(), &mut file).at(path)?;
        model.parse(&mut file)?;
        // The digest comes last, so that a huge file of the wrong kind is refused at once.
        match sha256 {
            Some(sha256) => Ok(Self { sha256, ..model }),
            None => model.hashed(&mut file).at(path),
        }
    }

    /// One that lies inside the target. If it cannot be parsed, it does not load either.
    ///
    /// `None` for a mere vocabulary outside an app: checkpoints and sources have many that no phone reads.
    pub(crate) fn inside(path: &str, file: &mut dyn Input) -> io::Result<Option<Self>> {
        let (mut model, is_in_an_app) = (Self::unread(path, file)?, app_of(path).is_some());
        if model.loader == Loader::Tokenizer && !is_in_an_app {
            return Ok(None);
        }
        if let Err(error) = model.parse(file) {
            let cause = error.cause.trim_start_matches(&format!("{path}: "));
            model.add_flaw(format!("a file that cannot be read ({cause})"));
        }
        let is_vocabulary = model.needs.iter().any(|need| need.name == gguf::NO_TENSORS);
        (is_in_an_app || !is_vocabulary).then(|| model.hashed(file)).transpose()
    }

    fn unread(name: &str, file: &mut dyn Input) -> io::Result<Self> {
        let (loader, name, needs) = (Loader::of(name, file)?, name.to_owned(), BTreeSet::new());
        let (sha256, signs) = (Digest::of(""), BTreeMap::new());
        Ok(Self { name, sha256, loader, needs, schema_version: 0, signs, split: None, scope: String::new() })
    }

    fn hashed(self, file: &mut dyn Input) -> io::Result<Self> {
        Ok(Self { sha256: file.rewind().and(Digest::of_reader(file))?, ..self })
    }

    fn parse(&mut self, file: &mut dyn Input) -> Result<(), Error> {
        let (name, path) = (&self.name, Path::new(&self.name));
        let bytes = file.seek(SeekFrom::End(0)).and_then(|bytes| file.rewind().map(|()| bytes)).at(path)?;
        match self.loader {
            Loader::Executorch => {
                let summary = Summary::from_reader(name, file)?;
                (self.needs, self.schema_version) = (pte::needs(&summary), summary.schema_version);
            }
            Loader::LlamaCpp => {
                let header = Header::from_reader(BufReader::new(file));
                let header = header.map_err(|error| identify::damaged(path, &error))?.whole(path, bytes)?;
                (self.needs, self.split) = (gguf::needs(&header), Split::of(&header));
            }
            Loader::LitertLm => {
                self.signs = litert::needs(name, file)?;
                self.needs = self.signs.keys().cloned().collect();
            }
            Loader::Tokenizer if bytes > MAX_TOKENIZER_BYTES => {
                return Err(Error::new(name, "is past the limit of 256 MiB", "name a tokenizer.json"));
            }
            Loader::Tokenizer => {
                let mut json = Vec::new();
                file.take(bytes).read_to_end(&mut json).at(path)?;
                let hint = "restore the file, or correct it at that place";
                self.needs = tokenizer::needs(&json).map_err(|error| Error::new(name, error, hint))?;
            }
        }
        Ok(())
    }

    /// The names of the other parts, if it is the first of a split GGUF.
    pub fn later_parts(&self) -> Option<Vec<String>> {
        self.split.filter(|split| split.index == 0).map(|split| split.later_parts(&self.name))
    }

    /// Takes in the needs of its later parts, which `find` gets by their names.
    pub(crate) fn join(&mut self, find: impl Fn(&str) -> Result<Option<Self>, Error>) -> Result<(), Error> {
        let Some(parts) = self.later_parts() else { return Ok(()) };
        if parts.is_empty() {
            self.add_flaw("a split file that is not named as its first part".to_owned());
        }
        for (index, name) in (1..).zip(parts) {
            let Some(part) = find(&name)?.filter(|part| part.split.is_some_and(|split| split.index == index)) else {
                self.add_flaw(format!("a split file without its part {name}"));
                break;
            };
            self.needs.extend(part.needs);
        }
        Ok(())
    }

    fn add_flaw(&mut self, name: String) {
        self.needs.insert(Need { kind: NeedKind::Flaw, name });
    }
}

impl Loader {
    /// By the start of the file or, where that says nothing, by its name.
    fn of(name: &str, file: &mut dyn Input) -> io::Result<Self> {
        let (name, mut head) = (name.to_lowercase(), Vec::new());
        file.take(64).read_to_end(&mut head)?;
        let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).trim_ascii_start();
        Ok(match head.as_slice() {
            [b'G', b'G', b'U', b'F', ..] => Self::LlamaCpp,
            [_, _, _, _, b'E', b'T', ..] => Self::Executorch,
            [b'L', b'I', b'T', b'E', b'R', b'T', b'L', b'M', ..] | [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
                Self::LitertLm
            }
            _ if name.ends_with(".litertlm") => Self::LitertLm,
            _ if name.ends_with(".pte") => Self::Executorch,
            _ if name.ends_with(".gguf") => Self::LlamaCpp,
            _ if name.ends_with(".json") || text.starts_with(b"{") => Self::Tokenizer,
            _ => Self::Executorch,
        })
    }

    pub(crate) fn as_need(self) -> Need {
        let name = match self {
            Self::Executorch => EXECUTORCH,
            Self::LlamaCpp => "llama.cpp",
            Self::LitertLm => RuntimeKind::LitertLm.component(),
            Self::Tokenizer => "a tokenizer library",
        };
        Need { kind: NeedKind::Runtime, name: name.to_owned() }
    }

    /// The component of the ledger that it ships with.
    pub(crate) fn component(self) -> &'static str {
        match self {
            Self::Executorch | Self::Tokenizer => EXECUTORCH,
            Self::LlamaCpp => GGML,
            Self::LitertLm => RuntimeKind::LitertLm.component(),
        }
    }
}
