//! The steps of tuning, in order.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use modelcut_formats::gguf::TensorType;
use modelcut_io::AtPath;
use modelcut_io::progress::Progress;
use modelcut_manifests::export::{ExportOptions, Interface, OutputKind, SourceFiles, WeightRole};
use modelcut_manifests::smoke::{CLASS_LEAD, FEWEST_CLASSES, TOKEN_LEAD};
use modelcut_manifests::tuning::{Aim, Candidate, Goal, Measure, Timed, Tuning};
use modelcut_manifests::{Calibration, Precision, Target};

use super::kernels::{KernelTimes, Probes};
use super::menu::{Cost, Menu, Mix};
use super::search::{self, Trial};
use super::survey::{Losses, Survey};
use super::texts::Texts;
use super::trial::{Judge, Rules};
use crate::calibrate::{Gradients, cpu};
use crate::error::Result;
use crate::export::Export;
use crate::import::import;
use crate::ir::{Model, Node, WeightId};
use crate::quant::{self, Quantized};
use crate::store::Store;

/// What is timed: an encoder's longest input up to so many tokens, or a decoder's prompt and its reply.
const ENCODER_TOKENS: usize = 256;
const DECODER_TOKENS: (usize, usize) = (128, 32);
/// How many mixes are plotted.
const MIXES: i32 = 8;

/// A model that can be tuned.
pub struct Tuner<'a> {
    files: SourceFiles,
    options: &'a ExportOptions,
    goal: Goal,
    /// As it was imported.
    exact: Model,
    held_out: Texts,
    rules: Rules,
}

/// No mix keeps to both the floors and the size.
pub struct OutOfReach {
    goal: Goal,
    measure: Measure,
    closest: Trial,
}

impl<'a> Tuner<'a> {
    /// `options` are those of the export to come, whose precision is `auto`.
    pub fn prepare(source: impl Into<SourceFiles>, options: &'a ExportOptions, goal: Goal) -> Result<Self> {
        let files = source.into();
        let exact = import(&files, options)?;
        let refuse = |cause: &str| {
            Err(exact.source.error(cause, "choose a precision, and give exceptions under `layers` (--layer)"))
        };
        let contract = exact.interface.contract();
        let (measure, lead, are_joined) = match contract.output {
            _ if exact.is_general() => return refuse("an ONNX graph is not tuned"),
            _ if !exact.has_graph() => return refuse("only its runtime has a graph for it, and tuning runs one"),
            OutputKind::Reply { .. } => (Measure::Kl, Some(TOKEN_LEAD), false),
            _ if exact.tower().is_some() => {
                return refuse("tuning measures a model on text, and this one takes images or sound");
            }
            OutputKind::Logits { classes } => (Measure::Cosine, Some(CLASS_LEAD), classes < FEWEST_CLASSES),
            OutputKind::TokenLogits { .. } => (Measure::Cosine, Some(CLASS_LEAD), true),
            OutputKind::Score => (Measure::Cosine, None, true),
            _ => (Measure::Cosine, None, false),
        };
        Ok(Self {
            files,
            options,
            goal,
            held_out: Texts::held_out(&exact)?,
            exact,
            rules: Rules { measure, lead, are_joined },
        })
    }

    pub fn interface(&self) -> &Interface {
        &self.exact.interface
    }

    /// About the most bytes that it will hold. Its pass back is no larger than that of a calibrated export.
    pub fn memory(&self) -> Result<u64> {
        let options = ExportOptions { calibration: Calibration::Auto, ..self.options.clone() };
        Ok(Export::prepare(self.files.clone(), &options)?.memory())
    }

    /// The files by which to time this target's kernels.
    pub fn probes(&self, folder: &Path) -> Result<Probes> {
        Probes::write(&self.exact, self.options, &forms(self.options.backend), folder)
    }

