//! A small compiler, from a checkpoint to a file for one target.
//!
//! `import` gives a model in the `ir`, `quant` plans the precision of each matrix, `passes` rewrite the graph and
//! `calibrate` it, and a `target` writes the file. `export` knows the order.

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

use error::Result;
pub use export::Export;
pub use import::hf::embedding_space;

/// Refuses whatever [`export`] would refuse for its configuration, or gives its record but for what rounding would add.
pub fn preview(checkpoint: &Path, options: &ExportOptions) -> Result<ExportRecord> {
    Ok(Export::prepare(checkpoint, options)?.record())
}

/// Exports the checkpoint in a folder. `out` appears whole or not at all.
pub fn export(checkpoint: &Path, options: &ExportOptions, out: &Path, progress: &dyn Progress) -> Result<ExportRecord> {
    Ok(Export::prepare(checkpoint, options)?.compile(Some(out), progress)?.record())
}
