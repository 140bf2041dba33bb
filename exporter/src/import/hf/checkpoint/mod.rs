//! A Hugging Face checkpoint in a folder: its configuration, tensors and tokenizer.

mod adapter;
mod bitsandbytes;
mod config;
mod quantized;
mod scaled;
mod shards;
mod table;

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use modelcut_formats::word_list::has_tokenizer;
use modelcut_text::Tokenizer;

pub use config::Config;
pub use shards::{inside, read_tensors};

use crate::error::{Result, refusal};
use crate::ir::{Source, Tensors};

/// A source with its configuration, which only the importer reads.
pub struct Checkpoint {
    pub source: Arc<Source>,
    pub config: Config,
}

impl Deref for Checkpoint {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.source
    }
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut config = Config::read(&folder.join("config.json"))?;
        let (architecture, mut listing) = (config.required("model_type")?, shards::list(folder)?);
        let spared = quantized::unpack(&config, &mut listing)?;
        adapter::merge(folder, &mut config, &mut listing)?;
        let tensors = Tensors::new(folder, listing);
        spared.iter().try_for_each(|tensor| tensors.take(&tensor.name, &tensor.shape).map(drop))?;
        let tokenizer = has_tokenizer(folder)?.then(|| Tokenizer::open(folder)).transpose()?;
        Ok(Self { source: Arc::new(Source { folder: folder.to_owned(), architecture, tensors, tokenizer }), config })
    }

    /// The settings of the decoder, which have a section of their own where there is a tower too.
    pub fn decoder_config(&self) -> Result<Config> {
        let own = self.config.section("text_config")?;
        Ok(if own.is_empty() { self.config.clone() } else { own })
    }

    /// A configuration file that a checkpoint may leave out; every key then has its default.
    pub fn optional_config(&self, name: &str) -> Result<Config> {
        Config::read_if_present(&self.folder.join(name))
    }

    /// How images or sound are prepared. A processor keeps that under `section`; otherwise it has its own file.
    pub fn preprocessor(&self, section: &str) -> Result<Config> {
        let nested = self.optional_config("processor_config.json")?.section(section)?;
        let own = self.folder.join("preprocessor_config.json");
        let hint = "save the model's processor into this folder, or copy the file from the base model";
        match (nested.is_empty(), own.exists()) {
            (false, _) => Ok(nested),
            (true, true) => Config::read(&own),
            (true, false) => Err(refusal(&own, "it is missing, and it says how the model's input is scaled", hint)),
        }
    }

    /// An encoder's file is made for its tokenizer.
    pub fn require_tokenizer(&self) -> Result<&Tokenizer> {
        let cause = "it is missing, and it names the special tokens that an encoder puts around a text";
        self.tokenizer
            .as_ref()
            .ok_or_else(|| self.error_in("tokenizer.json", cause, "save the tokenizer with the model"))
    }

    /// A text with a token that has no row would fail in the app. No text holds the `spared` token.
    pub fn check_vocabulary(&self, rows: usize, spared: Option<&str>) -> Result<()> {
        let tokens = self.tokenizer.iter().flat_map(|tokenizer| tokenizer.library().get_vocab(true));
        let ids = tokens.filter(|(text, _)| Some(text.as_str()) != spared).map(|(_, id)| id);
        let Some(highest) = ids.max().filter(|&id| id as usize >= rows) else { return Ok(()) };
        let cause = format!("it has token id {highest}, but the model's word table has only {rows} rows");
        let hint = "use the tokenizer that the model was trained with, or resize the model's embeddings";
        Err(self.error_in("tokenizer.json", cause, hint))
    }

    /// The length that the user asked for, or else `default`; neither may pass `limit`.
    pub fn length_within(&self, asked: Option<usize>, default: usize, limit: usize) -> Result<usize> {
        let length = asked.unwrap_or(default.min(limit));
        if (1..=limit).contains(&length) {
            return Ok(length);
        }
        let cause = format!("a length of {length} tokens does not fit a model with {limit} positions");
        Err(self.error_in("config.json", cause, format!("ask for 1 to {limit} tokens")))
    }

    /// Where the tokenizer would cut a text.
    pub fn usual_length(&self) -> Result<usize> {
        // One without a limit says 1e30, which is not an integer to JSON.
        Ok(self.optional_config("tokenizer_config.json")?.or("model_max_length", f64::MAX)? as usize)
    }
}
