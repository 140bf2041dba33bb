//! The costly steps, whose results are cached under a digest of everything that decides them.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Result, ensure};
use modelcut_artifacts::fetch::{Bucket, Cache, Checkpoint};
use modelcut_artifacts::progress::Silent;
use modelcut_artifacts::{AtPath, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::export::{ExportOptions, ExportRecord, Interface};
use modelcut_manifests::release::SourceRecord;
use modelcut_verify::smoke;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::terminal::Terminal;

const EXPORTS: Bucket = Bucket::new("exports", 1);
const CASES: Bucket = Bucket::new("smoke-cases", 1);

// The two files of an entry.
const OUTPUT: &str = "output";
const RECEIPT: &str = "receipt.json";

pub struct Steps<'a> {
    cache: &'a Cache,
    terminal: &'a Terminal,
    /// The digest of this program. A version number would miss a change to the exporter between releases of it.
    build: Digest,
}

/// A checkpoint on disk, and the digests that stand for it in a key.
pub struct Input {
    pub checkpoint: Checkpoint,
    pub source: SourceRecord,
    modified: Vec<SystemTime>,
}

impl Input {
    pub fn hash(checkpoint: Checkpoint, terminal: &Terminal) -> Result<Self> {
        Ok(Self { modified: checkpoint.modified()?, source: checkpoint.record(terminal)?, checkpoint })
    }

    /// Training may save over a checkpoint at any time, and what was made of the new files must not take the old key.
    pub fn ensure_unchanged(&self) -> Result<()> {
        let dir = self.checkpoint.dir.display();
        ensure!(
            self.checkpoint.modified()? == self.modified,
            "{dir}: was written to during the release\nhint: run again once it is at rest"
        );
        Ok(())
    }
}

/// A file in the cache, and the step's record of making it.
pub struct Output<T> {
    pub file: PathBuf,
    pub record: T,
}

#[derive(Serialize, Deserialize)]
struct Receipt<T> {
    sha256: Digest,
    record: T,
}

impl<'a> Steps<'a> {
    pub fn new(cache: &'a Cache, terminal: &'a Terminal) -> Result<Self> {
        let build = disk::sha256(&env::current_exe().at("modelcut")?, &Silent)?;
        Ok(Self { cache, terminal, build })
    }

    pub fn export(&self, variant: &str, input: &Input, options: &ExportOptions) -> Result<Output<ExportRecord>> {
        self.cached(&format!("Exporting {variant}"), EXPORTS, input, options, |out| {
            Ok(modelcut_exporter::export(&input.checkpoint.dir, options, out, self.terminal)?)
        })
    }

    /// The smoke test's inputs, with what the reference implementation makes of them.
    pub fn smoke_cases(&self, model: &str, input: &Input, interfaces: &[Interface]) -> Result<Output<()>> {
        let mut interfaces = interfaces.to_vec();
        interfaces.dedup();
        self.cached(&format!("Running the reference for {model}"), CASES, input, &interfaces, |out| {
            let cases = smoke::prepare(&input.checkpoint.dir, &interfaces, self.terminal)?;
            Ok(fs::write(out, serde_json::to_vec(&cases)?).at(out)?)
        })
    }

    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        title: &str,
        bucket: Bucket,
        input: &Input,
        settings: &impl Serialize,
        make: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<Output<T>> {
        let key = Digest::of(serde_json::to_vec(&(self.build, &input.source.files, settings))?);
        let read = |entry: &Path| {
            let receipt: Receipt<T> = serde_json::from_slice(&fs::read(entry.join(RECEIPT)).ok()?).ok()?;
            let file = entry.join(OUTPUT);
            (disk::sha256(&file, &Silent).ok()? == receipt.sha256).then_some((file, receipt.record))
        };
        let mut reused = true;
        let (file, record) = self.cache.checked_entry(bucket, key, self.terminal, read, |entry| -> Result<()> {
            reused = false;
            self.terminal.note(title);
            let record = make(&entry.join(OUTPUT))?;
            input.ensure_unchanged()?;
            let receipt = Receipt { sha256: disk::sha256(&entry.join(OUTPUT), &Silent)?, record };
            Ok(fs::write(entry.join(RECEIPT), serde_json::to_vec(&receipt)?).at(entry)?)
        })?;
        if reused {
            self.terminal.note(format!("{title}: unchanged, taken from the cache"));
        }
        Ok(Output { file, record })
    }
}
