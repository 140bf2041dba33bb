//! Lays out a file of version 3, so that its tensors can then be written piece by piece and in any order.

use super::spec::{ALIGNMENT, MAGIC, kind};
use super::{Tensor, TensorType};

const VERSION: u32 = 3;

/// llama.cpp takes each key in one type only.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    U32(u32),
    F32(f32),
    Bool(bool),
    Text(String),
    Bools(Vec<bool>),
    Bytes(Vec<u8>),
    I32s(Vec<i32>),
    F32s(Vec<f32>),
    Texts(Vec<String>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

macro_rules! scalars {
    ($($case:ident($scalar:ty)),+) => {$(
        impl From<$scalar> for Value {
            fn from(scalar: $scalar) -> Self {
                Self::$case(scalar)
            }
        }
    )+};
}
scalars!(U32(u32), F32(f32), Bool(bool));

/// Keys and their values, in the order in which they are written.
#[derive(Clone, Debug, Default)]
pub struct Metadata(pub Vec<(String, Value)>);

impl Metadata {
    /// Replaces any value that the key had.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.retain(|(other, _)| other != key);
        self.0.push((key.to_owned(), value.into()));
    }
}

pub struct Layout {
    /// The start of the file.
    pub header: Vec<u8>,
    /// Where in the file each tensor starts.
    pub starts: Vec<u64>,
    pub file_bytes: u64,
}

impl Layout {
    /// Each tensor is a name, its dimensions with the length of a row first, and its type.
    pub fn new<'a>(metadata: &[&Metadata], tensors: impl Iterator<Item = (&'a str, Vec<u64>, TensorType)>) -> Self {
        let mut data_bytes = 0;
        let place = |(name, dims, dtype): (&str, _, _)| {
            let tensor = Tensor { name: name.to_owned(), dims, dtype, offset: data_bytes };
            data_bytes += tensor.least_bytes().next_multiple_of(ALIGNMENT);
            tensor
        };
        let tensors: Vec<Tensor> = tensors.map(place).collect();
        let entries = || metadata.iter().flat_map(|metadata| &metadata.0);

        let mut out = Output(MAGIC.to_vec());
        out.u32(VERSION);
        out.length(tensors.len());
        out.length(entries().count());
        for (key, value) in entries() {
            out.text(key);
            out.value(value);
        }
        for tensor in &tensors {
            out.text(&tensor.name);
            out.u32(tensor.dims.len() as u32);
            out.0.extend(tensor.dims.iter().flat_map(|dim| dim.to_le_bytes()));
            out.u32(tensor.dtype.0);
            out.0.extend(tensor.offset.to_le_bytes());
        }
        let data_start = (out.0.len() as u64).next_multiple_of(ALIGNMENT);
        let starts = tensors.iter().map(|tensor| data_start + tensor.offset).collect();
        Self { header: out.0, starts, file_bytes: data_start + data_bytes }
    }
}

struct Output(Vec<u8>);

impl Output {
    fn value(&mut self, value: &Value) {
        match value {
            Value::U32(number) => self.scalar(kind::U32, &number.to_le_bytes()),
            Value::F32(number) => self.scalar(kind::F32, &number.to_le_bytes()),
            Value::Bool(flag) => self.scalar(kind::BOOL, &[u8::from(*flag)]),
            Value::Text(text) => {
                self.u32(kind::STRING);
                self.text(text);
            }
            Value::Bools(flags) => self.array(kind::BOOL, flags, |out, flag| out.0.push(u8::from(*flag))),
            Value::Bytes(bytes) => self.array(kind::U8, bytes, |out, byte| out.0.push(*byte)),
            Value::I32s(numbers) => self.array(kind::I32, numbers, |out, number| out.0.extend(number.to_le_bytes())),
            Value::F32s(numbers) => self.array(kind::F32, numbers, |out, number| out.0.extend(number.to_le_bytes())),
            Value::Texts(texts) => self.array(kind::STRING, texts, |out, text| out.text(text)),
        }
    }

    fn scalar(&mut self, kind: u32, bytes: &[u8]) {
        self.u32(kind);
        self.0.extend(bytes);
    }

    fn array<T>(&mut self, kind: u32, items: &[T], put: impl Fn(&mut Self, &T)) {
        self.u32(kind::ARRAY);
        self.u32(kind);
        self.length(items.len());
        items.iter().for_each(|item| put(self, item));
    }

    fn text(&mut self, text: &str) {
        self.length(text.len());
        self.0.extend(text.as_bytes());
    }

    fn length(&mut self, length: usize) {
        self.0.extend((length as u64).to_le_bytes());
    }

    fn u32(&mut self, number: u32) {
        self.0.extend(number.to_le_bytes());
    }
}
