//! Models against runtimes.
//!
//! `rne-0.9.2-registry.json` lists what the arm64 library of react-native-executorch 0.9.2 registers when it is loaded.

use std::collections::BTreeMap;

use modelcut_audit::{Model, Package, Policy};
use modelcut_formats::tables::xnnpack::NodeKind;
use modelcut_manifests::audit::Verdict::{Missing, NotApplicable, Present, Unknown};
use modelcut_manifests::audit::{Audit, Need, RuntimeCheck, Status};
use modelcut_manifests::ledger::MODEL_COMPAT;

use crate::fixtures::*;
use crate::programs::{Program, names};
use crate::real::{RNE_0_8_5, RNE_0_9_2};
use crate::{requiring, scan};

const ANDROID: [&str; 2] = ["android-arm64-v8a", "android-x86_64"];

fn check(package: &Package, program: &Program, abis: &[&str]) -> Audit {
    let model = Model::read(&folder(&[("model", &program.bytes())]).path().join("model"), "model").unwrap();
    package.audit(&Policy { models: vec![model], abis: names(abis), ..requiring(MODEL_COMPAT) }).unwrap()
}

fn on<'a>(audit: &'a Audit, abi: &str) -> &'a RuntimeCheck {
    audit.models[0].runtimes.iter().find(|runtime| runtime.abi == abi).unwrap()
}

fn listed(needs: &[Need]) -> Vec<&str> {
    needs.iter().map(|need| need.name.as_str()).collect()
}

fn vulkan(operators: &[&str]) -> Program {
    Program { vulkan: names(operators), ..Program::default() }
}

#[test]
fn no_registered_name_is_called_missing() {
    let mut registry: BTreeMap<String, Vec<String>> =
        serde_json::from_str(include_str!("rne-0.9.2-registry.json")).unwrap();
    let program = Program {
        kernels: registry.remove("kernels").unwrap(),
        vulkan: registry.remove("vulkan_operators").unwrap(),
        xnnpack: vec![NodeKind::XnnAdd(Box::default())],
        ..Program::default()
    };
    assert_eq!((program.kernels.len(), program.vulkan.len()), (261, 142));
    let audit = check(&RNE_0_9_2, &program, &[]);
    // On x86-64, two more take their tail from a register.
    let unseen: [&[&str]; 2] =
        [&["add", "floordiv", "mul", "sub"], &["add", "aten.ge.Tensor", "aten.gt.Tensor", "floordiv", "mul", "sub"]];
    for (abi, unseen) in ANDROID.into_iter().zip(unseen) {
        assert_eq!(on(&audit, abi).missing, [], "{abi}");
        assert_eq!(listed(&on(&audit, abi).unknown), unseen, "{abi}");
    }
    assert_eq!((audit.checks[MODEL_COMPAT], audit.status), (Unknown, Status::Undecided));
}

#[test]
fn what_0_9_2_lacks_is_listed() {
    let lacked = ["aten.any.dim", "aten.eq.Scalar", "aten.ge.Scalar", "aten.logical_not.default", "aten.mul.Scalar"];
    let audit = check(&RNE_0_9_2, &vulkan(&[lacked.as_slice(), &["aten.eq.Tensor", "sym_size.int"]].concat()), &[]);
    for abi in ANDROID {
        assert_eq!(listed(&on(&audit, abi).missing), lacked, "{abi}");
    }
    assert_eq!(audit.status, Status::Fail);

    let nodes = vec![
        NodeKind::XnnApproxGelu(Box::default()),
        NodeKind::XnnScaledDotProductAttention(Box::default()),
        NodeKind::XnnGelu(Box::default()),
    ];
    let audit = check(
        &RNE_0_9_2,
        &Program { kernels: names(&["aten::add.ou", "aten::add.out"]), xnnpack: nodes, ..Program::default() },
        &[],
    );
    assert_eq!(audit.models[0].runtimes.len(), 4);
    for runtime in &audit.models[0].runtimes {
        assert_eq!(listed(&runtime.missing), ["aten::add.ou", "XNNApproxGelu", "XNNScaledDotProductAttention"]);
    }
}

