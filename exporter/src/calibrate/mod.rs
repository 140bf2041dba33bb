//! Chooses 4-bit weights by what they do to inputs that run through the model.
//!
//! First `rotate` rewrites the model into an equal one that is easier to round.
//! Then `fit` rounds it layer by layer, each making up for the errors of those before.

mod feed;
mod fit;
mod leaves;
mod media;
mod rotate;
mod sample;
mod text;

use std::sync::Arc;

use modelcut_artifacts::progress::Progress;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{CalibrationRecord, ExportOptions};

use self::feed::Feed;
use self::media::Media;
use self::text::Text;
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::eval::{Batch, Run};
use crate::graph::Model;
use crate::lower::Quantized;

/// What a model is calibrated on: its first method on the media, and its last on the text.
pub struct Source {
    media: Option<Media>,
    text: Option<Text>,
}

impl Source {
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

pub fn calibrate(quantized: &mut Quantized, source: Source, progress: &dyn Progress) -> Result<CalibrationRecord> {
    let mut record = CalibrationRecord { text: None, tokens: 0, media: None, cpu: cpu() };
    let mut feed = Feed(None);
    if let Some(media) = source.media {
        let batch = Batch::default().with(media.inputs);
        let exact = round(quantized, 0, &batch, progress)?;
        feed = Feed(Some(Arc::new(exact.complete(&quantized.model.methods[0], &quantized.model.weights)?)));
        record.media = Some(media.record);
    }
    if let Some(text) = source.text {
        let (texts, text) = text.texts(&quantized.model, &feed, progress)?;
        let batch = feed.batch(&quantized.model, &texts, 0)?;
        round(quantized, quantized.model.methods.len() - 1, &batch, progress)?;
        (record.text, record.tokens) = (Some(text), batch.len());
    }
    Ok(record)
}

fn round<'a>(quantized: &mut Quantized, method: usize, batch: &'a Batch, progress: &dyn Progress) -> Result<Run<'a>> {
    let Quantized { model: Model { methods, weights, .. }, plan, rounded } = quantized;
    // The ends of a rotation are matrices of their own, for which a GGUF file has no place.
    if plan.uses(Precision::Int4) {
        rotate::rotate_residual_stream(&mut methods[method], weights, plan);
    }
    let (layers, exact) = fit::round_layers(&mut methods[method], weights, plan, batch, progress)?;
    rounded.extend(layers);
    Ok(exact)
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
