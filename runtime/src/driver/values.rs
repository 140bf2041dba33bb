//! What goes into a method, and what comes out.

use std::time::Duration;

use super::Failure;

#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    F32 {
        shape: Vec<usize>,
        data: Vec<f32>,
    },
    I64 {
        shape: Vec<usize>,
        data: Vec<i64>,
    },
    /// Of any of ExecuTorch's `ScalarType`s. Only files that were exported elsewhere have such inputs and outputs.
    Other {
        scalar_type: i64,
        shape: Vec<usize>,
        bytes: Vec<u8>,
    },
}

impl Tensor {
    /// An `i64[1, n]` tensor, as token ids and masks are passed.
    pub fn row(values: impl IntoIterator<Item = u32>) -> Self {
        let data: Vec<i64> = values.into_iter().map(i64::from).collect();
        Self::I64 { shape: vec![1, data.len()], data }
    }

    /// A row of its bytes.
    pub(crate) fn text(text: &str) -> Self {
        Self::row(text.bytes().map(u32::from))
    }

    /// An `i64[1]` tensor, as a decoder takes its position.
    pub fn position(position: usize) -> Self {
        Self::I64 { shape: vec![1], data: vec![position as i64] }
    }
}

/// One result of a method. A boolean arrives as an integer.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Tensor(Tensor),
    Int(i64),
    Text(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output<T = Vec<Value>> {
    pub values: T,
    /// As measured inside the runner, without the transfer.
    pub elapsed: Duration,
}

impl Output {
    pub(crate) fn into_text(mut self) -> Result<String, Failure> {
        match self.values.pop() {
            Some(Value::Text(text)) => Ok(text),
            _ => Err(Failure::Contract("the runtime gives no text".to_owned())),
        }
    }

    /// The only result, which must be an `f32[1, n]` tensor.
    pub fn into_row(self) -> Result<Output<Vec<f32>>, Failure> {
        Ok(self.into_floats(2)?.1)
    }

    /// The shape and values of the only result, which must be an f32 tensor of this rank with a batch of one.
    pub fn into_floats(self, rank: usize) -> Result<(Vec<usize>, Output<Vec<f32>>), Failure> {
        match <[Value; 1]>::try_from(self.values) {
            Ok([Value::Tensor(Tensor::F32 { shape, data })]) if shape.len() == rank && shape.starts_with(&[1]) => {
                Ok((shape, Output { values: data, elapsed: self.elapsed }))
            }
            _ => {
                let sizes = ", n".repeat(rank.saturating_sub(1));
                Err(Failure::Contract(format!("the result is not one f32[1{sizes}] tensor")))
            }
        }
    }
}

impl Output<Vec<f32>> {
    pub fn finite(self, what: &str) -> Result<Self, Failure> {
        match self.values.iter().all(|value| value.is_finite()) {
            true => Ok(self),
            false => Err(Failure::Contract(format!("there is a NaN or an infinity in {what}"))),
        }
    }
}
