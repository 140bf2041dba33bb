//! Bytes: downloads and their cache, archives, model files, tokenizers, media and bundles.

pub mod archive;
pub mod attest;
pub mod bundle;
pub mod canonical;
pub mod disk;
mod error;
pub mod fetch;
pub mod gguf;
pub mod identify;
pub mod media;
pub mod progress;
pub mod pte;
pub mod publish;
mod s3;
pub mod settings;
pub mod sign;
pub mod text;
mod xet;

pub use error::{AtPath, Error, one_line};
