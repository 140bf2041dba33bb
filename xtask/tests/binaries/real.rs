//! Shipped packages, against verdicts that were established with binutils and LLVM.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use modelcut_audit::{Package, Policy};
use modelcut_manifests::audit::Verdict::{self, Missing, NotApplicable, Present, Unknown};
use modelcut_manifests::audit::{Audit, EvidenceKind, NeedKind, Status};
use modelcut_manifests::ledger::Ledger;
use modelcut_report::diff::Change;
use modelcut_report::diff::packages::Diff;

use crate::{BARRIER, PAGES, TILE, requiring, scan_with};

pub static RNE_0_9_2: LazyLock<Package> = LazyLock::new(|| package("npm:react-native-executorch@0.9.2"));
pub static RNE_0_8_5: LazyLock<Package> = LazyLock::new(|| package("npm:react-native-executorch@0.8.5"));

/// Each fix, in the arm64 library of react-native-executorch 0.9.2 and in the 1.6.0 wheel.
const FIXES: [(&str, Verdict, Verdict); 13] = [
    ("executorch-18061", Unknown, NotApplicable),
    ("executorch-18558", Present, NotApplicable),
    ("executorch-18653", Present, NotApplicable),
    ("executorch-18772", Present, NotApplicable),
    ("executorch-18784", Present, Present),
    ("executorch-19268", Present, Present),
    ("executorch-19270", Missing, Present),
    ("executorch-19453", Present, NotApplicable),
    ("executorch-19593", Present, Present),
    ("executorch-20491", Missing, NotApplicable),
    ("executorch-21848", Present, NotApplicable),
    ("executorch-22114", Missing, Present),
    ("executorch-22147", Missing, NotApplicable),
];

pub fn package(target: &str) -> Package {
    scan_with(&target.parse().unwrap(), &Ledger::load(&[]).unwrap(), None).unwrap_or_else(|error| panic!("{error}"))
}

pub fn audit(target: &str) -> Audit {
    package(target).audit(&Policy::default()).unwrap()
}

fn by_abi<'a>(audit: &'a Audit, check: &'a str) -> BTreeMap<&'a str, Verdict> {
    audit.findings(check).map(|(binary, finding)| (binary.abi.as_str(), finding.verdict)).collect()
}

#[test]
fn react_native_executorch_0_9_2_is_a_fork_with_some_fixes() {
    let audit = RNE_0_9_2.audit(&Policy::default()).unwrap();
    assert_eq!((audit.binaries.len(), audit.checks[PAGES], audit.checks[TILE]), (24, Present, NotApplicable));
    for (fix, expected, _) in FIXES {
        assert_eq!(by_abi(&audit, fix)["android-arm64-v8a"], expected, "{fix}");
    }
    assert_eq!(by_abi(&audit, BARRIER), BTreeMap::from([("android-arm64-v8a", Missing), ("android-x86_64", Missing)]));
    for (_, finding) in audit.findings(BARRIER) {
        assert_eq!(
            finding.evidence.iter().find(|seen| seen.role == EvidenceKind::RemovedByFix).unwrap().count,
            Some(18)
        );
    }
    // Built without messages, so their absence proves nothing.
    assert_eq!(by_abi(&audit, "executorch-18784")["ios-arm64"], Unknown);
}

#[test]
fn the_1_6_0_wheel_has_the_fix_that_1_4_1_lacks() {
    let (old, new) = (audit("pypi:executorch==1.4.1"), audit("pypi:executorch==1.6.0"));
    for (fix, _, expected) in FIXES {
        assert_eq!(new.checks[fix], expected, "{fix}");
        assert_eq!(old.checks[fix], if fix == "executorch-22114" { Missing } else { expected }, "{fix}");
    }
    assert_eq!((old.status, new.status), (Status::Fail, Status::Pass));
    assert_eq!((old.checks[TILE], new.checks[TILE]), (NotApplicable, NotApplicable));
}

#[test]
fn a_package_that_downloads_its_runtime_is_unknown_until_that_is_followed() {
    let executorch = package("npm:react-native-executorch@0.10.2").audit(&requiring(BARRIER)).unwrap();
    assert_eq!(
        (executorch.checks[BARRIER], executorch.status, executorch.binaries.len()),
        (Unknown, Status::Undecided, 0)
    );
    let llama = audit("npm:llama.rn@0.12.9");
    assert_eq!((llama.checks[TILE], llama.binaries.len()), (Unknown, 5));
}

