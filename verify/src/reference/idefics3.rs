//! Idefics3 and SmolVLM: candle's SigLIP encoder, a connector that merges neighbouring patches, and a Llama decoder.

use std::path::{Path, PathBuf};

use candle_core::{Module, Tensor};
use candle_transformers::models::siglip;
use modelcut_artifacts::Error;
use modelcut_artifacts::media::Image;
use modelcut_runtime::{LanguageModel, Viewer};
use serde_json::json;

use super::layers::Linear;
use super::llama::Decoder;
use super::pixels::{CENTRED, Pixels};
use super::weights::Weights;
use super::{Result, failed, parse, section};

pub struct VisionLanguage {
    pub decoder: Decoder,
    folder: PathBuf,
    pixels: Pixels,
    encoder: siglip::VisionModel,
    /// A square of this many patches a side becomes one token.
    merged: usize,
    connector: Linear,
}

impl VisionLanguage {
    pub fn load(folder: &Path, context: usize) -> Result<Self, Error> {
        let whole = section(folder, "", json!({ "scale_factor": 2, "tie_word_embeddings": false }))?;
        let vision = json!({ "hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32 });
        let vision: siglip::VisionConfig = parse(folder, &section(folder, "vision_config", vision)?)?;
        let mut text = section(folder, "text_config", json!({ "model_type": "llama" }))?;
        text["tie_word_embeddings"] = whole["tie_word_embeddings"].clone();

        let mut weights = Weights::read(folder, "model.text_model.")?;
        let encoder = siglip::VisionModel::new(&vision, false, weights.take_all("model.vision_model.").into_builder());
        let connector = Linear::load(&mut weights, "model.connector.modality_projection.proj", false);
        Ok(Self {
            decoder: Decoder::assemble(folder, &text, context, || Ok(weights))?,
            folder: folder.to_owned(),
            pixels: Pixels::load(folder, CENTRED)?,
            encoder: encoder.map_err(|error| failed(folder, error))?,
            merged: parse(folder, &whole["scale_factor"])?,
            connector: connector.map_err(|error| failed(folder, error))?,
        })
    }

    fn embed(&self, image: &Image) -> Result<Tensor> {
        let patches = self.encoder.forward(&self.pixels.of(image)?)?.squeeze(0)?;
        let side = patches.dim(0)?.isqrt() / self.merged.max(1);
        let squares = patches.reshape((side, self.merged, side, self.merged, patches.dim(1)?))?.transpose(1, 2)?;
        self.connector.apply(&squares.reshape((side * side, ()))?)
    }
}

impl LanguageModel for VisionLanguage {
    type Error = Error;

    fn context(&self) -> usize {
        self.decoder.context()
    }

    fn stop_tokens(&self) -> &[u32] {
        self.decoder.stop_tokens()
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Error> {
        self.decoder.logits(tokens, position)
    }
}

impl Viewer for VisionLanguage {
    fn look(&mut self, image: &Image, placeholder: u32) -> Result<(), Error> {
        self.decoder.image = Some((placeholder, self.embed(image).map_err(|error| failed(&self.folder, error))?));
        Ok(())
    }
}
