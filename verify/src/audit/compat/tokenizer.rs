//! The steps of a `tokenizer.json` that a build of ExecuTorch's C++ tokenizer has a class for.
//!
//! It refuses a file with any other step. Before it had normalizers, it skipped them and gave other tokens.

use std::collections::BTreeSet;

use memchr::memmem;
use modelcut_manifests::audit::{Need, NeedKind, Verdict};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::binary::Image;

/// How the run-time name of each of its classes begins. A length, the class and an `E` follow.
const NAMESPACE: &[u8] = b"N10tokenizers";
const MAX_CLASS_BYTES: usize = 64;
/// The class that reads `tokenizer.json`.
const READER: &str = "HFTokenizer";

/// Of a `tokenizer.json`. A post-processor is left out, since runners add a text's special tokens by themselves.
#[derive(Deserialize)]
#[serde(expecting = "a tokenizer.json")]
pub struct Steps {
    normalizer: Option<Step>,
    pre_tokenizer: Option<Step>,
    decoder: Option<Step>,
    model: Algorithm,
}

#[derive(Deserialize)]
struct Step {
    r#type: String,
    #[serde(default, rename = "normalizers", alias = "pretokenizers", alias = "decoders")]
    parts: Vec<Step>,
}

#[derive(Deserialize)]
struct Algorithm {
    r#type: Option<String>,
    #[serde(rename = "vocab")]
    _vocabulary: IgnoredAny,
}

impl Steps {
    pub fn needs(&self) -> impl Iterator<Item = Need> {
        let mut classes = Vec::new();
        for (step, family) in
            [(&self.normalizer, "Normalizer"), (&self.pre_tokenizer, "PreTokenizer"), (&self.decoder, "TokenDecoder")]
        {
            step.iter().for_each(|step| step.list(family, &mut classes));
        }
        // BPE was the only algorithm for long, and so needs no class.
        classes.extend(self.model.r#type.iter().filter(|name| *name != "BPE").map(|name| format!("{name}Model")));
        classes.into_iter().map(|name| Need { kind: NeedKind::TokenizerStep, name })
    }
}

impl Step {
    fn list(&self, family: &str, classes: &mut Vec<String>) {
        let stem = match self.r#type.as_str() {
            "Split" => "Regex",
            "BPEDecoder" => "BPE",
            name => name.strip_suffix(family).unwrap_or(name),
        };
        classes.push(format!("{stem}{family}"));
        self.parts.iter().for_each(|part| part.list(family, classes));
    }
}

pub struct Classes(BTreeSet<String>);

impl Classes {
    /// `None` for a binary without that tokenizer, or built without the run-time names of its classes.
    pub fn gather(image: &Image) -> Option<Self> {
        let class = |rest: &[u8]| {
            let name = rest.get(..MAX_CLASS_BYTES).unwrap_or(rest).split(|&byte| byte == 0).next()?;
            let name = str::from_utf8(name).ok()?.strip_suffix('E')?;
            Some(name.trim_start_matches(|letter: char| letter.is_ascii_digit()).to_owned())
        };
        let in_section = |data: &&[u8]| -> Vec<String> {
            memmem::find_iter(data, NAMESPACE).filter_map(|at| class(data.get(at + NAMESPACE.len()..)?)).collect()
        };
        let classes: BTreeSet<String> = image.data.iter().flat_map(in_section).collect();
        classes.contains(READER).then_some(Self(classes))
    }

    pub fn has(&self, need: &Need) -> Verdict {
        if self.0.contains(&need.name) { Verdict::Present } else { Verdict::Missing }
    }
}
