//! Plain tensors: `forward`, with an ONNX graph's own inputs and outputs, judged by how close it comes to ONNX Runtime.

mod cases;
mod checks;
mod guess;
mod recipe;
mod run;
mod signature;
mod sketch;

use modelcut_manifests::export::TensorSpec;

use self::cases::{Case, Suite};
use self::checks::Parity;
pub use self::run::Outputs;
pub use self::signature::Tensors;
use crate::prelude::*;

impl Task for Tensors {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("a graph from {} to {}", TensorSpec::list(&self.inputs), TensorSpec::list(&self.outputs)),
            metrics: Metrics(
                &[Metric::Error, Metric::Cosine],
                ("this model gives plain tensors", "use `max_error`, `min_cosine` and `mean_cosine`"),
            ),
            case_advice: ("this model takes plain tensors", "list files of them as `samples` in its `settings`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        self.check_file(file)
    }

    fn prepare_onnx(&self, source: &Onnx, progress: &dyn Progress) -> Result<Json, Error> {
        store(&cases::prepare(self, source, progress)?)
    }

    fn smoke(&self, test: &mut SmokeTest, mut session: Session) -> Result<(), Abort> {
        checks::run(self, &test.subject.suite()?, test, &mut session);
        Ok(())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        run::run(self, request)
    }

    /// One stored case of each size is both the work and the proof.
    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let Suite { cases, own, .. } = subject.suite().ok()?;
        let mut cases = if cases.is_empty() { own } else { cases };
        cases.sort_by_key(Case::size);
        cases.dedup_by_key(|case| case.size());
        let varies = cases.len() > 1;
        cases
            .into_iter()
            .map(|case| self.workload(case, varies))
            .collect::<Option<Vec<_>>>()
            .filter(|all| !all.is_empty())
    }
}

impl Tensors {
    /// Where sizes vary, its length is that of the longest dimension that does.
    fn workload(&self, case: Case, varies: bool) -> Option<Workload> {
        let sizes =
            case.inputs.iter().zip(&self.inputs).flat_map(|(recipe, input)| recipe.shape.iter().zip(&input.shape));
        let varying = sizes.filter(|(_, dimension)| dimension.range().min < dimension.range().max);
        let length = varying.map(|(&size, _)| size).max().filter(|_| varies);
        let work = format!("run on {:?}", Vec::from_iter(case.inputs.iter().map(|input| &input.shape)));
        let (signature, arguments) = (self.clone(), case.arguments(self).ok()?);
        let timed = Box::new(move |session: &mut Session| {
            let Output { values, elapsed } = signature.call(session, &arguments)?;
            // An infinity can be right, as a masked logit is.
            let bounded = |array: &Array| array.floats().into_iter().map(|it| it.clamp(f32::MIN, f32::MAX)).collect();
            Ok(Output { values: values.iter().map(bounded).collect(), elapsed })
        });
        let signature = self.clone();
        let proof = Box::new(move |session: &mut Session, floors| {
            let (mut parity, output) = (Parity::default(), signature.call(session, &case.arguments(&signature)?)?);
            parity.add(&signature, &case, &output.values).map(|()| parity.error(floors))
        });
        Some(Workload::new(length, work, timed, proof))
    }
}
