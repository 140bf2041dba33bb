//! Chooses 4-bit weights by what they do to inputs that run through the model.
//!
//! `fit_layers` rounds it layer by layer, each making up for the errors of those before.
//! An image or audio tower goes before that, through `round_tower`, which trusts its inputs less.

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
use modelcut_manifests::export::{CalibrationRecord, ExportOptions};
use modelcut_manifests::manifest::is_calibrated;

use self::feed::Feed;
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
    text: Option<Text>,
    feed: Feed,
    /// The text, once the model has written its part.
    batch: Option<Batch>,
    /// Of what has been done.
    pub record: Option<CalibrationRecord>,
}

impl Calibration {
    pub fn choose(quantized @ Quantized { model, .. }: &Quantized, options: &ExportOptions) -> Result<Self> {
        let (own_text, takes_text) = (options.calibration_text.as_deref(), model.interface.max_tokens().is_some());
        if !(is_calibrated(options) && quantized.rounds_to_four_bits() && model.has_graph()) {
            return Ok(Self::default());
        }
        if own_text.is_some() && !takes_text {
            let hint = "leave `calibration_text` out, or give `calibration_media`";
            return Err(model.source.error("the model takes no text", hint));
        }
        let (media, mut feed) = (Media::choose(model, &options.calibration_media)?, Feed::default());
        let text = takes_text.then(|| Text::choose(model, own_text, &mut feed)).transpose()?;
        Ok(Self { media, text, feed, ..Self::default() })
    }

    pub fn has_text(&self) -> bool {
        self.batch.is_some()
    }

    pub fn round_tower(&mut self, quantized: &mut Quantized, progress: &dyn Progress) -> Result<()> {
        let Some(media) = self.media.take() else { return Ok(()) };
        let features = round_tower::run(quantized, &Batch::default().with(media.inputs), media.damping, progress)?;
        (self.feed.features, self.record().media) = (features.map(Arc::new), Some(media.record));
        Ok(())
    }

    pub fn gather_text(&mut self, model: &Model, progress: &dyn Progress) -> Result<()> {
        let Some(text) = self.text.take() else { return Ok(()) };
        let (texts, text) = text.texts(model, &self.feed, progress)?;
        let batch = self.feed.batch(model, &texts, 0)?;
        (self.record().text, self.record().tokens, self.batch) = (Some(text), batch.tokens.len(), Some(batch));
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
