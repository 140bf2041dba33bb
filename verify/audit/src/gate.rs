//! From findings to a status: which checks decide, what is waived, and what passes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use modelcut_io::Error;
use modelcut_manifests::audit::{Audit, LedgerRecord, Rule, Status, Verdict, WaiverRecord, WaiverState};
use modelcut_manifests::ledger::{Evidence, Fix, Ledger, MODEL_COMPAT, System, Waiver};
use modelcut_manifests::{RuntimeKind, Target};

use super::duplicates::{self, UNIQUE_SYMBOLS};
use super::exposure::{Exposure, system_of};
use super::{EXECUTORCH, Facts, Model, Package};
use crate::binary::Abi;

#[derive(Default)]
pub struct Policy {
    /// If there are any, only these checks decide, with those of `models` and of `exposure`.
    pub required: Vec<String>,
    /// The files of a release, and the fixes that are required for their sake.
    pub exposure: Option<Exposure>,
    pub waivers: Vec<Waiver>,
    pub models: Vec<Model>,
    /// The ABIs that must have the models' backends.
    pub abis: Vec<String>,
    /// In a release, its variants' backends: a required fix that concerns none of them need not apply.
    pub release_backends: Option<Vec<Target>>,
    /// Whether the target must hold some runtime, whatever is required. It always must if nothing is.
    pub needs_runtime: bool,
    /// The day that waivers are held against, if not today.
    pub today: Option<Date>,
}

/// What say a fix has in the status.
enum Stake {
    /// Every binary must have it.
    Whole { need_not_apply: bool },
    /// Those must have it that could hurt the release's files without it.
    Files,
    /// None could, for this reason.
    Harmless(String),
    /// It is not required.
    None,
}

impl Policy {
    /// The ids of the checks that it requires. An unknown one is an error, as is an unknown ABI.
    pub fn required_checks(&self, ledger: &Ledger) -> Result<Vec<String>, Error> {
        let hint = "name one of its fixes, or add a ledger folder of your own";
        let id = |name: &String| {
            ledger.fix(name).map(|fix| fix.id.clone()).map_err(|cause| Error::new("the ledger", cause, hint))
        };
        self.waivers.iter().try_for_each(|waiver| id(&waiver.fix).map(drop))?;
        let mut abis = self.abis.iter().chain(self.exposure.iter().flat_map(|exposure| &exposure.abis));
        abis.try_for_each(|name| Abi::check_name(name))?;
        let check = |name: &String| {
            let own = [MODEL_COMPAT, UNIQUE_SYMBOLS].into_iter().find(|own| name.eq_ignore_ascii_case(own));
            own.map_or_else(|| id(name), |own| Ok(own.to_owned()))
        };
        let mut checks = self.required.iter().map(check).collect::<Result<Vec<_>, _>>()?;
        checks.extend((!self.models.is_empty() && !self.lets_all_decide()).then(|| MODEL_COMPAT.to_owned()));
        checks.extend(
            ledger.fixes().filter(|fix| matches!(self.stake(fix, ledger), Stake::Files)).map(|it| it.id.clone()),
        );
        checks.sort();
        checks.dedup();
        Ok(checks)
    }

    /// A model only ever adds a check, so naming one cannot turn a failure into a pass.
    fn lets_all_decide(&self) -> bool {
        self.required.is_empty() && self.release_backends.is_none() && self.exposure.is_none()
    }

    fn stake(&self, fix: &Fix, ledger: &Ledger) -> Stake {
        if self.lets_all_decide() {
            return Stake::Whole { need_not_apply: true };
        }
        if self.required.iter().any(|name| name.trim().eq_ignore_ascii_case(&fix.id)) {
            return Stake::Whole { need_not_apply: self.excuses(fix) };
        }
        match self.exposure.as_ref().filter(|exposure| exposure.fixes.contains(&fix.id)) {
            Some(exposure) => exposure.harmless(fix, ledger, &self.models).map_or(Stake::Files, Stake::Harmless),
            None => Stake::None,
        }
    }

