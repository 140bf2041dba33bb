//! Decoders of text. This file reads tokens and images for all of them; each family has a file for its layers.

mod altup;
mod gemma;
mod lfm2;
mod llama;
mod network;
mod qwen35;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use modelcut_io::Error;
use modelcut_text::read_json;
use serde_json::{Value, json};

use self::network::{Network, Stack};
use super::config::{Fault, Result, section, unsupported, within};
use super::language_model::{LanguageModel, find_image};
use super::layers::{Linear, lookup};
use super::weights::Weights;

/// Long inputs are read this many tokens at a time, which bounds the attention scores in memory.
pub const CHUNK: usize = 256;

pub const LLAMAS: [&str; 6] = ["llama", "ministral", "mistral", "phi3", "qwen2", "qwen3"];

/// One of those without its head, as an embedder uses it.
pub struct Trunk {
    pub words: Tensor,
    network: RefCell<Stack>,
}

impl Trunk {
    pub fn load(folder: &Path) -> Result<Self, Fault> {
        let weights = &mut Weights::read(folder, "model.")?;
        let network = llama::load(folder, &section(folder, "", json!({}))?, weights)?.into();
        Ok(Self { words: weights.take("embed_tokens.weight")?, network })
    }

    /// The last hidden state of each token.
    pub fn encode(&self, tokens: &[u32]) -> Result<Tensor> {
        let given = Vec::from_iter(tokens.iter().copied().map(Some));
        self.network.borrow_mut().apply(lookup(&self.words, tokens)?, &given, 0)
    }
}

pub struct Decoder {
    pub folder: PathBuf,
    words: Tensor,
    network: Box<dyn Network>,
    head: Linear,
    context: usize,
    /// Starts as the `eos_token_id` of `config.json` and of `generation_config.json`.
    pub stop_tokens: Vec<u32>,
    /// The embeddings of an image, which take the place of as many of this token in a row.
    pub(super) image: Option<(u32, Tensor)>,
}

impl Decoder {
    pub fn load(folder: &Path, context: usize) -> Result<Self, Error> {
        within(folder, || Self::take(folder, context, &mut Weights::read(folder, "model.")?.unwidened()))
    }

    /// The decoder may be one part of a larger model, whose other weights are left.
    pub(super) fn take(folder: &Path, context: usize, weights: &mut Weights) -> Result<Self, Fault> {
        let whole = section(folder, "", json!({}))?;
        let family = match whole["model_type"].as_str() {
            Some("gemma3n") => "gemma3n_text",
            Some("gemma4") => "gemma4_text",
            Some("lfm2_vl" | "lfm2-vl") => "lfm2",
            Some("qwen3_5") => "qwen3_5_text",
            _ => "llama",
        };
        let config = section(folder, "text_config", json!({ "model_type": family }))?;
        ["text_model.", "language_model."].into_iter().for_each(|prefix| weights.drop_prefix(prefix));
        let (network, is_usually_tied): (Box<dyn Network>, _) = match config["model_type"].as_str().unwrap_or_default()
        {
            family if LLAMAS.contains(&family) => (Box::new(llama::load(folder, &config, weights)?), false),
            "gemma3_text" | "gemma3n_text" | "gemma4_text" => {
                (Box::new(gemma::Gemma::load(folder, &config, weights)?), true)
            }
            "lfm2" => (Box::new(lfm2::load(folder, &config, weights)?), true),
            "qwen3_5_text" => (Box::new(qwen35::Qwen::load(folder, &config, weights)?), false),
            other => return Err(unsupported(&folder.join("config.json"), format!("the decoder {other:?}")).into()),
        };

        // A tied checkpoint stores the one table under either name.
        let said = [&whole["tie_embedding"], &whole["tie_word_embeddings"], &config["tie_word_embeddings"]];
        let is_tied = said.into_iter().find_map(Value::as_bool).unwrap_or(is_usually_tied);
        let (words, head) = match ["embed_tokens.weight", "lm_head.weight"].map(|name| weights.take(name)) {
            [Ok(table), Err(_)] | [Err(_), Ok(table)] if is_tied => (table.clone(), table),
            [words, head] => (words?, head?),
        };

        let generation_file = folder.join("generation_config.json");
        let generation = if generation_file.exists() { read_json(&generation_file)? } else { Value::Null };
        let stop_tokens = [&whole, &config, &generation].into_iter().flat_map(|it| token_list(&it["eos_token_id"]));
        let (stop_tokens, head) = (stop_tokens.collect(), Linear::new(head, None));
        Ok(Self { folder: folder.to_owned(), words, network, head, context, stop_tokens, image: None })
    }

    /// Reads `tokens` from `position` on. Returns the logits after each length that is `wanted`, by length.
    pub fn read(
        &mut self,
        tokens: &[u32],
        position: usize,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<BTreeMap<usize, Vec<f32>>, Error> {
        within(&self.folder.clone(), || {
            let ((embeddings, tokens), mut logits) = (self.embed(tokens)?, BTreeMap::new());
            self.network.foresee(&tokens, position);
            for (chunk, start) in tokens.chunks(CHUNK).zip((position..).step_by(CHUNK)) {
                let states = self.network.apply(embeddings.narrow(0, start - position, chunk.len())?, chunk, start)?;
                let lengths = (0..).zip(start + 1..=start + chunk.len());
                let (rows, lengths): (Vec<u32>, Vec<usize>) = lengths.filter(|&(_, length)| wanted(length)).unzip();
                if !rows.is_empty() {
                    logits.extend(lengths.into_iter().zip(self.predict(&lookup(&states, &rows)?)?));
                }
            }
            Ok(logits)
        })
    }

    fn embed(&self, tokens: &[u32]) -> Result<(Tensor, Vec<Option<u32>>)> {
        let mut embeddings = (lookup(&self.words, tokens)? * self.network.word_scale())?;
        let mut place = 0..0;
        if let Some((placeholder, image)) = &self.image
            && let Some(start) = find_image(tokens, *placeholder, image.dim(0)?)
        {
            place = start..start + image.dim(0)?;
            embeddings = embeddings.slice_assign(&[place.clone(), 0..image.dim(1)?], image)?;
        }
        let tokens = tokens.iter().enumerate().map(|(index, &token)| (!place.contains(&index)).then_some(token));
        Ok((embeddings, tokens.collect()))
    }

    fn predict(&self, states: &Tensor) -> Result<Vec<Vec<f32>>> {
        let logits = self.head.apply(states)?;
        match self.network.soft_cap() {
            Some(cap) => ((logits / cap)?.tanh()? * cap)?.to_vec2(),
            None => logits.to_vec2(),
        }
    }
}

impl LanguageModel for Decoder {
    type Error = Error;

    fn context(&self) -> usize {
        self.context
    }

    fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Error> {
        let mut logits = self.read(tokens, position, |length| length == position + tokens.len())?;
        Ok(logits.pop_last().unwrap_or_default().1)
    }
}

/// A configuration gives one token, a list of them, or none.
fn token_list(written: &Value) -> impl Iterator<Item = u32> {
    let list = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
    list.iter().filter_map(|token| token.as_u64()?.try_into().ok())
}
