//! Plain tensors: `forward`, with an ONNX graph's own inputs and outputs, judged by how close it comes to ONNX Runtime.

use modelcut_manifests::export::TensorSpec;

use crate::prelude::*;

pub struct Tensors {
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
}

#[derive(Serialize, JsonSchema)]
pub struct Outputs {}

impl Task for Tensors {
    fn spec(&self) -> Spec {
        let list = |specs: &[TensorSpec]| Vec::from_iter(specs.iter().map(ToString::to_string)).join(", ");
        Spec {
            summary: format!("a graph from {} to {}", list(&self.inputs), list(&self.outputs)),
            metrics: Metrics(
                &[Metric::Error, Metric::Cosine],
                ("this model gives plain tensors", "use `max_error`, `min_cosine` and `mean_cosine`"),
            ),
            case_advice: ("this model takes plain tensors", "list files of them as `samples` in its `settings`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let list = |specs: &[TensorSpec]| {
            Vec::from_iter(specs.iter().map(|spec| format!("{}{:?}", spec.dtype, spec.largest()))).join(", ")
        };
        signatures::check(file, &[format!("forward({}) -> {}", list(&self.inputs), list(&self.outputs))], |_| {
            Vec::new()
        })
    }

    fn smoke(&self, _: &mut SmokeTest, _: Session) -> Result<(), Abort> {
        Err(Halt::no_cases().into())
    }

    fn run(&self, _: &Request) -> Result<(), RunError> {
        Err(Halt::no_cases().0.into())
    }

    fn workloads(&self, _: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        None
    }
}
