//! The bytes that pass between the driver and the runner, which are built together for one machine.
//!
//! ```text
//! request = bytes(method) count tensor*
//! reply   = nanoseconds count (0 tensor | 1 integer | 2 bytes(text))*
//! tensor  = scalar-type rank size* bytes(data)
//! bytes   = length byte*
//! ```
//! Every number is a native 64-bit integer. A request with an empty method gets the GPU probe's text.

use std::io::{self, Read};
use std::time::Duration;

use super::{Output, Tensor, Value};

// ExecuTorch's `ScalarType`.
const LONG: i64 = 4;
const FLOAT: i64 = 6;

pub fn request(method: &str, inputs: &[Tensor]) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, method.as_bytes());
    put_size(&mut out, inputs.len());
    for tensor in inputs {
        let (scalar_type, shape, data) = match tensor {
            Tensor::F32 { shape, data } => (FLOAT, shape, bytemuck::cast_slice(data)),
            Tensor::I64 { shape, data } => (LONG, shape, bytemuck::cast_slice(data)),
            Tensor::Other { scalar_type, shape, bytes } => (*scalar_type, shape, bytes.as_slice()),
        };
        out.extend(scalar_type.to_ne_bytes());
        put_size(&mut out, shape.len());
        shape.iter().for_each(|&size| put_size(&mut out, size));
        put_bytes(&mut out, data);
    }
    out
}

fn put_size(out: &mut Vec<u8>, size: usize) {
    out.extend((size as u64).to_ne_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_size(out, bytes.len());
    out.extend(bytes);
}

pub fn reply(input: &mut impl Read) -> io::Result<Output> {
    let elapsed = Duration::from_nanos(integer(input)?.unsigned_abs());
    let values = (0..integer(input)?).map(|_| value(input)).collect::<io::Result<_>>()?;
    Ok(Output { values, elapsed })
}

fn value(input: &mut impl Read) -> io::Result<Value> {
    match integer(input)? {
        0 => tensor(input).map(Value::Tensor),
        1 => integer(input).map(Value::Int),
        2 => Ok(Value::Text(String::from_utf8_lossy(&bytes(input)?).into_owned())),
        tag => {
            Err(io::Error::new(io::ErrorKind::InvalidData, format!("the runner sent a value of unknown kind {tag}")))
        }
    }
}

fn tensor(input: &mut impl Read) -> io::Result<Tensor> {
    let scalar_type = integer(input)?;
    let shape = (0..integer(input)?).map(|_| Ok(integer(input)? as usize)).collect::<io::Result<_>>()?;
    let data = bytes(input)?;
    match scalar_type {
        FLOAT => Ok(Tensor::F32 { shape, data: data.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect() }),
        LONG => Ok(Tensor::I64 { shape, data: data.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect() }),
        scalar_type => Ok(Tensor::Other { scalar_type, shape, bytes: data }),
    }
}

fn integer(input: &mut impl Read) -> io::Result<i64> {
    let mut word = [0; 8];
    input.read_exact(&mut word)?;
    Ok(i64::from_ne_bytes(word))
}

/// Grows with what really arrives, since a runner with damaged memory may claim any length.
fn bytes(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = integer(input)?.unsigned_abs();
    let mut bytes = Vec::new();
    if input.take(length).read_to_end(&mut bytes)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}
