//! `modelcut init`

use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Result, bail};
use modelcut_artifacts::AtPath;
use modelcut_artifacts::fetch::Hub;
use modelcut_manifests::manifest::{self, FILE_NAME, HubModel, ModelSource};

use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A Hugging Face id (org/name[@revision]) or a checkpoint's folder
    model: ModelSource,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let source = match args.model {
        ModelSource::Hub(model) => ModelSource::Hub(pin(model, terminal)),
        folder => folder,
    };
    match File::create_new(FILE_NAME) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{FILE_NAME}: already exists\nhint: add the model to it, or run `init` in another folder")
        }
        file => file.and_then(|mut file| file.write_all(manifest::starter(&source).as_bytes())).at(FILE_NAME)?,
    }
    terminal.print(format!("Wrote {FILE_NAME} for {source}.\nNext: `modelcut plan`, then `modelcut release`."))?;
    Ok(Status::Passed)
}

/// A manifest is still of use without the commit, so a Hub that cannot be asked is only a warning.
fn pin(model: HubModel, terminal: &Terminal) -> HubModel {
    Hub::from_env().and_then(|hub| hub.pin(&model)).unwrap_or_else(|error| {
        terminal.note(format!("warning: the revision is left unpinned: {error}"));
        model
    })
}
