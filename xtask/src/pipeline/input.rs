//! A checkpoint on disk, and the digests that stand for it.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use modelcut_fetch::Checkpoint;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::SourceRecord;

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

    pub fn bytes(&self) -> u64 {
        self.source.files.values().map(|file| file.bytes).sum()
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
