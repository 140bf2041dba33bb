//! Chooses 4-bit weights by what they do to inputs that run through the model.
//!
//! First `rotate` rewrites the model into an equal one that is easier to round.
//! Then `fit` rounds it layer by layer, each making up for the errors of those before.
//! An image or audio tower goes before that, through `guide`, which trusts its inputs less.

mod conversation;
mod feed;
mod fit_layers;
mod media;
mod round_tower;
mod sample;
mod synthetic_images;
mod text;

use std::sync::Arc;

use modelcut_io::progress::Progress;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{CalibrationRecord, ExportOptions};

use self::feed::Feed;
use self::media::Media;
use self::text::Text;
use crate::error::{Error, Result};
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::eval::Batch;
use crate::ir::{Model, Weight};
use crate::passes::rotate;
use crate::quant::Quantized;

/// What a model is calibrated on: its first method on the media, and its last on the text.
pub struct Inputs {
    media: Option<Media>,
    text: Option<Text>,
}

impl Inputs {
    pub fn choose(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Self> {
        let (own_text, takes_text) = (options.calibration_text.as_deref(), model.interface.max_tokens().is_some());
        if own_text.is_some() && !takes_text {
            let hint = "leave `calibration_text` out, or give `calibration_media`";
            return Err(Error::new(&checkpoint.folder, "the model takes no text", hint));
        }
        Ok(Self {
            media: Media::choose(checkpoint, model, &options.calibration_media)?,
            text: takes_text.then(|| Text::choose(checkpoint, model, own_text)).transpose()?,
        })
    }
}

pub fn calibrate(quantized: &mut Quantized, inputs: Inputs, progress: &dyn Progress) -> Result<CalibrationRecord> {
    let mut record = CalibrationRecord { text: None, tokens: 0, media: None, cpu: cpu() };
    let Quantized { model, plan, rounded } = quantized;
    let mut feed = Feed::default();
    if let Some((media, (tower, _))) = inputs.media.zip(model.tower()) {
        let batch = Batch::default().with(media.inputs);
        let (layers, sensed) = round_tower::round_layers(tower, &model.weights, plan, (&batch, media.doubt), progress)?;
        rounded.extend(layers);
        (feed.sensed, record.media) = (Some(Arc::new(sensed)), Some(media.record));
    }
    if let Some(text) = inputs.text {
        let (texts, text) = text.texts(model, &mut feed, progress)?;
        let (batch, last) = (feed.batch(model, &texts, 0)?, model.methods.len() - 1);
        let Model { methods, weights, .. } = model;
        // The ends of a rotation are matrices of their own, for which a GGUF file has no place.
        if plan.uses(Precision::Int4) {
            rotate::rotate_residual_stream(&mut methods[last], weights, plan);
        }
        rounded.extend(fit_layers::round_layers(&mut methods[last], weights, plan, &batch, progress)?);
        (record.text, record.tokens) = (Some(text), batch.len());
    }
    Ok(record)
}

fn overflow(layer: &Weight) -> Error {
    layer.error("gets inputs that overflow in fp32", "check that the checkpoint runs in transformers")
}

/// Matrix products are summed in an order that depends on the CPU's vectors and caches.
fn cpu() -> String {
    let vectors = format!("{:?}", pulp::Arch::new());
    let vectors = vectors.split('(').next().unwrap_or_default().to_lowercase();
    // Only Linux has this file.
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let (_, value) = info.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
        Some(format!(", {name} {}", value.trim()))
    };
    let model: String = ["model name", "cpu family", "model", "CPU part"].into_iter().filter_map(field).collect();
    format!("{} {vectors}{model}", std::env::consts::ARCH)
}
