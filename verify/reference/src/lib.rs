//! The second opinion: each architecture computed in fp32 on candle, straight from the original checkpoint.
//! An ONNX graph is computed by ONNX Runtime.
//!
//! Nothing here is shared with the exporter, not even the reading of `config.json`, so that one misreading cannot
//! both make an artifact and approve it.

mod bert;
mod blocks;
mod clip;
mod config;
mod decoder;
mod images;
mod kernels;
mod language_model;
mod layers;
mod mel;
mod memory;
mod onnx;
mod pixels;
mod rope;
mod sentence;
mod tower;
mod vision;
mod weights;
mod whisper;

pub use self::decoder::Decoder;
pub use self::images::ImageModel;
pub use self::kernels::count_threads;
pub use self::language_model::{
    Ending, Generation, LanguageModel, SpeechModel, best_token, decode_greedily, find_image,
};
pub use self::memory::memory;
pub use self::onnx::{OnnxGraph, OnnxRuntime, Port, forbid_telemetry};
pub use self::sentence::Embedder;
pub use self::vision::VisionLanguage;
pub use self::whisper::Whisper;

/// What reports call the implementation that judges a checkpoint.
pub const NAME: &str = "modelcut's fp32 reference on candle";
