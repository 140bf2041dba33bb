//! `modelcut export`

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use modelcut_exporter::{Export, Store};
use modelcut_io::{AtPath, one_line};
use modelcut_manifests::export::{ExportOptions, ExportRecord, PROJECTOR};
use modelcut_manifests::manifest::is_calibrated;
use modelcut_manifests::release::Origin;
use modelcut_manifests::{Precision, Target};
use schemars::JsonSchema;
use serde::Serialize;

use super::options::{ExportChoice, Request, output_path, require_replaceable};
use crate::pipeline::Work;
use crate::status::Status;
use crate::summary;
use crate::terminal::{Format, Terminal, bytes};

#[derive(clap::Args)]
pub struct Args {
    /// fp32, fp16, int8, 8da4w, or 8da4w-g64, -g128, -g256 or -row; for gguf, fp16, q8_0, q6_k, q5_k_m, q4_k_m, iq4_nl or q4_0
    #[arg(
        long,
        required = false,
        required_unless_present = "print_graph",
        default_value_if("print_graph", "true", "fp16")
    )]
    precision: Precision,
    /// The file to write. It replaces only a file of the same format
    #[arg(short, long, value_name = "FILE", value_parser = output_path, required_unless_present = "print_graph")]
    output: Option<PathBuf>,
    /// Print each method's graph, as the passes leave it. Then `-o` may be left out, and the precision is fp16 if not given
    #[arg(long, conflicts_with = "format")]
    print_graph: bool,
    #[command(flatten)]
    choice: ExportChoice,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    file: PathBuf,
    bytes: u64,
    /// The second file of a GGUF model that sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    projector: Option<PathBuf>,
    /// The other files of a model that an app loads from several, by their roles.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<&'static str, PathBuf>,
    source: Origin,
    backend: Target,
    precision: Precision,
    export: ExportRecord,
    seconds: f64,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let (started, output) = (Instant::now(), args.output.as_deref());
    ensure!(args.precision != Precision::Auto, "--precision: `auto` takes a goal\nhint: run `modelcut tune`");
    let request = args.choice.fetch(args.precision, output, terminal)?;
    let export = request.sharing(terminal, |store| {
        let export = compile(&request, &request.options, output, store, terminal)?;
        if args.print_graph {
            terminal.print(export.print_graph())?;
        }
        Ok(export.record())
    })?;
    if let Some(file) = args.output {
        let report = Report::new(request, file, export, started)?;
        terminal.report(args.format, &report, || report.text())?;
    }
    Ok(Status::Pass)
}

pub fn compile<'a>(
    request @ Request { checkpoint, .. }: &Request,
    options: &'a ExportOptions,
    output: Option<&Path>,
    store: Option<&'a dyn Store>,
    terminal: &Terminal,
) -> Result<Export<'a>> {
    let (unlinked, format) = (|error| checkpoint.unlinked(error), options.backend.format());
    let export = Export::prepare(checkpoint.source_files(), options).map_err(unlinked)?;
    if is_calibrated(options) {
        Work::Calibration.require_memory(&request.label(), export.memory())?;
    }
    for (_, part) in output.iter().flat_map(|output| export.interface().parts(format, output)) {
        require_replaceable(&part, format)?;
    }
    Ok(store.into_iter().fold(export, Export::sharing).compile(output, terminal).map_err(unlinked)?)
}

impl Report {
    pub fn new(
        Request { checkpoint, options, .. }: Request,
        file: PathBuf,
        export: ExportRecord,
        started: Instant,
    ) -> Result<Self> {
        let mut parts = BTreeMap::from_iter(export.interface.parts(options.backend.format(), &file));
        Ok(Self {
            bytes: fs::metadata(&file).at(&file)?.len(),
            projector: parts.remove(PROJECTOR),
            parts,
            file,
            source: checkpoint.origin,
            backend: options.backend,
            precision: options.precision,
            export,
            seconds: started.elapsed().as_secs_f64(),
        })
    }

    pub fn text(&self) -> String {
        let Self { file, backend, precision, export, seconds, .. } = self;
        let calibration = export.calibration.as_ref().map(|record| format!("; calibrated on {}", record.amount()));
        let in_float = (!export.in_float.is_empty()).then(|| {
            format!("\n  layers left in fp32 ({}): {}", export.in_float.len(), one_line(&export.in_float.join(", ")))
        });
        let on_cpu = export.layers_on_cpu.first().map(|first| {
            let count = export.layers_on_cpu.len();
            format!("\n  layers left to XNNPACK, to fit the GPU's budget ({count}): from {} on", one_line(first))
        });
        let parts = self.projector.iter().map(|file| (&"image projector", file)).chain(&self.parts);
        let parts = String::from_iter(parts.map(|(name, file)| format!("\n  {name}: {}", file.display())));
        format!(
            "Wrote {} ({}, {backend} {precision}) in {seconds:.2} s\n  {}: {}\n  weights: {}{}{}{}{parts}",
            file.display(),
            bytes(self.bytes),
            export.architecture,
            summary::interface(&export.interface),
            export.shares(),
            calibration.unwrap_or_default(),
            in_float.unwrap_or_default(),
            on_cpu.unwrap_or_default(),
        )
    }
}
