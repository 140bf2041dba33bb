//! What the readers and the writer of a `.litertlm` file agree on.

pub const MAGIC: &[u8; 8] = b"LITERTLM";
/// Where the header's tables start, after the magic, the version, and the offset of their end.
pub const TABLES_START: u64 = 32;
/// Sections are mapped, so each starts on a page of any phone.
pub const SECTION_ALIGNMENT: u64 = 16_384;

/// What a section holds.
pub mod data_type {
    pub const MODEL: u8 = 3;
    pub const SENTENCEPIECE: u8 = 4;
    pub const METADATA: u8 = 5;
    /// The length of `tokenizer.json` in eight bytes, then its zlib stream.
    pub const TOKENIZER: u8 = 6;
    pub const EXECUTOR_METADATA: u8 = 9;
}

/// The keys of a model's section.
pub mod item {
    pub const MODEL_TYPE: &str = "model_type";
    /// Without it, a GPU computes in fp16.
    pub const ACTIVATIONS: &str = "prefer_activation_type";
    pub const BACKENDS: &str = "backend_constraint";
}

/// The values of [`item::MODEL_TYPE`].
pub mod model_type {
    pub const DECODER: &str = "tf_lite_prefill_decode";
    pub const EMBEDDER: &str = "tf_lite_embedder";
    pub const PER_LAYER_EMBEDDER: &str = "tf_lite_per_layer_embedder";
}
