//! What differs between one kind of model and another.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Advice;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::SMOKE_CASES;
use modelcut_manifests::smoke::{Cases, Metrics, UserCase};
use modelcut_runtime::Session;
use serde::Serialize;
use serde_json::Value as Json;

use crate::checks::finding::Verdict;
use crate::file::{Contents, gguf, label, litert};
use crate::harness::onnx::Onnx;
use crate::harness::request::{Request, RunError};
use crate::harness::smoke_test::{Abort, SmokeTest};
use crate::harness::subject::Subject;
use crate::harness::workload::Workload;

/// One kind of model, with the sizes that its record states.
pub trait Task {
    fn spec(&self) -> Spec;

    /// The method contract: whether the file takes, gives and declares what its record says.
    fn check_interface(&self, file: &Contents, subject: &Subject) -> Verdict;

    /// Whether the file's weights bear out its precision, and the shares that its record states.
    fn check_label(&self, file: &Contents, subject: &Subject) -> Verdict {
        match file {
            Contents::Program(summary) => label::check(&summary.weights, subject.precision, subject.export),
            Contents::Gguf(header) => gguf::check_label(header, subject.precision, subject.export),
            Contents::Litert(file) => litert::check_label(file, subject.precision, subject.export),
        }
    }

    /// Chooses the built-in cases, and has the reference compute what each should give. [`store`] makes the result.
    ///
    /// `variants` differ at most in a decoder's prefill chunk.
    fn prepare(&self, checkpoint: &Path, _variants: &[Interface], _progress: &dyn Progress) -> Result<Json, Error> {
        Err(no_reference(checkpoint))
    }

    /// As `prepare`, for a source of ONNX graphs.
    fn prepare_onnx(&self, source: &Onnx, _progress: &dyn Progress) -> Result<Json, Error> {
        Err(no_reference(&source.files.path))
    }

    /// What ships beside the files that are made of ONNX graphs, by its name in the model's folder.
    fn companions(&self, _source: &Onnx) -> Result<Vec<(String, Vec<u8>)>, Error> {
        Ok(Vec::new())
    }

    /// Refuses a case of the user's that has the right form, and that this checkpoint could never pass.
    fn admit_case(&self, _case: &UserCase<PathBuf>, _checkpoint: &Path) -> Result<(), Error> {
        Ok(())
    }

    /// Runs the built-in cases, then calls the file as the app does, and then runs the user's cases.
    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort>;

    /// Checks a file on Vulkan that has passed on the CPU, where its runtime leaves that choice to the app.
    fn smoke_on_vulkan(&self, _test: &mut SmokeTest, _cpu: Session, _gpu: Session) -> Result<(), Abort> {
        Ok(())
    }

    /// For a model that predicts tokens: the KL divergence of blind guessing from the reference.
    fn kl_of_guessing(&self, _subject: &Subject) -> Option<f64> {
        None
    }

    /// For an embedder: the reference's vector for each input, by which two tags are seen to share a space.
    fn embeddings(&self, _cases: &Cases, _interface: &Interface) -> Option<BTreeMap<String, Vec<f64>>> {
        None
    }

    /// What `modelcut run` does with a person's inputs.
    fn run(&self, request: &Request) -> Result<(), RunError>;

    /// What `modelcut bench` times, the shortest first. `None` if the stored cases hold nothing to time.
    fn workloads(&self, subject: &Subject, lengths: &[usize]) -> Option<Vec<Workload>>;
}

pub struct Spec {
    /// The model in a few words, such as "a classifier of 224x224 images, into 1000 classes".
    pub summary: String,
    pub metrics: Metrics,
    /// What to tell a user whose case has the wrong form.
    pub case_advice: Advice,
}

fn no_reference(source: &Path) -> Error {
    Error::new(
        source.display(),
        "its task has no reference for such a source",
        "export it elsewhere, and bring its cases",
    )
}

/// By way of text, since `to_value` would give each `f32` the digits of an `f64`.
pub fn store(suite: &impl Serialize) -> Result<Json, Error> {
    let stored = serde_json::to_string(suite).and_then(|text| serde_json::from_str(&text));
    stored.map_err(io::Error::from).at(SMOKE_CASES)
}
