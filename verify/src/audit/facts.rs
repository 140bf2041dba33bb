//! All that is remembered of a binary once its bytes are dropped.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use modelcut_artifacts::archive::Member;
use modelcut_manifests::Digest;
use modelcut_manifests::ledger::{Ledger, Probe, Trace};

use super::search::{self, Hit, Search};
use crate::binary::{self, Abi, Image, Unreadable};
use crate::compat::Names;

/// More copies of one function than any real binary has.
const MAX_READINGS: usize = 64;

pub struct Facts {
    pub path: String,
    /// The package that it ships in. Binaries are only ever paired within one.
    pub home: String,
    pub sha256: Digest,
    pub bytes: u64,
    pub format: &'static str,
    pub abi: Abi,
    pub load_alignment: Option<u64>,
    /// By component, for those that it holds any part of.
    pub parts: BTreeMap<String, Part>,
    /// What it registers with ExecuTorch, if it has to do with ExecuTorch at all.
    pub names: Option<Names>,
    pub(super) hits: HashMap<Probe, Hit>,
}

/// What one binary holds of one component.
#[derive(Default)]
pub struct Part {
    pub has_core: bool,
    pub backends: BTreeSet<String>,
    /// One for each copy of the component's version function.
    pub versions: Vec<Reading>,
    pub commits: Vec<Reading>,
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
        let Member { path, bytes: file } = member;
        let images = binary::images(file)?;
        let gather = |image: &Image| {
            let mut facts = Self {
                path: path.clone(),
                home: String::new(),
                sha256,
                bytes: file.len() as u64,
                format: image.format,
                abi: image.abi(path),
                load_alignment: image.load_alignment(),
                parts: BTreeMap::new(),
                names: None,
                hits: search.run(image, file),
            };
            facts.recognise(search.ledger, image, file);
            facts.names = Names::gather(&facts, image, file);
            facts
        };
        Ok(images.iter().map(gather).collect())
    }

    fn recognise(&mut self, ledger: &Ledger, image: &Image, file: &[u8]) {
        for (name, component) in ledger.components() {
            let has_core = self.has_all(&component.core);
            let backends = component.backends.iter().filter(|(_, backend)| self.has_all(&backend.marks));
            let backends: BTreeSet<String> = backends.map(|(name, _)| name.clone()).collect();
            if has_core || !(backends.is_empty() || component.monolithic) {
                let read =
                    |function: &Option<String>| function.as_ref().map(|function| readings(image, file, function));
                let (versions, commits) = (read(&component.version_function), read(&component.commit_function));
                let part = Part {
                    has_core,
                    backends,
                    versions: versions.unwrap_or_default(),
                    commits: commits.unwrap_or_default(),
                };
                self.parts.insert(name.clone(), part);
            }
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

    /// Whether it holds that backend of `component` or, without one, its core.
    pub fn holds(&self, component: &str, backend: Option<&str>) -> bool {
        self.parts
            .get(component)
            .is_some_and(|part| backend.map_or(part.has_core, |backend| part.backends.contains(backend)))
    }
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
