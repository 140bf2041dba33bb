//! Calibrates a model that came as a graph, on samples of its arguments.

use modelcut_io::progress::Progress;
use modelcut_manifests::export::{CalibrationMedia, ExportOptions, MediaFile, WeightRole};
use modelcut_manifests::{Calibration, Precision};

use super::loss::Allowance;
use super::sensitivity::Sensitivity;
use super::text::{FEWEST_TOKENS, subsample};
use super::{eight_bits, fit_layers, media, round_tower, samples};
use crate::error::Result;
use crate::ir::eval::Batch;
use crate::ir::{Graph, Port};
use crate::quant::Quantized;

/// Where dense convolutions hold no more of a method's weights than one in so many, they only prepare its input.
const STEM_SHARE: u64 = 8;
/// For four bits: the pictures that are drawn where none is given, and the damping that so few samples call for.
const SYNTHETIC: (usize, f32) = (16, 0.3);

pub struct General {
    /// Whether its four bits are calibrated on a text, for want of samples.
    pub takes_text: bool,
    files: Vec<MediaFile>,
    rounds_four_bits: bool,
    /// If its int8 layers are calibrated.
    allowance: Option<Allowance>,
}

impl General {
    /// Without samples, a convolution that is int8 rounds its input as it runs. One that cannot is left in floats.
    pub fn choose(quantized: &mut Quantized, options: &ExportOptions, rounds_activations: bool) -> Result<Self> {
        let (Quantized { model, plan, .. }, files) = (&*quantized, &options.calibration_media);
        let is_auto = options.calibration == Calibration::Auto;
        let rounds_four_bits = is_auto && quantized.rounds_to_low_bits();
        let allowance = (rounds_activations && !files.is_empty()).then(|| {
            Allowance::new(options.floors, options.precision.max(Precision::Int8), &model.interface.contract())
        });
        if !files.is_empty() && !rounds_activations && !rounds_four_bits {
            let cause = format!("{} rounds only weights to int8, which takes no samples", options.backend);
            return Err(model.source.error(cause, "leave `calibration_media` out"));
        }
        let tokenizer = model.source.tokenizer.as_ref().filter(|_| files.is_empty());
        let takes_text =
            matches!(&model.methods[..], [graph] if tokenizer.is_some() && samples::of_text(graph, &[0]).is_some());

        for graph in model.methods.iter().filter(|_| rounds_activations && files.is_empty()) {
            let count = |weight| {
                Some(&model.weights[weight]).filter(|it| it.role == WeightRole::Layer).map_or(0, |it| it.count())
            };
            let filters = graph.nodes.iter().filter_map(|node| node.op.filter());
            let dense = filters
                .clone()
                .filter(|&(id, conv)| plan.of(id) == Precision::Int8 && conv.is_dense(model.weights[id].columns));
            let all: u64 =
                filters.map(|it| it.0).chain(graph.nodes.iter().filter_map(|node| node.op.layer())).map(count).sum();
            let dense = Vec::from_iter(dense.map(|it| it.0));
            if is_auto && dense.iter().copied().map(count).sum::<u64>() * STEM_SHARE > all {
                let hint = format!(
                    "add `--calibration-media FOLDER` (`calibration_media` in a manifest), with a few dozen {} like the app's; \
                     or `--calibration none`, for a slower file of which no layer is spared",
                    if graph.arguments().all(|it| matches!(it.0, Port::Image { .. } | Port::Page)) {
                        "pictures"
                    } else {
                        "files of input tensors"
                    }
                );
                return Err(model.source.error("int8 convolutions are calibrated on samples, and none is given", hint));
            }
        }
        if rounds_activations && files.is_empty() {
            (0..model.methods.len()).try_for_each(|method| without_samples(quantized, method))?;
        }
        Ok(Self { takes_text, files: files.clone(), rounds_four_bits, allowance })
    }

    /// How many it runs at once: all for four bits, and otherwise one.
    pub fn samples(&self) -> usize {
        match self.files.len() {
            0 if self.rounds_four_bits && !self.takes_text => SYNTHETIC.0,
            files => files.min(if self.rounds_four_bits { samples::MOST_FILES } else { 1 }),
        }
    }

    /// Says what it ran on, if anything.
    pub fn run(self, quantized: &mut Quantized, progress: &dyn Progress) -> Result<Option<CalibrationMedia>> {
        let files = subsample(self.files.clone(), |_| 1, samples::MOST_FILES);
        let (samples, built_in) = match files.is_empty() {
            false => (samples::read(&quantized.model, &files)?, 0),
            true if self.rounds_four_bits
                && let Some(drawn) = samples::synthetic(&quantized.model, SYNTHETIC.0)? =>
            {
                (vec![drawn], SYNTHETIC.0)
            }
            true => return Ok(None),
        };
        for (method, samples) in samples.into_iter().enumerate() {
            let batch = Batch::of(samples);
            if batch.samples.is_empty() {
                self.allowance.map_or(Ok(()), |_| without_samples(quantized, method))?;
                continue;
            }
            if let Some(allowance) = self.allowance {
                eight_bits::run(quantized, method, batch.samples.clone(), allowance, progress)?;
            }
            match &quantized.model.methods[..] {
                _ if !self.rounds_four_bits => {}
                [graph] if tokens(graph, &batch) >= FEWEST_TOKENS => {
                    let sensitivity = Sensitivity::of(quantized, None, &batch, progress)?;
                    fit_layers::run(quantized, &batch, sensitivity, progress)?;
                }
                _ => drop(round_tower::run(quantized, method, &batch, SYNTHETIC.1, progress)?),
            }
        }
        let sha256 = (!files.is_empty()).then(|| media::digest(&self.files));
        Ok(Some(CalibrationMedia { own: files.len(), built_in, sha256 }))
    }
}

fn without_samples(Quantized { model, plan, .. }: &mut Quantized, method: usize) -> Result<()> {
    for (id, conv) in model.methods[method].nodes.iter().filter_map(|node| node.op.filter()) {
        let weight = &model.weights[id];
        if plan.of(id) == Precision::Int8 && !conv.is_dense(weight.columns) {
            if plan.is_asked(id) {
                let cause =
                    format!("`{}` filters channel by channel, which int8 does only when calibrated", weight.name);
                return Err(model.source.error(cause, "add `--calibration-media FOLDER`, or leave it out of `layers`"));
            }
            plan.leave_in_float(id);
        }
    }
    Ok(())
}

fn tokens(graph: &Graph, batch: &Batch) -> usize {
    let place = graph.arguments().position(|it| it.0 == Port::Tokens);
    place.map_or(0, |place| batch.samples.iter().map(|sample| sample.arguments[place].values.len()).sum())
}
