//! A manifest's tables as they are written. Values stay text here, so that one bad value does not hide the next.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::document::Document;
use crate::export::TaskSettings;
use crate::ledger::Waiver;
use crate::reading::spanned::{Spanned, Word};
use crate::smoke::Floors;

pub const VERSION: u32 = 1;

pub(super) const BUILT_IN: &str = include_str!("../../default.toml");

pub(super) fn built_in_document() -> Document {
    Document::new("the built-in default manifest", BUILT_IN)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[models]] table")]
pub struct Model {
    pub name: Option<Word>,
    pub id: Option<Word>,
    pub revision: Option<Word>,
    pub license: Option<Word>,
    pub path: Option<Spanned<PathBuf>>,
    /// For a LoRA adapter, in place of the model that it names: a folder, or org/name[@revision].
    pub base: Option<Word>,
    /// ONNX graphs by their roles: within the repository that `id` names, or the folder that `path` does.
    #[serde(default)]
    pub graphs: BTreeMap<String, Word>,
    #[schemars(with = "Option<crate::export::OnnxTask>")]
    pub task: Option<Word>,
    #[serde(default)]
    pub dims: BTreeMap<String, Spanned<Sizes>>,
    #[serde(default)]
    pub shapes: BTreeMap<String, Spanned<Shape>>,
    #[serde(default)]
    pub values: BTreeMap<String, Spanned<f64>>,
    pub settings: Option<Spanned<TaskSettings>>,
    pub max_tokens: Option<NonZeroUsize>,
    pub prefill_chunk: Option<NonZeroUsize>,
    #[schemars(with = "Option<crate::export::Encoder>")]
    pub encoder: Option<Word>,
    #[schemars(with = "Option<crate::export::Pooling>")]
    pub pooling: Option<Word>,
    #[serde(default)]
    pub variants: Vec<Spanned<Variant>>,
    #[serde(default)]
    pub smoke: Vec<Spanned<super::cases::Written>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a size, or a range in quotes such as \"1..256\"")]
pub enum Sizes {
    One(i64),
    Range(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a shape in quotes, such as \"1x3x48x16..320\", or a list of sizes")]
pub enum Shape {
    Text(String),
    List(Vec<Sizes>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{ backend = \"...\", precision = \"...\" }")]
pub struct Variant {
    #[schemars(with = "crate::Target")]
    pub backend: Word,
    #[schemars(with = "crate::Precision")]
    pub precision: Word,
    #[schemars(with = "Option<crate::Calibration>")]
    pub calibration: Option<Word>,
    pub calibration_text: Option<Spanned<PathBuf>>,
    pub calibration_media: Option<Spanned<PathBuf>>,
    #[serde(default)]
    pub on_cpu: Vec<Word>,
    #[serde(default)]
    pub layers: Vec<Layer>,
    #[serde(default)]
    pub floors: Floors,
    /// For the precision `auto`.
    pub tune: Option<Spanned<Tune>>,
    #[schemars(with = "Option<String>")]
    pub untested: Option<Spanned<toml::Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{ for = \"speed\" } or { for = \"size\" }")]
pub struct Tune {
    #[serde(rename = "for")]
    #[schemars(with = "Option<crate::tuning::Aim>")]
    pub aim: Option<Word>,
    pub max_mb: Option<f64>,
    pub margin: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{ pattern = \"...\", precision = \"...\" }")]
pub struct Layer {
    pub pattern: Word,
    #[schemars(with = "crate::Precision")]
    pub precision: Word,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{ path = \"...\", sha256 = \"...\" }")]
pub struct Library {
    pub path: Option<Spanned<PathBuf>>,
    pub url: Option<Word>,
    pub sha256: Option<Word>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub require: Option<Vec<Word>>,
    pub ledgers: Vec<Spanned<PathBuf>>,
    pub waivers: Vec<Spanned<Waiver>>,
    pub ships: Vec<Ship>,
    pub receipts: Vec<Spanned<PathBuf>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{ package = \"...\" }")]
pub struct Ship {
    pub package: Word,
    pub project: Option<Spanned<PathBuf>>,
    pub sha256: Option<Word>,
    #[serde(default)]
    pub abis: Vec<String>,
    #[serde(default)]
    pub require: Vec<Word>,
}

pub(super) fn license(written: Option<&Word>) -> Option<String> {
    written.map(|word| word.get_ref().trim().to_owned()).filter(|license| !license.is_empty())
}