#[test]
fn a_vulkan_file_is_refused_on_0_8_5_and_where_an_abi_must_have_it() {
    let program = vulkan(&["aten.linear.default"]);
    let refused = check(&RNE_0_8_5, &program, &[]);
    assert_eq!((refused.checks[MODEL_COMPAT], refused.status), (Missing, Status::Fail));

    let passed = check(&RNE_0_9_2, &program, &["arm64-v8a", "Android-x86_64"]);
    assert_eq!((passed.status, on(&passed, "ios-arm64").verdict), (Status::Pass, NotApplicable));
    for abi in ["ios-arm64", "armeabi-v7a"] {
        let audit = check(&RNE_0_9_2, &program, &[abi]);
        assert_eq!((audit.status, on(&audit, abi).verdict), (Status::Fail, Missing));
    }
    let slip = RNE_0_9_2.audit(&Policy { abis: names(&["arm64"]), ..Policy::default() });
    assert!(slip.unwrap_err().to_string().starts_with("arm64: is no ABI"));
}

#[test]
fn a_backend_needs_its_code_and_not_only_its_name() {
    let with = |id| Program { other_backends: names(&[id]), ..Program::default() };
    let audit = check(&RNE_0_9_2, &with("CoreMLBackend"), &[]);
    assert_eq!((on(&audit, "ios-arm64").verdict, on(&audit, "android-x86_64").verdict), (Present, NotApplicable));

    let app = library(&[CORE, &strings(&["VulkanBackend", "HouseBackend"])], &[]);
    let package = scan(folder(&[("libapp.so", &app)]).path()).unwrap();
    for (program, expected) in
        [(vulkan(&["aten.linear.default"]), Missing), (with("HouseBackend"), Unknown), (with("OtherBackend"), Missing)]
    {
        assert_eq!(check(&package, &program, &[]).checks[MODEL_COMPAT], expected);
    }
}

#[test]
fn kernels_count_only_in_libraries_that_register_them_with_this_runtime() {
    let name = strings(&["house::fuse.out"]);
    let (core, bystander) = (library(&[CORE], &[]), library(&[&name], &[]));
    let (kernels, whole) = (library(&[&name, "void register_kernels() {}"], &[]), library(&[CORE, &name], &[]));
    let cases: [(Files, _); 5] = [
        (&[("core", &core), ("kernels", &kernels)], Present),
        (&[("core", &core), ("bystander", &bystander)], Missing),
        (&[("core", &core), ("other.zip", &zip(&[("kernels", &kernels)]))], Missing),
        (&[("old/core", &core), ("new/core", &whole)], Missing),
        (&[("core", &whole), ("libcut.so", b"")], Unknown),
    ];
    for (files, expected) in cases {
        let program = Program { kernels: names(&["house::fuse.out"]), ..Program::default() };
        assert_eq!(
            check(&scan(folder(files).path()).unwrap(), &program, &[]).checks[MODEL_COMPAT],
            expected,
            "{}",
            files[1].0
        );
    }
}

#[test]
fn each_build_is_judged_with_its_own_libraries() {
    let name = strings(&["house::fuse.out"]);
    let (bare, backend) = (library(&[CORE], &[]), library(&[XNNPACK], &[]));
    let (kernels, whole) =
        (library(&[&name, "void register_kernels() {}"], &[]), library(&[CORE, XNNPACK, &name], &[]));
    let cases: [(Files, _); 6] = [
        (&[("debug/core", &bare), ("debug/kernels", &kernels), ("release/core", &bare)], Missing),
        (&[("core", &bare), ("kernels", &kernels), ("debug/core", &bare)], Missing),
        (&[("app/core", &bare), ("app/backend", &backend), ("tools/runner", &whole)], Missing),
        (&[("app/core/a", &bare), ("app/backend/b", &backend), ("tools/runner", &whole)], Missing),
        (&[("app/core", &bare), ("app/backend", &backend), ("app/kernels", &kernels), ("runner", &whole)], Present),
        // As in the wheels, where a bare core is a tool.
        (&[("tools/codegen", &bare), ("backends/other", &backend), ("lib/core", &whole)], Present),
    ];
    let program = Program { kernels: names(&["house::fuse.out"]), ..Program::default() };
    for (index, (files, expected)) in cases.into_iter().enumerate() {
        assert_eq!(
            check(&scan(folder(files).path()).unwrap(), &program, &[]).checks[MODEL_COMPAT],
            expected,
            "{index}"
        );
    }
}

#[test]
fn an_abi_is_not_missing_from_what_was_not_read() {
    let files = folder(&[("package.json", br#"{"name":"react-native-executorch","nativeLibsVersion":"0.10.0"}"#)]);
    let audit = check(&scan(files.path()).unwrap(), &vulkan(&["aten.linear.default"]), &["arm64-v8a"]);
    assert_eq!((audit.checks[MODEL_COMPAT], on(&audit, "arm64-v8a").verdict), (Unknown, Unknown));
}
