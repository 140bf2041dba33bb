//! The constants of the format.

pub const MAGIC: [u8; 4] = *b"GGUF";
/// Of the data and of each tensor in it, unless `general.alignment` says otherwise.
pub const ALIGNMENT: u64 = 32;

/// The keys that both the exporter and the judges of a file need.
pub mod keys {
    pub const ARCHITECTURE: &str = "general.architecture";
    pub const FILE_TYPE: &str = "general.file_type";
    pub const TOKENS: &str = "tokenizer.ggml.tokens";
    pub const TOKENIZER: &str = "tokenizer.ggml.model";
    pub const PRE_TOKENIZER: &str = "tokenizer.ggml.pre";
    pub const START_TOKEN: &str = "tokenizer.ggml.bos_token_id";
    pub const END_TOKEN: &str = "tokenizer.ggml.eos_token_id";
    pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
    /// Whether an embedding is meant to be scaled to length 1. llama.cpp leaves that to the app, and has no key for it.
    pub const NORMALIZE: &str = "modelcut.normalize_embeddings";
}

/// The numbers of the types of metadata values.
pub mod kind {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;

    pub const NAMES: [&str; 13] =
        ["u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array", "u64", "i64", "f64"];
}
