//! `modelcut plan`

mod builds;
mod matrix;
mod preview;
mod text;

use std::num::NonZeroU16;

use anyhow::Result;
use modelcut_fetch::Checkpoint;
use modelcut_manifests::export::Interface;
use modelcut_manifests::manifest::{Complaints, Model, ModelSource, is_calibrated};
use modelcut_manifests::{Calibration, RuntimeKind, release};

use self::builds::BuildPreview;
use self::matrix::Matrix;
pub use self::preview::Preview;
use self::preview::{LibraryPreview, ModelPreview, ShipPreview, VariantPreview};
use super::options::ReleaseOptions;
use crate::pipeline::{Options, Plan, lock, prebuilt, preflight};
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    release: ReleaseOptions,
    /// Print only the jobs of a GitHub Actions matrix, as one line of JSON
    #[arg(long)]
    matrix: bool,
    /// The most jobs to split the release into [default: one for each variant]
    #[arg(long, value_name = "N", requires = "matrix")]
    shares: Option<NonZeroU16>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let plan = args.release.plan(Options::default(), terminal)?;
    let Plan { manifest, destination, .. } = &plan;
    let pinned = |model: &Model| lock::pinned_source(plan.lock.as_ref(), model);
    let at_hand = |model: &Model| pinned(model).as_ref().or(model.checkpoint()).map_or(Ok(None), Checkpoint::at_hand);
    let checkpoints = manifest.models.iter().map(at_hand);
    let models = manifest.models.iter().zip(checkpoints.collect::<Result<Vec<_>, _>>()?).map(|(model, checkpoint)| {
        let interfaces = checkpoint.map(|it| preflight::interfaces(manifest, model, &it.dir)).transpose()?;
        Ok(model_preview(model, pinned(model), &interfaces.unwrap_or_default()))
    });
    let ships = manifest.ships.iter().zip(&plan.ships).map(|(ship, shipped)| ShipPreview {
        package: shipped.target.to_string(),
        sha256: ship.sha256,
        abis: &ship.abis,
        required: &ship.required,
    });
    let pins = manifest
        .backend_libraries
        .iter()
        .map(|pin| LibraryPreview { source: pin.source.to_string(), sha256: pin.sha256 });
    let mut variants = manifest.models.iter().flat_map(|model| &model.variants);
    let is_built = manifest.smoke_build(RuntimeKind::Executorch).is_some();
    // What a library holds shows only once it is fetched.
    let may_have_add_ons = is_built || !manifest.backend_libraries.is_empty() || !manifest.ships.is_empty();
    let mut objections = plan.unrunnable(None, |backend| !backend.is_add_on() || may_have_add_ons);
    let moved = plan.lock.as_ref().map(|it| lock::moved_at_hand(manifest, it)).transpose()?.unwrap_or_default();
    objections.extend(lock::objections(&plan, &moved));
    objections.extend(prebuilt::objections_at_hand(manifest)?);
    let preview = Preview {
        manifest: manifest.name(),
        tag: destination.tag.to_string(),
        folder: &destination.folder,
        zip: &destination.zip,
        exists: destination.is_taken(),
        models: Complaints::gather(models)?,
        runtime: manifest.sdk(),
        builds: manifest.builds.iter().map(BuildPreview::of).collect(),
        backend_libraries: pins.collect(),
        gpu: variants.any(|variant| variant.options.backend.needs_gpu()).then_some(manifest.gpu),
        required: &manifest.required,
        waivers: &manifest.waivers,
        ships: ships.collect(),
        moved,
        objections,
    };
    match (args.matrix, preview.objections.is_empty()) {
        (false, _) => terminal.report(args.release.format, &preview, || text::report(&preview))?,
        (true, true) => terminal.print(serde_json::to_string(&Matrix::of(&plan, args.shares))?)?,
        (true, false) => terminal.note(text::refusal(&preview.objections)),
    }
    Ok(if preview.objections.is_empty() { Status::Passed } else { Status::Failed })
}

fn model_preview<'a>(model: &'a Model, pinned: Option<ModelSource>, interfaces: &[Interface]) -> ModelPreview<'a> {
    let interface = interfaces.first();
    let variants = model.variants.iter().enumerate().map(|(index, variant)| {
        let options = &variant.options;
        VariantPreview {
            backend: options.backend,
            precision: options.precision,
            file: release::artifact_path(&model.name, options.backend, options.precision),
            calibration: if is_calibrated(options) { Calibration::Auto } else { Calibration::None },
            own_calibration_text: options.calibration_text.is_some(),
            layers: &options.layers,
            floors: variant.floors,
            untested: variant.untested.as_deref(),
            from: variant.prebuilt.as_ref().map(|file| file.source.to_string()),
            interface: interfaces.get(index).filter(|own| Some(*own) != interface).cloned(),
        }
    });
    let source = pinned.as_ref().or(model.checkpoint());
    let floating = matches!(source, Some(ModelSource::Hub(hub)) if !hub.is_pinned());
    ModelPreview {
        name: &model.name,
        source: source.map_or_else(|| model.source.to_string(), ToString::to_string),
        prebuilt: source.is_none(),
        floating,
        interface: interface.cloned(),
        variants: variants.collect(),
    }
}