    /// Without `times`, a layer is taken to cost as much as its bytes. Trials are written in `folder`.
    pub fn run(
        &self,
        times: Option<&KernelTimes>,
        folder: &Path,
        store: Option<&dyn Store>,
        progress: &dyn Progress,
    ) -> Result<Result<Tuning, OutOfReach>> {
        let (&Self { goal, rules: Rules { measure, .. }, .. }, floors) = (self, self.goal.all_floors());
        let export = Export::prepare(self.files.clone(), self.options)?;
        let rounds_bytes = export.rounds_activations();
        let rounds_inputs = |form: Precision| form > Precision::Int8 || form == Precision::Int8 && rounds_bytes;
        let slow = export.slow_forms();
        let rewritten = export.rewritten(progress)?;
        let (names, menu) = self.menu(&rewritten, &self.survey(&rewritten, &rounds_inputs, progress)?, times, slow);
        let choice = |mix: &Mix| BTreeMap::from_iter(names.iter().cloned().zip(menu.forms(mix).map(|it| it.0)));

        let judge = Judge::new(&self.exact, &self.held_out, self.rules)?;
        let room = match measure {
            Measure::Cosine => floors.mean_cosine.map(|floor| 1.0 - floor),
            Measure::Kl => floors.max_kl,
        }
        .unwrap_or(1.0);
        let try_out = |mix: Mix| {
            let (options, file) = (ExportOptions { tuned: choice(&mix), ..self.options.clone() }, folder.join("trial"));
            let export = store.into_iter().fold(Export::prepare(self.files.clone(), &options)?, Export::sharing);
            let quality = judge.measure(export.tried(&file, progress)?, rounds_inputs)?;
            let bytes = std::fs::metadata(&file).at(&file)?.len();
            Ok(Trial { mix, bytes, quality, strain: quality.strain(room, &floors) })
        };
        let weights = &rewritten.model.weights;
        let others = weights.iter().filter(|(_, weight)| !names.contains(&weight.name));
        let other_bytes = others.map(|(id, it)| quant::stored_bytes(it, rewritten.plan.of(id))).sum();
        let chosen = match search::run(&menu, &goal, (room, other_bytes), try_out)? {
            Ok(chosen) => chosen,
            Err(closest) => return Ok(Err(OutOfReach { goal, measure, closest })),
        };

        // The other candidates are off by as much as this one was.
        let predicted = menu.cost(&chosen.mix);
        let candidate = |mix: &Mix| {
            let Cost { bytes, time, loss } = menu.cost(mix);
            let loss = significant(loss * chosen.quality.loss / predicted.loss.max(1e-30));
            Candidate {
                bytes: bytes + chosen.bytes - predicted.bytes,
                milliseconds: times.map(|_| significant(time)),
                loss,
            }
        };
        let (input_tokens, reply_tokens) = self.tokens();
        Ok(Ok(Tuning {
            goal,
            measure,
            timed: times.map(|_| Timed { cpu: cpu(), input_tokens, reply_tokens }),
            chosen: Candidate { loss: significant(chosen.quality.loss), ..candidate(&chosen.mix) },
            min_cosine: chosen.quality.min_cosine.map(|it| (it * 1e5).round() / 1e5),
            top1: chosen.quality.top1.map(significant),
            uniform: forms(self.options.backend)
                .into_iter()
                .filter_map(|it| Some((it, candidate(&menu.uniform(it)?))))
                .collect(),
            mixes: frontier(&menu, goal.aim).iter().map(candidate).collect(),
            forms: choice(&chosen.mix),
        }))
    }

    fn survey(
        &self,
        quantized: &Quantized,
        rounds_inputs: &(dyn Fn(Precision) -> bool + Sync),
        progress: &dyn Progress,
    ) -> Result<Losses> {
        let model = &quantized.model;
        let gradients = Gradients::of(model).map_err(|stop| {
            let cause = format!("no gradient is taken through {}", model.last_method().describe(stop.0));
            model.source.error(cause, "choose a precision")
        })?;
        let batch = Texts::to_predict_on(model, self.options.calibration_text.as_deref())?.batch(model)?;
        let (graph, weights, forms) = (model.last_method(), &model.weights, &self.open_matrices(quantized));
        let is_calibrated = self.options.calibration == Calibration::Auto;
        Survey { graph, weights, forms, is_calibrated, rounds_inputs }.run(&gradients, &batch, progress)
    }

    /// Those that the user gave no precision, each with the forms that its rows fit.
    fn open_matrices(&self, Quantized { model, plan, .. }: &Quantized) -> BTreeMap<WeightId, Vec<Precision>> {
        let open =
            model.weights.iter().filter(|(id, weight)| weight.role != WeightRole::Auxiliary && !plan.is_asked(*id));
        let fitting = |columns: usize| {
            let fits = |&form: &Precision| TensorType::of(form).is_none_or(|dtype| dtype.fits(columns as u64));
            forms(self.options.backend).into_iter().filter(fits).collect()
        };
        open.map(|(id, weight)| (id, fitting(weight.columns))).collect()
    }

