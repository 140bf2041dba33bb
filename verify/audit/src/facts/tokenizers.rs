//! The libraries in a binary that read a `tokenizer.json`: ExecuTorch's in C++, and Hugging Face's in Rust.

use std::sync::LazyLock;

use modelcut_manifests::audit::{Need, NeedKind, Verdict};
use regex::bytes::Regex;

use super::cpp_tokenizer::Cpp;
use super::search;
use crate::binary::Image;
use crate::model::tokenizer as file;

/// The paths in the Rust library's panic messages give its minor version.
static RUST_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"tokenizers-0\.([0-9]{1,4})\.[0-9]+[/\\]src").expect("a valid pattern"));
/// Since this one, it reads every form that today's does, but for one pre-tokenizer.
const WHOLE_RUST_VERSION: u32 = 20;

pub struct Tokenizers {
    pub cpp: Cpp,
    pub rust: Option<Rust>,
}

impl Tokenizers {
    /// `None` for a binary that shows no part of either library.
    pub fn gather(image: &Image) -> Option<Self> {
        let rust = Rust::gather(image);
        let wraps_rust = || rust.is_some() || search::symbols(image, "tokenizers::Tokenizer::FromBlobJSON").count() > 0;
        let cpp = Cpp::gather(image, wraps_rust);
        (cpp.is_reader() || cpp.has_pcre2() || rust.is_some()).then_some(Self { cpp, rust })
    }
}

pub struct Rust {
    minor_version: Option<u32>,
    has_fixed_length: bool,
    /// Whether the app reads its tokenizers with this, though its ExecuTorch has a reader too. Up to 0.6,
    /// react-native-executorch does: it ships this as a static archive, and links that into its own library.
    pub is_chosen: bool,
}

impl Rust {
    fn gather(image: &Image) -> Option<Self> {
        let version = image.data.iter().find_map(|data| RUST_VERSION.captures(data));
        let minor_version = version.and_then(|version| str::from_utf8(&version[1]).ok()?.parse().ok());
        let has_c_interface = search::symbols(image, "tokenizers_new_from_str").next().is_some();
        (minor_version.is_some() || has_c_interface).then(|| Self {
            minor_version,
            has_fixed_length: image.has_text("FixedLength"),
            is_chosen: (has_c_interface && image.is_static_archive()) || image.has_text("N12rnexecutorch"),
        })
    }

    pub fn has(&self, Need { kind, name }: &Need) -> Verdict {
        match (kind, name.as_str()) {
            (NeedKind::Flaw, _) | (NeedKind::Feature, file::BYTE_ORDER_MARK) => Verdict::Missing,
            (NeedKind::TokenizerStep, file::FIXED_LENGTH) if !self.has_fixed_length => Verdict::Missing,
            (NeedKind::TokenizerStep, _) if self.minor_version < Some(WHOLE_RUST_VERSION) => Verdict::Unknown,
            _ => Verdict::Present,
        }
    }
}
