//! All that is remembered of a binary once its bytes are dropped.

#![deny(clippy::arithmetic_side_effects)]

mod cpp_tokenizer;
mod executorch;
mod immediates;
pub mod litert;
mod llama;
pub mod search;
mod suffixes;
mod tensor_types;
mod tokenizers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use memchr::memmem;
use modelcut_formats::archive::{Member, Placement};
use modelcut_manifests::ledger::{EXECUTORCH, Evidence, GGML, Ledger, Probe, Trace};
use modelcut_manifests::{Digest, RuntimeKind};

use self::executorch::Names;
use self::litert::Litert;
use self::llama::Llama;
use self::search::{Hit, Search};
use self::tensor_types::TensorTypes;
use self::tokenizers::Tokenizers;
use crate::binary::{self, Abi, Image, Layout, Unreadable};

/// More copies of one function than any real binary has.
const MAX_READINGS: usize = 64;

#[derive(Clone)]
pub struct Facts {
    pub path: String,
    /// The package that it ships in. Binaries are only ever paired within one.
    pub home: String,
    /// The file or folder on this machine in which it was found.
    pub origin: Arc<Path>,
    pub sha256: Digest,
    pub bytes: u64,
    pub format: &'static str,
    pub abi: Abi,
    pub layout: Option<Layout>,
    pub placement: Placement,
    /// By component, for those that it holds any part of.
    pub parts: BTreeMap<String, Part>,
    /// What it registers with ExecuTorch, if it has to do with ExecuTorch at all.
    pub names: Option<Arc<Names>>,
    pub litert: Option<Arc<Litert>>,
    pub llama: Option<Arc<Llama>>,
    /// The types of tensor that it reads, if it has ggml's core.
    pub ggml: Option<Arc<TensorTypes>>,
    pub tokenizers: Option<Arc<Tokenizers>>,
    /// For a static archive, the symbols that no other may define, with zeros between.
    pub(crate) strong_symbols: Option<Arc<[u8]>>,
    pub(crate) hits: HashMap<Probe, Hit>,
    /// Signs of a fault that a symbol which could not be demangled might match.
    pub(crate) doubts: HashSet<Probe>,
}

/// What one binary holds of one component.
#[derive(Clone, Default)]
pub struct Part {
    pub has_core: bool,
    pub backends: BTreeSet<String>,
    /// One for each copy of the component's version function.
    pub versions: Vec<Reading>,
    pub commits: Vec<Reading>,
    /// One program may load several copies of a component, each with its own prefix on its symbols, such as `lm_`.
    /// These are the core's. Empty if no symbol shows any.
    pub core_prefixes: BTreeSet<String>,
    /// The same for each backend.
    pub backend_prefixes: BTreeMap<String, BTreeSet<String>>,
}

/// A value, and where it was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reading {
    pub source: String,
    /// `None` if it could not be read.
    pub value: Option<String>,
    pub offset: Option<u64>,
}

impl Facts {
    /// One for each architecture in the file.
    pub fn gather(member: &Member, sha256: Digest, search: &Search) -> Result<Vec<Self>, Unreadable> {
        let Member { path, bytes: file, placement } = member;
        let images = binary::images(file)?;
        let gather = |image: &Image| {
            let mut facts = Self {
                path: path.clone(),
                home: String::new(),
                origin: Path::new("").into(),
                sha256,
                bytes: file.len() as u64,
                format: image.format,
                abi: image.abi(path),
                layout: image.layout(),
                placement: *placement,
                parts: BTreeMap::new(),
                names: None,
                litert: None,
                llama: Llama::gather(image).map(Arc::new),
                ggml: None,
                tokenizers: Tokenizers::gather(image).map(Arc::new),
                strong_symbols: image.strong_symbols().map(|names| Vec::from_iter(names).join(&0).into()),
                hits: search.run(image, file),
                doubts: doubts(search.ledger, image),
            };
            facts.recognise(search.ledger, image, file);
            let registers = facts.parts.contains_key(EXECUTORCH) || memmem::find(file, b"register_kernels").is_some();
            facts.names =
                registers.then(|| Names::gather(image, facts.abi.cpu, |it| facts.holds(EXECUTORCH, Some(it))).into());
            let has_ggml = facts.holds(GGML, None) || facts.llama.is_some();
            facts.ggml = has_ggml.then(|| TensorTypes::gather(image)).flatten().map(Arc::new);
            let has_litert_lm = facts.holds(RuntimeKind::LitertLm.component(), None);
            facts.litert = Litert::gather(image, has_litert_lm).map(Arc::new);
            facts
        };
        Ok(images.iter().map(gather).collect())
    }

