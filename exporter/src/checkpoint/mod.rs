//! A Hugging Face checkpoint in a folder: its configuration, tensors and tokenizer.

mod config;
mod tensors;

use std::path::{Path, PathBuf};

use modelcut_manifests::document::Document;
use tokenizers::Tokenizer;

pub use config::Config;
pub use tensors::{Stored, Tensors, inside};

use crate::error::{Error, Result};

pub struct Checkpoint {
    pub folder: PathBuf,
    pub config: Config,
    pub tensors: Tensors,
    /// Absent from a checkpoint that holds only a model; most exports can do without.
    pub tokenizer: Option<Tokenizer>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let adapter = folder.join("adapter_config.json");
        if adapter.exists() {
            return Err(Error::new(
                &adapter,
                "adapters are not applied",
                "merge the adapter into the model and save that",
            ));
        }
        Ok(Self {
            folder: folder.to_owned(),
            config: Config::read(&folder.join("config.json"))?,
            tensors: Tensors::open(folder)?,
            tokenizer: read_tokenizer(&folder.join("tokenizer.json"))?,
        })
    }

    /// A configuration file that a checkpoint may leave out; every key then has its default.
    pub fn optional_config(&self, name: &str) -> Result<Config> {
        Config::read_if_present(&self.folder.join(name))
    }

    /// How images or sound are prepared. A processor keeps that under `section`; otherwise it has its own file.
    pub fn preprocessor(&self, section: &str) -> Result<Config> {
        let nested = self.optional_config("processor_config.json")?.section(section)?;
        let own = self.folder.join("preprocessor_config.json");
        match (nested.is_empty(), own.exists()) {
            (false, _) => Ok(nested),
            (true, true) => Config::read(&own),
            (true, false) => Err(Error::new(
                &own,
                "it is missing, and it says how the model's input is scaled",
                "save the model's processor into this folder, or copy the file from the base model",
            )),
        }
    }

    /// A lookup past the end of a quantized table aborts the process that runs it.
    pub fn check_vocabulary(&self, rows: usize) -> Result<()> {
        self.check_vocabulary_but(None, rows)
    }

    /// The caller must keep the `spared` token from the table.
    pub fn check_vocabulary_but(&self, spared: Option<&str>, rows: usize) -> Result<()> {
        let tokens = self.tokenizer.iter().flat_map(|tokenizer| tokenizer.get_vocab(true));
        match tokens.filter(|(text, _)| Some(text.as_str()) != spared).map(|(_, id)| id).max() {
            Some(highest) if highest as usize >= rows => Err(Error::new(
                &self.folder.join("tokenizer.json"),
                format!("it has token id {highest}, but the model's word table has only {rows} rows"),
                "use the tokenizer that the model was trained with, or resize the model's embeddings",
            )),
            _ => Ok(()),
        }
    }
}

fn read_tokenizer(path: &Path) -> Result<Option<Tokenizer>> {
    if !path.exists() {
        return Ok(None);
    }
    let invalid = |cause: String| Error::new(path, cause, "download or save the tokenizer again");
    let bytes = std::fs::read(path).map_err(|error| invalid(error.to_string()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut tokenizer: Tokenizer = text.parse().map_err(|error| invalid(format!("not a tokenizer: {error}")))?;
    // Saved tokenizers often carry the padding and truncation of their training run.
    tokenizer.with_padding(None).with_truncation(None).map_err(|error| invalid(error.to_string()))?;
    Ok(Some(tokenizer))
}

/// Reads a JSON file that a person may have edited.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(Document::read(path)?.text())
        .map_err(|error| Error::new(path, error, "correct the JSON at that place"))
}
