//! A release requires a fix only where its lack can hurt the release's own files and systems.

use modelcut_audit::{Exposure, Model, Policy};
use modelcut_manifests::Target::{self, Gguf, Vulkan, Xnnpack};
use modelcut_manifests::audit::Status::{Fail, Pass};
use modelcut_manifests::audit::Verdict::{Missing, Present};
use modelcut_manifests::ledger::{Ledger, MODEL_COMPAT};
use modelcut_manifests::manifest::PlannedFile;

use crate::fixtures::*;
use crate::programs::{Program, names};
use crate::real::RNE_0_9_2;
use crate::{BARRIER, TILE, requiring, scan_bytes};

const ZERO_POINT: &str = "executorch-20491";
const SCHEMA: &str = "executorch-22114";

/// What the manifest says of it and, once it is made, what it holds.
type File = (PlannedFile, Option<Model>);

fn planned(backend: Target) -> File {
    let name = backend.to_string();
    (PlannedFile { model: "m".into(), name, backend, has_cpu_methods: false, is_prebuilt: false }, None)
}

fn made((plan, _): File, program: &Program) -> File {
    let model = Model::read(&folder(&[("m.pte", &program.bytes())]).path().join("m.pte"), &plan.name).unwrap();
    (plan, Some(model))
}

fn calling(operator: &str) -> Program {
    Program { vulkan: names(&[operator]), ..Program::default() }
}

/// With every fix of ExecuTorch and llama.cpp.
fn policy(files: Vec<File>, abis: &[&str]) -> Policy {
    let ledger = Ledger::load(&[]).unwrap();
    let fixes = ledger.fixes().filter(|fix| fix.component.is_some()).map(|fix| fix.id.clone()).collect();
    let (files, models): (_, Vec<_>) = files.into_iter().unzip();
    let (exposure, models) =
        (Exposure { fixes, files, abis: names(abis), is_provisional: true }, models.into_iter().flatten().collect());
    Policy { exposure: Some(exposure), models, ..Policy::default() }
}

fn lacks(files: Vec<File>, abis: &[&str]) -> Vec<String> {
    let objections = RNE_0_9_2.audit(&policy(files, abis)).unwrap().objections;
    objections
        .iter()
        .map(|objection| objection.split(' ').next().unwrap().to_owned())
        .filter(|check| check != MODEL_COMPAT)
        .collect()
}

#[test]
fn a_fix_is_required_by_the_backends_and_operators_of_the_files() {
    assert_eq!(lacks(vec![planned(Xnnpack)], &[]), [""; 0]);
    assert_eq!(lacks(vec![planned(Xnnpack), planned(Vulkan)], &[]), [BARRIER]);
    assert_eq!(lacks(vec![made(planned(Vulkan), &calling("aten.linear.default"))], &[]), [BARRIER]);
    let four_bits = calling("et_vk.linear_dq8ca_q4gsw.default");
    assert_eq!(lacks(vec![made(planned(Vulkan), &four_bits)], &[]), [ZERO_POINT, BARRIER]);
    // The bytes count, whatever the label says.
    assert_eq!(lacks(vec![made(planned(Xnnpack), &calling("aten.linear.default"))], &[]), [BARRIER]);

    // So do those of a model that the manifest does not list.
    let mut other = policy(vec![planned(Xnnpack), made(planned(Vulkan), &four_bits)], &[]);
    other.exposure.as_mut().unwrap().files.pop();
    assert_eq!(RNE_0_9_2.audit(&other).unwrap().rules[ZERO_POINT].outcome, Some(Fail));

    // A file that will never be read may call anything.
    let mut unread = policy(vec![planned(Vulkan)], &[]);
    unread.exposure.as_mut().unwrap().is_provisional = false;
    assert_eq!(RNE_0_9_2.audit(&unread).unwrap().rules[ZERO_POINT].outcome, Some(Fail));
}

#[test]
fn only_a_file_with_a_newer_schema_needs_the_runtime_to_refuse_one() {
    let file = |version| {
        made(
            (PlannedFile { is_prebuilt: true, ..planned(Xnnpack).0 }, None),
            &Program { version, ..Program::default() },
        )
    };
    assert_eq!(lacks(vec![file(0)], &[]), [""; 0]);
    assert_eq!(lacks(vec![file(1)], &[]), [SCHEMA]);
}

#[test]
fn a_binary_for_another_system_has_no_say_but_one_for_another_processor_has() {
    let vulkan = || vec![planned(Vulkan)];
    assert_eq!(lacks(vulkan(), &["ios-arm64"]), [""; 0]);
    assert_eq!(lacks(vulkan(), &["ios-arm64", "armeabi-v7a"]), [BARRIER]);
    let audit = RNE_0_9_2.audit(&policy(vulkan(), &["ios-arm64"])).unwrap();
    assert_eq!((audit.checks[BARRIER], audit.rules[BARRIER].spared_abis.len()), (Missing, 2));
    let narrowed = Policy { abis: names(&["ios-arm64"]), ..policy(vulkan(), &[]) };
    assert_eq!(RNE_0_9_2.audit(&narrowed).unwrap().rules[BARRIER].outcome, Some(Fail));
    assert!(modelcut_report::text(&audit).contains("[required, harmless on the release's systems]"));
}

#[test]
fn llama_cpp_may_put_any_gguf_on_vulkan() {
    let package = scan_bytes("libx.so", &library(&[&ggml_core("0.20.0"), GGML_VULKAN], &[])).unwrap();
    let outcome = |backend| package.audit(&policy(vec![planned(backend)], &[])).unwrap().rules[TILE].outcome;
    assert_eq!([outcome(Gguf), outcome(Vulkan)], [Some(Fail), None]);
}

#[test]
fn a_fix_that_is_required_by_name_stays_required() {
    let policy = Policy { required: names(&[BARRIER]), ..policy(vec![planned(Xnnpack)], &["ios-arm64"]) };
    assert_eq!(RNE_0_9_2.audit(&policy).unwrap().objections, ["executorch-22147 is missing"]);
}

#[test]
fn naming_a_model_never_turns_a_failure_into_a_pass() {
    let files = folder(&[("m.pte", &Program::default().bytes())]);
    let models = || vec![Model::read(&files.path().join("m.pte"), "m.pte").unwrap()];
    let audit = RNE_0_9_2.audit(&Policy { models: models(), ..Policy::default() }).unwrap();
    assert_eq!((audit.checks[MODEL_COMPAT], audit.status), (Present, Fail));
    assert_eq!(RNE_0_9_2.audit(&Policy { models: models(), ..requiring(MODEL_COMPAT) }).unwrap().status, Pass);
}
