//! File formats: archives, `.pte` and GGUF files, and a checkpoint's settings.

pub mod archive;
pub mod canonical;
pub mod cmvn;
pub mod gguf;
pub mod identify;
pub mod image_graph;
pub mod piper;
pub mod pte;
pub mod settings;
pub mod tensors;
pub mod word_list;
