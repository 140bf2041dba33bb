//! The files that ship beside a model's artifacts: what an app needs to make their input and read their output.

use std::path::Path;

use modelcut_formats::settings;
use modelcut_io::Error;
use modelcut_manifests::export::{Interface, OutputKind};
use modelcut_manifests::release::{TOKENIZER, TOKENIZER_CONFIG};
use modelcut_text::bundled::{self, Reader};
use serde_json::Value;

use crate::Draft;

impl Draft {
    /// Adds to the folder of `model` what its task needs of `checkpoint`.
    pub fn add_companions(
        &mut self,
        model: &str,
        checkpoint: &Path,
        interface: &Interface,
        reader: Reader,
    ) -> Result<(), Error> {
        if interface.max_tokens().is_some() {
            let files = bundled::files(checkpoint, interface, reader)?;
            // Indented, a vocabulary is twice the download.
            self.write(&format!("{model}/{TOKENIZER}"), format!("{}\n", files.tokenizer))?;
            self.add_json(model, TOKENIZER_CONFIG, files.config)?;
        }
        if interface.image().is_some() {
            self.add_json(model, settings::PREPROCESSOR, settings::preprocessor(checkpoint)?)?;
        }
        match interface.contract().output {
            OutputKind::Logits { classes } | OutputKind::TokenLogits { classes } => {
                self.add_json(model, settings::LABELS, settings::labels(checkpoint, classes)?.into())
            }
            OutputKind::Transcript { .. } => {
                self.add_json(model, settings::GENERATION, settings::generation(checkpoint)?)
            }
            _ => Ok(()),
        }
    }

    fn add_json(&mut self, model: &str, name: &str, contents: Value) -> Result<(), Error> {
        self.write(&format!("{model}/{name}"), format!("{:#}\n", settings::without_paths(contents))).map(drop)
    }
}
