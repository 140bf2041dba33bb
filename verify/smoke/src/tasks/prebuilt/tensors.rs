//! Between the untyped arrays of a case and the typed tensors of a method.

use std::fs;

use half::{bf16, f16};
use modelcut_formats::pte::read::{self, Method};
use modelcut_io::AtPath;
use modelcut_manifests::smoke::{Array, Operand, STORED_TENSORS};
use modelcut_runtime::Value;
use safetensors::{Dtype, SafeTensors};

use crate::file::signatures::signature;
use crate::prelude::*;

/// A type of element, as a `.pte`, the runtime and safetensors name it.
struct Element {
    name: &'static str,
    scalar_type: i64,
    dtype: Dtype,
    is_float: bool,
    decode: fn(&[u8]) -> Vec<f64>,
    encode: fn(f64, &mut Vec<u8>),
}

/// Every machine that has a runner is little-endian, as safetensors is.
macro_rules! element {
    ($name:literal, $scalar_type:literal, $dtype:ident, $is_float:literal, $rust:ty) => {
        element!($name, $scalar_type, $dtype, $is_float, $rust, |it| it as f64, |it| it as $rust)
    };
    ($name:literal, $scalar_type:literal, $dtype:ident, $is_float:literal, $rust:ty, $widen:expr, $narrow:expr) => {
        Element {
            name: $name,
            scalar_type: $scalar_type,
            dtype: Dtype::$dtype,
            is_float: $is_float,
            decode: |bytes| bytes.as_chunks().0.iter().copied().map(<$rust>::from_le_bytes).map($widen).collect(),
            encode: |value, bytes| bytes.extend([value].map($narrow).map(<$rust>::to_le_bytes).as_flattened()),
        }
    };
}

static ELEMENTS: [Element; 10] = [
    element!("uint8", 0, U8, false, u8),
    element!("int8", 1, I8, false, i8),
    element!("int16", 2, I16, false, i16),
    element!("int32", 3, I32, false, i32),
    element!("int64", 4, I64, false, i64),
    element!("fp16", 5, F16, true, f16, f16::to_f64, f16::from_f64),
    element!("fp32", 6, F32, true, f32),
    element!("fp64", 7, F64, true, f64, |it| it, |it| it),
    element!("bool", 11, BOOL, false, u8, f64::from, |it| u8::from(it != 0.0)),
    element!("bf16", 15, BF16, true, bf16, bf16::to_f64, bf16::from_f64),
];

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
                let element = ELEMENTS.iter().find(|element| element.scalar_type == scalar_type);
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
        let tensors = SafeTensors::deserialize(&self.0).map_err(|error| unreadable(&error))?;
        let tensor = tensors.tensor(name).map_err(|_| unreadable(&"the model's `tensors` has none such"))?;
        let element = ELEMENTS.iter().find(|element| element.dtype == tensor.dtype());
        let element = element.ok_or_else(|| unreadable(&format!("its type, {:?}, cannot be read", tensor.dtype())))?;
        Ok(Array { shape: tensor.shape().to_vec(), values: (element.decode)(tensor.data()) })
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

fn typed(Array { shape, values }: Array, slot: &read::Value) -> Result<Tensor, String> {
    let read::Value::Tensor(slot) = slot else { return Err("a tensor, which is all that can be passed,".to_owned()) };
    let element = ELEMENTS.iter().find(|element| element.name == slot.dtype);
    let element = element.ok_or_else(|| format!("numbers, which cannot be made {},", slot.dtype))?;
    let fits = |(&size, &bound): (&usize, &u64)| size as u64 == bound || slot.dynamic && (size as u64) < bound;
    if shape.len() != slot.dims.len() || !shape.iter().zip(&slot.dims).all(fits) {
        return Err(format!("the shape {shape:?}"));
    }
    let mut bytes = Vec::new();
    values.iter().for_each(|&value| (element.encode)(value, &mut bytes));
    match values.iter().zip((element.decode)(&bytes)).find(|(given, kept)| !element.is_float && *given != kept) {
        Some((given, _)) => Err(format!("{given}, which is no {},", element.name)),
        None => Ok(Tensor::Other { scalar_type: element.scalar_type, shape, bytes }),
    }
}

pub fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}
