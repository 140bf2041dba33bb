//! Between the untyped arrays of a case and the typed tensors of a method.

use std::fs;
use std::path::Path;

use modelcut_formats::pte::read::{self, Method};
use modelcut_formats::tensors::{self, Element};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::smoke::{Array, Operand, STORED_TENSORS};
use modelcut_runtime::{Tensor, Value};
use safetensors::SafeTensors;

use crate::file::signatures::signature;

/// One result of a method.
pub struct Found {
    pub array: Array,
    /// If not, it must be just what was expected.
    pub is_float: bool,
}

impl Found {
    pub fn of(value: Value) -> Result<Self, String> {
        let (shape, values, is_float) = match value {
            Value::Tensor(Tensor::F32 { shape, data }) => (shape, data.into_iter().map(f64::from).collect(), true),
            Value::Tensor(Tensor::I64 { shape, data }) => {
                (shape, data.into_iter().map(|it| it as f64).collect(), false)
            }
            Value::Tensor(Tensor::Other { scalar_type, shape, bytes }) => {
                let element = Element::find(|element| element.scalar_type == scalar_type);
                let element =
                    element.ok_or(format!("an output has scalar type {scalar_type}, which cannot be read"))?;
                (shape, (element.decode)(&bytes), element.is_float)
            }
            Value::Int(value) => (Vec::new(), vec![value as f64], false),
            Value::Text(_) => return Err("an output is a text, which no case can expect".to_owned()),
        };
        Ok(Self { array: Array { shape, values }, is_float })
    }
}

/// The tensors that lie beside a model's cases; empty if there are none.
pub struct Store(Vec<u8>);

impl Store {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(STORED_TENSORS);
        Ok(Self(if path.exists() { fs::read(&path).at(&path)? } else { Vec::new() }))
    }

    /// An error follows the name of the case.
    pub fn array(&self, operand: &Operand) -> Result<Array, String> {
        let name = match operand {
            Operand::Given(array) => return Ok(array.clone()),
            Operand::Stored(name) => name,
        };
        let unreadable = |cause: &dyn ToString| format!("names the tensor {name:?}: {}", cause.to_string());
        let file = SafeTensors::deserialize(&self.0).map_err(|error| unreadable(&error))?;
        let tensor = file.tensor(name).map_err(|_| unreadable(&"the model's `tensors` has none such"))?;
        tensors::array(&tensor).map_err(|cause| unreadable(&cause))
    }

    /// `inputs` in the types that `method` takes. An error follows the name of the case.
    pub fn arguments(&self, method: &Method, inputs: &[Operand]) -> Result<Vec<Tensor>, String> {
        if inputs.len() != method.inputs.len() {
            return Err(format!("gives {} inputs to {}", inputs.len(), signature(method)));
        }
        let argument = |((input, slot), number): ((&Operand, &read::Value), usize)| {
            typed(self.array(input)?, slot)
                .map_err(|cause| format!("gives {cause} as input {number} of {}", signature(method)))
        };
        inputs.iter().zip(&method.inputs).zip(1..).map(argument).collect()
    }
}

fn typed(array: Array, slot: &read::Value) -> Result<Tensor, String> {
    let read::Value::Tensor(slot) = slot else { return Err("a tensor, which is all that can be passed,".to_owned()) };
    let fits = |(&size, &bound): (&usize, &u64)| size as u64 == bound || slot.dynamic && (size as u64) < bound;
    if array.shape.len() != slot.dims.len() || !array.shape.iter().zip(&slot.dims).all(fits) {
        return Err(format!("the shape {:?}", array.shape));
    }
    tensor(&array, &slot.dtype)
}

/// `array` in the type that a `.pte` calls `dtype`. An error says what it holds that cannot be.
pub fn tensor(Array { shape, values }: &Array, dtype: &str) -> Result<Tensor, String> {
    let element = Element::find(|element| element.name == dtype);
    let element = element.ok_or_else(|| format!("numbers, which cannot be made {dtype},"))?;
    let bytes = element.bytes(values).map_err(|given| format!("{given}, which is no {dtype},"))?;
    Ok(Tensor::Other { scalar_type: element.scalar_type, shape: shape.clone(), bytes })
}

pub fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}
