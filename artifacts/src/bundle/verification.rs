//! Whether a bundle is what was released, and by whom. Nothing here uses the network or runs an artifact.

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Binary, Status, Verdict};
use modelcut_manifests::release::{self, Standing};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Bundle, OpenError, is_overlooked, read_small};
use crate::progress::Progress;
use crate::sign::{Digests, PublicKey, Signature};
use crate::{Error, attest, one_line};

/// What `verify` reports of a bundle, in the words that it uses for a package.
#[derive(Serialize, JsonSchema)]
pub struct Verification {
    pub version: u32,
    pub status: Status,
    /// Absent if `release.json` cannot be read.
    pub tag: Option<String>,
    pub checks: BTreeMap<Check, Verdict>,
    /// Each reason that it did not pass.
    pub objections: Vec<String>,
    /// Whether there is a signature, good or bad.
    pub signed: bool,
    /// The id of the key that the signature was checked against.
    pub key: Option<Digest>,
    /// The artifacts that were released without being run.
    pub untested: Vec<String>,
    /// Files that file browsers and download tools leave. Nothing vouches for them.
    pub overlooked: Vec<String>,
    /// Always empty: no binary is audited again.
    pub binaries: Vec<Binary>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// Every listed file has its digest, and there is no other.
    Files,
    /// `release.json` has its own checksum, and `SHA256SUMS` agrees with it.
    Record,
    /// `release.json` says that every audit and smoke test passed.
    Gates,
    /// The given key signed exactly these files.
    Signature,
}

/// Whose signature a bundle must have.
#[derive(Clone, Copy, Default)]
pub struct Trust<'a> {
    pub key: Option<&'a PublicKey>,
    /// A signature that is kept apart, to be used in place of the bundle's own.
    pub signature: Option<&'a Path>,
}

impl Verification {
    const VERSION: u32 = 1;

    /// Also returns the bundle, if it passes.
    pub fn of(path: &Path, trust: Trust, progress: &dyn Progress) -> Result<(Self, Option<Bundle>), Error> {
        let mut report = Self {
            version: Self::VERSION,
            status: Status::Pass,
            tag: None,
            checks: [Check::Files, Check::Record, Check::Gates, Check::Signature]
                .map(|it| (it, Verdict::Unknown))
                .into(),
            objections: Vec::new(),
            signed: false,
            key: trust.key.map(PublicKey::id),
            untested: Vec::new(),
            overlooked: Vec::new(),
            binaries: Vec::new(),
        };
        let (bundle, found) = match Bundle::load(path, progress) {
            Ok(loaded) => loaded,
            Err(OpenError::Unreadable(error)) => return Err(error),
            Err(OpenError::Damaged(error)) => {
                let text = error.to_string();
                let lines = text.lines().filter(|line| !line.starts_with("hint:"));
                report.judge(Check::Files, lines.map(|line| line.trim().to_owned()).collect());
                return Ok((report, None));
            }
        };
        report.tag = Some(bundle.release().tag.clone());
        report.overlooked = found.iter().filter(|name| is_overlooked(name)).cloned().collect();
        let variants = bundle.release().models.iter().flat_map(|model| &model.variants);
        report.untested = variants.filter(|it| it.standing() == Standing::Untested).map(|it| it.file.clone()).collect();
        report.judge(Check::Files, bundle.faults(&found, progress)?);
        report.judge(Check::Record, bundle.record_faults());
        report.judge(Check::Gates, bundle.gate_faults());

        let detached = trust.signature.map(read_small).transpose()?;
        let name = trust.signature.map_or(release::SIGNATURE.to_owned(), |path| path.display().to_string());
        let signature = detached.as_deref().or(bundle.signature.as_deref());
        report.signed = signature.is_some();
        let faults = match signature {
            Some(signature) => bundle.signature_faults(signature, trust.key),
            None => Vec::from_iter(trust.key.map(|_| "is missing: the bundle is not signed".to_owned())),
        };
        if faults.is_empty() && trust.key.is_none() {
            report.checks.insert(Check::Signature, Verdict::NotApplicable);
        } else {
            report.judge(Check::Signature, faults.iter().map(|fault| format!("{name} {fault}")).collect());
        }
        let bundle = (report.status == Status::Pass).then_some(bundle);
        Ok((report, bundle))
    }

    fn judge(&mut self, check: Check, faults: Vec<String>) {
        self.checks.insert(check, if faults.is_empty() { Verdict::Present } else { Verdict::Missing });
        if !faults.is_empty() {
            self.status = Status::Fail;
        }
        self.objections.extend(faults.iter().map(|fault| one_line(fault)));
    }
}

impl Bundle {
    /// Whether `key` signed exactly this bundle's files.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.signature.as_ref().is_some_and(|signature| self.signature_faults(signature, Some(key)).is_empty())
    }

    /// What a signature must cover.
    fn digests(&self) -> Digests {
        let files = self.files().into_iter().filter(|(name, _)| name != release::SIGNATURE);
        files.map(|(name, file)| (name, file.sha256)).collect()
    }

    fn record_faults(&self) -> Vec<String> {
        let files = &self.release().files;
        let sums_agree = files.get(release::SUMS).is_none_or(|sums| sums.sha256 == Digest::of(attest::sums(files)));
        let faults = [
            (!self.index.is_intact).then(|| format!("{} was changed after it was written", release::FILE_NAME)),
            (!sums_agree).then(|| format!("{} and {} list different files", release::SUMS, release::FILE_NAME)),
        ];
        faults.into_iter().flatten().collect()
    }

    fn gate_faults(&self) -> Vec<String> {
        let release = self.release();
        let variants = release.models.iter().flat_map(|model| &model.variants);
        let variants = variants.filter(|variant| variant.standing() > Standing::Untested);
        let audits = release.audits.iter().chain(release.builds.iter().map(|build| &build.audit));
        let audits = audits.filter(|audit| audit.status != Status::Pass);
        (variants.map(|variant| format!("{} did not pass its smoke test", variant.file)))
            .chain(audits.map(|audit| format!("{} did not pass its audit", audit.target.name)))
            .chain(release.audits.is_empty().then(|| "no audit of the runtime is recorded".to_owned()))
            .collect()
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
        for (name, sha256) in self.digests() {
            match signed.remove(&name) {
                None => faults.push(format!("does not cover {name}")),
                Some(other) if other != sha256 => faults.push(format!("is over other bytes for {name}")),
                Some(_) => {}
            }
        }
        let gone = signed.into_keys().filter(|name| !is_overlooked(name));
        faults.extend(gone.map(|name| format!("covers {name}, which is not in the bundle")));
        faults
    }
}
