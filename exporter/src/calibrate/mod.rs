//! Chooses how to round a model by what that does to inputs that run through it.
//!
//! For 8 bits, `eight_bits` finds the ranges of a general graph's activations, and the layers to leave in floats.
//!
//! For 4 bits, `sensitivity` traces what errors cost, `balance` evens that out between a layer's columns, and
//! `fit_layers` rounds the model layer by layer, each making up for the errors of those before.
//! An image or audio tower goes before that, through `round_tower`, which trusts its inputs less.

mod balance;
mod conversation;
mod eight_bits;
mod equalize_channels;
mod feed;
mod fit_layers;
mod general;
mod gradients;
mod loss;
mod machine;
mod media;
mod memory;
mod packed;
mod round_tower;
mod sample;
mod samples;
mod sensitivity;
mod shared;
mod simulation;
mod spare;
mod statistics;
mod synthetic_images;
mod text;

use std::sync::Arc;

use modelcut_io::Digest;
use modelcut_io::progress::Progress;
use modelcut_manifests::export::{CalibrationRecord, ExportOptions};
use modelcut_manifests::manifest::is_calibrated;

pub use self::feed::Feed;
use self::general::General;
pub use self::gradients::Gradients;
pub use self::machine::cpu;
use self::media::Media;
pub use self::sensitivity::{Rotation, Sensitivity};
pub use self::shared::Shared;
use self::text::Text;
pub use self::text::read as read_text;
use crate::error::Result;
use crate::ir::Model;
use crate::ir::eval::Batch;
use crate::math::Matrix;
use crate::quant::Quantized;
use crate::store::Product;

/// What a model is calibrated on: its first method on the media, and its last on the text. The default is nothing.
#[derive(Default)]
pub struct Calibration {
    media: Option<Media>,
    general: Option<General>,
    text: Option<Text>,
    feed: Feed,
    /// The text, once the model has written its part, and its digest.
    batch: Option<(Batch, Digest)>,
    /// Empty until it is traced.
    pub sensitivity: Sensitivity,
    /// Of what has been done.
    pub record: Option<CalibrationRecord>,
}

impl Calibration {
    /// Only a target that `rounds_activations` has any to calibrate.
    pub fn choose(quantized: &mut Quantized, options: &ExportOptions, rounds_activations: bool) -> Result<Self> {
        let general = quantized.model.is_general().then(|| General::choose(quantized, options, rounds_activations));
        let (general, Quantized { model, .. }) = (general.transpose()?, &*quantized);
        if !(is_calibrated(options) && quantized.rounds_to_low_bits() && model.has_graph()) {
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
        self.text.is_some() || self.batch.is_some()
    }

    pub fn run_samples(&mut self, quantized: &mut Quantized, progress: &dyn Progress) -> Result<()> {
        let Some(general) = self.general.take() else { return Ok(()) };
        if let Some(media) = general.run(quantized, progress)? {
            self.record().media = Some(media);
        }
        Ok(())
    }

    /// The text comes right after it, as the model talks of what its tower gives.
    pub fn round_tower(&mut self, quantized: &mut Quantized, shared: Shared, progress: &dyn Progress) -> Result<()> {
        let Some(Media { inputs, damping, record }) = self.media.take() else { return Ok(()) };
        let (given, batch) = (floats(&inputs), Batch::default().with(inputs));
        let round = |quantized: &mut _| round_tower::run(quantized, 0, &batch, damping, progress);
        let features = shared.rounding(Product::Tower, quantized, given, round)?;
        (self.feed.features, self.record().media) = (Some(Arc::new(features)), Some(record));
        self.gather_text(&quantized.model, shared, progress)
    }

    /// Before any pass that depends on the plan, so that a model writes the same text for every variant.
    pub fn gather_text(&mut self, model: &Model, shared: Shared, progress: &dyn Progress) -> Result<()> {
        let Some(text) = self.text.take_if(|_| self.media.is_none()) else { return Ok(()) };
        let seen = self.feed.features.as_deref().map(floats);
        let (texts, text) = text.texts(model, &self.feed, (shared, seen), progress)?;
        let batch = self.feed.batch(model, &texts, 0)?;
        (self.record().text, self.record().tokens) = (Some(text), texts.iter().map(Vec::len).sum());
        self.batch = Some((batch, Digest::of(format!("{texts:?} {seen:?}"))));
        Ok(())
    }

    /// Before any pass that depends on the target, so that every variant shares it.
    pub fn trace(
        &mut self,
        quantized: &Quantized,
        rotation: impl FnOnce() -> Option<Rotation>,
        (shared, progress): (Shared, &dyn Progress),
    ) -> Result<()> {
        let Some((batch, given)) = &self.batch else { return Ok(()) };
        let inputs = Digest::of(format!("{given} {:?}", sensitivity::scope(quantized)));
        let trace = || Sensitivity::of(quantized, rotation().as_ref(), batch, progress);
        self.sensitivity = shared.exact(Product::Statistics, &quantized.model, inputs, trace)?;
        Ok(())
    }

    pub fn balance(&mut self, quantized: &mut Quantized) -> Result<()> {
        balance::run(quantized, &mut self.sensitivity)
    }

    pub fn fit_layers(&mut self, quantized: &mut Quantized, shared: Shared, progress: &dyn Progress) -> Result<()> {
        let Some((batch, given)) = self.batch.take() else { return Ok(()) };
        let sensitivity = std::mem::take(&mut self.sensitivity);
        shared.rounding(Product::Layers, quantized, given, |it| fit_layers::run(it, &batch, sensitivity, progress))
    }

    /// About the most bytes that the steps to come hold at once.
    pub fn memory(&self, quantized: &Quantized) -> u64 {
        let of_general = self.general.as_ref().map(|it| memory::of_samples(quantized, it.samples()));
        let of_tower = self.media.as_ref().map(|it| memory::of_tower(quantized, it.record.own + it.record.built_in));
        let of_text = self.text.as_ref().map(|it| memory::of_text(quantized, it.extent(&quantized.model)));
        // The allocator keeps some of what earlier steps have freed.
        [of_general, of_tower, of_text].into_iter().flatten().max().map_or(0, |most| most + most / 10)
    }

    fn record(&mut self) -> &mut CalibrationRecord {
        self.record.get_or_insert_with(|| CalibrationRecord { text: None, tokens: 0, media: None, cpu: cpu() })
    }
}

fn floats(matrix: &Matrix) -> Digest {
    Digest::of(bytemuck::cast_slice::<_, u8>(matrix.values()))
}
