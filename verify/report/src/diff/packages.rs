//! What moving a pin gains and loses, ABI by ABI.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_audit::{Facts, Package, Policy, compat};
use modelcut_io::Error;
use modelcut_manifests::audit::{Audit, Binary, Gap, LedgerRecord, Need, Status, TargetRecord, Verdict};
use schemars::JsonSchema;
use serde::Serialize;

use super::Change;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Diff {
    pub version: u32,
    /// Undecided if either side could not be read whole, or has no runtime.
    pub status: Status,
    pub targets: Change<TargetRecord>,
    pub ledger: LedgerRecord,
    /// The checks whose verdict over the whole target differs.
    pub checks: BTreeMap<String, Change<Verdict>>,
    /// The checks that are missing on both sides.
    pub still_missing: Vec<String>,
    /// Without those for which a side that could not be read whole shows no runtime.
    pub abis: BTreeMap<String, AbiDiff>,
    pub gaps: Change<Vec<Gap>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AbiDiff {
    /// Of the distinct files that hold its binaries; zero where the ABI is not there.
    pub bytes: Change<u64>,
    pub checks: BTreeMap<String, Change<Verdict>>,
    /// As `ggml 0.29.0`.
    pub components: Moves<String>,
    pub backends: Moves<String>,
    pub operators: Moves<Need>,
    /// The operators that the old side shows, and of which the new side shows neither that it has nor that it lacks them.
    pub unproved: Vec<Need>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Moves<T> {
    pub gained: Vec<T>,
    pub lost: Vec<T>,
}

impl Change<BTreeSet<String>> {
    fn moves(&self) -> Moves<String> {
        Moves {
            gained: self.new.difference(&self.old).cloned().collect(),
            lost: self.old.difference(&self.new).cloned().collect(),
        }
    }
}

impl Diff {
    /// Both packages must have been scanned with the same ledger.
    pub fn between(old: &Package, new: &Package) -> Result<Self, Error> {
        let packages = Change { old, new };
        let audits = Change { old: old.audit(&Policy::default())?, new: new.audit(&Policy::default())? };
        let is_whole = |package: &Package| {
            package.gaps.is_empty() && package.binaries.iter().any(|binary| !binary.parts.is_empty())
        };
        let mut names: BTreeSet<&String> =
            audits.old.binaries.iter().chain(&audits.new.binaries).map(|binary| &binary.abi).collect();
        // What could not be read may be the very runtime that a side seems to lack.
        for audit in [&audits.old, &audits.new].into_iter().filter(|audit| !audit.gaps.is_empty()) {
            names
                .retain(|abi| audit.binaries.iter().any(|binary| binary.abi == **abi && !binary.components.is_empty()));
        }
        // One ABI lists names that another has only as immediates.
        let operators = &compat::operators(&old.binaries) | &compat::operators(&new.binaries);
        let is_missing =
            |id: &&String| [&audits.old, &audits.new].iter().all(|it| it.checks.get(*id) == Some(&Verdict::Missing));
        Ok(Self {
            version: 1,
            status: if is_whole(old) && is_whole(new) { Status::Pass } else { Status::Undecided },
            targets: audits.map(|audit| audit.target.clone()),
            ledger: audits.new.ledger.clone(),
            checks: changed(&audits, |check| audits.map(|audit| Verdict::worst(audit.checks.get(check).copied()))),
            still_missing: audits.new.checks.keys().filter(is_missing).cloned().collect(),
            abis: names.into_iter().map(|abi| (abi.clone(), abi_diff(abi, &packages, &audits, &operators))).collect(),
            gaps: audits.map(|audit| audit.gaps.clone()),
        })
    }
}

fn abi_diff(abi: &str, packages: &Change<&Package>, audits: &Change<Audit>, operators: &BTreeSet<Need>) -> AbiDiff {
    let binaries: Change<Vec<&Binary>> =
        audits.map(|audit| audit.binaries.iter().filter(|binary| binary.abi == abi).collect());
    let facts: Change<Vec<&Facts>> =
        packages.map(|package| package.binaries.iter().filter(|binary| binary.abi.to_string() == abi).collect());
    let verdicts = |check: &str| {
        audits.map(|audit| {
            Verdict::worst(
                audit.findings(check).filter(|(binary, _)| binary.abi == abi).map(|(_, finding)| finding.verdict),
            )
        })
    };
    let moved = |old, new| {
        let has = |need: &Need| facts.map(|all| compat::best(all.iter().copied(), need));
        operators.iter().filter(|need| has(need) == Change { old, new }).cloned().collect()
    };
    AbiDiff {
        bytes: binaries.map(|all| BTreeMap::from_iter(all.iter().map(|it| (it.sha256, it.bytes))).values().sum()),
        checks: changed(audits, verdicts),
        components: binaries.map(|all| all.iter().flat_map(|binary| binary.releases()).collect()).moves(),
        backends: binaries.map(|all| all.iter().flat_map(|binary| binary.backends.clone()).collect()).moves(),
        operators: Moves {
            gained: moved(Verdict::Missing, Verdict::Present),
            lost: moved(Verdict::Present, Verdict::Missing),
        },
        unproved: moved(Verdict::Present, Verdict::Unknown),
    }
}

fn changed(audits: &Change<Audit>, verdicts: impl Fn(&str) -> Change<Verdict>) -> BTreeMap<String, Change<Verdict>> {
    let all = audits.new.checks.keys().map(|check| (check.clone(), verdicts(check)));
    all.filter(|(_, change)| change.old != change.new).collect()
}
