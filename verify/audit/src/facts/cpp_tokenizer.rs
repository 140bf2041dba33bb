//! What a build of ExecuTorch's C++ tokenizer reads, going by the run-time names of its classes and by its messages.
//!
//! It refuses a file with a step that it has no class for. Before it had normalizers, it skipped them.

use std::collections::BTreeSet;

use memchr::memmem;
use modelcut_manifests::audit::{Need, NeedKind, Verdict};

use crate::binary::Image;
use crate::model::tokenizer as file;

/// How the run-time name of each of its classes begins. A length, the class and an `E` follow.
const NAMESPACE: &[u8] = b"N10tokenizers";
const MAX_CLASS_BYTES: usize = 64;
/// The class that reads `tokenizer.json`. The wrapper of the Rust library has one of that name too.
const READER: &str = "HFTokenizer";
/// The builds that have this class also read a file with no pre-tokenizer, and merges in either form.
const LATER: &str = "PostProcessor";
/// The builds that have this one are react-native-executorch's from 0.9, which take every option of a step.
const COMPLETE: &str = "PunctuationPreTokenizer";

#[derive(Default)]
pub struct Cpp {
    classes: BTreeSet<String>,
    /// The message that lists the behaviors that a `Split` may have.
    behaviors: Option<String>,
    inverts_patterns: bool,
    /// Whether it splits bytes without a lookahead, unless its strings leave that open.
    is_byte_level_plain: Option<bool>,
}

impl Cpp {
    pub fn gather(image: &Image, wraps_rust: impl Fn() -> bool) -> Self {
        let class = |rest: &[u8]| {
            let name = rest.get(NAMESPACE.len()..)?.split(|&byte| byte == 0).next()?;
            let name = str::from_utf8(name).ok()?.strip_suffix('E')?;
            Some(name.trim_start_matches(|letter: char| letter.is_ascii_digit()).to_owned())
        };
        let in_section = |data: &&[u8]| -> Vec<String> {
            let names = memmem::find_iter(data, NAMESPACE).map(|at| &data[at..]);
            names.filter_map(|rest| class(rest.get(..MAX_CLASS_BYTES).unwrap_or(rest))).collect()
        };
        let classes: BTreeSet<String> = image.data.iter().flat_map(in_section).collect();
        if !classes.contains(READER) {
            return Self { classes, ..Self::default() };
        }
        if !classes.contains("PreTokenizer") && (classes.contains("SentencePieceTokenizer") || wraps_rust()) {
            return Self::default();
        }
        let behaviors = image.strings().find(|text| memmem::find(text, b"for Split PreTokenizer. Only '").is_some());
        let looks_ahead = image.has_text(r"\p{N}]+|\s+(?!\S)|\s+");
        Self {
            classes,
            behaviors: behaviors.map(|text| String::from_utf8_lossy(text).into_owned()),
            inverts_patterns: image.has_text("invert=true is not supported for Split PreTokenizer with a String"),
            is_byte_level_plain: (looks_ahead || !image.has_text(r"(?!\S)")).then_some(!looks_ahead),
        }
    }

    pub fn is_reader(&self) -> bool {
        self.classes.contains(READER)
    }

    pub fn has_pcre2(&self) -> bool {
        self.classes.contains("Pcre2Regex")
    }

    pub fn has(&self, Need { kind, name }: &Need, has_pcre2: bool) -> Verdict {
        let has = |class: &str| self.classes.contains(class);
        let is_read = match (kind, name.as_str()) {
            // BPE was the only algorithm for long, and so needs no class.
            (NeedKind::TokenizerStep, "BPEModel") | (NeedKind::Feature, file::BYTE_ORDER_MARK) => Some(true),
            (NeedKind::TokenizerStep, _) => Some(has(name)),
            // Earlier builds pass over it, and their runners add a text's special tokens by themselves.
            (NeedKind::PostProcessor, _) => Some(!has(LATER) || name == "ByteLevel" || has(name)),
            (NeedKind::SplitBehavior, _) => match &self.behaviors {
                Some(message) => Some(message.contains(&format!("'{name}'"))),
                None => (name == "Isolated" || has(COMPLETE)).then_some(true),
            },
            (NeedKind::Feature, file::BEYOND_RE2) => Some(has_pcre2),
            (NeedKind::Feature, file::BYTE_LEVEL_PATTERN) if has_pcre2 => Some(true),
            (NeedKind::Feature, file::BYTE_LEVEL_PATTERN) => self.is_byte_level_plain,
            (NeedKind::Feature, file::INVERTED_TEXT) if self.inverts_patterns => Some(false),
            (NeedKind::Feature, file::INVERTED_PATTERN) if self.inverts_patterns => Some(true),
            (NeedKind::Feature, file::INVERTED_PATTERN | file::INVERTED_TEXT | file::UNTYPED_MODEL) => {
                has(COMPLETE).then_some(true)
            }
            (NeedKind::Feature, file::NO_PRE_TOKENIZER) => Some(has(LATER)),
            // Some earlier builds drop them all, and say nothing.
            (NeedKind::Feature, file::MERGES_AS_TEXT) => has(LATER).then_some(true),
            (NeedKind::Feature, file::NO_ADDED_TOKENS | file::SHARED_ID) => Some(false),
            _ => None,
        };
        Verdict::of(is_read == Some(true), is_read.is_some())
    }
}
