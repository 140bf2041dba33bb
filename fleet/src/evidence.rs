//! Sorts results into times that can be compared, failures, and rows that decide nothing.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::document::suggest;
use modelcut_manifests::fleet::bench::{is_steady, median_and_spread};
use modelcut_manifests::fleet::fold;
use modelcut_manifests::fleet::task::Task;
use modelcut_manifests::{Digest, Precision};

use crate::device::Device;
use crate::offer::{Model, Offer};
use crate::ranking::{Entry, Trial};
use crate::results::{Measurement, Outcome, Results, SetAside, Timing, WORK, fold_precision};
use crate::rules::Rules;

/// Published sizes are rounded, and are in MiB as often as in MB.
const SIZE_SLACK: f64 = 0.06;

pub struct Evidence {
    pub devices: Vec<Device>,
    pub by_model: Vec<ModelResults>,
    pub set_aside: Vec<SetAside>,
}

/// All that is known of one model. Devices and offers are named by their indices.
pub struct ModelResults {
    pub model: Model,
    /// By device, and then by length.
    pub trials: BTreeMap<usize, Vec<Trial>>,
    /// The first error of each device and offer.
    pub failures: BTreeMap<(usize, usize), String>,
    /// The highest of each offer and device, also among rows whose times were set aside.
    pub peaks: BTreeMap<(usize, usize), f64>,
    /// Each device and length that was tried, whatever came of it.
    pub lengths: BTreeSet<(usize, u64)>,
}

/// A measurement, with its place among all the rows and the index of its device.
#[derive(Clone, Copy)]
struct Row<'a> {
    place: usize,
    device: usize,
    of: &'a Measurement,
}

/// A timed row, with the index of its offer.
#[derive(Clone, Copy)]
struct Timed<'a> {
    row: Row<'a>,
    offer: usize,
    timing: Timing,
}

impl Evidence {
    pub fn sift(results: &Results, released: Option<Vec<Model>>, rules: &Rules) -> Self {
        let (devices, places) = Device::gather(&results.measurements, rules);
        let mut by_name: BTreeMap<String, Vec<Row>> = BTreeMap::new();
        for (place, (of, device)) in results.measurements.iter().zip(places).enumerate() {
            by_name.entry(fold(&of.model)).or_default().push(Row { place, device, of });
        }
        let with_rows = |model: Model| (by_name.remove(&fold(&model.name)).unwrap_or_default(), model);
        let models: Vec<(Vec<Row>, Model)> = match released {
            Some(models) => models.into_iter().map(with_rows).collect(),
            None => std::mem::take(&mut by_name).into_values().flat_map(measured_models).collect(),
        };
        let mut filter = Filter { devices: &devices, set_aside: BTreeMap::new() };
        for row in by_name.values().flatten() {
            let advice = suggest(&row.of.model, models.iter().map(|(_, model)| model.name.as_str()));
            filter.reject(row, format!("the bundle has no such model; {advice}"));
        }
        let by_model = models.into_iter().map(|(rows, model)| filter.of_model(model, &rows)).collect();
        let set_aside = filter.set_aside.into_values().chain(results.unread.iter().cloned()).collect();
        Self { devices, by_model, set_aside }
    }
}

/// Rows of one name are one model, unless they are of several tasks, as a detector and a segmenter may be.
fn measured_models(rows: Vec<Row>) -> Vec<(Vec<Row>, Model)> {
    let task = |row: &Row| Some(Task::named(row.of.task.as_ref()?)?.name);
    let is_shared = rows.iter().filter_map(task).collect::<BTreeSet<_>>().len() > 1;
    let mut by_task: BTreeMap<Option<&str>, Vec<Row>> = BTreeMap::new();
    // A failure that names no task counts against each.
    let is_for_all = |row: &Row| is_shared && task(row).is_none() && matches!(row.of.outcome, Outcome::Failed(_));
    let (for_all, rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_for_all);
    rows.into_iter().for_each(|row| by_task.entry(task(&row).filter(|_| is_shared)).or_default().push(row));
    by_task.values_mut().for_each(|rows| rows.extend(&for_all));
    let models = by_task.into_iter().filter_map(|(task, rows)| {
        let name = &rows.first()?.of.model;
        let name = task.map_or_else(|| name.clone(), |task| format!("{task}/{name}"));
        let model = Model::measured(name, &Vec::from_iter(rows.iter().map(|row| row.of)));
        Some((rows, model))
    });
    models.collect()
}

