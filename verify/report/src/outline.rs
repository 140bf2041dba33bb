//! What every report says of a check, before any format is chosen.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::{Audit, Rule, RuntimeCheck, Status, Verdict, WaiverRecord, WaiverState};
use modelcut_manifests::ledger::MODEL_COMPAT;

use super::{Section, one_line};

pub struct Check<'a> {
    pub id: &'a str,
    pub verdict: Verdict,
    pub rule: &'a Rule,
    pub is_required: bool,
    pub items: Vec<Item<'a>>,
}

/// One binary under a fix, or one runtime under a model.
pub struct Item<'a> {
    pub verdict: Verdict,
    pub waived: bool,
    pub abi: &'a str,
    pub path: &'a str,
    /// The reason, then the evidence.
    pub lines: Vec<String>,
}

/// The worst first.
pub fn checks(audit: &Audit) -> Vec<Check<'_>> {
    let mut checks = Vec::from_iter(audit.checks.iter().filter_map(|(id, &verdict)| {
        let items = if id == MODEL_COMPAT { model_items(audit) } else { fix_items(audit, id) };
        let is_required = audit.required.contains(id) || id == MODEL_COMPAT;
        Some(Check { id, verdict, rule: audit.rules.get(id)?, is_required, items })
    }));
    checks.sort_by_key(|check| std::cmp::Reverse((check.is_required, check.verdict)));
    checks
}

impl<'a> Check<'a> {
    /// The items worth a person's time: all of a required check's, and otherwise those that decide against.
    fn notable(&self) -> impl Iterator<Item = &Item<'_>> {
        let decides = self.rule.outcome.is_some();
        self.items.iter().filter(move |item| self.is_required || (decides && item.verdict >= Verdict::Unknown))
    }

    /// The items that keep it from passing.
    pub fn objecting(&self) -> impl Iterator<Item = &Item<'a>> {
        let objects = self.rule.outcome > Some(Status::Pass);
        self.items.iter().filter(move |item| objects && item.verdict >= Verdict::Unknown && !self.excuses(item))
    }

    /// Whether someone has decided that this item is no matter, or it cannot hurt the release.
    pub fn excuses(&self, item: &Item) -> bool {
        item.waived || self.rule.harmless.is_some() || self.rule.spared_abis.contains(item.abi)
    }

    pub fn remark(&self) -> String {
        let is_let_through = self.verdict >= Verdict::Unknown && self.rule.outcome == Some(Status::Pass);
        let excuse = match &self.rule.harmless {
            Some(reason) if self.verdict >= Verdict::Unknown => Some(format!("harmless here: {reason}")),
            _ if is_let_through && self.items.iter().any(|item| item.waived) => Some("waived".to_owned()),
            _ => is_let_through.then(|| "harmless on the release's systems".to_owned()),
        };
        Vec::from_iter(self.is_required.then(|| "required".to_owned()).into_iter().chain(excuse)).join(", ")
    }
}

impl Item<'_> {
    /// Its heading, and `lines` indented below it.
    pub fn outline(&self, lines: Vec<String>) -> Vec<String> {
        [self.heading()].into_iter().chain(lines.iter().map(|line| format!("    {line}"))).collect()
    }

    pub fn heading(&self) -> String {
        let waived = if self.waived { " (waived)" } else { "" };
        one_line(format!("{}{waived}  {}  {}", self.verdict, self.abi, self.path).trim_end())
    }
}

fn fix_items<'a>(audit: &'a Audit, id: &'a str) -> Vec<Item<'a>> {
    let items = audit.findings(id).map(|(binary, finding)| {
        let lines = [finding.reason.clone()].into_iter().chain(finding.evidence.iter().map(ToString::to_string));
        let lines = lines.map(|line| one_line(&line)).collect();
        Item { verdict: finding.verdict, waived: finding.waived, abi: &binary.abi, path: &binary.path, lines }
    });
    items.collect()
}

fn model_items(audit: &Audit) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for model in &audit.models {
        let line = |text: String| one_line(&format!("{}: {text}", model.path));
        for RuntimeCheck { abi, path, verdict, missing, unknown } in &model.runtimes {
            let lacked = missing.iter().map(|need| line(format!("it lacks {need}")));
            let unseen = unknown.iter().map(|need| line(format!("its bytes do not show whether it has {need}")));
            let mut lines = Vec::from_iter(lacked.chain(unseen));
            lines.extend(lines.is_empty().then(|| line("nothing missing, going by names".to_owned())));
            let path = path.as_deref().unwrap_or_default();
            items.push(Item { verdict: *verdict, waived: false, abi, path, lines });
        }
        if model.runtimes.iter().all(|runtime| runtime.verdict == Verdict::NotApplicable) {
            let lines = vec![line("no runtime that loads it, with its backends, was found".to_owned())];
            items.push(Item { verdict: model.verdict, waived: false, abi: "every ABI", path: "", lines });
        }
    }
    items
}

