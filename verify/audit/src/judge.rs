//! One fix against one binary. Traces are never pooled, so a fixed library cannot vouch for its neighbour.

use std::collections::BTreeMap;

use modelcut_formats::archive::Placement;
use modelcut_manifests::audit::{EvidenceKind, Finding, Observation, Verdict};
use modelcut_manifests::ledger::{Evidence, Fix, Threshold, Trace, Traces};
use semver::Version;

use super::facts::{self, Facts, Reading};
use super::receipts;
use crate::binary::Layout;
use crate::paths::folder_of;

/// For each component of one binary, the binaries that hold the core that it runs with.
pub type Cores<'a> = BTreeMap<&'a str, Vec<&'a Facts>>;

/// A verdict, its reason and its evidence.
type Judgement = (Verdict, String, Vec<Observation>);

/// `None` if the fix has nothing to do with the binary.
pub fn finding(fix: &Fix, binary: &Facts, cores: &Cores) -> Option<Finding> {
    let component = fix.component.as_deref();
    let is_subject = component.is_some_and(|component| binary.holds(component, fix.backend.as_deref()));
    let (verdict, reason, evidence) = match &fix.binary {
        Evidence::Traces(traces) => {
            let has_code = [&traces.present, &traces.absent, &traces.only_with].iter().any(|list| binary.has_any(list));
            let is_subject = match component {
                Some(_) => is_subject || (traces.inline && has_code),
                None => has_code || binary.has_all(&traces.control),
            };
            is_subject.then(|| by_traces(traces, binary))?
        }
        Evidence::Version(threshold) => {
            let component = component.filter(|_| is_subject)?;
            let (part, cores) = (binary.parts.get(component)?, cores.get(component)?);
            let prefixes = fix.backend.as_ref().map_or(Some(&part.core_prefixes), |it| part.backend_prefixes.get(it));
            let judge = |prefix| by_version(threshold, component, prefix, binary, cores);
            let judged = prefixes.into_iter().flatten().map(|prefix| judge(Some(prefix.as_str())));
            judged.max_by_key(|(verdict, ..)| *verdict).unwrap_or_else(|| judge(None))
        }
        Evidence::AndroidPageSize(_) if is_misfiled(binary) => {
            (Verdict::Missing, format!("it is for {}, in the folder of another ABI", binary.abi), Vec::new())
        }
        Evidence::AndroidPageSize(size) => {
            by_pages(binary.layout.as_ref().filter(|_| binary.abi.is_64_bit_android())?, binary.placement, *size)
        }
        Evidence::Receipt => return is_subject.then(|| receipts::traceless(fix)),
    };
    Some(Finding { evidence, ..Finding::new(&fix.id, verdict, reason) })
}

/// A backend must run on some core. If its package shows none for its ABI, another ABI's cannot stand in.
pub fn without_core(fix: &Fix, has_no_core: impl Fn(&str) -> bool) -> Option<Finding> {
    let component = fix.component.as_deref().filter(|component| fix.backend.is_none() && has_no_core(component))?;
    let reason = format!("it has a backend of {component}, whose core was not recognised in this package and ABI");
    Some(Finding::new(&fix.id, Verdict::Unknown, reason))
}

fn by_traces(Traces { present, absent, control, only_with, .. }: &Traces, binary: &Facts) -> Judgement {
    let has_control = binary.has_all(control);
    let has_faulty_code = !only_with.is_empty() && binary.has_all(only_with);
    let has_fix = binary.has_all(present);
    let (verdict, reason) = if binary.has_any(absent) {
        (Verdict::Missing, "it still has what the fix removes")
    } else if has_fix && absent.is_empty() {
        (Verdict::Present, "it has what the fix adds")
    } else if !has_control && (has_fix || !has_faulty_code) {
        (Verdict::Unknown, "the control is not there either, so it is stripped or built without messages")
    } else if !only_with.is_empty() && !has_faulty_code && !binary.has_any(present) {
        (Verdict::NotApplicable, "it does not have the code that the fix changes")
    } else if has_fix {
        (Verdict::Present, "it has what the fix leaves, and nothing that the fix removes")
    } else {
        (Verdict::Missing, "it has the code around the fix, but not what the fix adds")
    };
    let (verdict, reason) = match verdict {
        Verdict::Present | Verdict::NotApplicable
            if binary.doubts_any(absent) || (verdict == Verdict::NotApplicable && binary.doubts_any(only_with)) =>
        {
            (Verdict::Unknown, "a symbol that cannot be demangled may be a sign of the fault")
        }
        _ => (verdict, reason),
    };
    let roles = [
        (EvidenceKind::AddedByFix, present),
        (EvidenceKind::RemovedByFix, absent),
        (EvidenceKind::FaultyCode, only_with),
        (EvidenceKind::Control, control),
    ];
    let evidence =
        roles.into_iter().flat_map(|(role, traces)| traces.iter().map(move |trace| observe(role, trace, binary)));
    (verdict, reason.to_owned(), evidence.collect())
}