struct Filter<'a> {
    devices: &'a [Device],
    /// In the order of the files.
    set_aside: BTreeMap<usize, SetAside>,
}

impl Filter<'_> {
    fn reject(&mut self, row: &Row, why: impl Into<String>) {
        self.set_aside.insert(row.place, row.of.set_aside(why));
    }

    fn of_model(&mut self, model: Model, rows: &[Row]) -> ModelResults {
        let key = |offer: &Offer| (offer.engine, fold_precision(&offer.precision));
        let offers = BTreeMap::from_iter(model.offers.iter().map(key).zip(0..));
        let offer_of = |row: &Row| {
            let find = |precision: &str| offers.get(&(row.of.engine, fold_precision(precision))).copied();
            find(&row.of.precision).or_else(|| find(Precision::meant_by(&row.of.precision)?.main_type().name()))
        };
        // Without a bundle, the bytes that were measured last are taken as the current ones.
        let latest: BTreeMap<usize, _> = rows.iter().filter_map(|row| Some((offer_of(row)?, row.of.sha256?))).collect();

        let mut matched = Vec::new();
        for &row in rows {
            let is_meant = |offer: &usize| row.of.precision.is_empty() && model.offers[*offer].engine == row.of.engine;
            let meant = BTreeSet::from_iter(offer_of(&row).into_iter().chain((0..model.offers.len()).filter(is_meant)));
            if meant.is_empty() {
                self.reject(&row, "the bundle has no such variant");
            }
            matched.extend(meant.into_iter().map(|offer| (row, offer)));
        }

        let (mut timed, mut failures, mut peaks) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (row, offer) in matched {
            if let Some(why) = staleness(row.of, &model, &model.offers[offer], latest.get(&offer).copied()) {
                self.reject(&row, why);
                continue;
            }
            let other_gpu = self.devices[row.device].other_gpu(row.of);
            if let (Some(peak), None) = (row.of.peak_mb, &other_gpu) {
                let highest = peaks.entry((offer, row.device)).or_insert(peak);
                *highest = peak.max(*highest);
            }
            match (&row.of.outcome, &other_gpu) {
                (Outcome::Failed(error), _) => _ = failures.entry((row.device, offer)).or_insert_with(|| error.clone()),
                (Outcome::Void(why), _) | (_, Some(why)) => self.reject(&row, why),
                (&Outcome::Timed(timing), None) => timed.push(Timed { row, offer, timing }),
            }
        }

        let mut groups: BTreeMap<(usize, Option<u64>), Vec<Timed>> = BTreeMap::new();
        for run in timed {
            match objection(&run, &failures) {
                Some(why) => self.reject(&run.row, why),
                None => groups.entry((run.row.device, run.row.of.length)).or_default().push(run),
            }
        }
        let mut trials: BTreeMap<usize, Vec<Trial>> = BTreeMap::new();
        for ((device, length), runs) in groups {
            let alike = self.alike(runs, &model.offers);
            let entries = self.entries(&alike);
            trials.entry(device).or_default().extend((!entries.is_empty()).then_some(Trial { length, entries }));
        }
        let lengths = rows.iter().filter_map(|row| Some((row.device, row.of.length?))).collect();
        ModelResults { model, trials, failures, peaks, lengths }
    }

    /// Keeps, for each condition, the runs under the value that covers the most variants. Between equals, the value
    /// with a CPU run wins, since nothing is compared without one, and then the later.
    fn alike<'a>(&mut self, mut runs: Vec<Timed<'a>>, offers: &[Offer]) -> Vec<Timed<'a>> {
        let conditions: BTreeSet<&String> = runs.iter().flat_map(|run| run.row.of.conditions.keys()).collect();
        for condition in conditions {
            let mut by_value: BTreeMap<&String, (BTreeSet<usize>, usize)> = BTreeMap::new();
            for (value, run) in runs.iter().filter_map(|run| Some((run.row.of.conditions.get(condition)?, run))) {
                let (members, latest) = by_value.entry(value).or_default();
                members.insert(run.offer);
                *latest = run.row.place;
            }
            let has_cpu = |members: &BTreeSet<usize>| members.iter().any(|&offer| !offers[offer].engine.is_gpu);
            let largest =
                by_value.into_iter().max_by_key(|(_, (members, latest))| (members.len(), has_cpu(members), *latest));
            let Some((usual, _)) = largest else { continue };
            runs.retain(|run| {
                let Some(its) = run.row.of.conditions.get(condition).filter(|its| *its != usual) else { return true };
                let what = if condition == WORK { "other work done".to_owned() } else { format!("other {condition}") };
                self.reject(&run.row, format!("{what}: {its}, where the others have {usual}"));
                false
            });
        }
        runs
    }

    /// One entry an offer: the median of its repeats, with the highest of their peaks.
    fn entries(&mut self, runs: &[Timed]) -> Vec<Entry> {
        let mut by_offer: BTreeMap<usize, Vec<&Timed>> = BTreeMap::new();
        runs.iter().for_each(|run| by_offer.entry(run.offer).or_default().push(run));
        let entry = |(offer, repeats): (usize, Vec<&Timed>)| {
            let timings = || repeats.iter().map(|run| run.timing);
            let (median_ms, spread) = median_and_spread(timings().map(|timing| timing.median_ms))?;
            if let Some(share) = noise(median_ms, spread) {
                let why = format!("too noisy: the spread of its {} repeats is {share} of their median", repeats.len());
                repeats.iter().for_each(|run| self.reject(&run.row, &why));
                return None;
            }
            let load_ms = median_and_spread(timings().filter_map(|timing| timing.load_ms)).map(|(median, _)| median);
            let peak_mb = repeats.iter().filter_map(|run| run.row.of.peak_mb).reduce(f64::max);
            Some(Entry { offer, median_ms, load_ms, peak_mb })
        };
        by_offer.into_iter().filter_map(entry).collect()
    }
}

