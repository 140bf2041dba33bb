//! One way to call an exported file or the ONNX graphs that it came from, so that both are driven by the same steps.

use modelcut_manifests::smoke::Array;
use modelcut_reference::OnnxGraph;
use modelcut_runtime::Value;

use crate::prelude::*;

pub trait Network {
    /// Each output of the graph in this `role`. A file takes the inputs in their order, and a graph by their names.
    fn evaluate(&mut self, role: &str, inputs: Vec<(&str, Tensor)>) -> Result<Output<Vec<Vec<f32>>>, Failure>;

    fn is_file(&self) -> bool {
        false
    }
}

impl Network for Session {
    fn is_file(&self) -> bool {
        true
    }

    fn evaluate(&mut self, role: &str, inputs: Vec<(&str, Tensor)>) -> Result<Output<Vec<Vec<f32>>>, Failure> {
        let inputs = Vec::from_iter(inputs.into_iter().map(|(_, tensor)| tensor));
        let Output { values, elapsed } = self.part(role).call("forward", &inputs)?;
        let numbers = |value| match value {
            Value::Tensor(Tensor::F32 { data, .. }) => Ok(Output { values: data, elapsed }.finite("an output")?.values),
            Value::Tensor(Tensor::I64 { data, .. }) => Ok(data.into_iter().map(|count| count as f32).collect()),
            _ => Err(Failure::Contract("an output is no tensor of numbers".to_owned())),
        };
        Ok(Output { values: values.into_iter().map(numbers).collect::<Result<_, _>>()?, elapsed })
    }
}

/// Inputs that the graph lacks are left out.
impl Network for OnnxGraph {
    fn evaluate(&mut self, _: &str, inputs: Vec<(&str, Tensor)>) -> Result<Output<Vec<Vec<f32>>>, Failure> {
        let array = |(name, tensor)| match tensor {
            _ if !self.inputs.iter().any(|port| port.name == name) => None,
            Tensor::F32 { shape, data } => Some((name, Array::new(shape, data))),
            Tensor::I64 { shape, data } => Some((name, Array::new(shape, data.into_iter().map(|it| it as f64)))),
            Tensor::Other { .. } => None,
        };
        let arrays = Vec::from_iter(inputs.into_iter().filter_map(array));
        let outputs = self.run(&Vec::from_iter(arrays.iter().map(|(name, array)| (*name, array))));
        let values = outputs.map_err(|error| Failure::Contract(error.cause))?.iter().map(Array::floats).collect();
        Ok(Output { values, elapsed: Duration::ZERO })
    }
}

impl Network for BTreeMap<&str, OnnxGraph> {
    fn evaluate(&mut self, role: &str, inputs: Vec<(&str, Tensor)>) -> Result<Output<Vec<Vec<f32>>>, Failure> {
        self.get_mut(role)
            .ok_or_else(|| Failure::Contract(format!("there is no graph `{role}`")))?
            .evaluate(role, inputs)
    }
}

pub fn floats(shape: &[usize], data: impl Into<Vec<f32>>) -> Tensor {
    Tensor::F32 { shape: shape.to_vec(), data: data.into() }
}

/// The first output, for which the app has made a tensor of `count` values. The time is added to `total`.
pub fn first(outputs: Output<Vec<Vec<f32>>>, count: usize, total: &mut Duration) -> Result<Vec<f32>, Failure> {
    *total += outputs.elapsed;
    match outputs.values.into_iter().next().unwrap_or_default() {
        values if values.len() == count => Ok(values),
        values => Err(Failure::Contract(format!("the output has {} values, and {count} are expected", values.len()))),
    }
}

/// For a failure of the original graphs.
pub fn unusable(source: &Onnx, input: &str, failure: impl std::fmt::Display) -> Error {
    Error::new(source.files.path.display(), format!("on {input}: {failure}"), "check the model, and its `task`")
}
