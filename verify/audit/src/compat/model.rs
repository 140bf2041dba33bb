//! What a file needs of whatever loads it: a `.pte`, a GGUF or a `tokenizer.json`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, SeekFrom};
use std::path::Path;

use modelcut_formats::archive::Input;
use modelcut_formats::gguf::Header;
use modelcut_formats::identify;
use modelcut_formats::pte::read::{Summary, VULKAN, XNNPACK};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Need, NeedKind};

use super::llama::{self, Split};
use super::{EXECUTORCH, features, tokenizer};
use crate::install;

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
    /// What the paths of the binaries start with that answer for it.
    pub(super) scope: String,
}

#[derive(Default)]
struct Parsed {
    needs: BTreeSet<Need>,
    schema_version: u32,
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
        let (name, mut file) = (path.display().to_string(), File::open(path).at(path)?);
        let loader = Loader::of(&name, &mut file).at(path)?;
        Self::new(&name, loader, loader.parse(&name, &mut file)?, &mut file).at(path)
    }

    /// A file that cannot be parsed does not load either. `None` if it is for a loader that is not wanted.
    pub(super) fn parse_or_flawed(
        name: &str,
        file: &mut dyn Input,
        wants: impl Fn(Loader) -> bool,
    ) -> io::Result<Option<Self>> {
        let Some(loader) = Some(Loader::of(name, file)?).filter(|loader| wants(*loader)) else { return Ok(None) };
        let parsed = loader.parse(name, file).unwrap_or_else(|error| {
            let cause = install::cause(error);
            let name = format!("a file that cannot be read ({})", cause.trim_start_matches(&format!("{name}: ")));
            Parsed { needs: BTreeSet::from([Need { kind: NeedKind::Flaw, name }]), ..Parsed::default() }
        });
        Self::new(name, loader, parsed, file).map(Some)
    }

    /// The digest comes last, so that a huge file of the wrong kind is refused at once.
    fn new(name: &str, loader: Loader, parsed: Parsed, file: &mut dyn Input) -> io::Result<Self> {
        let (Parsed { needs, schema_version, split }, sha256) = (parsed, file.rewind().and(Digest::of_reader(file))?);
        Ok(Self { name: name.to_owned(), sha256, loader, needs, schema_version, split, scope: String::new() })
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
    /// By the start of the file or, where that says nothing, by its name.
    fn of(name: &str, file: &mut dyn Input) -> io::Result<Self> {
        let (name, mut head) = (name.to_lowercase(), Vec::new());
        file.take(64).read_to_end(&mut head)?;
        let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).trim_ascii_start();
        Ok(match head.as_slice() {
            [b'G', b'G', b'U', b'F', ..] => Self::LlamaCpp,
            [_, _, _, _, b'E', b'T', ..] => Self::Executorch,
            _ if name.ends_with(".pte") => Self::Executorch,
            _ if name.ends_with(".gguf") => Self::LlamaCpp,
            _ if name.ends_with(".json") || text.starts_with(b"{") => Self::Tokenizer,
            _ => Self::Executorch,
        })
    }

    fn parse(self, name: &str, file: &mut dyn Input) -> Result<Parsed, Error> {
        let path = Path::new(name);
        let bytes = file.seek(SeekFrom::End(0)).and_then(|bytes| file.rewind().map(|()| bytes)).at(path)?;
        match self {
            Self::Executorch => {
                let summary = Summary::from_reader(name, file)?;
                Ok(Parsed { needs: of_program(&summary), schema_version: summary.schema_version, split: None })
            }
            Self::LlamaCpp => {
                let header = Header::from_reader(BufReader::new(file));
                let header = header.map_err(|error| identify::damaged(path, &error))?.whole(path, bytes)?;
                Ok(Parsed { needs: llama::needs(&header), split: Split::of(&header), ..Parsed::default() })
            }
            Self::Tokenizer if bytes > MAX_TOKENIZER_BYTES => {
                Err(Error::new(name, "is past the limit of 256 MiB", "name a tokenizer.json"))
            }
            Self::Tokenizer => {
                let mut json = Vec::new();
                file.take(bytes).read_to_end(&mut json).at(path)?;
                let hint = "restore the file, or correct it at that place";
                let needs = tokenizer::needs(&json).map_err(|error| Error::new(name, error, hint))?;
                Ok(Parsed { needs, ..Parsed::default() })
            }
        }
    }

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
