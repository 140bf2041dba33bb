//! What a bundle is held to before anything of it is believed. Nothing here uses the network or runs an artifact.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use modelcut_io::os_metadata::is_overlooked;
use modelcut_io::progress::{Progress, Unit};
use modelcut_io::{Error, disk, side_by_side};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Audit, Status};
use modelcut_manifests::release::{self, FileRecord, Release, ShippedRecord, Standing, VariantRecord};
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{OpenError, damaged};
use crate::files::{read_small, total_bytes};
use crate::sign::{PublicKey, Signature};
use crate::{Bundle, Published, attest};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// Every listed file has its digest, and there is no other.
    Files,
    /// `release.json` has its own checksum, and `SHA256SUMS` agrees with it.
    Record,
    /// `release.json` shows that every audit and smoke test passed, or was excused.
    Gates,
    /// The given key signed exactly these files.
    Signature,
}

/// Whose signature a bundle must have, and what it must be.
#[derive(Clone, Copy, Default)]
pub struct Trust<'a> {
    pub key: Option<&'a PublicKey>,
    /// A signature that is kept apart, to be used in place of the bundle's own.
    pub signature: Option<&'a Path>,
    /// Where it came from. A good signature alone would let an older release stand in for a newer one.
    pub origin: Option<&'a Published>,
}

impl Bundle {
    /// Opens a folder, or unpacks a zip to a temporary one. It refuses all that `verify` would without a key.
    pub fn open(path: &Path, progress: &dyn Progress) -> Result<Self, OpenError> {
        let bundle = Self::load(path, progress)?;
        let faults = bundle.faults(Trust::default(), progress)?;
        match Vec::from_iter(faults.into_values().flatten()).as_slice() {
            [] => Ok(bundle),
            faults => Err(damaged(path, faults)),
        }
    }

    /// What each check finds wrong.
    pub(super) fn faults(&self, trust: Trust, progress: &dyn Progress) -> Result<BTreeMap<Check, Vec<String>>, Error> {
        let detached = trust.signature.map(read_small).transpose()?;
        let name = trust.signature.unwrap_or(Path::new(release::SIGNATURE)).display();
        let of_signature = match detached.as_ref().or(self.signature.as_ref()) {
            Some(signature) => self.signature_faults(signature, trust.key),
            None => Vec::from_iter(trust.key.map(|_| "is missing: the bundle is not signed".to_owned())),
        };
        Ok(BTreeMap::from([
            (Check::Files, self.file_faults(progress)?),
            (Check::Record, self.record_faults(trust.origin)),
            (Check::Gates, self.gate_faults()),
            (Check::Signature, of_signature.iter().map(|fault| format!("{name} {fault}")).collect()),
        ]))
    }

    pub fn is_signed(&self) -> bool {
        self.signature.is_some()
    }

