//! One file a command. Each turns arguments into calls, and what comes back into a report and a status.

mod export;
mod init;

use anyhow::Result;

use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a starter manifest
    Init(init::Args),
    /// Export one model to one file, without testing it
    Export(export::Args),
}

impl Command {
    pub fn run(self, terminal: &Terminal) -> Result<Status> {
        match self {
            Self::Init(args) => init::run(args, terminal),
            Self::Export(args) => export::run(args, terminal),
        }
    }
}
