//! A GGUF against each build of llama.cpp in a package, and the ggml that it reads tensors with.

mod file;
mod types;

use memchr::memmem;
use modelcut_manifests::audit::{Need, NeedKind, RuntimeCheck, Verdict};
use modelcut_manifests::ledger::Probe;

pub use self::file::{Split, needs};
pub use self::types::TensorTypes;
use super::runtimes::nearness;
use super::tails::Tails;
use super::{Model, judged_by};
use crate::binary::{Abi, Image};
use crate::{Facts, Package};

/// From the messages with which the loader of models, and that of projectors, refuse a file.
const MODEL_MARK: &[u8] = b"unknown model architecture: ";
const PROJECTOR_MARK: &[u8] = b"unknown projector type: ";
const NAMES: &str = include_str!("names.txt");
/// Names that were strings for another purpose first, each with a name that came after it got this one.
const REUSED: [(&str, &str, &str); 7] = [
    ("architectures", "deepseek", "deepseek-v3"),
    ("architectures", "glm4", "nomic-bert-moe"),
    ("architectures", "mellum", "mellum2"),
    ("projectors", "lfm2", "kimivl"),
    ("projectors", "llama4", "ultravox"),
    ("projectors", "phi4", "gemma4v"),
    ("tokenizers", "plamo3", "domynedge"),
];

pub fn check(package: &Package, model: &Model) -> Vec<(Abi, RuntimeCheck)> {
    let is_projector = model.needs.iter().any(|need| need.kind == NeedKind::Projector);
    let check = |binary: &Facts| {
        let llama =
            binary.llama.as_ref().filter(|it| if is_projector { it.loads_projectors } else { it.loads_models })?;
        let has = |need: &Need| match need.kind {
            NeedKind::TensorType => {
                ggmls(package, binary).map(|types| types.has(&need.name)).max().unwrap_or(Verdict::Unknown)
            }
            _ => llama.has(need),
        };
        Some(judged_by(binary, model, has))
    };
    package.binaries.iter().filter_map(check).collect()
}

/// Its own, or else the nearest in its package.
fn ggmls<'a>(package: &'a Package, loader: &'a Facts) -> impl Iterator<Item = &'a TensorTypes> {
    let is_candidate = move |core: &&Facts| (core.abi, &core.home) == (loader.abi, &loader.home) && core.ggml.is_some();
    let rank = move |core: &Facts| (core.path == loader.path, nearness(core, loader));
    let best = package.binaries.iter().filter(is_candidate).map(rank).max();
    let cores = package.binaries.iter().filter(is_candidate).filter(move |core| Some(rank(core)) == best);
    cores.filter_map(|core| core.ggml.as_deref())
}

pub struct Llama {
    strings: Tails,
    loads_models: bool,
    loads_projectors: bool,
}

impl Llama {
    /// `None` for a binary with neither of llama.cpp's loaders.
    pub fn gather(image: &Image) -> Option<Self> {
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-%".contains(&byte);
        let [loads_models, loads_projectors] =
            [MODEL_MARK, PROJECTOR_MARK].map(|mark| image.data.iter().any(|data| memmem::find(data, mark).is_some()));
        (loads_models || loads_projectors).then(|| Self {
            strings: Tails::gather(image, is_name_byte),
            loads_models,
            loads_projectors,
        })
    }

    fn has(&self, Need { kind, name }: &Need) -> Verdict {
        match (kind, name.as_str()) {
            (NeedKind::Flaw, _) => Verdict::Missing,
            // Every build has these. They are so short that they may be in no string.
            (NeedKind::Tokenizer, "llama" | "gpt2" | "bert") | (NeedKind::Projector, "mlp" | "ldp") => Verdict::Present,
            // A compiler may leave no string of these either, and they came with a longer name.
            (NeedKind::PreTokenizer, "llama3" | "llama-v3" | "mpt") => {
                self.named("pre-tokenizers", "llama-bpe", &["gpt-2"])
            }
            (NeedKind::Architecture, "mpt") => self.named("architectures", "bloom", &["falcon"]),
            (NeedKind::Tokenizer | NeedKind::Architecture, "t5") => {
                self.named("architectures", "t5encoder", &["falcon"])
            }
            (NeedKind::Tokenizer, "rwkv") => self.named("architectures", "rwkv6", &["falcon"]),
            (NeedKind::Tokenizer, _) => self.named("tokenizers", name, &["no_vocab"]),
            (NeedKind::Architecture, _) => self.named("architectures", name, &["llama", "falcon"]),
            (NeedKind::PreTokenizer, _) => self.named("pre-tokenizers", name, &["llama-bpe", "deepseek-llm", "gpt-2"]),
            (NeedKind::Projector, _) => self.named("projectors", name, &["ldpv2", "resampler"]),
            (NeedKind::Tensor, _) => self.tensor(name),
            _ => Verdict::Unknown,
        }
    }

    /// A tail counts: most linkers keep `bert` only as the end of `nomic-bert`.
    /// `controls` are in every build, and show that this one keeps the names of that `list` as strings.
    fn named(&self, list: &str, name: &str, controls: &[&str]) -> Verdict {
        let is_there = |name: &str| self.strings.any_ends_in(name);
        let is_long = |name: &&str| name.len() >= Probe::MIN_STRING_BYTES;
        if !(is_long(&name) && is_there(name)) {
            return self.lacks(name, controls);
        }
        if REUSED.iter().any(|&(kind, reused, later)| (kind, reused) == (list, name) && !is_there(later)) {
            return Verdict::Unknown;
        }
        // A name that we do not know is believed only of a build that is no older than our list.
        let is_newer = || self.strings.find(name) == Verdict::Present && known(list).filter(is_long).all(is_there);
        if known(list).any(|known| known == name) || is_newer() { Verdict::Present } else { Verdict::Unknown }
    }

    /// The loader has a pattern for each name, and refuses a file with a tensor that it did not ask for.
    fn tensor(&self, name: &str) -> Verdict {
        let pattern = name.replace(file::ANY_NUMBER, "%d");
        if self.strings.any_ends_in(&pattern) { Verdict::Present } else { self.lacks(&pattern, &["blk.%d.attn_q"]) }
    }

    fn lacks(&self, name: &str, controls: &[&str]) -> Verdict {
        let has_controls = controls.iter().all(|control| self.strings.any_ends_in(control));
        if has_controls { self.strings.find(name).max(Verdict::Unknown) } else { Verdict::Unknown }
    }
}

fn known(list: &str) -> impl Iterator<Item = &'static str> {
    let mut sections = NAMES.split('[').filter_map(|section| section.split_once(']'));
    sections.find(|(title, _)| *title == list).into_iter().flat_map(|(_, names)| names.split_whitespace())
}