    fn abis_for(&self, model: &Model) -> Vec<String> {
        let of_release = self.exposure.iter().flat_map(|exposure| exposure.abis_for(model));
        Vec::from_iter(BTreeSet::from_iter(self.abis.iter().chain(of_release).cloned()))
    }

    /// Whether a required `fix` may turn out not to apply.
    fn excuses(&self, fix: &Fix) -> bool {
        let concerns = |backend: &Target| {
            backend.is_on(RuntimeKind::Executorch)
                && fix.component.as_deref() == Some(EXECUTORCH)
                && fix.backend.as_ref().is_none_or(|name| name == backend.name())
        };
        self.release_backends.as_ref().is_some_and(|backends| !backends.iter().any(concerns))
    }
}

impl Package {
    pub fn audit(&self, policy: &Policy) -> Result<Audit, Error> {
        let ledger = &self.ledger;
        let mut audit = Audit {
            version: Audit::VERSION,
            status: Status::Pass,
            objections: Vec::new(),
            target: self.target.clone(),
            ledger: LedgerRecord {
                sha256: ledger.digest(),
                entries: ledger.fixes().count(),
                reviewed: ledger.fixes().map(|fix| fix.reviewed).max(),
            },
            required: policy.required_checks(ledger)?,
            checks: BTreeMap::new(),
            rules: BTreeMap::new(),
            binaries: self.judge(),
            models: policy.models.iter().map(|model| self.check(model, policy.abis_for(model))).collect(),
            gaps: self.gaps.clone(),
            waivers: Vec::new(),
            receipts: Vec::new(),
        };
        // A release answers for its own files, and not for those that a package came with.
        let carried = self.models.iter().filter(|_| policy.release_backends.is_none());
        audit.models.extend(carried.map(|model| self.check(model, policy.abis.clone())));
        let requires_models = audit.required.iter().any(|check| check == MODEL_COMPAT);
        if requires_models && audit.models.is_empty() {
            return Err(Error::new(MODEL_COMPAT, "is required, but there is no model to check", "add --model FILE"));
        }
        audit.receipts = self.receipts.records(&audit.binaries);
        waive(&mut audit, policy);
        ledger.fixes().for_each(|fix| self.judge_fix(&mut audit, fix, policy));
        if !audit.models.is_empty() {
            let verdict = Verdict::worst(audit.models.iter().map(|model| model.verdict));
            let outcome = (requires_models || audit.required.is_empty()).then(|| outcome(verdict, false));
            let rule =
                own_rule("The runtime has all that the model needs to load", "The model does not load.", outcome);
            record(&mut audit, MODEL_COMPAT, verdict, verdict, rule);
        }
        if audit.required.iter().any(|check| check == UNIQUE_SYMBOLS) {
            self.judge_duplicates(&mut audit);
        }
        let is_runtime = |binary: &Facts| !binary.parts.is_empty() || (policy.needs_runtime && binary.llama.is_some());
        if (policy.lets_all_decide() || policy.needs_runtime) && !self.binaries.iter().any(is_runtime) {
            audit.status = audit.status.max(Status::Undecided);
            audit.objections.push("no inference runtime was recognised".to_owned());
        } else {
            for backend in policy.exposure.iter().flat_map(|exposure| exposure.absent_backends(&self.binaries)) {
                audit.status = audit.status.max(if self.gaps.is_empty() { Status::Fail } else { Status::Undecided });
                audit.objections.push(format!("nothing here runs the manifest's {backend} files"));
            }
        }
        Ok(audit)
    }

