//! A small compiler, from a checkpoint to a file for one target.
//!
//! `import` gives a model in the `ir`, `quant` plans the precision of each matrix, `passes` rewrite the graph and
//! `calibrate` it, and a `target` writes the file. `export` knows the order, and `tune` chooses what to ask of it.

mod calibrate;
mod error;
mod export;
mod import;
mod ir;
mod math;
mod output;
mod passes;
mod quant;
mod store;
mod target;
mod tune;

use std::path::Path;

use modelcut_io::progress::Progress;
use modelcut_manifests::export::{ExportOptions, ExportRecord, SourceFiles};

use error::Result;
pub use export::{Export, STREAMING_BYTES};
pub use import::hf::embedding_space;
pub use import::onnx::{data_files as onnx_data_files, operators as onnx_operators};
pub use store::{Product, Store};
pub use tune::{KernelTimes, OutOfReach, Probes, Tuner};

/// Refuses whatever [`export`] would refuse for its configuration, or gives its record but for what rounding would add.
pub fn preview(source: impl Into<SourceFiles>, options: &ExportOptions) -> Result<ExportRecord> {
    Ok(Export::prepare(source, options)?.record())
}

/// Exports a checkpoint's folder or ONNX graphs. `out` appears whole or not at all.
pub fn export(
    source: impl Into<SourceFiles>,
    options: &ExportOptions,
    out: &Path,
    progress: &dyn Progress,
) -> Result<ExportRecord> {
    Ok(Export::prepare(source, options)?.compile(Some(out), progress)?.record())
}