fn objection(Timed { row, offer, timing }: &Timed, failures: &BTreeMap<(usize, usize), String>) -> Option<String> {
    if failures.contains_key(&(row.device, *offer)) {
        return Some("another run of it failed on this device".to_owned());
    }
    noise(timing.median_ms, timing.iqr_ms?).map(|share| format!("too noisy: its spread is {share} of its median"))
}

/// The spread as a percentage, if it is too wide.
fn noise(median: f64, spread: f64) -> Option<String> {
    (!is_steady(median, spread)).then(|| format!("{:.0}%", 100.0 * spread / median))
}

/// Why the row is of other bytes than the offer's, or without a bundle, than the `latest` that were measured.
fn staleness(row: &Measurement, model: &Model, offer: &Offer, latest: Option<Digest>) -> Option<String> {
    match row.sha256.zip(offer.file.as_ref().map(|file| file.sha256).or(latest)) {
        Some((its, current)) => {
            (its != current).then(|| format!("stale digest: it measured {its:.12}, and the file is now {current:.12}"))
        }
        None => is_another_size(row, model, offer)
            .then(|| "stale file: it has no digest, and its size is not that of the bundle's file".to_owned()),
    }
}

/// A download's size may count the tokenizer and the other parts, or not.
fn is_another_size(row: &Measurement, model: &Model, offer: &Offer) -> bool {
    let Some((measured, file)) = row.bytes.zip(offer.file.as_ref()) else { return false };
    let others = model.files.iter().chain(offer.parts.values());
    let (least, shared) = (file.bytes as f64, others.map(|file| file.bytes as f64).sum::<f64>());
    !(least * (1.0 - SIZE_SLACK) - 1e6..=(least + shared) * (1.0 + SIZE_SLACK) + 1e6).contains(&measured)
}