fn observe(role: EvidenceKind, trace: &Trace, binary: &Facts) -> Observation {
    match binary.find(trace) {
        Some((probe, hit)) => Observation {
            count: hit.count,
            offset: hit.offset,
            ..Observation::new(role, probe, Some(hit.text.clone()))
        },
        None => {
            Observation::new(role, Vec::from_iter(trace.probes().iter().map(ToString::to_string)).join(" or "), None)
        }
    }
}

/// The worst over every core that the binary may run with. A core speaks only for backends of its own prefix.
fn by_version(
    threshold: &Threshold,
    component: &str,
    prefix: Option<&str>,
    binary: &Facts,
    cores: &[&Facts],
) -> Judgement {
    let (mut verdicts, mut evidence) = (Vec::new(), Vec::new());
    let parts = cores.iter().filter_map(|core| Some((core, core.parts.get(component)?)));
    for (core, part) in parts.filter(|(_, part)| prefix.is_none_or(|prefix| part.serves(prefix))) {
        let is_own = |reading: &&Reading| prefix.is_none() || facts::prefix(&reading.source, component) == prefix;
        let versions: Vec<&Reading> = part.versions.iter().filter(is_own).collect();
        if versions.is_empty() {
            verdicts.push((Verdict::Unknown, format!("its {component} does not say which version it is")));
        }
        for reading in versions {
            verdicts.push(compare(threshold, component, reading.value.as_deref()));
            let place = if core.path == binary.path { String::new() } else { format!(" in {}", core.path) };
            let read =
                Observation::new(EvidenceKind::Measured, format!("{}{place}", reading.source), reading.value.clone());
            evidence.push(Observation { offset: reading.offset, ..read });
        }
    }
    let alone = || (Verdict::Unknown, format!("the core of {component}, which has its version, is not beside it"));
    let (verdict, reason) = verdicts.into_iter().max().unwrap_or_else(alone);
    (verdict, reason, evidence)
}

fn compare(Threshold { fixed, unsure }: &Threshold, component: &str, text: Option<&str>) -> (Verdict, String) {
    let Some(text) = text else {
        return (Verdict::Unknown, format!("the version of its {component} cannot be read from the code"));
    };
    let Ok(version) = Version::parse(text.trim_start_matches('v')) else {
        return (Verdict::Unknown, format!("its {component} gives its version as \"{text}\""));
    };
    // A suffix such as `-dev` may mean before that release or after it.
    let release = Version::new(version.major, version.minor, version.patch);
    if version.cmp_precedence(fixed).is_ge() {
        (Verdict::Present, format!("{component} {version} is {fixed} or later"))
    } else if release >= *unsure.as_ref().unwrap_or(fixed) {
        (Verdict::Unknown, format!("builds on both sides of the fix call themselves {component} {version}"))
    } else {
        (Verdict::Missing, format!("{component} {version} is before {fixed}"))
    }
}

/// Android's loader refuses a library for another processor than its folder names.
fn is_misfiled(Facts { abi, path, .. }: &Facts) -> bool {
    let is_foreign = |name: &&str| folder_of(path).ends_with(&format!("/{name}/")) && !abi.is_called(name);
    abi.is_android() && path.ends_with(".so") && ["arm64-v8a", "x86_64"].iter().any(is_foreign)
}

fn by_pages(layout: &Layout, placement: Placement, page: u64) -> Judgement {
    let measured = |probe: &str, value: u64| Observation::new(EvidenceKind::Measured, probe, Some(value.to_string()));
    let mut evidence = vec![measured("least alignment of a LOAD segment", layout.alignment())];
    let misplaced = match placement {
        Placement::Loose => None,
        Placement::Mapped { offset } => {
            evidence.push(measured("offset in its APK", offset));
            let remedy = format!("run zipalign -P {}", page / 1024);
            (!offset.is_multiple_of(page)).then(|| format!("it does not start on a page of its APK; {remedy}"))
        }
        Placement::Compressed => Some("it is compressed in an APK that sets extractNativeLibs to false".to_owned()),
        Placement::Bundled { alignment } => {
            evidence.push(measured("alignment in BundleConfig.pb", alignment));
            (alignment < page).then(|| "its bundle asks for APKs that align it to smaller pages".to_owned())
        }
    };
    match layout.fault(page).or(misplaced) {
        Some(fault) => (Verdict::Missing, fault, evidence),
        None => (Verdict::Present, format!("it can be mapped on pages of {page} bytes"), evidence),
    }
}
