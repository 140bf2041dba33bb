//! Chooses how to round a model by what that does to inputs that run through it.
//!
//! For 8 bits, `eight_bits` finds the ranges of a general graph's activations, and the layers to leave in floats.
//!
//! For 4 bits, `fit_layers` rounds it layer by layer, each making up for the errors of those before.
//! An image or audio tower goes before that, through `round_tower`, which trusts its inputs less.

mod conversation;
mod eight_bits;
mod equalize_channels;
mod feed;
mod fit_layers;
mod general;
mod loss;
mod media;
mod round_tower;
mod sample;
mod samples;
mod simulation;
mod spare;
mod statistics;
mod synthetic_images;
mod text;

use std::sync::Arc;

use modelcut_io::progress::Progress;
use modelcut_manifests::export::{CalibrationRecord, ExportOptions};
use modelcut_manifests::manifest::is_calibrated;

use self::feed::Feed;
use self::general::General;
use self::media::Media;
use self::text::Text;
use crate::error::Result;
use crate::ir::Model;
use crate::ir::eval::Batch;
use crate::quant::Quantized;

/// What a model is calibrated on: its first method on the media, and its last on the text. The default is nothing.
#[derive(Default)]
pub struct Calibration {
    media: Option<Media>,
    general: Option<General>,
    text: Option<Text>,
    feed: Feed,
    /// The text, once the model has written its part.
    batch: Option<Batch>,
    /// Of what has been done.
    pub record: Option<CalibrationRecord>,
}

impl Calibration {
    /// Only a target that `rounds_activations` has any to calibrate.
    pub fn choose(quantized: &mut Quantized, options: &ExportOptions, rounds_activations: bool) -> Result<Self> {
        let general = quantized.model.is_general().then(|| General::choose(quantized, options, rounds_activations));
        let (general, Quantized { model, .. }) = (general.transpose()?, &*quantized);
        if !(is_calibrated(options) && quantized.rounds_to_four_bits() && model.has_graph()) {
            return Ok(Self { general, ..Self::default() });
        }
        let own_text = options.calibration_text.as_deref();
        let takes_text = general.as_ref().map_or(model.interface.max_tokens().is_some(), |it| it.takes_text);
        if own_text.is_some() && !takes_text {
            let hint = "leave `calibration_text` out, or give `calibration_media`";
            return Err(model.source.error("the model takes no text", hint));
        }
        let media = if general.is_some() { None } else { Media::choose(model, &options.calibration_media)? };
        let mut feed = Feed::default();
        let text = takes_text.then(|| Text::choose(model, own_text, &mut feed)).transpose()?;
        Ok(Self { media, general, text, feed, ..Self::default() })
    }

    pub fn has_text(&self) -> bool {
        self.batch.is_some()
    }

    pub fn run_samples(&mut self, quantized: &mut Quantized, progress: &dyn Progress) -> Result<()> {
        let Some(general) = self.general.take() else { return Ok(()) };
        if let Some(media) = general.run(quantized, progress)? {
            self.record().media = Some(media);
        }
        Ok(())
    }

    pub fn round_tower(&mut self, quantized: &mut Quantized, progress: &dyn Progress) -> Result<()> {
        let Some(media) = self.media.take() else { return Ok(()) };
        let features = round_tower::run(quantized, 0, &Batch::default().with(media.inputs), media.damping, progress)?;
        (self.feed.features, self.record().media) = (Some(Arc::new(features)), Some(media.record));
        Ok(())
    }

    pub fn gather_text(&mut self, model: &Model, progress: &dyn Progress) -> Result<()> {
        let Some(text) = self.text.take() else { return Ok(()) };
        let (texts, text) = text.texts(model, &self.feed, progress)?;
        let batch = self.feed.batch(model, &texts, 0)?;
        (self.record().text, self.record().tokens, self.batch) =
            (Some(text), texts.iter().map(Vec::len).sum(), Some(batch));
        Ok(())
    }

    pub fn fit_layers(&mut self, quantized: &mut Quantized, progress: &dyn Progress) -> Result<()> {
        self.batch.take().map_or(Ok(()), |batch| fit_layers::run(quantized, &batch, progress))
    }

    fn record(&mut self) -> &mut CalibrationRecord {
        self.record.get_or_insert_with(|| CalibrationRecord { text: None, tokens: 0, media: None, cpu: cpu() })
    }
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
