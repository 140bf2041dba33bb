//! From verdicts to a status: required checks, the rule of a release, and waivers.

use jiff::civil::date;
use modelcut_audit::Policy;
use modelcut_manifests::Target;
use modelcut_manifests::audit::Status::{Fail, Pass, Undecided};
use modelcut_manifests::audit::Verdict::Missing;
use modelcut_manifests::audit::WaiverState::{Expired, Unused, Used};
use modelcut_manifests::ledger::{Ledger, Waiver};

use crate::fixtures::*;
use crate::{BARRIER, PAGES, TILE, requiring, scan, scan_bytes};

fn waiver(fix: &str, path: Option<&str>) -> Waiver {
    Waiver {
        fix: fix.into(),
        reason: "Vulkan is off".into(),
        expires: date(2027, 3, 31),
        path: path.map(str::to_owned),
    }
}

#[test]
fn only_required_checks_decide_and_only_present_passes() {
    let package = scan_bytes("libx.so", &FIXED).unwrap();
    let status = |policy: Policy| package.audit(&policy).unwrap().status;
    // The library has no messages, so the other Vulkan fixes are unknown.
    assert_eq!(status(Policy::default()), Undecided);
    assert_eq!(status(requiring(BARRIER)), Pass);
    assert_eq!(status(requiring(TILE)), Undecided);
    assert!(
        package
            .audit(&requiring("executorch-22417"))
            .unwrap_err()
            .to_string()
            .contains("did you mean `executorch-22147`")
    );

    let no_runtime = scan_bytes("libx.so", &library(&["void f() {}"], &[])).unwrap().audit(&Policy::default()).unwrap();
    assert_eq!(
        (no_runtime.status, no_runtime.objections),
        (Undecided, vec!["no inference runtime was recognised".to_owned()])
    );
}

#[test]
fn a_release_excuses_only_fixes_that_concern_none_of_its_variants() {
    let package = scan_bytes("libx.so", &library(&["void f() {}"], &[])).unwrap();
    for (fix, expected) in
        [(BARRIER, Pass), (TILE, Pass), (PAGES, Pass), ("executorch-18784", Undecided), ("executorch-22114", Undecided)]
    {
        let policy = Policy { release_backends: Some(vec![Target::Xnnpack]), ..requiring(fix) };
        assert_eq!(package.audit(&policy).unwrap().status, expected, "{fix}");
    }
    let policy = Policy { release_backends: Some(vec![Target::Gguf]), needs_runtime: true, ..requiring(TILE) };
    assert_eq!(package.audit(&policy).unwrap().objections, ["no inference runtime was recognised"]);
}

#[test]
fn a_pass_says_in_its_last_line_what_it_let_through() {
    let package = scan(
        folder(&[("a/libx.so", &UNFIXED), ("b/libx.so", &library(&[&ggml_core("0.20.0"), GGML_VULKAN], &[]))]).path(),
    );
    let policy = Policy { waivers: vec![waiver(BARRIER, None)], today: Some(date(2027, 1, 1)), ..requiring(BARRIER) };
    let report = modelcut_report::text(&package.unwrap().audit(&policy).unwrap());
    assert!(
        report.ends_with("executorch-22147 is waived until 2027-03-31; missing, but not required: 1\n"),
        "{report}"
    );
}

#[test]
fn a_waiver_lifts_the_status_until_it_expires_and_never_the_verdict() {
    let package = scan(folder(&[("arm64/libx.so", &UNFIXED), ("x86/libx.so", &UNFIXED)]).path()).unwrap();
    let cases = [
        (waiver(BARRIER, None), date(2027, 3, 31), Pass, Used),
        (waiver(BARRIER, None), date(2027, 4, 1), Fail, Expired),
        (waiver(BARRIER, Some("*/libx.so")), date(2027, 1, 1), Pass, Used),
        (waiver(BARRIER, Some("x86/*")), date(2027, 1, 1), Fail, Used),
        (waiver(BARRIER, Some("x86")), date(2027, 1, 1), Fail, Unused),
        (waiver(TILE, None), date(2027, 1, 1), Fail, Unused),
    ];
    for (waiver, today, status, state) in cases {
        let audit =
            package.audit(&Policy { waivers: vec![waiver.clone()], today: Some(today), ..requiring(BARRIER) }).unwrap();
        assert_eq!(
            (audit.status, audit.waivers[0].state, audit.checks[BARRIER]),
            (status, state, Missing),
            "{waiver:?}"
        );
    }
}

#[test]
fn no_waiver_speaks_for_what_could_not_be_read() {
    let package = scan(folder(&[("liba.so", &UNFIXED), ("libb.so", b"")]).path()).unwrap();
    let policy = Policy { waivers: vec![waiver(BARRIER, None)], today: Some(date(2027, 1, 1)), ..requiring(BARRIER) };
    assert_eq!(package.audit(&policy).unwrap().status, Undecided);
}

#[test]
fn a_waiver_needs_a_known_fix_a_reason_and_a_date() {
    let text =
        "version = 1\n[[waivers]]\nfix = \"executorch-22147\"\nreason = \"Vulkan is off\"\nexpires = 2027-03-31\n";
    let read = |text: &str| {
        Waiver::read_all(&folder(&[("w.toml", text.as_bytes())]).path().join("w.toml"), &Ledger::load(&[]).unwrap())
    };
    assert_eq!(read(text).unwrap(), [waiver(BARRIER, None)]);
    assert_eq!(read(&text.replace("2027-03-31", "\"2027-03-31\"")).unwrap(), [waiver(BARRIER, None)]);
    let faults = [
        ("22147", "22417", "did you mean"),
        ("Vulkan is off", " ", "needs a reason"),
        ("2027-03-31", "\"31/03/2027\"", "not a date"),
        ("expires = 2027-03-31", "", "expires"),
    ];
    for (old, new, cause) in faults {
        let error = read(&text.replace(old, new)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("w.toml:"), "{error}");
    }
}
