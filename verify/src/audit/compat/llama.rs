//! The architectures and pre-tokenizers that a build of llama.cpp knows. It refuses a file that names another.

use memchr::memmem;
use modelcut_artifacts::gguf::{Header, keys};
use modelcut_manifests::audit::{Need, NeedKind, Verdict};
use modelcut_manifests::ledger::Probe;

use super::tails::Tails;
use crate::binary::Image;

/// From the message with which it refuses a file.
const MARK: &[u8] = b"unknown model architecture: ";
/// Names that every build has, which show that this one keeps such names as strings.
const ARCHITECTURES: [&str; 2] = ["llama", "falcon"];
const PRE_TOKENIZERS: [&str; 3] = ["llama-bpe", "deepseek-llm", "gpt-2"];

pub fn needs(header: &Header) -> impl Iterator<Item = Need> {
    // Only a byte-level tokenizer has a pre-tokenizer. For any other, the key goes unread.
    let pre_tokenizer = header.text(keys::PRE_TOKENIZER).filter(|_| header.text(keys::TOKENIZER) == Some("gpt2"));
    let names = [(NeedKind::Architecture, header.architecture()), (NeedKind::PreTokenizer, pre_tokenizer)];
    names.into_iter().filter_map(|(kind, name)| Some(Need { kind, name: name?.to_owned() }))
}

pub struct Llama(Tails);

impl Llama {
    /// `None` for a binary without llama.cpp's loader.
    pub fn gather(image: &Image) -> Option<Self> {
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        let is_llama = image.data.iter().any(|data| memmem::find(data, MARK).is_some());
        is_llama.then(|| Self(Tails::gather(image, is_name_byte)))
    }

    /// A tail counts: most linkers keep `bert` only as the end of `nomic-bert`.
    pub fn has(&self, Need { kind, name }: &Need) -> Verdict {
        let controls: &[&str] = if *kind == NeedKind::Architecture { &ARCHITECTURES } else { &PRE_TOKENIZERS };
        if name.len() >= Probe::MIN_STRING_BYTES && self.0.any_ends_in(name) {
            Verdict::Present
        } else if controls.iter().all(|control| self.0.any_ends_in(control)) {
            self.0.find(name)
        } else {
            Verdict::Unknown
        }
    }
}
