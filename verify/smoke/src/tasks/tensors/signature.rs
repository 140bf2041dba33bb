//! A graph's inputs and outputs: whether a file has them, whether arrays fit them, and the call itself.

use modelcut_formats::pte::read::Summary;
use modelcut_formats::tensors;
use modelcut_manifests::export::{DimRange, Dimension, TensorSpec};

use crate::file::schema;
use crate::harness::arrays::{Found, tensor};
use crate::prelude::*;

#[derive(Clone)]
pub struct Tensors {
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
}

impl Tensors {
    pub(super) fn check_file(&self, file: &Contents) -> Verdict {
        let list = |specs: &[TensorSpec]| {
            Vec::from_iter(specs.iter().map(|spec| format!("{}{:?}", spec.dtype, spec.largest()))).join(", ")
        };
        let signature = format!("forward({}) -> {}", list(&self.inputs), list(&self.outputs));
        signatures::check(file, &[signature], |summary| self.declared_ranges(summary))
    }

    /// The app takes a dimension to be fixed at its bound, unless the file declares its range.
    fn declared_ranges(&self, file: &Summary) -> Vec<signatures::Declaration> {
        let text = |shapes: Vec<Vec<DimRange>>| {
            let shape = |shape: &Vec<DimRange>| Vec::from_iter(shape.iter().map(DimRange::to_string)).join(", ");
            Vec::from_iter(shapes.iter().map(|it| format!("[{}]", shape(it)))).join(", ")
        };
        let recorded = self.inputs.iter().map(|input| input.shape.iter().map(Dimension::range).collect()).collect();
        let found = schema::input_sizes(file, "forward").map_or_else(|cause| format!("nothing, as {cause},"), text);
        vec![("what the app may pass", Some(found), text(recorded))]
    }

    pub(super) fn input_names(&self) -> Vec<&str> {
        self.inputs.iter().map(|input| input.name.as_str()).collect()
    }

    /// A person's tensors, in the order of the inputs. An error follows the name of their file.
    pub(super) fn admit(&self, named: Vec<(String, Array)>) -> Result<Vec<Array>, String> {
        let (mut arrays, mut sizes) = (tensors::in_order(named, &self.input_names())?, BTreeMap::new());
        for (array, input) in arrays.iter_mut().zip(&self.inputs) {
            // NumPy saves a plain number with no axes, and people leave out a batch of one.
            while array.shape.len() < input.shape.len() {
                array.shape.insert(0, 1);
            }
            let fits = |(&size, dimension): (&usize, &Dimension)| dimension.range().contains(size);
            if array.shape.len() != input.shape.len() || !array.shape.iter().zip(&input.shape).all(fits) {
                return Err(format!("gives the shape {:?} to {input}", array.shape));
            }
            for (&size, dimension) in array.shape.iter().zip(&input.shape) {
                if let Dimension::Dynamic { name, .. } = dimension
                    && let Some(other) = sizes.insert(name, size).filter(|&other| other != size)
                {
                    return Err(format!("makes the dimension {name:?} both {other} and {size}"));
                }
            }
            tensor(array, input.dtype.name()).map_err(|cause| format!("gives {cause} to {input}"))?;
        }
        Ok(arrays)
    }

    pub(super) fn arguments(&self, arrays: &[Array]) -> Result<Vec<Tensor>, Halt> {
        let argument = |(array, input): (&Array, &TensorSpec)| tensor(array, input.dtype.name());
        arrays.iter().zip(&self.inputs).map(argument).collect::<Result<_, _>>().map_err(|_| Halt::no_cases())
    }

    pub(super) fn call(&self, session: &mut Session, arguments: &[Tensor]) -> Result<Output<Vec<Array>>, Failure> {
        let Output { values, elapsed } = session.call("forward", arguments)?;
        if values.len() != self.outputs.len() {
            return Err(Failure::Contract(format!(
                "there are {} outputs, and not {}",
                values.len(),
                self.outputs.len()
            )));
        }
        let arrays = values.into_iter().map(|value| Found::of(value).map(|found| found.array));
        Ok(Output { values: arrays.collect::<Result<_, _>>().map_err(Failure::Contract)?, elapsed })
    }
}
