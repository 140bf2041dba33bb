//! What `plan` reports. It fetches nothing, so the fixes of source builds are not judged yet.

use std::path::PathBuf;

use anyhow::Result;
use modelcut_manifests::export::{Interface, LayerPrecision};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::lock::Move;
use modelcut_manifests::manifest::{Complaints, LibraryPin, Model, ModelSource, is_calibrated};
use modelcut_manifests::recipe::{Layout, Recipe, Source};
use modelcut_manifests::runtime::{LitertPin, RuntimePin};
use modelcut_manifests::smoke::Floors;
use modelcut_manifests::tuning::Goal;
use modelcut_manifests::{Calibration, Digest, Precision, RuntimeKind, Target};
use schemars::JsonSchema;
use serde::Serialize;

use crate::pipeline::{Plan, fetch, lock, prebuilt, preflight};

#[derive(Serialize, JsonSchema)]
pub struct Preview<'a> {
    pub manifest: &'a str,
    pub tag: String,
    pub folder: &'a PathBuf,
    pub zip: &'a PathBuf,
    /// Whether the tag is there already.
    pub exists: bool,
    pub models: Vec<ModelPreview<'a>>,
    /// `None` if ExecuTorch is built from source, or no variant is for it.
    pub runtime: Option<&'a RuntimePin>,
    /// Only if a variant is for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub litert_lm: Option<&'a LitertPin>,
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
    pub backend: Target,
    pub precision: Precision,
    pub file: String,
    pub calibration: Calibration,
    pub own_calibration_text: bool,
    pub layers: &'a [LayerPrecision],
    pub floors: Floors,
    /// For the precision `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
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

#[derive(Serialize, JsonSchema)]
pub struct BuildPreview<'a> {
    pub name: &'a str,
    pub source: String,
    /// The commit, or the archive's sha256.
    pub pin: String,
    pub patches: Vec<String>,
    pub required: &'a [String],
    pub targets: Vec<&'a str>,
    pub smoke: Option<RuntimeKind>,
    pub pack: Option<Layout>,
}

impl<'a> Preview<'a> {
    pub fn of(plan: &'a Plan) -> Result<Self> {
        let Plan { manifest, destination, .. } = plan;
        let pinned = |model: &Model| lock::pinned_source(plan.lock.as_ref(), model);
        let at_hand = |model: &Model| {
            pinned(model)
                .as_ref()
                .or(model.checkpoint())
                .map_or(Ok(None), |source| fetch::at_hand(source, fetch::base_of(plan.lock.as_ref(), model)))
        };
        let checkpoints = manifest.models.iter().map(at_hand);
        let models =
            manifest.models.iter().zip(checkpoints.collect::<Result<Vec<_>, _>>()?).map(|(model, checkpoint)| {
                let interfaces =
                    checkpoint.map(|it| preflight::interfaces(manifest, model, &it.source_files())).transpose()?;
                Ok(model_preview(model, pinned(model), &interfaces.unwrap_or_default()))
            });
        let ships = manifest.audit.ships.iter().zip(&plan.ships).map(|(ship, shipped)| ShipPreview {
            package: shipped.target.to_string(),
            sha256: ship.sha256,
            abis: &ship.abis,
            required: &ship.required,
        });
        let library = |pin: &LibraryPin| LibraryPreview { source: pin.source.to_string(), sha256: pin.sha256 };
        let is_built = manifest.smoke_build(RuntimeKind::Executorch).is_some();
        // What a library holds shows only once it is fetched.
        let may_have_add_ons = is_built || !manifest.backend_libraries.is_empty() || !manifest.audit.ships.is_empty();
        let mut objections = plan.unrunnable(None, |backend| !backend.is_add_on() || may_have_add_ons);
        let moved = plan.lock.as_ref().map(|it| lock::moved_at_hand(manifest, it)).transpose()?.unwrap_or_default();
        objections.extend(lock::objections(plan, &moved));
        objections.extend(prebuilt::objections_at_hand(manifest)?);
        Ok(Self {
            manifest: manifest.name(),
            tag: destination.tag.to_string(),
            folder: &destination.folder,
            zip: &destination.zip,
            exists: destination.is_taken(),
            models: Complaints::gather(models)?,
            runtime: manifest.sdk(),
            litert_lm: manifest.litert(),
            builds: manifest.builds.iter().map(BuildPreview::of).collect(),
            backend_libraries: manifest.backend_libraries.iter().map(library).collect(),
            gpu: manifest.variants().any(|variant| variant.options.backend.needs_gpu()).then_some(manifest.gpu),
            required: &manifest.audit.required,
            waivers: &manifest.audit.waivers,
            ships: ships.collect(),
            moved,
            objections,
        })
    }
}

impl<'a> BuildPreview<'a> {
    fn of(recipe: &'a Recipe) -> Self {
        Self {
            name: &recipe.name,
            source: recipe.source.to_string(),
            pin: match &recipe.source {
                Source::Git(git) => git.commit.clone(),
                Source::Archive { sha256, .. } => sha256.to_string(),
            },
            patches: recipe.patches.iter().map(|patch| patch.display().to_string()).collect(),
            required: &recipe.required,
            targets: recipe.targets.iter().map(|target| target.name.as_str()).collect(),
            smoke: recipe.smoke,
            pack: recipe.pack,
        }
    }
}

fn model_preview<'a>(model: &'a Model, pinned: Option<ModelSource>, interfaces: &[Interface]) -> ModelPreview<'a> {
    let interface = interfaces.first();
    let variants = model.variants.iter().enumerate().map(|(index, variant)| {
        let options = &variant.options;
        VariantPreview {
            backend: options.backend,
            precision: options.precision,
            file: model.artifact_path(variant),
            calibration: if is_calibrated(options) { Calibration::Auto } else { Calibration::None },
            own_calibration_text: options.calibration_text.is_some(),
            layers: &options.layers,
            floors: variant.floors,
            goal: variant.goal,
            untested: variant.untested.as_deref(),
            from: variant.prebuilt.as_ref().map(|file| file.source.to_string()),
            interface: interfaces.get(index).filter(|own| Some(*own) != interface).cloned(),
        }
    });
    let source = pinned.as_ref().or(model.checkpoint());
    let floating = source.and_then(ModelSource::hub).is_some_and(|hub| !hub.is_pinned());
    ModelPreview {
        name: &model.name,
        source: source.map_or_else(|| model.source.to_string(), ToString::to_string),
        prebuilt: source.is_none(),
        floating,
        interface: interface.cloned(),
        variants: variants.collect(),
    }
}
