//! From a checkpoint to a graph, quantized and lowered for a backend.
//!
//! `checkpoint` reads the folder, `arch` turns it into a `graph`, `quant` decides and encodes the
//! precision of each matrix, `calibrate` improves on that by running the graph in `eval`,
//! and `lower` writes a `.pte`. `gguf` writes the same weights for llama.cpp, which has graphs of its own.
//! `export` knows the order.

mod calibrate;
mod error;
mod export;
mod import;
mod ir;
mod math;
mod output;
mod passes;
mod quant;
mod target;

use std::path::Path;

use modelcut_io::progress::Progress;
use modelcut_manifests::export::{ExportOptions, ExportRecord};

pub use error::Error;
use error::Result;
use export::Export;
pub use import::hf::embedding_space::embedding_space;

/// Refuses whatever [`export`] would refuse for its configuration, or gives its record but for what rounding would add.
/// Of the matrices it reads only some rows of the word table, or all of one that is stored twice.
pub fn preview(checkpoint: &Path, options: &ExportOptions) -> Result<ExportRecord> {
    Ok(Export::prepare(checkpoint, options)?.record(None))
}

/// Exports the checkpoint in a folder. `out` appears whole or not at all.
pub fn export(checkpoint: &Path, options: &ExportOptions, out: &Path, progress: &dyn Progress) -> Result<ExportRecord> {
    Export::prepare(checkpoint, options)?.write(out, progress)
}