    /// With the name of each of its matrices. The parts of a fused layer have one name, and get one form.
    fn menu(
        &self,
        quantized: &Quantized,
        losses: &Losses,
        times: Option<&KernelTimes>,
        slow: &[Precision],
    ) -> (Vec<String>, Menu) {
        let (model, (input_tokens, reply_tokens)) = (&quantized.model, self.tokens());
        let (graph, mut by_name) = (model.last_method(), BTreeMap::<String, Vec<(Precision, Cost)>>::new());
        for (id, mut forms) in self.open_matrices(quantized) {
            let weight = &model.weights[id];
            if !losses.contains_key(&id) {
                // Text shows nothing of a tower, or of a table that another method looks up.
                let kept = if weight.is_per_layer { Precision::Int4G128 } else { Precision::Int8 };
                forms = vec![forms.iter().copied().rfind(|&form| form <= kept).unwrap_or(Precision::Fp16)];
            }
            let sums = by_name
                .entry(weight.name.clone())
                .or_insert_with(|| forms.iter().map(|&it| (it, Cost::default())).collect());
            for (place, (form, sum)) in sums.iter_mut().enumerate() {
                let bytes = quant::stored_bytes(weight, *form);
                let count = (weight.rows * quant::stored_columns(weight.columns, *form)) as f64;
                let time = |node: &Node| {
                    let Some([many, one]) = times.map(|times| times.0[form]) else {
                        return bytes as f64 * if slow.contains(form) { 2.0 } else { 1.0 };
                    };
                    let first = if node.ty.rows().is_one() { one } else { many * input_tokens as f64 };
                    count * (first + one * reply_tokens as f64)
                };
                sum.bytes += bytes;
                sum.time += graph.nodes.iter().filter(|node| node.op.layer() == Some(id)).map(time).sum::<f64>();
                sum.loss += losses.get(&id).map_or(0.0, |losses| losses[place]);
            }
        }
        let (names, forms) = by_name.into_iter().unzip();
        (names, Menu(forms))
    }

    fn tokens(&self) -> (usize, usize) {
        let (input, reply) = if self.rules.measure == Measure::Kl { DECODER_TOKENS } else { (ENCODER_TOKENS, 0) };
        (input.min(self.exact.last_method().max_tokens()), reply)
    }
}

/// From the widest to the narrowest. fp32 would gain nothing over fp16.
fn forms(target: Target) -> Vec<Precision> {
    let is_known = |&&form: &&Precision| form != Precision::Fp32 && target.accepts_for_a_layer(form).is_ok();
    Precision::ALL.iter().filter(is_known).copied().collect()
}

/// The best mixes for losses in even steps, down from that of the cheapest.
fn frontier(menu: &Menu, aim: Aim) -> Vec<Mix> {
    let most = menu.best(aim, f64::MAX, u64::MAX).map_or(0.0, |mix| menu.cost(&mix).loss);
    let losses = (1..MIXES).rev().map(|step| most * f64::from(step) / f64::from(MIXES));
    let mut mixes = Vec::from_iter(losses.filter_map(|loss| menu.best(aim, loss, u64::MAX)));
    mixes.dedup();
    mixes
}

/// To three figures, which is all that a prediction has.
fn significant(value: f64) -> f64 {
    format!("{:.2e}", value.max(0.0)).parse().unwrap_or(value)
}

impl fmt::Display for OutOfReach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { goal, measure, closest } = self;
        let (size, quality) =
            (closest.bytes as f64 / 1e6, format!("{} of {}", measure.title(), measure.figure(closest.quality.loss)));
        match goal.max_mb {
            Some(most) if size > most => write!(
                f,
                "no file is within {most} MB: the smallest has {size:.2} MB, and a {quality}\nhint: allow a larger size"
            ),
            most => {
                let (within, or) = most
                    .map_or_else(Default::default, |most| (format!(" within {most} MB"), ", or allow a larger size"));
                let (taken, allowed) = (100.0 * closest.strain, 100.0 * (1.0 - goal.margin));
                write!(f, "no file{within} keeps to the floors: the closest has {size:.2} MB and a {quality}, ")?;
                write!(
                    f,
                    "and takes {taken:.0}% of a floor's room, where the margin leaves {allowed:.0}%\nhint: lower the floors{or}"
                )
            }
        }
    }
}
