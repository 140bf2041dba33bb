//! `modelcut plan`

use std::path::PathBuf;

use anyhow::Result;
use modelcut_artifacts::fetch::Checkpoint;
use modelcut_manifests::export::{Interface, LayerPrecision};
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::manifest::{Complaints, Model, ModelSource, is_calibrated};
use modelcut_manifests::runtime::RuntimePin;
use modelcut_manifests::smoke::Floors;
use modelcut_manifests::{Backend, Calibration, Digest, Precision, release};
use serde::Serialize;

use super::options::ReleaseOptions;
use crate::pipeline::Plan;
use crate::status::Status;
use crate::summary;
use crate::terminal::{Table, Terminal};

#[derive(Serialize)]
struct Preview<'a> {
    manifest: &'a str,
    tag: String,
    folder: &'a PathBuf,
    zip: &'a PathBuf,
    /// Whether the tag is there already.
    exists: bool,
    models: Vec<ModelPreview<'a>>,
    runtime: &'a RuntimePin,
    required: &'a [String],
    waivers: &'a [Waiver],
    ships: Vec<ShipPreview<'a>>,
}

#[derive(Serialize)]
struct ModelPreview<'a> {
    name: &'a str,
    source: String,
    /// Whether the source is a branch, which can move.
    floating: bool,
    /// `None` until the checkpoint is on this machine, where the variants are checked against it.
    interface: Option<Interface>,
    variants: Vec<VariantPreview<'a>>,
}

#[derive(Serialize)]
struct VariantPreview<'a> {
    backend: Backend,
    precision: Precision,
    file: String,
    calibration: Calibration,
    own_calibration_text: bool,
    layers: &'a [LayerPrecision],
    floors: Floors,
}

#[derive(Serialize)]
struct ShipPreview<'a> {
    package: String,
    sha256: Option<Digest>,
    abis: &'a [String],
    required: &'a [String],
}

pub fn run(options: ReleaseOptions, terminal: &Terminal) -> Result<Status> {
    let plan = options.plan(terminal)?;
    let Plan { manifest, destination, .. } = &plan;
    let checkpoints = manifest.models.iter().map(|model| Checkpoint::at_hand(&model.source));
    let models = manifest.models.iter().zip(checkpoints.collect::<Result<Vec<_>, _>>()?).map(|(model, checkpoint)| {
        let interface = checkpoint.map(|checkpoint| plan.check(model, &checkpoint.dir)).transpose()?;
        Ok(model_preview(model, interface))
    });
    let ships = plan.ships().map(|(ship, target)| ShipPreview {
        package: target.to_string(),
        sha256: ship.sha256,
        abis: &ship.abis,
        required: &ship.required,
    });
    let preview = Preview {
        manifest: manifest.name(),
        tag: destination.tag.to_string(),
        folder: &destination.folder,
        zip: &destination.zip,
        exists: destination.is_taken(),
        models: Complaints::gather(models)?,
        runtime: &manifest.runtime,
        required: &manifest.required,
        waivers: &manifest.waivers,
        ships: ships.collect(),
    };
    terminal.report(options.format, &preview, || text(&preview))?;
    Ok(Status::Passed)
}

fn model_preview(model: &Model, interface: Option<Interface>) -> ModelPreview<'_> {
    let variants = model.variants.iter().map(|variant| {
        let options = &variant.options;
        VariantPreview {
            backend: options.backend,
            precision: options.precision,
            file: release::artifact_path(&model.name, options.backend, options.precision),
            calibration: if is_calibrated(options) { Calibration::Auto } else { Calibration::None },
            own_calibration_text: options.calibration_text.is_some(),
            layers: &options.layers,
            floors: variant.floors,
        }
    });
    let floating = matches!(&model.source, ModelSource::Hub(hub) if !hub.is_pinned());
    ModelPreview {
        name: &model.name,
        source: model.source.to_string(),
        floating,
        interface,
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
    for model in &preview.models {
        lines.push(format!("\nExport and smoke-test {}, from {}", model.name, model.source));
        if model.floating {
            lines.push("  This revision can move; a commit would pin it.".into());
        }
        lines.push(match &model.interface {
            Some(interface) => format!("  {}", summary::interface(interface)),
            None => "  Not downloaded yet, so the variants are not checked against it.".into(),
        });
        let mut table = Table::new(["variant", "file", "settings"]);
        for variant in &model.variants {
            table.row([format!("{} {}", variant.backend, variant.precision), variant.file.clone(), settings(variant)]);
        }
        lines.extend(table.to_string().lines().map(|line| format!("  {line}")));
    }

    lines.push(format!(
        "\nAudit, and check each artifact against\n  ExecuTorch {} ({:.8})",
        runtime.version, runtime.commit
    ));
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
    lines.join("\n")
}

fn settings(variant: &VariantPreview) -> String {
    let Floors { min_cosine, mean_cosine, max_kl, min_top1 } = variant.floors;
    let calibration = (variant.calibration == Calibration::Auto)
        .then(|| if variant.own_calibration_text { "calibrated on your text" } else { "calibrated" }.to_owned());
    let layers = variant.layers.iter().map(|layer| format!("{} in {}", layer.pattern, layer.precision));
    let floors = [("cosine >=", min_cosine), ("mean >=", mean_cosine), ("KL <=", max_kl), ("top-1 >=", min_top1)];
    let floors = floors.into_iter().filter_map(|(name, floor)| Some(format!("{name} {}", floor?)));
    calibration.into_iter().chain(layers).chain(floors).collect::<Vec<_>>().join(", ")
}