    fn recognise(&mut self, ledger: &Ledger, image: &Image, file: &[u8]) {
        for (name, component) in ledger.components() {
            let has_core = self.has_all(&component.core);
            let backends = component.backends.iter().filter(|(_, backend)| self.has_all(&backend.marks));
            let backends: BTreeSet<String> = backends.map(|(name, _)| name.clone()).collect();
            if !has_core && (backends.is_empty() || component.monolithic) {
                continue;
            }
            let read = |function: &Option<String>| function.iter().flat_map(|it| readings(image, file, it)).collect();
            let (versions, commits) = (read(&component.version_function), read(&component.commit_function));
            let mut part = Part { has_core, versions, commits, ..Part::default() };
            if component.version_function.is_some() {
                part.core_prefixes = prefixes(image, name, &component.core);
                for backend in &backends {
                    let mut prefixes = prefixes(image, name, &component.backends[backend].marks);
                    // A library of its own that shows no prefix gives no ground to pair it with a prefixed core.
                    prefixes.extend((prefixes.is_empty() && !has_core).then(String::new));
                    part.backend_prefixes.insert(backend.clone(), prefixes);
                }
            }
            self.parts.insert(name.clone(), Part { backends, ..part });
        }
    }

    /// The first wording of `trace` that the binary holds.
    pub fn find<'a>(&'a self, trace: &'a Trace) -> Option<(&'a Probe, &'a Hit)> {
        trace.probes().iter().find_map(|probe| Some((probe, self.hits.get(probe)?)))
    }

    pub fn has_all(&self, traces: &[Trace]) -> bool {
        traces.iter().all(|trace| self.find(trace).is_some())
    }

    pub fn has_any(&self, traces: &[Trace]) -> bool {
        traces.iter().any(|trace| self.find(trace).is_some())
    }

    /// Whether not finding one of `traces` proves nothing.
    pub fn doubts_any(&self, traces: &[Trace]) -> bool {
        traces.iter().flat_map(Trace::probes).any(|probe| self.doubts.contains(probe))
    }

    /// Whether it holds that backend of `component` or, without one, its core.
    pub fn holds(&self, component: &str, backend: Option<&str>) -> bool {
        let holds = |part: &Part| backend.map_or(part.has_core, |backend| part.backends.contains(backend));
        self.parts.get(component).is_some_and(holds)
    }
}

impl Part {
    /// Whether this core may be the one that a backend with `prefix` calls.
    pub fn serves(&self, prefix: &str) -> bool {
        self.core_prefixes.is_empty() || self.core_prefixes.contains(prefix)
    }
}

/// What comes before the name of `component` in that of a function.
pub fn prefix<'a>(function: &'a str, component: &str) -> Option<&'a str> {
    function.split_once(component).map(|(prefix, _)| prefix)
}

fn prefixes(image: &Image, component: &str, traces: &[Trace]) -> BTreeSet<String> {
    let symbols = symbol_patterns(traces).flat_map(|pattern| search::symbols(image, pattern));
    // Not templates that mention its types, nor what a compiler or a linker made.
    let is_function = |name: &String| {
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let functions = symbols.map(|(_, name)| name).filter(is_function);
    functions.filter_map(|name| prefix(&name, component).map(str::to_owned)).collect()
}

fn doubts(ledger: &Ledger, image: &Image) -> HashSet<Probe> {
    let signs = ledger.fixes().flat_map(|fix| match &fix.binary {
        Evidence::Traces(traces) => [traces.absent.as_slice(), traces.only_with.as_slice()],
        _ => Default::default(),
    });
    let may_be_hidden = |pattern: &&String| {
        let words: Vec<_> = search::words(pattern).map(memmem::Finder::new).collect();
        let mut candidates =
            image.symbols.iter().filter(|symbol| words.iter().all(|word| word.find(symbol.name).is_some()));
        candidates.any(|symbol| str::from_utf8(symbol.name).ok().and_then(binary::demangle).is_none())
    };
    signs.flat_map(symbol_patterns).filter(may_be_hidden).cloned().map(Probe::Symbol).collect()
}

fn symbol_patterns(traces: &[Trace]) -> impl Iterator<Item = &String> {
    traces.iter().flat_map(Trace::probes).filter_map(|probe| match probe {
        Probe::Symbol(pattern) => Some(pattern),
        _ => None,
    })
}

/// What each function that matches `pattern` returns.
fn readings(image: &Image, file: &[u8], pattern: &str) -> Vec<Reading> {
    let read = |(index, (symbol, name))| {
        let text = (index < MAX_READINGS).then(|| image.returned_text(symbol)).flatten();
        let offset = text.and_then(|text| binary::offset_in(file, text.as_bytes()));
        Reading { source: format!("{name}()"), value: text.map(str::to_owned), offset }
    };
    let readings: BTreeSet<Reading> =
        search::symbols(image, pattern).take(MAX_READINGS + 1).enumerate().map(read).collect();
    readings.into_iter().collect()
}
