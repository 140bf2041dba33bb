//! `modelcut plan`

mod builds;
mod matrix;

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::Result;
use modelcut_artifacts::fetch::Checkpoint;
use modelcut_manifests::export::{Interface, LayerPrecision};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::lock::Move;
use modelcut_manifests::manifest::{Complaints, Model, ModelSource, is_calibrated};
use modelcut_manifests::recipe::Role;
use modelcut_manifests::runtime::RuntimePin;
use modelcut_manifests::smoke::Floors;
use modelcut_manifests::{Backend, Calibration, Digest, Precision, release};
use schemars::JsonSchema;
use serde::Serialize;

use self::builds::BuildPreview;
use self::matrix::Matrix;
use super::options::ReleaseOptions;
use crate::pipeline::{Options, Plan, brought, libraries, lock, preflight};
use crate::status::Status;
use crate::summary;
use crate::terminal::{Table, Terminal};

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

#[derive(Serialize, JsonSchema)]
pub struct Preview<'a> {
    manifest: &'a str,
    tag: String,
    folder: &'a PathBuf,
    zip: &'a PathBuf,
    /// Whether the tag is there already.
    exists: bool,
    models: Vec<ModelPreview<'a>>,
    /// `None` if ExecuTorch is built from source.
    runtime: Option<&'a RuntimePin>,
    builds: Vec<BuildPreview<'a>>,
    backend_libraries: Vec<LibraryPreview>,
    /// `None` if no variant uses a GPU.
    gpu: Option<GpuBudget>,
    required: &'a [String],
    waivers: &'a [Waiver],
    ships: Vec<ShipPreview<'a>>,
    /// What has moved from the lock, as far as that shows without fetching anything.
    moved: Vec<Move>,
    /// Why the release is sure to be refused.
    objections: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct ModelPreview<'a> {
    name: &'a str,
    source: String,
    /// Whether its files were exported elsewhere.
    brought: bool,
    /// Whether the source is a branch, which can move, and no lock holds it.
    floating: bool,
    /// `None` until the checkpoint is on this machine, where the variants are checked against it.
    interface: Option<Interface>,
    variants: Vec<VariantPreview<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct VariantPreview<'a> {
    backend: Backend,
    precision: Precision,
    file: String,
    calibration: Calibration,
    own_calibration_text: bool,
    layers: &'a [LayerPrecision],
    floors: Floors,
    untested: Option<&'a str>,
    /// Where a brought file is.
    from: Option<String>,
    /// Only where it is not the model's.
    interface: Option<Interface>,
}

#[derive(Serialize, JsonSchema)]
struct LibraryPreview {
    source: String,
    sha256: Digest,
}

#[derive(Serialize, JsonSchema)]
struct ShipPreview<'a> {
    package: String,
    sha256: Option<Digest>,
    abis: &'a [String],
    required: &'a [String],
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
    let ships = manifest.ships.iter().zip(preflight::targets(manifest)?).map(|(ship, target)| ShipPreview {
        package: target.to_string(),
        sha256: ship.sha256,
        abis: &ship.abis,
        required: &ship.required,
    });
    let pins = manifest
        .backend_libraries
        .iter()
        .map(|pin| LibraryPreview { source: libraries::location(&pin.source), sha256: pin.sha256 });
    let mut variants = manifest.models.iter().flat_map(|model| &model.variants);
    let is_built = manifest.smoke_build(Role::Executorch).is_some();
    // What a library holds shows only once it is fetched.
    let mut objections = plan
        .unrunnable(|backend| libraries::can_run(backend, &[]) || is_built || !manifest.backend_libraries.is_empty());
    let moved = plan.lock.as_ref().map(|it| lock::moved_at_hand(manifest, it)).transpose()?.unwrap_or_default();
    objections.extend(lock::objections(&plan, &moved));
    objections.extend(brought::objections_at_hand(manifest)?);
    let preview = Preview {
        manifest: manifest.name(),
        tag: destination.tag.to_string(),
        folder: &destination.folder,
        zip: &destination.zip,
        exists: destination.is_taken(),
        models: Complaints::gather(models)?,
        runtime: (!is_built).then_some(&manifest.runtime),
        builds: manifest.builds.iter().map(BuildPreview::of).collect(),
        backend_libraries: pins.collect(),
        gpu: variants.any(|variant| variant.options.backend == Backend::Vulkan).then_some(manifest.gpu),
        required: &manifest.required,
        waivers: &manifest.waivers,
        ships: ships.collect(),
        moved,
        objections,
    };
    match (args.matrix, preview.objections.is_empty()) {
        (false, _) => terminal.report(args.release.format, &preview, || text(&preview))?,
        (true, true) => terminal.print(serde_json::to_string(&Matrix::of(&plan, args.shares))?)?,
        (true, false) => terminal.note(refusal(&preview.objections)),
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
            from: variant.brought.as_ref().map(|file| libraries::location(&file.source)),
            interface: interfaces.get(index).filter(|own| Some(*own) != interface).cloned(),
        }
    });
    let source = pinned.as_ref().or(model.checkpoint());
    let floating = matches!(source, Some(ModelSource::Hub(hub)) if !hub.is_pinned());
    ModelPreview {
        name: &model.name,
        source: source.map_or_else(|| model.source.to_string(), ToString::to_string),
        brought: source.is_none(),
        floating,
        interface: interface.cloned(),
        variants: variants.collect(),
    }
}

