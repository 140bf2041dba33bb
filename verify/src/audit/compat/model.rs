//! What a file needs of whatever loads it: a `.pte`, a GGUF or a `tokenizer.json`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, SeekFrom};
use std::path::Path;

use modelcut_artifacts::archive::Input;
use modelcut_artifacts::gguf::Header;
use modelcut_artifacts::pte::read::{Summary, VULKAN, XNNPACK};
use modelcut_artifacts::{AtPath, Error, identify};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Need, NeedKind};

use super::llama::{self, Split};
use super::{EXECUTORCH, features, tokenizer};
use crate::audit::install;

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
    split: Option<Split>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    Executorch,
    LlamaCpp,
    /// ExecuTorch's C++ tokenizer, or Hugging Face's in Rust.
    Tokenizer,
}

impl Model {
    /// The first part of a split GGUF is read with the others.
    pub fn read(path: &Path, name: impl Into<String>) -> Result<Self, Error> {
        let mut model = Self { name: name.into(), ..Self::open(path)? };
        if model.is_first_part() {
            let part = |part: &str| Path::new(part).exists().then(|| Self::open(Path::new(part))).transpose();
            model.join(&path.to_string_lossy(), part)?;
        } else if model.split.is_some() {
            model.add_flaw("a split file that is not opened by its first part".to_owned());
        }
        Ok(model)
    }

    fn open(path: &Path) -> Result<Self, Error> {
        let mut file = File::open(path).at(path)?;
        let mut model = Self::unread(&path.display().to_string(), &mut file).at(path)?;
        model.parse(&mut file).map(|()| model)
    }

    /// A file that cannot be read does not load either. `None` if it is for a loader that is not wanted.
    pub(super) fn parse_or_flawed(name: &str, file: &mut dyn Input, wants: impl Fn(Loader) -> bool) -> Option<Self> {
        let unreadable = |_| Self::new(name, Loader::Executorch, Digest::of([]));
        let mut model = Some(Self::unread(name, file).unwrap_or_else(unreadable)).filter(|it| wants(it.loader))?;
        if let Err(error) = model.parse(file) {
            model.add_flaw(format!("a file that cannot be read ({})", install::cause(error)));
        }
        Some(model)
    }

    fn new(name: &str, loader: Loader, sha256: Digest) -> Self {
        Self { name: name.to_owned(), sha256, loader, needs: BTreeSet::new(), schema_version: 0, split: None }
    }

    fn unread(name: &str, file: &mut dyn Input) -> io::Result<Self> {
        let mut head = Vec::new();
        file.take(64).read_to_end(&mut head)?;
        let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).trim_ascii_start();
        let loader = match head.as_slice() {
            [b'G', b'G', b'U', b'F', ..] => Loader::LlamaCpp,
            [_, _, _, _, b'E', b'T', ..] => Loader::Executorch,
            _ if text.starts_with(b"{") || name.to_lowercase().ends_with(".json") => Loader::Tokenizer,
            _ => Loader::Executorch,
        };
        Ok(Self::new(name, loader, Digest::of_reader(head.as_slice().chain(file))?))
    }

    fn parse(&mut self, file: &mut dyn Input) -> Result<(), Error> {
        let path = Path::new(&self.name);
        let bytes = file.seek(SeekFrom::End(0)).and_then(|bytes| file.rewind().map(|()| bytes)).at(path)?;
        self.needs = match self.loader {
            Loader::Executorch => {
                let summary = Summary::from_reader(&self.name, file)?;
                self.schema_version = summary.schema_version;
                of_program(&summary)
            }
            Loader::LlamaCpp => {
                let header = Header::from_reader(BufReader::new(file));
                let header = header.map_err(|error| identify::damaged(path, &error))?.whole(path, bytes)?;
                self.split = Split::of(&header);
                llama::needs(&header)
            }
            Loader::Tokenizer if bytes > MAX_TOKENIZER_BYTES => {
                return Err(Error::new(&self.name, "is past the limit of 256 MiB", "name a tokenizer.json"));
            }
            Loader::Tokenizer => {
                let mut json = Vec::new();
                file.read_to_end(&mut json).at(path)?;
                let hint = "restore the file, or correct it at that place";
                tokenizer::needs(&json).map_err(|error| Error::new(&self.name, error, hint))?
            }
        };
        Ok(())
    }

    pub(super) fn is_first_part(&self) -> bool {
        self.split.is_some_and(|split| split.index == 0)
    }

    /// Takes in the needs of the later parts of the model at `path`, which `find` gets by their paths.
    pub(super) fn join(&mut self, path: &str, find: impl Fn(&str) -> Result<Option<Self>, Error>) -> Result<(), Error> {
        let Some(parts) = self.split.and_then(|split| split.later_parts(path)) else {
            self.add_flaw("a split file that is not named as its first part".to_owned());
            return Ok(());
        };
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
    pub(super) fn as_need(self) -> Need {
        let name = match self {
            Self::Executorch => EXECUTORCH,
            Self::LlamaCpp => "llama.cpp",
            Self::Tokenizer => "a tokenizer library",
        };
        Need { kind: NeedKind::Runtime, name: name.to_owned() }
    }

    /// The component of the ledger that it ships with.
    pub(super) fn component(self) -> &'static str {
        if self == Self::LlamaCpp { "ggml" } else { EXECUTORCH }
    }
}

fn of_program(summary: &Summary) -> BTreeSet<Need> {
    let need = |kind, name: &str| Need { kind, name: name.to_owned() };
    let mut needs = BTreeSet::from([Loader::Executorch.as_need()]);
    needs.extend(summary.kernels().into_iter().map(|kernel| need(NeedKind::Kernel, kernel)));
    needs.extend(summary.demands.iter().map(features::need));
    for delegate in summary.delegates() {
        needs.insert(need(NeedKind::Backend, &delegate.backend));
        let kind = match delegate.backend.as_str() {
            VULKAN => NeedKind::VulkanOperator,
            XNNPACK => NeedKind::XnnpackNode,
            _ => continue,
        };
        needs.extend(delegate.operators.iter().flatten().map(|(name, _)| need(kind, name)));
        needs.extend(delegate.shaders.iter().map(|name| need(NeedKind::Shader, name)));
    }
    needs
}
