//! The architectures, tokenizers, projectors and tensors that a build of llama.cpp knows.

use modelcut_manifests::audit::{Need, NeedKind, Verdict};
use modelcut_manifests::ledger::Probe;

use super::suffixes::Suffixes;
use crate::binary::Image;
use crate::model::gguf::{ANY_NUMBER, BERT_SWITCHES};

/// From the messages with which the loader of models, and that of projectors, refuse a file.
const MODEL_MARK: &str = "unknown model architecture: ";
const PROJECTOR_MARK: &str = "unknown projector type: ";
const NAMES: &str = include_str!("llama_names.txt");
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

pub struct Llama {
    strings: Suffixes,
    pub loads_models: bool,
    pub loads_projectors: bool,
}

impl Llama {
    /// `None` for a binary with neither of llama.cpp's loaders.
    pub fn gather(image: &Image) -> Option<Self> {
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-%".contains(&byte);
        let [loads_models, loads_projectors] = [MODEL_MARK, PROJECTOR_MARK].map(|mark| image.has_text(mark));
        (loads_models || loads_projectors).then(|| Self {
            strings: Suffixes::gather(image, is_name_byte),
            loads_models,
            loads_projectors,
        })
    }

    pub fn has(&self, Need { kind, name }: &Need) -> Verdict {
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
            (NeedKind::Feature, key) if BERT_SWITCHES.contains(&key) && self.strings.any_ends_in(key) => {
                Verdict::Present
            }
            (NeedKind::Feature, key) if BERT_SWITCHES.contains(&key) => self.lacks(key, &["tokenizer.ggml.model"]),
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
        let pattern = name.replace(ANY_NUMBER, "%d");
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
