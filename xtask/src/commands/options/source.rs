//! Arguments that name a model to export, and say what ONNX graphs leave open.

use anyhow::{Context, Result, anyhow, ensure};
use modelcut_manifests::export::{DimRange, OnnxOptions, OnnxTask};
use modelcut_manifests::manifest::{ModelSource, settings_of_arguments};
use serde_json::{Map, Value};

const ONNX: &str = "ONNX graphs";

#[derive(clap::Args)]
pub struct SourceChoice {
    /// A Hugging Face id (org/name[@revision]), a checkpoint's folder, or a .onnx file here or on the Hub
    /// (org/name/FILE.onnx[@revision]); for a task with several graphs, ROLE=FILE.onnx for each
    #[arg(required = true)]
    model: Vec<String>,
    /// For a LoRA adapter, the model that it was trained on, if not the one that it names
    #[arg(long, value_name = "MODEL")]
    pub base: Option<ModelSource>,
    /// What the graph is for, such as ocr or image-classification; the file then has the app's contract for that
    #[arg(long, default_value = "tensors", help_heading = ONNX)]
    task: OnnxTask,
    /// The size of a dimension that the graph leaves open, or its range, as in batch=1 or height=32..640:32
    #[arg(long = "dim", value_name = "NAME=N|MIN..MAX", value_parser = dim, help_heading = ONNX)]
    dims: Vec<(String, DimRange)>,
    /// The whole shape of an input, as in x=1x3x48x16..320
    #[arg(long = "shape", value_name = "INPUT=SHAPE", value_parser = shape, help_heading = ONNX)]
    shapes: Vec<(String, Vec<DimRange>)>,
    /// Make a scalar input a constant, as in sr=16000
    #[arg(long = "value", value_name = "INPUT=N", value_parser = value, help_heading = ONNX)]
    values: Vec<(String, f64)>,
    /// A setting of the task, as in labels=labels.txt or mean=0.5,0.5,0.5
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting, help_heading = ONNX)]
    settings: Vec<(String, String)>,
}

impl SourceChoice {
    pub fn source(&self) -> Result<ModelSource> {
        ModelSource::of_arguments(&self.model).map_err(|cause| anyhow!(cause))
    }

    /// With the task's settings as a manifest would have them.
    pub fn onnx(self) -> Result<(OnnxOptions, Map<String, Value>)> {
        let (settings, written) = settings_of_arguments(&self.settings)?;
        let (dims, shapes) = (self.dims.into_iter().collect(), self.shapes.into_iter().collect());
        Ok((
            OnnxOptions { task: self.task, dims, shapes, values: self.values.into_iter().collect(), settings },
            written,
        ))
    }
}

/// The graph chose the name, which may hold a `=` itself.
fn pair<T>(text: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<(String, T)> {
    let text = text.replace("..=", "..");
    let (name, value) = text.rsplit_once('=').context("write a name, `=` and its value")?;
    Ok((name.trim().to_owned(), read(value.trim())?))
}

fn dim(text: &str) -> Result<(String, DimRange)> {
    pair(text, |range| Ok(range.parse()?))
}

fn shape(text: &str) -> Result<(String, Vec<DimRange>)> {
    pair(text, |shape| Ok(DimRange::shape(shape)?))
}

fn value(text: &str) -> Result<(String, f64)> {
    let (name, value) = pair(text, |value| Ok(value.parse::<f64>().unwrap_or(f64::NAN)))?;
    ensure!(value.is_finite(), "write a number after the `=`");
    Ok((name, value))
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write a key, `=` and its value")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
