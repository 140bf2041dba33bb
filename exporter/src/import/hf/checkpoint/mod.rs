//! A Hugging Face checkpoint in a folder: its configuration, tensors and tokenizer.

mod config;
mod tensors;

use std::path::{Path, PathBuf};

use modelcut_text::{Tokenizer, read_json};

pub use config::Config;
pub use tensors::{Stored, Tensors, inside};

use crate::error::{Error, Result};

pub struct Checkpoint {
    pub folder: PathBuf,
    pub config: Config,
    pub model_type: String,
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
        let config = Config::read(&folder.join("config.json"))?;
        Ok(Self {
            folder: folder.to_owned(),
            model_type: config.required("model_type")?,
            config,
            tensors: Tensors::open(folder)?,
            tokenizer: folder.join("tokenizer.json").exists().then(|| Tokenizer::open(folder)).transpose()?,
        })
    }

    /// The settings of the decoder, which have a section of their own where there is a tower too.
    pub fn decoder_config(&self) -> Result<Config> {
        let own = self.config.section("text_config")?;
        Ok(if own.is_empty() { self.config.clone() } else { own })
    }

    /// What the names of the decoder's tensors start with. One that was saved without its tower may keep the longer names.
    pub fn decoder_prefix(&self) -> &'static str {
        let nested = ["model.language_model", "model.text_model"];
        nested.into_iter().find(|prefix| self.tensors.has_under(prefix)).unwrap_or("model")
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

    /// A text with a token that has no row would fail in the app.
    pub fn check_vocabulary(&self, rows: usize) -> Result<()> {
        self.check_vocabulary_but(None, rows)
    }

    /// No text holds the `spared` token.
    pub fn check_vocabulary_but(&self, spared: Option<&str>, rows: usize) -> Result<()> {
        let tokens = self.tokenizer.iter().flat_map(|tokenizer| tokenizer.library().get_vocab(true));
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
