//! A checkpoint on disk, and the digests that stand for it.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use modelcut_fetch::Checkpoint;
use modelcut_manifests::Digest;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::SourceRecord;
use serde::Serialize;

use crate::terminal::Terminal;

pub struct Input {
    pub checkpoint: Checkpoint,
    pub source: SourceRecord,
    /// Of each variant.
    pub interfaces: Vec<Interface>,
    modified: Vec<SystemTime>,
}

impl Input {
    pub fn hash(checkpoint: Checkpoint, interfaces: Vec<Interface>, terminal: &Terminal) -> Result<Self> {
        Ok(Self { modified: checkpoint.modified()?, source: checkpoint.record(terminal)?, checkpoint, interfaces })
    }

    /// Of what this `build` of the program makes of it with these `settings`.
    pub fn key(&self, build: Digest, settings: &impl Serialize) -> Result<Digest> {
        Ok(Digest::of(serde_json::to_vec(&(build, &self.source.files, &self.checkpoint.graphs, settings))?))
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
