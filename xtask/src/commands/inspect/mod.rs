//! `modelcut inspect`

mod gguf;
mod litert;
mod package;
mod pte;

use anyhow::{Result, bail};
use modelcut_audit::{PackageSpec, Policy};
use modelcut_bundle::Bundle;
use modelcut_formats::gguf::Header;
use modelcut_formats::identify::{self, ModelFile, Outline};
use modelcut_formats::pte::read::Summary;
use modelcut_manifests::export::is_onnx;
use modelcut_report::{self as report, Section};
use schemars::JsonSchema;
use serde::Serialize;

use super::options::Reading;
use crate::status::Status;
use crate::summary;
use crate::terminal::{Format, Table, Terminal, bytes};

#[derive(clap::Args)]
pub struct Args {
    /// A .pte, GGUF, .task, .litertlm or .tflite file, or a native package as `verify` takes it
    file: PackageSpec,
    #[command(flatten)]
    reading: Reading,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "format", rename_all = "kebab-case")]
pub enum Report<'a> {
    Pte(pte::Program<'a>),
    Package(package::Inventory<'a>),
    /// A model for another runtime, whose outline names its format.
    #[serde(untagged)]
    Foreign {
        #[serde(flatten)]
        outline: &'a Outline,
        #[serde(flatten)]
        gguf: Option<gguf::Contents<'a>>,
        #[serde(flatten)]
        litert: Option<litert::Contents<'a>>,
    },
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let name = args.file.to_string();
    let model = match &args.file {
        PackageSpec::Path(path) if path.is_file() && is_onnx(path) => bail!(
            "{name}: is an ONNX graph, and no exported file\nhint: `modelcut export --print-graph` shows what becomes of it"
        ),
        PackageSpec::Path(path) if path.is_file() => identify::model_file(path)?.map(|model| (path, model)),
        _ => None,
    };
    let (file_bytes, expected_bytes, is_exact) = match model {
        Some((path, ModelFile::Pte)) => {
            let summary = Summary::read_partial(path)?;
            let report = Report::Pte(pte::Program::of(&summary));
            terminal.report(args.format, &report, || report::plain(&pte::sections(&name, &summary)))?;
            (summary.file_bytes, summary.expected_bytes, true)
        }
        Some((path, ModelFile::Litert)) => {
            let file = litert::Summary::read_partial(path)?;
            let report = Report::Foreign {
                outline: &litert::outline(&file),
                gguf: None,
                litert: Some(litert::Contents::of(&file)),
            };
            terminal.report(args.format, &report, || report::plain(&litert::sections(&name, &file)))?;
            if file.sections.iter().any(|section| section.damage.is_some()) {
                return Ok(Status::Fail);
            }
            (file.file_bytes, file.expected_bytes, true)
        }
        Some((path, ModelFile::Foreign(outline))) => {
            let header = (outline.format == "gguf").then(|| Header::read(path)).transpose()?;
            let sections =
                || outline_sections(&name, &outline).into_iter().chain(header.iter().flat_map(gguf::sections));
            let report =
                Report::Foreign { outline: &outline, gguf: header.as_ref().map(gguf::Contents::of), litert: None };
            terminal.report(args.format, &report, || report::plain(&Vec::from_iter(sections())))?;
            (outline.file_bytes, outline.expected_bytes, outline.is_exact)
        }
        None => {
            let audit = args.reading.scan(&args.file, &args.reading.ledger()?, terminal)?.audit(&Policy::default())?;
            let report = Report::Package(package::Inventory::of(&audit));
            terminal.report(args.format, &report, || report::plain(&package::sections(&audit)))?;
            if audit.binaries.is_empty() && audit.gaps.is_empty() {
                terminal.note(format!("hint: {}", why_no_binary(&args.file)));
            }
            return Ok(if audit.gaps.is_empty() && !audit.binaries.is_empty() {
                Status::Pass
            } else {
                Status::Undecided
            });
        }
    };
    Ok(match is_exact {
        _ if file_bytes < expected_bytes => Status::Fail,
        true => Status::Pass,
        false => Status::Undecided,
    })
}

fn why_no_binary(target: &PackageSpec) -> &'static str {
    match target {
        PackageSpec::Path(path) if Bundle::is_at(path) => {
            "this is a bundle; `modelcut verify` checks it, and its report.html explains it"
        }
        PackageSpec::Path(path) if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("apk")) => {
            "a split install keeps its native code in split_config.*.apk; name the folder that holds all the parts"
        }
        _ => "it holds no native code; name a built app or package, or a model's file",
    }
}

fn outline_sections(name: &str, outline: &Outline) -> Vec<Section> {
    let Outline { file_bytes, expected_bytes, .. } = *outline;
    let extent = match outline.is_exact {
        true => summary::size(file_bytes, expected_bytes),
        false if file_bytes < expected_bytes => format!("TRUNCATED: it ends early, after {file_bytes} bytes"),
        false => format!("{}, which may not be all: its last tensor's type is of unknown size", bytes(file_bytes)),
    };
    let heading = [format!("{} model for {}", outline.format, outline.runtime), extent];
    let properties = outline.properties.iter().map(|(key, value)| format!("{key}: {value}"));
    let mut table = Table::new(["part", "size"]).right([1]);
    for (part, size) in &outline.parts {
        table.row([part.clone(), bytes(*size)]);
    }
    vec![Section::new(name, heading.into_iter().chain(properties)), Section::of_table("Contents", &table)]
}
