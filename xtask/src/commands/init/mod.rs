//! `modelcut init`

mod ignore;
mod ships;

use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Result, anyhow, bail};
use modelcut_fetch::Hub;
use modelcut_io::AtPath;
use modelcut_manifests::export::{Encoder, ExportOptions, OnnxOptions};
use modelcut_manifests::manifest::{self, FILE_NAME, HubModel, ModelSource};
use modelcut_manifests::{Precision, Target};

use super::options::SourceChoice;
use crate::pipeline::{fetch, preflight};
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceChoice,
    /// The package that runs the model in the app, as in npm:react-native-executorch@0.9.3, or the app's folder
    /// [default: what the nearest app uses]
    #[arg(long, value_name = "PACKAGE", aliases = ["ship", "app"])]
    ships: Vec<String>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let (source, base) = (args.source.source()?, args.source.base.clone());
    let source = source.hub().map_or(source.clone(), |model| source.at(pin(model.clone(), terminal)));
    let (onnx, settings) = args.source.onnx()?;
    let first = if ships::names_litert(&args.ships)? { Target::Litert } else { Target::Xnnpack };
    let variants = variants(&source, base.as_ref(), &onnx, first)?;
    let runtime = variants.first().map_or(first, |it| it.backend).runtime();
    let ships = ships::choose(&args.ships, runtime, terminal)?;
    let text = manifest::starter((&source, base.as_ref()), &variants, &settings, &ships);
    match File::create_new(FILE_NAME) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{FILE_NAME}: already exists\nhint: add the model to it, or run `init` in another folder")
        }
        file => file.and_then(|mut file| file.write_all(text.as_bytes())).at(FILE_NAME)?,
    }
    let mut lines = vec![format!("Wrote {FILE_NAME} for {source}.")];
    lines.extend(ships.iter().map(|ship| format!("It is for {}.", ship.remark)));
    if ships.is_empty() {
        lines.push(
            "No app was found. Name its runtime package under [[audit.ships]], to have the files checked on it.".into(),
        );
    }
    match ignore::keys_and_bundles() {
        Ok(added) => lines.extend((!added.is_empty()).then(|| format!("Added {} to .gitignore.", added.join(" and ")))),
        Err(error) => terminal.note(format!("warning: git is not told to ignore private keys: {error}")),
    }
    terminal.print(format!("{}\nNext: `modelcut plan`, then `modelcut release`.", lines.join("\n")))?;
    Ok(Status::Pass)
}

/// The usual three for the `first` target, or those that a checkpoint on this machine allows. One that allows none is refused.
fn variants(
    source: &ModelSource,
    base: Option<&ModelSource>,
    onnx: &OnnxOptions,
    first: Target,
) -> Result<Vec<ExportOptions>> {
    let usual = |backend: Target, encoder| {
        // Whether a graph bears fewer bits than 16 depends on samples, which only its owner has.
        let is_usual = |&&precision: &&Precision| match source.is_onnx() {
            true => precision <= Precision::Fp16,
            false => matches!(
                precision,
                Precision::Fp16 | Precision::Int8 | Precision::Q8_0 | Precision::Int4 | Precision::Q4KM
            ),
        };
        let precisions = backend.precisions().iter().filter(is_usual);
        Vec::from_iter(precisions.map(|&precision| ExportOptions {
            encoder,
            onnx: onnx.clone(),
            ..ExportOptions::new(backend, precision)
        }))
    };
    let Some(checkpoint) = fetch::at_hand(source, (base, None))? else { return Ok(usual(first, None)) };
    let mut refusals = Vec::new();
    let choices: &[_] = match first {
        Target::Litert => &[(first, None), (first, Some(Encoder::Text))],
        _ => &[(first, None), (first, Some(Encoder::Image)), (Target::Gguf, None)],
    };
    for &(backend, encoder) in choices {
        let mut variants = usual(backend, encoder);
        variants.retain(|it| {
            preflight::interface(source, &checkpoint.source_files(), it).map_err(|why| refusals.push(why)).is_ok()
        });
        if !variants.is_empty() {
            return Ok(variants);
        }
    }
    Err(refusals.into_iter().next().map_or_else(|| anyhow!("{source}: cannot be exported"), Into::into))
}

/// A manifest is still of use without the commit, so a Hub that cannot be asked is only a warning.
fn pin(model: HubModel, terminal: &Terminal) -> HubModel {
    Hub::from_env().and_then(|hub| hub.pin(&model)).unwrap_or_else(|error| {
        terminal.note(format!("warning: the revision is left unpinned: {error}"));
        model
    })
}
