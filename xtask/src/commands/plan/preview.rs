//! What `plan` reports.

use std::path::PathBuf;

use modelcut_manifests::export::{Interface, LayerPrecision};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::lock::Move;
use modelcut_manifests::runtime::RuntimePin;
use modelcut_manifests::smoke::Floors;
use modelcut_manifests::{Backend, Calibration, Digest, Precision};
use schemars::JsonSchema;
use serde::Serialize;

use super::builds::BuildPreview;

#[derive(Serialize, JsonSchema)]
pub struct Preview<'a> {
    pub manifest: &'a str,
    pub tag: String,
    pub folder: &'a PathBuf,
    pub zip: &'a PathBuf,
    /// Whether the tag is there already.
    pub exists: bool,
    pub models: Vec<ModelPreview<'a>>,
    /// `None` if ExecuTorch is built from source, or every variant is a GGUF file.
    pub runtime: Option<&'a RuntimePin>,
    pub builds: Vec<BuildPreview<'a>>,
    pub backend_libraries: Vec<LibraryPreview>,
    /// `None` if no variant uses a GPU.
    pub gpu: Option<GpuBudget>,
    pub required: &'a [String],
    pub waivers: &'a [Waiver],
    pub ships: Vec<ShipPreview<'a>>,
    /// What has moved from the lock, as far as that shows without fetching anything.
    pub moved: Vec<Move>,
    /// Why the release is sure to be refused.
    pub objections: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelPreview<'a> {
    pub name: &'a str,
    pub source: String,
    /// Whether its files were exported elsewhere.
    #[serde(rename = "brought")]
    pub prebuilt: bool,
    /// Whether the source is a branch, which can move, and no lock holds it.
    pub floating: bool,
    /// `None` until the checkpoint is on this machine, where the variants are checked against it.
    pub interface: Option<Interface>,
    pub variants: Vec<VariantPreview<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub struct VariantPreview<'a> {
    pub backend: Backend,
    pub precision: Precision,
    pub file: String,
    pub calibration: Calibration,
    pub own_calibration_text: bool,
    pub layers: &'a [LayerPrecision],
    pub floors: Floors,
    pub untested: Option<&'a str>,
    /// Where a prebuilt file is.
    pub from: Option<String>,
    /// Only where it is not the model's.
    pub interface: Option<Interface>,
}

#[derive(Serialize, JsonSchema)]
pub struct LibraryPreview {
    pub source: String,
    pub sha256: Digest,
}

#[derive(Serialize, JsonSchema)]
pub struct ShipPreview<'a> {
    pub package: String,
    pub sha256: Option<Digest>,
    pub abis: &'a [String],
    pub required: &'a [String],
}
