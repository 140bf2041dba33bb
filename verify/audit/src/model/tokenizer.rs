//! What a `tokenizer.json` needs of its reader. Steps go by the names of their classes in ExecuTorch's.

use std::collections::{BTreeSet, HashSet};
use std::panic;

use modelcut_io::one_line;
use modelcut_manifests::audit::{Need, NeedKind};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::re2;

pub const BEYOND_RE2: &str = "a pattern that takes PCRE2, as one with a lookahead does";
pub const BYTE_LEVEL_PATTERN: &str = "the lookahead of a ByteLevel pre-tokenizer, which takes PCRE2";
pub const BYTE_ORDER_MARK: &str = "a file that starts with a byte order mark";
pub const INVERTED_PATTERN: &str = "an inverted Split on a pattern";
pub const INVERTED_TEXT: &str = "an inverted Split on a string";
pub const MERGES_AS_TEXT: &str = "merges that are written as strings";
pub const NO_ADDED_TOKENS: &str = "a file without added_tokens";
pub const NO_PRE_TOKENIZER: &str = "a file without a pre-tokenizer";
pub const SHARED_ID: &str = "two tokens of one id";
pub const UNTYPED_MODEL: &str = "a model other than BPE that does not name its type";
pub const FIXED_LENGTH: &str = "FixedLengthPreTokenizer";
const EMPTY_SEQUENCE: &str = "an empty Sequence";

#[derive(Deserialize)]
#[serde(expecting = "a tokenizer.json")]
struct File {
    added_tokens: Option<IgnoredAny>,
    normalizer: Option<Step>,
    pre_tokenizer: Option<Step>,
    post_processor: Option<Step>,
    decoder: Option<Step>,
    model: Algorithm,
}

#[derive(Deserialize)]
struct Step {
    r#type: String,
    #[serde(default, rename = "normalizers", alias = "pretokenizers", alias = "processors", alias = "decoders")]
    parts: Vec<Step>,
    pattern: Option<Pattern>,
    behavior: Option<String>,
    invert: Option<bool>,
    use_regex: Option<bool>,
}

#[derive(Deserialize)]
enum Pattern {
    String(IgnoredAny),
    Regex(String),
}

#[derive(Deserialize)]
struct Algorithm {
    r#type: Option<String>,
    #[serde(rename = "vocab")]
    _vocabulary: IgnoredAny,
    merges: Option<Vec<Merge>>,
    max_input_chars_per_word: Option<IgnoredAny>,
    unk_token: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Pair([IgnoredAny; 2]),
    Text(IgnoredAny),
}

pub fn needs(bytes: &[u8]) -> serde_json::Result<BTreeSet<Need>> {
    let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let File { added_tokens, normalizer, pre_tokenizer, post_processor, decoder, model } =
        serde_json::from_slice(json)?;
    let mut needs = Needs::default();
    needs.feature(json.len() < bytes.len(), BYTE_ORDER_MARK);
    needs.feature(added_tokens.is_none(), NO_ADDED_TOKENS);
    needs.feature(pre_tokenizer.is_none(), NO_PRE_TOKENIZER);
    for (step, family) in [(normalizer, "Normalizer"), (pre_tokenizer, "PreTokenizer"), (decoder, "TokenDecoder")] {
        step.iter().for_each(|step| needs.step(step, family));
    }
    post_processor.iter().for_each(|step| needs.post_processor(step));
    needs.algorithm(&model);
    // The library panics on some files that it should refuse.
    match panic::catch_unwind(|| modelcut_text::parse_tokenizer(str::from_utf8(json)?))
        .unwrap_or_else(|_| Err("it panics".into()))
    {
        Ok(tokenizer) => {
            let mut ids = HashSet::new();
            needs.feature(!tokenizer.get_vocab(false).into_values().all(|id| ids.insert(id)), SHARED_ID);
        }
        Err(error) => needs.add(NeedKind::Flaw, &format!("a file that Hugging Face's library refuses ({error})")),
    }
    Ok(needs.0)
}

#[derive(Default)]
struct Needs(BTreeSet<Need>);

impl Needs {
    fn add(&mut self, kind: NeedKind, name: &str) {
        self.0.insert(Need { kind, name: one_line(name) });
    }

    fn feature(&mut self, is_used: bool, name: &str) {
        if is_used {
            self.add(NeedKind::Feature, name);
        }
    }

    fn step(&mut self, step: &Step, family: &str) {
        let stem = match step.r#type.as_str() {
            "Split" => "Regex",
            "BPEDecoder" => "BPE",
            name => name.strip_suffix(family).unwrap_or(name),
        };
        let class = format!("{stem}{family}");
        self.add(NeedKind::TokenizerStep, &class);
        self.feature(matches!(&step.pattern, Some(Pattern::Regex(pattern)) if !re2::accepts(pattern)), BEYOND_RE2);
        match class.as_str() {
            "RegexPreTokenizer" => {
                step.behavior.iter().for_each(|behavior| self.add(NeedKind::SplitBehavior, behavior));
                let is_text = matches!(step.pattern, Some(Pattern::String(_)));
                self.feature(step.invert == Some(true), if is_text { INVERTED_TEXT } else { INVERTED_PATTERN });
            }
            "ByteLevelPreTokenizer" => self.feature(step.use_regex != Some(false), BYTE_LEVEL_PATTERN),
            "SequenceNormalizer" | "SequencePreTokenizer" => self.feature(step.parts.is_empty(), EMPTY_SEQUENCE),
            _ => {}
        }
        step.parts.iter().for_each(|part| self.step(part, family));
    }

    fn post_processor(&mut self, step: &Step) {
        self.add(NeedKind::PostProcessor, &step.r#type);
        step.parts.iter().for_each(|part| self.post_processor(part));
    }

    fn algorithm(&mut self, model: &Algorithm) {
        let name = model.r#type.as_deref().unwrap_or(match model {
            Algorithm { merges: Some(_), .. } => "BPE",
            Algorithm { max_input_chars_per_word: Some(_), .. } => "WordPiece",
            Algorithm { unk_token: Some(_), .. } => "WordLevel",
            _ => "Unigram",
        });
        self.add(NeedKind::TokenizerStep, &format!("{name}Model"));
        self.feature(model.r#type.is_none() && name != "BPE", UNTYPED_MODEL);
        self.feature(model.merges.iter().flatten().any(|merge| matches!(merge, Merge::Text(_))), MERGES_AS_TEXT);
    }
}
