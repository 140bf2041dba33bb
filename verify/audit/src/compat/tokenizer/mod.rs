//! A `tokenizer.json` against each library of a package that reads one: ExecuTorch's in C++, or Hugging Face's in Rust.

mod cpp;
mod file;
mod re2;

use std::sync::LazyLock;

use memchr::memmem;
use modelcut_manifests::audit::{Need, NeedKind, RuntimeCheck, Verdict};
use regex::bytes::Regex;

use self::cpp::Cpp;
pub use self::file::needs;
use super::{Model, judged_by};
use crate::binary::{Abi, Image};
use crate::{Facts, Package, search};

/// The paths in the Rust library's panic messages give its minor version.
static RUST_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"tokenizers-0\.([0-9]{1,4})\.[0-9]+[/\\]src").expect("a valid pattern"));
/// Since this one, it reads every form that today's does, but for one pre-tokenizer.
const WHOLE_RUST_VERSION: u32 = 20;

pub fn check(package: &Package, model: &Model) -> Vec<(Abi, RuntimeCheck)> {
    readers(package).into_iter().map(|(binary, has)| judged_by(binary, model, has)).collect()
}

impl Package {
    /// Whether one of its tokenizers is known to refuse a step, which goes by the name of its class.
    pub fn lacks_tokenizer_step(&self, class: &str) -> bool {
        let need = Need { kind: NeedKind::TokenizerStep, name: class.to_owned() };
        readers(self).iter().any(|(_, has)| has(&need) == Verdict::Missing)
    }
}

type Has<'a> = Box<dyn Fn(&Need) -> Verdict + 'a>;

fn readers(package: &Package) -> Vec<(&Facts, Has<'_>)> {
    let all = || package.binaries.iter().filter_map(|binary| Some((binary, binary.tokenizers.as_deref()?)));
    let mut found = Vec::new();
    for (binary, readers) in all() {
        let beside =
            || all().filter(|(other, _)| (other.abi, &other.home) == (binary.abi, &binary.home)).map(|it| it.1);
        found.extend(readers.rust.as_ref().map(|rust| (binary, Box::new(|need: &Need| rust.has(need)) as Has)));
        if readers.cpp.is_reader() && !beside().any(|it| it.rust.as_ref().is_some_and(|rust| rust.is_chosen)) {
            // PCRE2 may be in a library of its own.
            let has_pcre2 = readers.cpp.has_pcre2() || beside().any(|it| !it.cpp.is_reader() && it.cpp.has_pcre2());
            found.push((binary, Box::new(move |need| readers.cpp.has(need, has_pcre2))));
        }
    }
    found
}

pub struct Tokenizers {
    cpp: Cpp,
    rust: Option<Rust>,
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

struct Rust {
    minor_version: Option<u32>,
    has_fixed_length: bool,
    /// Whether the app reads its tokenizers with this, though its ExecuTorch has a reader too. Up to 0.6,
    /// react-native-executorch does: it ships this as a static archive, and links that into its own library.
    is_chosen: bool,
}

impl Rust {
    fn gather(image: &Image) -> Option<Self> {
        let version = image.data.iter().find_map(|data| RUST_VERSION.captures(data));
        let minor_version = version.and_then(|version| str::from_utf8(&version[1]).ok()?.parse().ok());
        let has_c_interface = search::symbols(image, "tokenizers_new_from_str").next().is_some();
        (minor_version.is_some() || has_c_interface).then(|| Self {
            minor_version,
            has_fixed_length: holds(image, "FixedLength"),
            is_chosen: (has_c_interface && image.is_static_archive()) || holds(image, "N12rnexecutorch"),
        })
    }

    fn has(&self, Need { kind, name }: &Need) -> Verdict {
        match (kind, name.as_str()) {
            (NeedKind::Flaw, _) | (NeedKind::Feature, file::BYTE_ORDER_MARK) => Verdict::Missing,
            (NeedKind::TokenizerStep, "FixedLengthPreTokenizer") if !self.has_fixed_length => Verdict::Missing,
            (NeedKind::TokenizerStep, _) if self.minor_version < Some(WHOLE_RUST_VERSION) => Verdict::Unknown,
            _ => Verdict::Present,
        }
    }
}

fn holds(image: &Image, text: &str) -> bool {
    image.data.iter().any(|data| memmem::find(data, text.as_bytes()).is_some())
}
