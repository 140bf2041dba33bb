//! A file that was exported elsewhere. Only its signatures are known, and its cases are the user's.

mod artifact;
mod checks;
mod file;
mod label;
mod tensors;

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use modelcut_io::Error;
use modelcut_io::progress::Progress;
use modelcut_manifests::check::CheckName;
use modelcut_manifests::export::Interface;
use modelcut_manifests::smoke::{Cases, Exchange, Metrics, PrebuiltCases};
use modelcut_runtime::{Output, Session};
use serde_json::Value as Json;

use self::artifact::Artifact;
pub use self::file::describe;
use crate::checks::finding::Verdict;
use crate::file::Contents;
use crate::harness::request::{Request, RunError, refusal};
use crate::harness::smoke_test::{Abort, SmokeTest};
use crate::harness::subject::Subject;
use crate::harness::workload::{Job, Proof, Workload};
use crate::task::{Spec, Task};

pub struct Prebuilt {
    pub methods: Vec<String>,
}

impl Task for Prebuilt {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("a brought file with {}", self.methods.join("; ")),
            metrics: Metrics::OF_PREBUILT,
            case_advice: (
                "a brought model has all its cases in one file",
                "add this one to the file that `cases` names",
            ),
        }
    }

    fn check_interface(&self, contents: &Contents, subject: &Subject) -> Verdict {
        file::check_interface(contents, subject, &self.methods)
    }

    fn check_label(&self, contents: &Contents, subject: &Subject) -> Verdict {
        file::check_label(contents, subject)
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], _: &dyn Progress) -> Result<Json, Error> {
        Err(Error::new(checkpoint.display(), "a brought model has no reference", "bring its cases"))
    }

    fn smoke(&self, test: &mut SmokeTest, mut session: Session) -> Result<(), Abort> {
        let artifact = Artifact::new(test.subject).map_err(Abort::at_tokenizer)?;
        checks::Test::new(&artifact, &mut session, &test.subject.suite()?, test.result.floors).run(test);
        Ok(())
    }

    fn smoke_on_vulkan(&self, test: &mut SmokeTest, _: Session, mut gpu: Session) -> Result<(), Abort> {
        let (artifact, cases, floors) = (Artifact::new(test.subject)?, test.subject.suite()?, test.result.floors);
        let outputs = || Ok(checks::Test::new(&artifact, &mut gpu, &cases, floors).outputs()?.into());
        test.check(CheckName::new("vulkan-outputs"), outputs);
        Ok(())
    }

    fn embeddings(&self, cases: &Cases, interface: &Interface) -> Option<BTreeMap<String, Vec<f64>>> {
        let cases: PrebuiltCases = cases.suite(interface).ok()?;
        Some(cases.embeddings().map(|(text, values)| (text.to_owned(), values.to_vec())).collect())
    }

    fn run(&self, _: &Request) -> Result<(), RunError> {
        let hint = "`modelcut smoke` runs the cases that came with it";
        Err(refusal("this model was exported elsewhere, so its task is unknown", hint))
    }

    /// Its own cases are both the work and the proof.
    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let (artifact, cases) =
            (Rc::new(Artifact::new(subject).ok()?), Rc::new(subject.suite::<PrebuiltCases>().ok()?));
        let is_reply = |index: &usize| matches!(cases.cases[*index].exchange, Exchange::Reply { .. });
        let (replies, is_stateful) = ((0..cases.cases.len()).filter(is_reply).collect(), cases.stateful);
        let (file, stored) = (artifact.clone(), cases.clone());
        let proof: Proof =
            Box::new(move |session, floors| checks::Test::new(&file, session, &stored, floors).outputs());
        let timed: Job = Box::new(move |session| {
            let answers = cases.cases.iter().map(|case| artifact.answer(session, case).map(|it| (it.0.values(), it.1)));
            let (values, times): (_, Vec<_>) = answers.collect::<Result<_, _>>()?;
            Ok(Output { values, elapsed: times.into_iter().sum() })
        });
        Some(vec![Workload {
            length: None,
            work: "run each of its cases".to_owned(),
            timed,
            proof,
            is_stateful,
            replies,
        }])
    }
}