#[test]
fn moving_from_0_8_5_to_0_9_2_gains_vulkan_on_android() {
    let old = RNE_0_8_5.audit(&Policy::default()).unwrap();
    assert_eq!((old.binaries.len(), old.checks[BARRIER], old.checks[TILE]), (28, NotApplicable, NotApplicable));

    let diff = Diff::between(&RNE_0_8_5, &RNE_0_9_2).unwrap();
    let android = &diff.abis["android-arm64-v8a"];
    assert_eq!(android.backends.gained, ["executorch/vulkan"]);
    assert_eq!(android.checks["executorch-18784"], Change { old: Missing, new: Present });
    assert_eq!(diff.checks[BARRIER], Change { old: NotApplicable, new: Missing });
    assert!(
        android
            .operators
            .gained
            .iter()
            .any(|need| need.kind == NeedKind::VulkanOperator && need.name == "aten.linear.default")
    );
    assert!(android.bytes.new > android.bytes.old);

    let back = Diff::between(&RNE_0_9_2, &RNE_0_8_5).unwrap();
    assert_eq!(back.abis["android-arm64-v8a"].operators.lost, android.operators.gained);
    let unread = Diff::between(&RNE_0_9_2, &package("npm:react-native-executorch@0.10.2")).unwrap();
    assert!(unread.abis.is_empty() && unread.status == Status::Undecided);
    let same = Diff::between(&RNE_0_9_2, &RNE_0_9_2).unwrap();
    assert!(same.still_missing.contains(&BARRIER.to_owned()) && !diff.still_missing.contains(&BARRIER.to_owned()));
    assert!(same.checks.is_empty() && same.abis.values().all(|abi| abi.operators.gained.is_empty()));
}

#[test]
#[ignore = "downloads 260 MB: cargo test --release --workspace --test binaries -- --ignored other_packages"]
fn other_packages_give_their_known_verdicts() {
    let rows = [
        ("npm:@node-llama-cpp/linux-x64-vulkan@3.22.3", Present, "ggml 0.29.0 fe3e594"),
        ("npm:@node-llama-cpp/win-x64-vulkan@3.22.3", Present, "ggml 0.29.0 fe3e594"),
        ("npm:@node-llama-cpp/mac-arm64-metal@3.22.3", NotApplicable, "ggml 0.29.0 fe3e594"),
        ("npm:@node-llama-cpp/linux-x64-vulkan@3.22.2", Unknown, "ggml 0.27.0 10e58c7"),
        ("npm:@node-llama-cpp/linux-x64-vulkan@3.9.0", Unknown, "ggml"),
        ("npm:llama.rn@0.9.7", NotApplicable, "ggml"),
        ("npm:react-native-executorch@0.5.15", NotApplicable, "executorch"),
        ("pypi:litert-lm-api==0.20.1", NotApplicable, "litert-lm 0.20.1"),
        ("pypi:mediapipe==0.10.35", NotApplicable, "mediapipe 0.10.35"),
    ];
    for (target, tile, release) in rows {
        let audit = package(target).audit(&requiring(TILE)).unwrap();
        assert_eq!((audit.checks[BARRIER], audit.checks[TILE], audit.gaps.len()), (NotApplicable, tile, 0), "{target}");
        assert_eq!(audit.status == Status::Pass, tile == Present, "{target}");
        let mut releases: Vec<String> = audit.binaries.iter().flat_map(|binary| binary.releases()).collect();
        releases.dedup();
        assert_eq!(releases, [release], "{target}");

        let small_pages = |name| {
            audit
                .findings(PAGES)
                .filter(|(binary, finding)| binary.path.ends_with(name) && finding.verdict == Missing)
                .count()
        };
        assert_eq!(small_pages("/libexecutorch.so"), if target.ends_with("0.5.15") { 2 } else { 0 });
        assert_eq!(small_pages("/libOpenCL.so"), usize::from(target.contains("llama.rn")));
        assert_eq!(
            audit.binaries.iter().any(|binary| binary.abi == "ios-simulator-x86_64"),
            target.contains("llama.rn")
        );
    }
}