    fn judge_fix(&self, audit: &mut Audit, fix: &Fix, policy: &Policy) {
        let stake = policy.stake(fix, &self.ledger);
        // What could not be read may hold an unfixed copy, and no waiver speaks for it.
        let is_for_android = matches!(fix.binary, Evidence::AndroidPageSize(_));
        let gaps = self.gaps.iter().filter(|gap| gap.may_hide(fix.component.as_deref()));
        let mut gaps = gaps.filter(|gap| !(is_for_android && gap.system == Some(System::Apple)));
        let doubt = gaps.clone().next().map(|_| Verdict::Unknown);
        let verdict = Verdict::worst(audit.findings(&fix.id).map(|(_, finding)| finding.verdict).chain(doubt));
        let abis = audit.findings(&fix.id).map(|(binary, _)| &binary.abi);
        let exposure = policy.exposure.as_ref().filter(|_| matches!(stake, Stake::Files));
        let counts = |system| exposure.is_none_or(|exposure| exposure.reaches(fix, system));
        let spared_abis: BTreeSet<String> = abis.filter(|abi| !counts(system_of(abi))).cloned().collect();
        let counted = audit.findings(&fix.id).filter(|(binary, _)| !spared_abis.contains(&binary.abi));
        let unwaived = counted.map(|(_, finding)| if finding.waived { Verdict::Present } else { finding.verdict });
        let unwaived = Verdict::worst(unwaived.chain(gaps.find(|gap| counts(gap.system)).and(doubt)));
        let (outcome, harmless) = match stake {
            Stake::Whole { need_not_apply } => (Some(outcome(unwaived, need_not_apply)), None),
            // Code that is not there hurts nothing. If a file needs it, the check of the models says so.
            Stake::Files => (Some(outcome(unwaived, true)), None),
            Stake::Harmless(reason) => (None, Some(reason)),
            Stake::None => (None, None),
        };
        let Fix { title, upstream, symptom, devices, .. } = fix.clone();
        let rule = Rule { title, upstream: Some(upstream), symptom, devices, outcome, harmless, spared_abis };
        record(audit, &fix.id, verdict, unwaived, rule);
    }

    fn judge_duplicates(&self, audit: &mut Audit) {
        for (binary, finding) in audit.binaries.iter_mut().zip(duplicates::findings(&self.binaries)) {
            binary.findings.extend(finding);
        }
        let doubt = (!self.gaps.is_empty()).then_some(Verdict::Unknown);
        let verdict = Verdict::worst(audit.findings(UNIQUE_SYMBOLS).map(|(_, finding)| finding.verdict).chain(doubt));
        let title = "No two static archives of an ABI define the same symbol";
        let rule = own_rule(title, "An app that links both fails on duplicate symbols.", Some(outcome(verdict, false)));
        record(audit, UNIQUE_SYMBOLS, verdict, verdict, rule);
    }
}

/// For a check that is no fix of the ledger.
fn own_rule(title: &str, symptom: &str, outcome: Option<Status>) -> Rule {
    Rule { title: title.into(), symptom: symptom.into(), devices: vec!["all".into()], outcome, ..Rule::default() }
}

fn outcome(verdict: Verdict, need_not_apply: bool) -> Status {
    match verdict {
        Verdict::Present => Status::Pass,
        Verdict::NotApplicable if need_not_apply => Status::Pass,
        Verdict::NotApplicable | Verdict::Unknown => Status::Undecided,
        Verdict::Missing => Status::Fail,
    }
}

fn record(audit: &mut Audit, check: &str, verdict: Verdict, unwaived: Verdict, rule: Rule) {
    if let Some(outcome) = rule.outcome.filter(|outcome| *outcome != Status::Pass) {
        audit.status = audit.status.max(outcome);
        audit.objections.push(match unwaived {
            Verdict::NotApplicable => format!("{check} is required, but nothing here has the code that it concerns"),
            _ => format!("{check} is {unwaived}"),
        });
    }
    audit.checks.insert(check.to_owned(), verdict);
    audit.rules.insert(check.to_owned(), rule);
}

/// Marks the findings that waivers cover, and records what became of each waiver.
fn waive(audit: &mut Audit, policy: &Policy) {
    let today = policy.today.unwrap_or_else(Waiver::today);
    for waiver in &policy.waivers {
        let mut state = if waiver.expires < today { WaiverState::Expired } else { WaiverState::Unused };
        for binary in &mut audit.binaries {
            for finding in &mut binary.findings {
                if state != WaiverState::Expired
                    && finding.verdict >= Verdict::Unknown
                    && waiver.covers(&finding.check, &binary.path)
                {
                    finding.waived = true;
                    state = WaiverState::Used;
                }
            }
        }
        audit.waivers.push(WaiverRecord { waiver: waiver.clone(), state });
    }
}
