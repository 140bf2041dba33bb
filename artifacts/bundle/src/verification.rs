//! Whether a bundle is what was released, and by whom.

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_io::os_metadata::is_overlooked;
use modelcut_io::progress::Progress;
use modelcut_io::{Error, one_line};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Binary, Status, Verdict, WaiverRecord, WaiverState};
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::release::Standing;
use schemars::JsonSchema;
use serde::Serialize;

use crate::sign::PublicKey;
use crate::{Bundle, Check, OpenError, Trust};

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
    /// The fixes that the release was allowed to lack.
    pub waivers: Vec<Waived>,
    /// Files that file browsers and download tools leave. Nothing vouches for them.
    pub overlooked: Vec<String>,
    /// Always empty: no binary is audited again.
    pub binaries: Vec<Binary>,
}

/// A waiver that the release was cut with.
#[derive(Serialize, JsonSchema)]
pub struct Waived {
    #[serde(flatten)]
    pub waiver: Waiver,
    /// The packages in which it excused a finding. There are none if nothing needed it.
    pub packages: Vec<String>,
}

impl Verification {
    /// Also returns the bundle, if it passes.
    pub fn of(path: &Path, trust: Trust, progress: &dyn Progress) -> Result<(Self, Option<Bundle>), Error> {
        let mut report = Self {
            version: 1,
            status: Status::Pass,
            tag: None,
            checks: [Check::Files, Check::Record, Check::Gates, Check::Signature]
                .map(|it| (it, Verdict::Unknown))
                .into(),
            objections: Vec::new(),
            signed: false,
            key: trust.key.map(PublicKey::id),
            untested: Vec::new(),
            waivers: Vec::new(),
            overlooked: Vec::new(),
            binaries: Vec::new(),
        };
        let bundle = match Bundle::load(path, progress) {
            Ok(bundle) => bundle,
            Err(OpenError::Unreadable(error)) => return Err(error),
            Err(OpenError::Damaged(error)) => {
                report.judge(Check::Files, error.cause.lines().map(|line| line.trim().to_owned()).collect());
                return Ok((report, None));
            }
        };
        report.tag = Some(bundle.release().tag.clone());
        report.overlooked = bundle.found.iter().filter(|name| is_overlooked(name)).cloned().collect();
        let variants = bundle.release().variants();
        report.untested = variants.filter(|it| it.standing() == Standing::Untested).map(|it| it.file.clone()).collect();
        report.waivers = waivers(&bundle);

        report.signed = trust.signature.is_some() || bundle.is_signed();
        for (check, faults) in bundle.faults(trust, progress)? {
            if check == Check::Signature && faults.is_empty() && trust.key.is_none() {
                report.checks.insert(check, Verdict::NotApplicable);
            } else {
                report.judge(check, faults);
            }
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

/// Each once, though every audit records them all.
fn waivers(bundle: &Bundle) -> Vec<Waived> {
    let mut all: Vec<Waived> = Vec::new();
    for audit in bundle.release().all_audits() {
        for WaiverRecord { waiver, state } in &audit.waivers {
            let package = (*state == WaiverState::Used).then(|| audit.target.name.clone());
            match all.iter_mut().find(|known| known.waiver == *waiver) {
                Some(known) => known.packages.extend(package.filter(|name| !known.packages.contains(name))),
                None => all.push(Waived { waiver: waiver.clone(), packages: Vec::from_iter(package) }),
            }
        }
    }
    all
}
