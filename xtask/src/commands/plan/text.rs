//! A plan, for a terminal.

use modelcut_io::one_line;
use modelcut_manifests::Calibration;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::smoke::Floors;

use super::preview::{BuildPreview, Preview, VariantPreview};
use crate::summary;
use crate::terminal::{Table, inert};

pub fn report(preview: &Preview) -> String {
    let Preview { tag, runtime, litert_lm, .. } = preview;
    let mut lines = vec![format!("Release {tag} to {} and {}", preview.folder.display(), preview.zip.display())];
    if preview.exists {
        lines.push(
            "  The tag exists. It is kept if the artifacts come out the same; else the release is refused.".into(),
        );
    }
    for BuildPreview { name, source, pin, patches, required, targets, smoke, pack } in &preview.builds {
        lines.push(format!("\nBuild {name} for {}, from {source} ({pin:.12})", targets.join(", ")));
        lines.extend(patches.iter().map(|patch| format!("  with {patch}")));
        lines.extend(required.iter().map(|fix| format!("  once its source is shown to hold {fix}")));
        lines.extend(smoke.map(|kind| format!("  Smoke tests run on its host target, as their {kind}.")));
        lines.extend(pack.map(|layout| format!("  Its other targets are packed for {layout}.")));
    }
    for model in &preview.models {
        let verb = if model.prebuilt { "Check" } else { "Export" };
        lines.push(format!("\n{verb} and smoke-test {}, from {}", model.name, model.source));
        if model.floating {
            lines.push("  This revision can move; a commit would pin it.".into());
        }
        if let Some(interface) = &model.interface {
            lines.push(format!("  {}", summary::interface(interface)));
        } else if !model.prebuilt {
            lines.push("  Not downloaded yet, so the variants are not checked against it.".into());
        }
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
    lines.push("\nAudit, and check each artifact against".into());
    lines.extend(runtime.map(|pin| format!("  ExecuTorch {} ({:.8})", pin.version, pin.commit)));
    lines.extend(preview.builds.iter().filter_map(|it| Some(format!("  {} as built above", it.smoke?.title()))));
    if runtime.is_none() && litert_lm.is_none() && preview.builds.iter().all(|build| build.smoke.is_none()) {
        lines.push("  no runtime".into());
    }
    lines.extend(preview.backend_libraries.iter().map(|it| format!("    with {} ({:.8})", it.source, it.sha256)));
    lines.extend(litert_lm.map(|pin| format!("  {pin}")));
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
        return format!("{}\n\n{}", joined(&lines), refusal(&preview.objections));
    }
    if !preview.moved.is_empty() {
        lines.push("\nUpdate the lock".into());
        lines.extend(preview.moved.iter().map(|moved| format!("  {moved}")));
    }
    joined(&lines)
}

/// A line may open a paragraph. Any other break in it is from a user's text.
fn joined(lines: &[String]) -> String {
    let line = |line: &String| {
        line.strip_prefix('\n').map_or_else(|| one_line(&inert(line)), |rest| format!("\n{}", one_line(&inert(rest))))
    };
    Vec::from_iter(lines.iter().map(line)).join("\n")
}

pub fn refusal(objections: &[String]) -> String {
    format!("The release would be refused.\n  {}", objections.join("\n  "))
}

fn settings(variant: &VariantPreview) -> String {
    let Floors {
        min_cosine,
        mean_cosine,
        max_kl,
        min_top1,
        min_ndcg,
        min_entity_f1,
        max_wer,
        max_cer,
        min_iou,
        min_box_f1,
        max_error,
        min_f1,
        max_shift_ms,
        max_mel_db,
        max_duration_error,
    } = variant.floors;
    let calibration = (variant.calibration == Calibration::Auto)
        .then(|| if variant.own_calibration_text { "calibrated on your text" } else { "calibrated" }.to_owned());
    let layers = variant.layers.iter().map(|layer| format!("{} in {}", layer.pattern, layer.precision));
    let floors = [
        ("cosine >=", min_cosine),
        ("mean >=", mean_cosine),
        ("KL <=", max_kl),
        ("top-1 >=", min_top1),
        ("nDCG >=", min_ndcg),
        ("entity F1 >=", min_entity_f1),
        ("word errors <=", max_wer),
        ("character errors <=", max_cer),
        ("IoU >=", min_iou),
        ("box F1 >=", min_box_f1),
        ("error <=", max_error),
        ("F1 >=", min_f1),
        ("shift in ms <=", max_shift_ms),
        ("mel dB <=", max_mel_db),
        ("duration error <=", max_duration_error),
    ];
    let floors = floors.into_iter().filter_map(|(name, floor)| Some(format!("{name} {}", floor?)));
    let untested = variant.untested.map(|reason| format!("UNTESTED: {reason:?}"));
    let interface = variant.interface.as_ref().map(summary::interface);
    let from = variant.from.iter().map(|source| format!("from {source}")).chain(variant.goal.map(|it| it.to_string()));
    from.chain(calibration).chain(layers).chain(floors).chain(interface).chain(untested).collect::<Vec<_>>().join(", ")
}
