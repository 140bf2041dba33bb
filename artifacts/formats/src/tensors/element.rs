//! The types of a tensor's elements, and their bytes.

use half::{bf16, f16};
use safetensors::Dtype;

/// A type of element, as a `.pte`, the runtime and safetensors name it.
pub struct Element {
    pub name: &'static str,
    pub scalar_type: i64,
    pub dtype: Dtype,
    pub is_float: bool,
    pub decode: fn(&[u8]) -> Vec<f64>,
    encode: fn(f64, &mut Vec<u8>),
}

impl Element {
    pub fn find(is_meant: impl Fn(&Self) -> bool) -> Option<&'static Self> {
        ELEMENTS.iter().find(|element| is_meant(element))
    }

    /// Fails with the first value that a whole number of this type cannot hold.
    pub fn bytes(&self, values: &[f64]) -> Result<Vec<u8>, f64> {
        let mut bytes = Vec::new();
        values.iter().for_each(|&value| (self.encode)(value, &mut bytes));
        let kept = if self.is_float { Vec::new() } else { (self.decode)(&bytes) };
        values.iter().zip(kept).find(|(given, kept)| *given != kept).map_or(Ok(bytes), |(given, _)| Err(*given))
    }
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
