//! Build receipts as evidence. A receipt speaks for the bytes whose digests it records, and for nothing else.

use std::collections::BTreeSet;

use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Binary, EvidenceKind, Finding, Observation, ReceiptRecord, Verdict};
use modelcut_manifests::ledger::{Evidence, Fix};
use modelcut_manifests::receipt::{Proof, Receipt};

use crate::Facts;
use crate::paths::file_name;

/// The receipts that the user vouches for. One that lies inside the audited package is only that package's own word.
#[derive(Clone, Default)]
pub struct Receipts(Vec<(Receipt, Digest)>);

impl Receipts {
    pub fn add(&mut self, receipt: &Receipt) {
        if !self.0.iter().any(|(known, _)| known == receipt) {
            self.0.push((receipt.clone(), receipt.digest()));
        }
    }

    /// What each receipt did for `binaries`, which have been judged.
    pub fn records(&self, binaries: &[Binary]) -> Vec<ReceiptRecord> {
        let record = |(receipt, sha256): &(Receipt, Digest)| {
            let recorded = || binaries.iter().filter(|binary| receipt.records(binary.sha256));
            let cites = |finding: &&Finding| finding.evidence.iter().any(|seen| seen.probe == probe(*sha256));
            let settled = recorded().flat_map(|binary| &binary.findings).filter(cites).map(|it| it.check.clone());
            let settled = Vec::from_iter(BTreeSet::from_iter(settled));
            ReceiptRecord { name: receipt.label(), sha256: *sha256, binaries: recorded().count(), settled }
        };
        self.0.iter().map(record).collect()
    }

    /// What the binary's `own` finding becomes. A receipt settles what the bytes leave open, and outweighs a version,
    /// which says nothing of patches. It never overrules a trace of the fault.
    pub fn settle(&self, fix: &Fix, binary: &Facts, own: Option<Finding>) -> Option<Finding> {
        let speakers = || self.0.iter().filter_map(|(receipt, digest)| Some((receipt, digest, proof(receipt, fix)?)));
        let word =
            speakers().filter(|(receipt, ..)| receipt.records(binary.sha256)).max_by_key(|(.., proof)| proof.verdict);
        let mut finding = match own {
            Some(finding) => finding,
            // With no component to go by, it concerns what a receipt records, and any other file of such a name.
            None if matches!(fix.binary, Evidence::Receipt) && fix.component.is_none() => {
                let is_named =
                    |receipt: &Receipt| receipt.outputs.keys().any(|it| file_name(it) == file_name(&binary.path));
                (word.is_some() || speakers().any(|(receipt, ..)| is_named(receipt))).then(|| traceless(fix))?
            }
            None => return None,
        };
        let Some((receipt, digest, proof)) = word else { return Some(finding) };
        let is_settled = match (finding.verdict, proof.verdict) {
            (Verdict::Unknown, Verdict::Present | Verdict::Missing) | (Verdict::Present, Verdict::Missing) => true,
            (Verdict::Missing, Verdict::Present) => matches!(fix.binary, Evidence::Version(_)),
            _ => false,
        };
        if is_settled {
            finding.verdict = proof.verdict;
            finding.reason = format!("the receipt of its build is the evidence: {}", proof.reason);
            let build = format!("{}, built from {}", receipt.label(), receipt.source);
            finding.evidence.push(Observation::new(EvidenceKind::Receipt, probe(*digest), Some(build)));
        }
        Some(finding)
    }
}

/// The finding for a fix that only a receipt can settle.
pub fn traceless(fix: &Fix) -> Finding {
    Finding::new(
        &fix.id,
        Verdict::Unknown,
        "the fix leaves no trace in a binary, and no receipt settles it for these bytes",
    )
}

fn proof<'a>(receipt: &'a Receipt, fix: &Fix) -> Option<&'a Proof> {
    receipt.fixes.get(&fix.id).filter(|proof| proof.upstream == fix.upstream)
}

fn probe(receipt: Digest) -> String {
    format!("sha256 {receipt}")
}
