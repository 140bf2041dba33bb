//! The costly steps, whose results are cached under a digest of everything that decides them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use modelcut_exporter::Export;
use modelcut_fetch::{Bucket, Cache, Fetcher};
use modelcut_io::disk::Scratch;
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::export::{ExportOptions, ExportRecord, Interface, OnnxOptions};
use modelcut_manifests::manifest::Model;
use modelcut_manifests::smoke::SmokeResult;
use modelcut_runtime::onnx_runtime::Library;
use modelcut_smoke::{self as smoke, Onnx};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::calibrations::Calibrations;
use super::input::Input;
use crate::terminal::Terminal;

const EXPORTS: Bucket = Bucket::new("exports", 1);
const CASES: Bucket = Bucket::new("smoke-cases", 1);
const PASSES: Bucket = Bucket::new("smoke-passes", 1);

// The two files of an entry.
const OUTPUT: &str = "output";
const RECORD: &str = "record.json";

pub struct Steps<'a> {
    cache: &'a Cache,
    terminal: &'a Terminal,
    /// The digest of this program. A version number would miss a change to the exporter between releases of it.
    pub build: Digest,
}

/// A file in the cache, and the step's record of making it.
pub struct Output<T> {
    pub file: PathBuf,
    pub record: T,
}

impl<'a> Steps<'a> {
    pub fn new(cache: &'a Cache, terminal: &'a Terminal) -> Result<Self> {
        let build = disk::sha256(&env::current_exe().at("modelcut")?, &Silent)?;
        Ok(Self { cache, terminal, build })
    }

    pub fn export(&self, model: &str, input: &Input, options: &ExportOptions) -> Result<Output<ExportRecord>> {
        let variant = format!("{model} {} {}", options.backend, options.precision);
        self.cached(&format!("Exporting {variant}"), EXPORTS, input, options, |out| {
            let store = self.calibrations(&variant, input);
            let export = Export::prepare(input.checkpoint.source_files(), options)?.sharing(&store);
            Ok(export.compile(Some(out), &self.terminal.named(&variant))?.record())
        })
    }

    /// What an export of `input` is to be [`Export::sharing`]. Others are told that `variant` made what it leaves.
    pub fn calibrations<'s>(&'s self, variant: &'s str, input: &'s Input) -> Calibrations<'s> {
        Calibrations { cache: self.cache, terminal: self.terminal, build: self.build, input, variant }
    }

    /// For files that are too large for a folder in memory.
    pub fn scratch(&self) -> Result<Scratch> {
        Ok(Scratch::within(self.cache.root())?)
    }

    /// The smoke test's inputs, with what the reference implementation makes of them.
    pub fn smoke_cases(&self, model: &Model, input: &Input) -> Result<Output<()>> {
        let settings @ (interfaces, onnx) = &case_settings(model, input)?;
        let (files, progress) = (&input.checkpoint.source_files(), &self.terminal.named(&model.name));
        self.cached(&format!("Running the reference for {}", model.name), CASES, input, settings, |out| {
            let cases = match (onnx, interfaces.first()) {
                (Some((options, _)), Some(interface)) => {
                    let source = Onnx { files, options, fetcher: &Fetcher::new(self.cache, self.terminal) };
                    smoke::prepare_onnx(&source, interface, progress)?
                }
                _ => smoke::prepare(&files.path, interfaces, progress)?,
            };
            Ok(fs::write(out, serde_json::to_vec(&cases)?).at(out)?)
        })
    }

    pub fn has_export(&self, input: &Input, options: &ExportOptions) -> Result<bool> {
        Ok(self.cache.has(EXPORTS, input.key(self.build, options)?))
    }

    pub fn has_smoke_cases(&self, model: &Model, input: &Input) -> Result<bool> {
        Ok(self.cache.has(CASES, input.key(self.build, &case_settings(model, input)?)?))
    }

    /// What `run` finds or, with `reuse`, the pass that it last found for the same `test`. A failure is never kept.
    pub fn smoke_result(
        &self,
        title: &str,
        test: &str,
        reuse: bool,
        run: impl FnOnce() -> Result<SmokeResult>,
    ) -> Result<SmokeResult> {
        let key = Digest::of(format!("{} {test}", self.build));
        if let Some(result) = self.cache.find(PASSES, key, read_record).filter(|_| reuse) {
            self.terminal.note(format!("{title}: passed before, taken from the cache"));
            return Ok(SmokeResult { reused: true, ..result });
        }
        // Whatever this run finds, an earlier pass no longer speaks for the test.
        self.cache.forget(PASSES, key, self.terminal)?;
        let result = run()?;
        if result.passed() {
            self.cache.entry(PASSES, key, self.terminal, |entry| write_record(entry, &result))?;
        }
        Ok(result)
    }

    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        title: &str,
        bucket: Bucket,
        input: &Input,
        settings: &impl Serialize,
        make: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<Output<T>> {
        let key = input.key(self.build, settings)?;
        let read = |entry: &Path| Some(Output { file: entry.join(OUTPUT), record: read_record(entry)? });
        let mut reused = true;
        let output = self.cache.checked_entry(bucket, key, self.terminal, read, |entry| {
            reused = false;
            self.terminal.note(title);
            let record = make(&entry.join(OUTPUT))?;
            input.ensure_unchanged()?;
            write_record(entry, record)
        })?;
        if reused {
            self.terminal.note(format!("{title}: unchanged, taken from the cache"));
        }
        Ok(output)
    }
}

impl<T> Output<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Output<U> {
        Output { file: self.file, record: change(self.record) }
    }
}

/// For a graph, its options and the ONNX Runtime that judges it.
type Judge<'a> = Option<(&'a OnnxOptions, String)>;

/// What decides a model's cases, besides its files.
fn case_settings<'a>(model: &'a Model, input: &Input) -> Result<(Vec<Interface>, Judge<'a>)> {
    let mut interfaces = input.interfaces.clone();
    interfaces.dedup();
    Ok((interfaces, model.onnx().map(|options| Library::from_env().map(|it| (options, it.name()))).transpose()?))
}

fn read_record<T: DeserializeOwned>(entry: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(entry.join(RECORD)).ok()?).ok()
}

fn write_record(entry: &Path, record: impl Serialize) -> Result<()> {
    Ok(fs::write(entry.join(RECORD), serde_json::to_vec(&record)?).at(entry)?)
}
