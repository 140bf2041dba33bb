//! Users' own ledger entries: what they can say, and what they are not allowed to.

use modelcut_audit::PackageSpec;
use modelcut_manifests::audit::Verdict::{Missing, NotApplicable, Present, Unknown};
use modelcut_manifests::ledger::Ledger;

use crate::fixtures::*;
use crate::{requiring, scan_with};

const HEAD: &str = r#"version = 1
id = "House-1"
title = "A fix of our own"
upstream = "https://example.com/pull/1"
symptom = "It hangs."
devices = ["all"]
reviewed = 2026-01-31
"#;

const TRACES: &str = r#"
[[binary.present]]
strings = ["first wording", "second wording"]
[[binary.absent]]
patterns = ['^old [^!]* text$']
[[binary.control]]
symbols = ["house::*::run"]
"#;

fn load(text: &[u8]) -> Result<Ledger, String> {
    Ledger::load(&[folder(&[("house.toml", text)]).path().to_owned()]).map_err(|error| error.to_string())
}

#[test]
fn an_entry_of_ones_own_is_judged_with_its_alternatives_and_control() {
    let ledger = load(format!("{HEAD}{TRACES}").as_bytes()).unwrap();
    let control = "namespace house { namespace engine { void run(int) {} } }";
    let cases: [(&str, &[&str], _); 6] = [
        (control, &["the second wording"], Present),
        (control, &["first wording", "old and ", " more text"], Present),
        (control, &["first wording", "old faulty text"], Missing),
        (control, &[], Missing),
        ("", &["first wording"], Unknown),
        ("", &["unrelated"], NotApplicable),
    ];
    for (code, texts, expected) in cases {
        let files = folder(&[("libx.so", &library(&[code, &strings(texts)], &[]))]);
        let audit = scan_with(&PackageSpec::Path(files.path().into()), &ledger, None)
            .unwrap()
            .audit(&requiring("HOUSE-1"))
            .unwrap();
        assert_eq!(audit.checks["house-1"], expected, "{texts:?}");
    }
}

#[test]
fn a_version_may_come_from_the_makers_own_package() {
    let ledger =
        load(format!("{HEAD}component = \"MediaPipe\"\n[binary.version]\nfixed = \"0.10.13\"").as_bytes()).unwrap();
    let runtime = library(&[r#"extern "C" void MpImageCreate() {}"#], &[]);
    for (name, version, expected) in
        [("mediapipe", "0.10.35", Present), ("mediapipe", "0.10.9", Missing), ("wrapper", "9.0.0", Unknown)]
    {
        let metadata = format!("Name: {name}\nVersion: {version}\n");
        let files =
            folder(&[("a.whl", &zip(&[("a/libx.so", &runtime), ("a-1.dist-info/METADATA", metadata.as_bytes())]))]);
        let audit = scan_with(&PackageSpec::Path(files.path().into()), &ledger, None)
            .unwrap()
            .audit(&requiring("house-1"))
            .unwrap();
        assert_eq!(audit.checks["house-1"], expected, "{name} {version}");
    }

    // Installed side by side, a wheel's version says nothing of a copy that another wheel prebuilt.
    for (lister, expected) in [("a-1.dist-info/RECORD", Present), ("b-1.dist-info/RECORD", Unknown)] {
        let files = folder(&[
            ("lib/libx.so", &runtime),
            ("a-1.dist-info/METADATA", b"Name: mediapipe\nVersion: 0.10.35\n"),
            (lister, b"lib/libx.so,sha256=x,1\r\n"),
        ]);
        let package = scan_with(&PackageSpec::Path(files.path().into()), &ledger, None).unwrap();
        assert_eq!(package.audit(&requiring("house-1")).unwrap().checks["house-1"], expected, "{lister}");
    }
}

#[test]
fn the_digest_follows_the_entries_but_not_how_they_were_saved() {
    let text = format!("{HEAD}{TRACES}");
    let digest = |text: String| load(text.as_bytes()).unwrap().digest();
    assert_eq!(digest(text.clone()), digest(format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    assert_ne!(digest(text.clone()), digest(text.replace("second", "third")));
    assert_ne!(digest(text), Ledger::load(&[]).unwrap().digest());
}

#[test]
fn an_entry_that_could_prove_too_much_is_refused_with_its_line() {
    let whole = format!("{HEAD}{TRACES}");
    let faults = [
        (format!("{HEAD}[[binary.absent]]\nstrings = [\"no_op\"]"), "without a control"),
        (format!("{HEAD}component = \"executorch\"\n[binary.version]\nfixed = \"1.5.0\""), "a version proves nothing"),
        (format!("{HEAD}component = \"executorh\"\n{TRACES}"), "did you mean `executorch`"),
        (format!("{HEAD}component = \"ggml\"\nbackend = \"vulcan\"\n{TRACES}"), "did you mean `vulkan`"),
        (whole.replace("House-1", "executorch-22147"), "already a check"),
        (whole.replace("strings =", "string ="), "did you mean `strings`"),
        (whole.replace("first wording", "ab"), "shorter than 4"),
        (whole.replace("^old [^!]* text$", "x*"), "matches empty text"),
        (whole.replace("^old [^!]* text$", "(x"), "does not compile"),
        (whole.replace("house::*::run", "house::run(int)"), "without parameters"),
        (whole.replace("house::*::run", "*"), "names nothing"),
        (whole.replace("version = 1", "version = 2"), "unknown format version"),
    ];
    for (text, cause) in faults {
        let error = load(text.as_bytes()).unwrap_err();
        assert!(error.contains(cause) && error.contains("house.toml:"), "{cause}: {error}");
    }
    let error = Ledger::load(&[folder(&[("notes.txt", b"")]).path().to_owned()]).unwrap_err();
    assert!(error.to_string().contains("holds no ledger entry"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_symbol_that_is_too_costly_to_demangle_is_not_taken_for_absent() {
    let traces = TRACES.replace("patterns = ['^old [^!]* text$']", r#"symbols = ["faulty::*"]"#);
    let ledger = load(format!("{HEAD}{traces}").as_bytes()).unwrap();
    let code = "namespace house { namespace engine { void run(int) {} } }";
    for (namespace, expected) in [("faulty", Unknown), ("decent", Present)] {
        let costly = format!(r#"extern "C" void _ZN6{namespace}cv{}_() {{}}"#, "T_I".repeat(22));
        let files = folder(&[("libx.so", &library(&[code, &costly, &strings(&["first wording"])], &[]))]);
        let package = scan_with(&PackageSpec::Path(files.path().into()), &ledger, None).unwrap();
        assert_eq!(package.audit(&requiring("house-1")).unwrap().checks["house-1"], expected, "{namespace}");
    }
    assert_eq!(modelcut_audit::binary::demangle("_ZN1acviEv").unwrap(), "a::operator int");
}