fn text(preview: &Preview) -> String {
    let Preview { tag, runtime, .. } = preview;
    let mut lines = vec![format!("Release {tag} to {} and {}", preview.folder.display(), preview.zip.display())];
    if preview.exists {
        lines.push(
            "  The tag exists. It is kept if the artifacts come out the same; else the release is refused.".into(),
        );
    }
    lines.extend(preview.builds.iter().map(BuildPreview::text));
    for model in &preview.models {
        let verb = if model.brought { "Check" } else { "Export" };
        lines.push(format!("\n{verb} and smoke-test {}, from {}", model.name, model.source));
        if model.floating {
            lines.push("  This revision can move; a commit would pin it.".into());
        }
        lines.extend(match &model.interface {
            Some(interface) => Some(format!("  {}", summary::interface(interface))),
            None => {
                (!model.brought).then(|| "  Not downloaded yet, so the variants are not checked against it.".into())
            }
        });
        let mut table = Table::new(["variant", "file", "settings"]);
        for variant in &model.variants {
            table.row([format!("{} {}", variant.backend, variant.precision), variant.file.clone(), settings(variant)]);
        }
        lines.extend(table.to_string().lines().map(|line| format!("  {line}")));
    }

    if let Some(GpuBudget { memory_mb, submission_gflop }) = preview.gpu {
        lines.push(format!(
            "\nHold each Vulkan file to {memory_mb} MB of GPU memory and {submission_gflop} GFLOP a submission"
        ));
    }
    let runtime = runtime.map_or("as built above".to_owned(), |pin| format!("{} ({:.8})", pin.version, pin.commit));
    lines.push(format!("\nAudit, and check each artifact against\n  ExecuTorch {runtime}"));
    lines.extend(preview.backend_libraries.iter().map(|it| format!("    with {} ({:.8})", it.source, it.sha256)));
    for ship in &preview.ships {
        let list = |label, items: &[String]| (!items.is_empty()).then(|| format!("; {label} {}", items.join(", ")));
        let extras = [list("on", ship.abis), list("also requires", ship.required)];
        lines.push(format!("  {}{}", ship.package, String::from_iter(extras.into_iter().flatten())));
    }
    lines.push(if preview.required.is_empty() { "\nRequire no fix" } else { "\nRequire of each" }.into());
    lines.extend(preview.required.iter().map(|fix| format!("  {fix}")));
    for Waiver { fix, expires, reason, .. } in preview.waivers {
        lines.push(format!("Waive {fix} until {expires}: {reason}"));
    }
    if !preview.objections.is_empty() {
        lines.push(format!("\n{}", refusal(&preview.objections)));
    } else if !preview.moved.is_empty() {
        lines.push("\nUpdate the lock".into());
        lines.extend(preview.moved.iter().map(|moved| format!("  {moved}")));
    }
    lines.join("\n")
}

fn refusal(objections: &[String]) -> String {
    format!("The release would be refused.\n  {}", objections.join("\n  "))
}

fn settings(variant: &VariantPreview) -> String {
    let Floors { min_cosine, mean_cosine, max_kl, min_top1, max_wer } = variant.floors;
    let calibration = (variant.calibration == Calibration::Auto)
        .then(|| if variant.own_calibration_text { "calibrated on your text" } else { "calibrated" }.to_owned());
    let layers = variant.layers.iter().map(|layer| format!("{} in {}", layer.pattern, layer.precision));
    let floors = [
        ("cosine >=", min_cosine),
        ("mean >=", mean_cosine),
        ("KL <=", max_kl),
        ("top-1 >=", min_top1),
        ("word errors <=", max_wer),
    ];
    let floors = floors.into_iter().filter_map(|(name, floor)| Some(format!("{name} {}", floor?)));
    let untested = variant.untested.map(|reason| format!("UNTESTED: {reason:?}"));
    let interface = variant.interface.as_ref().map(summary::interface);
    let from = variant.from.iter().map(|source| format!("from {source}"));
    from.chain(calibration).chain(layers).chain(floors).chain(interface).chain(untested).collect::<Vec<_>>().join(", ")
}
