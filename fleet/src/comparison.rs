//! The GPU against the CPU on each measured device, and the models whose winner changes.

use std::collections::BTreeSet;

use modelcut_manifests::fleet::{Band, Facts, Table, fact, fold, table};
use schemars::JsonSchema;
use serde::Serialize;

use crate::by_device::ByDevice;
use crate::device::Device;
use crate::evidence::ModelResults;
use crate::ranking::{Entry, Trial, rank};
use crate::select::{self, Selection};

/// One model on one device, at one length.
#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    pub model: String,
    pub device: String,
    pub length: Option<u64>,
    /// The fastest CPU variant, or the one of the precision that was asked for.
    pub baseline: Option<Side>,
    /// The fastest GPU variant.
    pub gpu: Option<Side>,
    /// The GPU's time over the baseline's.
    pub ratio: Option<f64>,
    pub winner: Option<Winner>,
    /// Every variant that ran, in the order that the measurements alone give.
    pub ranking: Vec<Side>,
    /// The variants that failed on this device.
    pub failed: Vec<String>,
    /// What this device gets, with the limits applied.
    pub default: Option<String>,
    pub why: Option<String>,
    /// The limits that deny a variant which ranks above the default.
    pub held_back_by: BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Side {
    pub variant: String,
    pub precision: String,
    pub median_ms: f64,
    pub load_ms: Option<f64>,
    pub peak_mb: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Winner {
    Cpu,
    Gpu,
    Tie,
}

#[derive(Serialize, JsonSchema)]
pub struct Flip {
    pub model: String,
    pub between_devices: bool,
    pub between_lengths: bool,
}

pub(crate) struct Comparer<'a> {
    devices: &'a [Device],
    /// Each device's, with what follows from them.
    facts: Vec<Facts>,
    band: Band,
    baseline: Option<&'a str>,
}

impl<'a> Comparer<'a> {
    pub fn new(table: &Table, devices: &'a [Device], baseline: Option<&'a str>) -> Self {
        let inferences = ByDevice::new(&table.inferences, |row| &row.when);
        let facts = devices.iter().map(|device| select::complete(inferences.of(&device.name), &device.facts));
        Self { devices, facts: facts.collect(), band: table.band, baseline }
    }

    /// A device on which everything failed gets a comparison too, of nothing.
    pub fn compare(&self, results: &ModelResults, rows: &table::Model) -> Vec<Comparison> {
        let devices: BTreeSet<usize> =
            results.trials.keys().copied().chain(results.failures.keys().map(|key| key.0)).collect();
        let nothing = [Trial { length: None, entries: Vec::new() }];
        let (limits, choices) =
            (ByDevice::new(&rows.limits, |row| &row.when), ByDevice::new(&rows.choices, |row| &row.when));
        let on_device = |device: usize| {
            let trials =
                results.trials.get(&device).filter(|trials| !trials.is_empty()).map_or(&nothing[..], |trials| trials);
            let name = &self.devices[device].name;
            let (limits, choices) = (limits.of(name), choices.of(name));
            trials.iter().map(move |trial| {
                let mut facts = self.facts[device].clone();
                facts.extend(trial.length.map(|length| (fact::LENGTH.to_owned(), length.to_string())));
                let selection = select::among(rows, limits.iter().copied(), choices.iter().copied(), facts);
                self.one(results, device, trial, &selection)
            })
        };
        devices.into_iter().flat_map(on_device).collect()
    }

    fn one(&self, results: &ModelResults, device: usize, trial: &Trial, selection: &Selection) -> Comparison {
        let offers = &results.model.offers;
        let side = |&Entry { offer, median_ms, load_ms, peak_mb }: &Entry| Side {
            variant: offers[offer].id(),
            precision: offers[offer].precision.clone(),
            median_ms,
            load_ms,
            peak_mb,
        };
        let fastest = |is_gpu: bool, precision: Option<&str>| {
            let fits = |entry: &&Entry| {
                let offer = &offers[entry.offer];
                offer.engine.is_gpu == is_gpu
                    && precision.is_none_or(|precision| fold(precision) == fold(&offer.precision))
            };
            trial.entries.iter().filter(fits).min_by(|a, b| a.median_ms.total_cmp(&b.median_ms)).map(side)
        };
        let (baseline, gpu) = (fastest(false, self.baseline), fastest(true, None));
        let ratio = gpu.as_ref().zip(baseline.as_ref()).map(|(gpu, cpu)| gpu.median_ms / cpu.median_ms);
        let winner = ratio.map(|ratio| match self.band.ties(ratio, 1.0) {
            true => Winner::Tie,
            false if ratio < 1.0 => Winner::Gpu,
            false => Winner::Cpu,
        });

        let default = selection.variant.map(|variant| variant.id.clone());
        let ranking = Vec::from_iter(rank(&trial.entries, offers, self.band).iter().map(|(entry, _)| side(entry)));
        let above =
            Vec::from_iter(ranking.iter().map(|side| &side.variant).take_while(|id| Some(*id) != default.as_ref()));
        let limits = selection.limits.iter().map(|applied| applied.limit);
        let holds_back =
            limits.filter(|limit| limit.effect.deny && limit.variants.iter().any(|id| above.contains(&id)));
        Comparison {
            model: selection.model.to_owned(),
            device: self.devices[device].name.clone(),
            length: trial.length,
            baseline,
            gpu,
            ratio,
            winner,
            held_back_by: holds_back.map(|limit| limit.rule.clone()).collect(),
            ranking,
            failed: results.failures.range((device, 0)..(device + 1, 0)).map(|(key, _)| offers[key.1].id()).collect(),
            default,
            why: selection.why.map(str::to_owned),
        }
    }
}

impl Flip {
    /// Takes one model's comparisons. Rules play no part: a flip is in the measurements.
    pub(crate) fn among(comparisons: &[Comparison]) -> Option<Self> {
        let won_by = |winner| comparisons.iter().filter(move |comparison| comparison.winner == Some(winner));
        let (first, _) = won_by(Winner::Gpu).zip(won_by(Winner::Cpu)).next()?;
        let devices = BTreeSet::from_iter(won_by(Winner::Cpu).map(|it| &it.device));
        let lengths = BTreeSet::from_iter(won_by(Winner::Cpu).map(|it| it.length));
        let between_lengths = won_by(Winner::Gpu).any(|it| devices.contains(&it.device));
        // Where both differ, it is the devices that are known to. One length has one winner on each device.
        let between_devices = !between_lengths || won_by(Winner::Gpu).any(|it| lengths.contains(&it.length));
        Some(Self { model: first.model.clone(), between_devices, between_lengths })
    }

    pub fn between(&self) -> &'static str {
        match (self.between_devices, self.between_lengths) {
            (true, true) => "devices and lengths",
            (true, false) => "devices",
            (false, _) => "lengths",
        }
    }
}