/// The evidence for each check that matters, then what could not be read, then the waivers.
pub fn details(audit: &Audit, checks: &[Check]) -> Vec<Section> {
    let evidence = |check: &Check| {
        let Rule { upstream, symptom, devices, .. } = check.rule;
        let about = upstream.iter().flat_map(|link| {
            [link.clone(), format!("without it: {symptom}"), format!("devices: {}", devices.join("; "))]
        });
        let items = check.notable().flat_map(|item| item.outline(item.lines.clone()));
        Section::new(format!("{}: {}", check.id, check.verdict), about.chain(items))
    };
    let rest =
        [Section::new("Could not be read", gaps(audit)), Section::new("Waivers", audit.waivers.iter().map(waiver))];
    checks.iter().filter(|check| check.notable().next().is_some()).map(evidence).chain(rest).collect()
}

/// What was recognised, as in `linux-x86_64  ggml 0.29.0 (cpu, vulkan)`.
pub fn runtimes(audit: &Audit) -> Section {
    let mut backends: BTreeMap<(&str, String), BTreeSet<&str>> = BTreeMap::new();
    for binary in &audit.binaries {
        for component in binary.components.keys() {
            let runtime = (&*binary.abi, binary.release_of(component));
            backends.entry(runtime).or_default().extend(binary.backends_of(component));
        }
    }
    let width = backends.keys().map(|(abi, _)| abi.len()).max().unwrap_or(0);
    let line = |((abi, release), backends): ((&str, String), BTreeSet<&str>)| {
        format!("{abi:width$}  {release} ({})", Vec::from_iter(backends).join(", ")).trim_end_matches(" ()").to_owned()
    };
    Section::new("Runtimes", backends.into_iter().map(line))
}

/// What was audited and by what, as labels and values.
pub fn provenance(audit: &Audit) -> Vec<(&'static str, String)> {
    let Audit { target, ledger, .. } = audit;
    let reviewed = ledger.reviewed.map(|date| format!(", reviewed {date}")).unwrap_or_default();
    let mut lines = vec![
        ("target", format!("sha256 {} (binaries: {})", target.sha256, audit.binaries.len())),
        ("ledger", format!("sha256 {} ({} fixes{reviewed})", ledger.sha256, ledger.entries)),
    ];
    let file = |sha256, name: &str| format!("sha256 {sha256} ({})", one_line(name));
    lines.extend(target.locks.iter().map(|it| ("lock", format!("{} (packages: {})", one_line(&it.file), it.packages))));
    lines.extend(target.followed.iter().map(|followed| ("pinned", file(followed.sha256, &followed.name))));
    lines.extend(audit.receipts.iter().map(|it| ("receipt", file(it.sha256, &it.to_string()))));
    lines.extend(target.skipped.iter().map(|skipped| ("unread", one_line(skipped))));
    lines.extend(audit.models.iter().map(|model| ("model", file(model.sha256, &model.path))));
    lines
}

pub fn gaps(audit: &Audit) -> Vec<String> {
    audit.gaps.iter().map(|gap| one_line(&gap.to_string())).collect()
}

/// What could not be read, then the waivers.
pub fn notes(audit: &Audit) -> Vec<String> {
    gaps(audit).into_iter().chain(audit.waivers.iter().map(waiver)).collect()
}

pub fn waiver(WaiverRecord { waiver, state }: &WaiverRecord) -> String {
    let scope = waiver.path.as_ref().map(|path| format!(" in {path}")).unwrap_or_default();
    one_line(&format!("{state} waiver for {}{scope}, until {}: {}", waiver.fix, waiver.expires, waiver.reason))
}

pub fn conclusion(audit: &Audit) -> String {
    match (audit.status, audit.required.as_slice()) {
        (Status::Pass, []) => format!("no check objects{}", caveats(audit)),
        (Status::Pass, _) => format!("every required check is met{}", caveats(audit)),
        (Status::Undecided, _) if audit.binaries.is_empty() && audit.gaps.is_empty() => {
            "it has no native code; if it is one APK of a split install, name the folder that holds them all".to_owned()
        }
        _ if audit.objections.len() > 6 => {
            format!("{}; and {} more", audit.objections[..5].join("; "), audit.objections.len() - 5)
        }
        _ => audit.objections.join("; "),
    }
}

/// The last line is all that many read, so it says what a pass has let through.
fn caveats(audit: &Audit) -> String {
    let used = audit.waivers.iter().filter(|record| record.state == WaiverState::Used);
    let waived = used.map(|record| format!("; {} is waived until {}", record.waiver.fix, record.waiver.expires));
    let unasked = checks(audit).iter().filter(|it| it.verdict == Verdict::Missing && it.rule.outcome.is_none()).count();
    let unread = audit.target.skipped.first().map(|_| "; a part was left unread".to_owned());
    waived.chain(unread).chain((unasked > 0).then(|| format!("; missing, but not required: {unasked}"))).collect()
}
