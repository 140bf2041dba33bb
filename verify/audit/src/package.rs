//! A scanned target, and which of its binaries belong together.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use modelcut_manifests::audit::{Binary, Finding, Followed, Gap, TargetRecord};
use modelcut_manifests::ledger::{EXECUTORCH, Ledger};
use modelcut_manifests::receipt::Receipt;

use crate::Model;
use crate::binary::Abi;
use crate::facts::{Facts, Part, Reading};
use crate::judge::{self, Cores};
use crate::paths::{folder_of, folders_around};
use crate::receipts::Receipts;

pub struct Package {
    pub target: TargetRecord,
    pub(crate) ledger: Ledger,
    pub binaries: Vec<Facts>,
    /// Those that it holds itself, and has a runtime for or should have.
    pub models: Vec<Model>,
    pub gaps: Vec<Gap>,
    pub(crate) receipts: Receipts,
}

impl Package {
    /// Gives the target another name in reports.
    pub fn renamed(mut self, name: impl Into<String>) -> Self {
        self.target.name = name.into();
        self
    }

    /// Takes a build's receipt as evidence for the binaries whose digests it records.
    pub fn trust(&mut self, receipt: &Receipt) {
        self.receipts.add(receipt);
    }

    /// As [`Self::trust`], for a receipt that may be of some other package.
    pub fn trust_if_recorded(&mut self, receipt: &Receipt) {
        if self.binaries.iter().any(|binary| receipt.records(binary.sha256)) {
            self.trust(receipt);
        }
    }

    /// Adds a library that this package's runtime will load, so that the two are judged as one.
    pub fn load(&mut self, library: Self) {
        let Self { target: TargetRecord { name, sha256, .. }, binaries, gaps, .. } = library;
        let core = self.binaries.iter().find(|binary| binary.holds(EXECUTORCH, None));
        let home = core.map(|core| core.home.clone()).unwrap_or_default();
        let loaded = |binary| Facts { path: name.clone(), home: home.clone(), ..binary };
        self.binaries.extend(binaries.into_iter().map(loaded));
        self.gaps.extend(gaps);
        self.target.followed.push(Followed { name, sha256 });
    }

    /// The binaries of the same package and ABI.
    pub(crate) fn beside<'a>(&'a self, binary: &Facts) -> impl Iterator<Item = &'a Facts> {
        self.binaries.iter().filter(|other| other.abi == binary.abi && other.home == binary.home)
    }

    /// Each binary with its findings, none of them waived.
    pub(crate) fn judge(&self) -> Vec<Binary> {
        let mut by_folder: HashMap<(&str, Abi, &str), Vec<&Facts>> = HashMap::new();
        let mut with_core = HashSet::new();
        for binary in &self.binaries {
            for (component, _) in binary.parts.iter().filter(|(_, part)| part.has_core) {
                by_folder.entry((component, binary.abi, folder_of(&binary.path))).or_default().push(binary);
                with_core.insert((component.as_str(), binary.abi, binary.home.as_str()));
            }
        }
        let judge = |binary: &Facts| {
            let has_no_core = |component: &str| {
                binary.parts.contains_key(component) && !with_core.contains(&(component, binary.abi, &binary.home))
            };
            let cores = cores(binary, &by_folder);
            let finding = |fix| {
                let own = judge::finding(fix, binary, &cores);
                self.receipts.settle(fix, binary, own).or_else(|| judge::without_core(fix, has_no_core))
            };
            record(binary, &cores, self.ledger.fixes().filter_map(finding).collect())
        };
        self.binaries.iter().map(judge).collect()
    }
}

fn record(binary: &Facts, cores: &Cores, findings: Vec<Finding>) -> Binary {
    let (mut components, mut commits, mut backends) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for (component, own) in &binary.parts {
        let of_cores = cores.get(component.as_str()).into_iter().flatten().filter_map(|core| core.parts.get(component));
        let parts: Vec<&Part> = of_cores.chain([own]).collect();
        let version = distinct(parts.iter().flat_map(|part| &part.versions));
        components.insert(component.clone(), version.unwrap_or_else(|| Binary::UNKNOWN.to_owned()));
        commits.extend(distinct(parts.iter().flat_map(|part| &part.commits)).map(|commit| (component.clone(), commit)));
        backends.extend(own.backends.iter().map(|backend| format!("{component}/{backend}")));
    }
    Binary {
        path: binary.path.clone(),
        sha256: binary.sha256,
        bytes: binary.bytes,
        format: binary.format.to_owned(),
        abi: binary.abi.to_string(),
        components,
        commits,
        backends,
        findings,
    }
}

/// The values that could be read, if there are any.
fn distinct<'a>(readings: impl Iterator<Item = &'a Reading>) -> Option<String> {
    let values: BTreeSet<&str> = readings.filter_map(|reading| reading.value.as_deref()).collect();
    (!values.is_empty()).then(|| Vec::from_iter(values).join(", "))
}

/// A backend runs with the core in its own file, or else in the nearest folder around it within its package.
/// A core in a folder alongside is another build, and says nothing about this one. Nor does one with
/// another prefix on its symbols.
fn cores<'a>(binary: &'a Facts, by_folder: &HashMap<(&str, Abi, &str), Vec<&'a Facts>>) -> Cores<'a> {
    let nearest = |component: &str, part: &Part| {
        let prefixes = || part.backend_prefixes.values().flatten();
        let serves = |core: &Part| prefixes().next().is_none() || prefixes().any(|prefix| core.serves(prefix));
        let cores_in = |folder: String| {
            let cores = by_folder.get(&(component, binary.abi, folder.as_str()))?.iter().copied();
            let cores: Vec<&Facts> = cores.filter(|core| core.parts.get(component).is_some_and(serves)).collect();
            (!cores.is_empty()).then_some(cores)
        };
        let folders = folders_around(&binary.path).take_while(|folder| folder.starts_with(&binary.home));
        // Installed trees put loadable backends in `bin`, and the core in `lib`.
        let lib_beside = |folder: &str| folder.strip_suffix("bin/").map(|prefix| format!("{prefix}lib/"));
        folders.flat_map(|it| [Some(it.to_owned()), lib_beside(it)]).flatten().find_map(cores_in).unwrap_or_default()
    };
    let parts = binary.parts.iter();
    parts.map(|(name, part)| (name.as_str(), if part.has_core { vec![binary] } else { nearest(name, part) })).collect()
}
