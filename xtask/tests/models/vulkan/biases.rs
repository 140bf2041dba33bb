//! A file that gives a 4-bit layer its bias, against a backend that would ignore it.

use std::path::Path;
use std::process::Command;

use modelcut_formats::pte::gpu::{Call, Dtype, Home, Storage, Tensor, Value};
use modelcut_formats::pte::write::{Method, Program, ProgramFile, VulkanGraph};
use modelcut_manifests::Precision;

use super::options;
use crate::harness::{Artifact, CACHE};
use crate::support::Tiny;

/// The exit status and the report of `model-compat` on react-native-executorch 0.9.2.
fn judge(file: &Path) -> (Option<i32>, String) {
    let mut verify = Command::new(env!("CARGO_BIN_EXE_modelcut"));
    verify.args(["verify", "npm:react-native-executorch@0.9.2", "--require", "model-compat", "--model"]).arg(file);
    let output = verify.env("MODELCUT_CACHE", &*CACHE).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn only_a_file_that_leaves_the_bias_to_the_operator_depends_on_the_fix() {
    let (status, report) = judge(&Artifact::with_options(&Tiny::new("bert"), &options(Precision::Int4)).file);
    assert_eq!(status, Some(0), "{report}");

    let tensor = Tensor { dtype: Dtype::F32, dims: vec![4], storage: Storage::Texture3d, packed: 0, home: Home::Own };
    let (mut built, mut program, mut method) = (VulkanGraph::default(), Program::default(), Method::new("forward"));
    let arguments = (0..6).map(|_| built.value(Value::Tensor(tensor.clone()))).collect();
    built.graph.calls.push(Call { operator: "et_vk.linear_q4gsw.default".to_owned(), arguments });
    method.call_delegate(built, Vec::new());
    program.add(method);
    let file = tempfile::NamedTempFile::with_suffix(".pte").unwrap();
    ProgramFile::create(program, file.as_file()).unwrap().finish().unwrap();
    let (status, report) = judge(file.path());
    assert!(status == Some(3) && report.contains("the bias of a 4-bit layer"), "{report}");
}