    /// Whether `key` signed exactly this bundle's files.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.signature.as_ref().is_some_and(|signature| self.signature_faults(signature, Some(key)).is_empty())
    }

    fn file_faults(&self, progress: &dyn Progress) -> Result<Vec<String>, Error> {
        let files = &self.release().files;
        let task = progress.start("Checking the bundle's hashes", Some(total_bytes(files.values())), Unit::Bytes);
        let fault = |(name, listed): (&String, &FileRecord)| {
            let path = self.root().join(name);
            Ok::<_, Error>(match fs::metadata(&path).ok().filter(fs::Metadata::is_file).map(|file| file.len()) {
                None => Some(format!("{name} is missing")),
                Some(bytes) if bytes != listed.bytes => {
                    Some(format!("{name} has {bytes} bytes in place of {}", listed.bytes))
                }
                Some(_) => Some(disk::sha256(&path, task.as_ref())?)
                    .filter(|sha256| *sha256 != listed.sha256)
                    .map(|sha256| format!("{name} has the sha256 {sha256} in place of {}", listed.sha256)),
            })
        };
        let mut faults = Vec::from_iter(side_by_side(files, fault)?.into_iter().flatten());
        for variant in self.release().variants() {
            if files.get(&variant.file) != Some(&FileRecord { sha256: variant.sha256, bytes: variant.bytes }) {
                faults.push(format!("{} is not listed with the digest of its variant", variant.file));
            }
        }
        let known = self.files();
        let is_extra = |name: &&String| !known.contains_key(*name) && !is_overlooked(name);
        faults.extend(self.found.iter().filter(is_extra).map(|name| format!("{name} is not listed")));
        Ok(faults)
    }

    fn record_faults(&self, origin: Option<&Published>) -> Vec<String> {
        let Release { files, tag, .. } = self.release();
        let sums_agree = files.get(release::SUMS).is_some_and(|sums| sums.sha256 == Digest::of(attest::sums(files)));
        let faults = [
            (!self.index.is_intact).then(|| format!("{} was changed after it was written", release::FILE_NAME)),
            (!sums_agree).then(|| format!("{} and {} list different files", release::SUMS, release::FILE_NAME)),
            origin
                .and_then(|it| it.other_tag(tag))
                .map(|other| format!("the address is that of {other}, and it serves {tag}")),
        ];
        faults.into_iter().flatten().collect()
    }

    fn gate_faults(&self) -> Vec<String> {
        let release = self.release();
        let of_variant = |it: &VariantRecord| Some(format!("{} {}", it.file, variant_fault(it, &release.shipped)?));
        let mut faults = Vec::from_iter(release.variants().filter_map(of_variant));
        let failed = release.all_audits().filter(|audit| !has_passed(audit));
        faults.extend(failed.map(|audit| format!("{} did not pass its audit", audit.target.name)));
        faults.extend(release.audits.is_empty().then(|| "no audit of the runtime is recorded".to_owned()));
        faults
    }

    /// Without a key, all that can be told is whether the signature speaks of these files.
    fn signature_faults(&self, signature: &[u8], key: Option<&PublicKey>) -> Vec<String> {
        let signed = Signature::parse(signature).and_then(|signature| {
            key.map_or(Ok(()), |key| signature.check(key))?;
            signature.files()
        });
        let mut signed = match signed {
            Ok(files) => files,
            Err(fault) => return vec![fault],
        };
        // Paths that the signer chose to ignore are not excused: an app would load them all the same.
        let mut faults = Vec::new();
        for (name, file) in self.files().into_iter().filter(|(name, _)| name != release::SIGNATURE) {
            match signed.remove(&name) {
                None => faults.push(format!("does not cover {name}")),
                Some(other) if other != file.sha256 => faults.push(format!("is over other bytes for {name}")),
                Some(_) => {}
            }
        }
        let gone = signed.into_keys().filter(|name| !is_overlooked(name));
        faults.extend(gone.map(|name| format!("covers {name}, which is not in the bundle")));
        faults
    }
}

fn variant_fault(variant: &VariantRecord, shipped: &[ShippedRecord]) -> Option<String> {
    let mut results = variant.smoke.iter().chain(variant.runs.iter().flat_map(|run| &run.smoke));
    if variant.standing() > Standing::Untested {
        return Some("did not pass its smoke test".to_owned());
    } else if variant.untested.is_some() {
        let was_measured = results.any(|result| result.quality.is_some());
        return was_measured.then(|| "is marked untested, and has the results of a test".to_owned());
    } else if !variant.runs.is_empty() && variant.runs.iter().all(|run| run.smoke.is_none()) {
        return Some("has the results of a test, and ran on no runtime".to_owned());
    }
    let is_told = |name: &&String| {
        variant.runs.iter().any(|run| run.runtime == **name && run.smoke.is_some() != run.not_run.is_some())
    };
    let hosted = shipped.iter().filter(|runtime| runtime.not_hosted.is_none()).map(|runtime| &runtime.name);
    let untold = hosted.chain(variant.runs.iter().map(|run| &run.runtime)).find(|name| !is_told(name))?;
    Some(format!("must have either a result on {untold} or a reason that it has none"))
}

/// Its status must follow from what it found.
fn has_passed(audit: &Audit) -> bool {
    audit.status == Status::Pass
        && audit.objections.is_empty()
        && audit.rules.values().all(|rule| rule.outcome <= Some(Status::Pass))
}
