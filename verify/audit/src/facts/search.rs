//! Looks for all of a ledger's probes in one pass over a binary's strings and one over its symbols.

use std::collections::{BTreeSet, HashMap};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use memchr::memmem;
use modelcut_io::Error;
use modelcut_manifests::ledger::{Component, Fix, Ledger, Probe, wildcard_matches};
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::binary::{self, Image, Symbol};

/// Enough of a string to recognise it by.
const SAMPLE_BYTES: usize = 160;

/// The first match of a probe.
#[derive(Clone, Debug)]
pub struct Hit {
    pub text: String,
    pub offset: Option<u64>,
    /// How many strings match; `None` for a symbol.
    pub count: Option<usize>,
}

pub struct Search<'a> {
    pub ledger: &'a Ledger,
    texts: Vec<Probe>,
    text_set: RegexSet,
    symbols: Vec<String>,
    /// The last word of each of `symbols`. Mangling keeps words, so most symbols need no demangling.
    symbol_keys: AhoCorasick,
}

impl<'a> Search<'a> {
    pub fn new(ledger: &'a Ledger) -> Result<Self, Error> {
        let traces =
            ledger.fixes().flat_map(Fix::traces).chain(ledger.components().values().flat_map(Component::traces));
        let (mut texts, mut patterns, mut symbols) = (Vec::new(), Vec::new(), Vec::new());
        for probe in traces.flat_map(|trace| trace.probes()).collect::<BTreeSet<_>>() {
            match probe {
                Probe::Symbol(name) => {
                    symbols.push(name.clone());
                    continue;
                }
                Probe::String(text) => patterns.push(regex::escape(text)),
                Probe::Pattern(pattern) => patterns.push(pattern.clone()),
            }
            texts.push(probe.clone());
        }
        let refuse = |cause: &dyn std::error::Error| Error::new("the ledger", cause, "use fewer or simpler patterns");
        let text_set = RegexSetBuilder::new(patterns).unicode(false).build().map_err(|error| refuse(&error))?;
        let keys = symbols.iter().map(|name| words(name).last().unwrap_or_default());
        let symbol_keys =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(keys).map_err(|error| refuse(&error))?;
        Ok(Self { ledger, texts, text_set, symbols, symbol_keys })
    }

    /// `file` is the whole file that `image` was read from.
    pub fn run(&self, image: &Image, file: &[u8]) -> HashMap<Probe, Hit> {
        let mut hits = HashMap::new();
        // A string at a time, so that no pattern matches across two.
        for text in image.strings().filter(|text| self.text_set.is_match(text)) {
            for probe in self.text_set.matches(text).into_iter().filter_map(|index| self.texts.get(index)) {
                let hit = hits.entry(probe.clone()).or_insert_with(|| Hit {
                    text: String::from_utf8_lossy(text.get(..SAMPLE_BYTES).unwrap_or(text)).into_owned(),
                    offset: binary::offset_in(file, text),
                    count: None,
                });
                hit.count = Some(hit.count.unwrap_or(0).saturating_add(1));
            }
        }
        let mut wanted: Vec<Option<&String>> = self.symbols.iter().map(Some).collect();
        for symbol in &image.symbols {
            let mut last = None;
            let keys = self.symbol_keys.find_overlapping_iter(symbol.name).map(|key| key.pattern().as_usize());
            for key in keys.filter(|key| last.replace(*key) != Some(*key)) {
                if let Some(slot) = wanted.get_mut(key)
                    && let Some(pattern) = *slot
                    && let Some(text) = name_if_matching(symbol, pattern)
                {
                    hits.insert(Probe::Symbol(pattern.clone()), Hit { text, offset: None, count: None });
                    *slot = None;
                }
            }
        }
        hits
    }
}

/// The symbols of `image` that match `pattern`, each with its demangled name.
pub fn symbols<'i, 'a>(image: &'i Image<'a>, pattern: &'i str) -> impl Iterator<Item = (&'i Symbol<'a>, String)> {
    let key = memmem::Finder::new(words(pattern).max_by_key(|word| word.len()).unwrap_or_default());
    let candidates = image.symbols.iter().filter(move |symbol| key.find(symbol.name).is_some());
    candidates.filter_map(move |symbol| Some((symbol, name_if_matching(symbol, pattern)?)))
}

fn name_if_matching(symbol: &Symbol, pattern: &str) -> Option<String> {
    let name = str::from_utf8(symbol.name).ok().filter(|name| name.len() <= binary::MAX_NAME_BYTES)?;
    if !words(pattern).all(|word| name.contains(word)) {
        return None;
    }
    binary::demangle(name).filter(|name| wildcard_matches(pattern, name))
}

/// The words that a symbol must hold to match `pattern`. Mangling abbreviates `std`.
pub fn words(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split([':', '*']).filter(|word| !word.is_empty() && *word != "std")
}
