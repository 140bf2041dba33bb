//! A file that was exported elsewhere. Only its signatures are known, and its cases are the user's.

mod artifact;
mod checks;
mod file;
mod label;

use std::rc::Rc;

use modelcut_manifests::smoke::{Exchange, PrebuiltCases};

pub use self::file::describe;
use crate::prelude::*;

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

    fn smoke(&self, test: &mut SmokeTest, mut session: Session) -> Result<(), Abort> {
        checks::Test::new(test.subject)?.run(test, &mut session);
        Ok(())
    }

    fn smoke_on_vulkan(&self, test: &mut SmokeTest, _: Session, mut gpu: Session) -> Result<(), Abort> {
        let (file, floors) = (checks::Test::new(test.subject)?, test.result.floors);
        let outputs = || Ok(file.outputs(&mut gpu, floors, &mut Default::default())?.into());
        test.check(CheckName::new("vulkan-outputs"), outputs);
        Ok(())
    }

    fn embeddings(&self, cases: &Cases, interface: &Interface) -> Option<BTreeMap<String, Vec<f64>>> {
        let cases: PrebuiltCases = cases.suite(interface).ok()?;
        Some(cases.embeddings().map(|(text, values)| (text.to_owned(), values.to_vec())).collect())
    }

    fn run(&self, _: &Request) -> Result<(), RunError> {
        let hint = "`modelcut smoke` runs the cases that came with it";
        Err(Error::of("this model was exported elsewhere, so its task is unknown", hint).into())
    }

    /// Its own cases are both the work and the proof.
    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let file = Rc::new(checks::Test::new(subject).ok()?);
        let (PrebuiltCases { cases, stateful }, proven) = (&file.cases, file.clone());
        let is_reply = |index: &usize| matches!(cases[*index].exchange, Exchange::Reply { .. });
        let (replies, is_stateful) = ((0..cases.len()).filter(is_reply).collect(), *stateful);
        let proof: Proof = Box::new(move |session, floors| proven.outputs(session, floors, &mut Default::default()));
        let (timed, work) = (Box::new(move |session: &mut _| file.replay(session)), "run each of its cases".to_owned());
        Some(vec![Workload { length: None, work, timed, proof, is_stateful, replies }])
    }
}
