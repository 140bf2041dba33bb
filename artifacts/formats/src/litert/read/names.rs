//! The names of the formats' numbers.

use std::sync::LazyLock;

/// In the order of TFLite's `BuiltinOperator`.
static OPERATORS: LazyLock<Vec<&str>> = LazyLock::new(|| include_str!("operators.txt").split_whitespace().collect());

/// In the order of `TensorType`, with the bits of an element where that is fixed.
#[rustfmt::skip]
const TYPES: [(&str, u64); 23] = [
    ("fp32", 32), ("fp16", 16), ("int32", 32), ("uint8", 8), ("int64", 64), ("string", 0), ("bool", 8), ("int16", 16),
    ("complex64", 64), ("int8", 8), ("fp64", 64), ("complex128", 128), ("uint64", 64), ("resource", 0), ("variant", 0),
    ("uint32", 32), ("uint16", 16), ("int4", 4), ("bf16", 16), ("int2", 2), ("uint4", 4), ("fp8-e4m3", 8), ("fp8-e5m2", 8),
];

/// In the order of `AnySectionDataType`.
#[rustfmt::skip]
const SECTIONS: [&str; 12] = [
    "none", "binary data", "deprecated", "TFLite model", "SentencePiece tokenizer", "LLM metadata", "Hugging Face tokenizer",
    "TFLite weights", "embedding metadata", "executor metadata", "speech synthesis metadata", "speech recognition metadata",
];

/// The fields of `LlmModelType`.
#[rustfmt::skip]
const MODEL_TYPES: [(u32, &str); 11] = [
    (1, "generic_model"), (2, "gemma3n"), (3, "function_gemma"), (4, "gemma3"), (5, "qwen3"), (7, "qwen2p5"), (8, "gemma4"),
    (9, "fast_vlm"), (11, "lfm2"), (12, "minicpm5"), (13, "minicpmv4"),
];

pub fn operator(code: u64) -> Option<&'static str> {
    OPERATORS.get(usize::try_from(code).ok()?).copied()
}

pub fn dtype(code: u64) -> &'static str {
    TYPES.get(code as usize).map_or("unknown", |(name, _)| name)
}

/// What `count` elements take. 0 where that is not known.
pub fn bytes(dtype: &str, count: u64) -> u64 {
    TYPES.iter().find(|(name, _)| *name == dtype).map_or(0, |(_, bits)| count.saturating_mul(*bits).div_ceil(8))
}

pub fn section(data_type: u8) -> &'static str {
    SECTIONS.get(usize::from(data_type)).unwrap_or(&"other")
}

pub fn model_type(field: u32) -> String {
    let known = MODEL_TYPES.iter().find(|(number, _)| *number == field);
    known.map_or_else(|| format!("number {field}"), |(_, name)| (*name).to_owned())
}
