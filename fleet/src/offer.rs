//! What there is to choose from: each model's variants, as a release has them or as results name them.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::check::VULKAN_PARITY;
use modelcut_manifests::export::PROJECTOR;
use modelcut_manifests::fleet::table::{Choice, File, Limit, Sizes, Variant};
use modelcut_manifests::fleet::task::Task;
use modelcut_manifests::fleet::{Engine, Facts, Table, When, fact};
use modelcut_manifests::release::{EmbeddingSpace, FileRecord, ModelRecord, Standing, VariantRecord};

use crate::results::{Measurement, fold_precision};

/// What an app holds before it loads a model, going by the baselines of react-native-executorch's benchmark.
const APP_MB: f64 = 300.0;
/// A runtime repacks weights as it reads them, and holds some of them twice meanwhile.
const REPACKING: f64 = 1.5;

#[derive(Default)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) embedding_space: Option<EmbeddingSpace>,
    pub(crate) sizes: Sizes,
    pub(crate) task: Option<Task>,
    pub(crate) files: Vec<File>,
    /// In the manifest's order.
    pub(crate) offers: Vec<Offer>,
    pub(crate) earlier_limits: Vec<Limit>,
}

/// One file on one processor.
pub(crate) struct Offer {
    pub engine: Engine,
    pub precision: String,
    pub architecture: Option<String>,
    /// What its Vulkan graph holds, if it has one that was read.
    pub graph: Facts,
    pub file: Option<File>,
    pub parts: BTreeMap<String, File>,
    /// Its peak memory in an app, for want of a measurement.
    pub estimate_mb: Option<f64>,
    /// Why its release did not prove it.
    pub untested: Option<String>,
    /// Whether its outputs are all but the original's, on every runtime that measured them.
    pub is_faithful: Option<bool>,
}

/// What only a variant's file can tell.
#[derive(Default)]
pub struct Traits {
    pub architecture: Option<String>,
    /// Activations and caches, at their upper bounds.
    pub working_bytes: u64,
    /// The facts of [`fact::OF_A_GRAPH`], for a Vulkan file.
    pub graph: Facts,
    /// The processors, `cpu` or `gpu`, that it forbids its runtime to use.
    pub barred: Vec<&'static str>,
}

impl Model {
    /// `files` are the bundle's, and `traits` are for each variant in turn.
    pub fn released(record: &ModelRecord, files: &BTreeMap<String, FileRecord>, traits: &[Traits]) -> Self {
        let offers =
            record.variants.iter().zip(traits).flat_map(|(variant, traits)| Offer::released(variant, traits, files));
        Self {
            name: record.name.clone(),
            embedding_space: record.embedding_space.clone(),
            sizes: record.variants.first().map(|variant| Sizes::of(&variant.export.interface)).unwrap_or_default(),
            task: record.variants.first().and_then(|variant| Task::of(&variant.export.interface)),
            files: files.iter().filter(|(path, _)| record.needs(path)).map(listed).collect(),
            offers: offers.collect(),
            earlier_limits: Vec::new(),
        }
    }

    /// A bundle holds neither the rules nor the results that it was cut with, so its limits must outlive them.
    pub fn keeping_limits(self, earlier: &Table) -> Self {
        Self { earlier_limits: earlier.model(&self.name).map(|model| model.limits.clone()).unwrap_or_default(), ..self }
    }

    /// The model that these rows are of, with its lightest variant first.
    pub(crate) fn measured(name: String, rows: &[&Measurement]) -> Self {
        let architectures: BTreeSet<String> =
            rows.iter().filter_map(|row| Some(row.architecture.as_ref()?.to_lowercase())).collect();
        let architecture = architectures.first().filter(|_| architectures.len() == 1);
        let named: BTreeSet<Engine> =
            rows.iter().filter(|row| !row.precision.is_empty()).map(|row| row.engine).collect();
        let mut by_variant: BTreeMap<_, Vec<&Measurement>> = BTreeMap::new();
        for row in rows.iter().filter(|row| !(row.precision.is_empty() && named.contains(&row.engine))) {
            by_variant.entry((row.engine, fold_precision(&row.precision))).or_default().push(row);
        }
        // Each with its size for sorting, by which one of unknown size comes last.
        let offer = |rows: Vec<&Measurement>| {
            let first = rows.first()?;
            let highest = |of: fn(&Measurement) -> Option<f64>| rows.iter().filter_map(|row| of(row)).reduce(f64::max);
            let offer = Offer {
                engine: first.engine,
                precision: if first.precision.is_empty() { "default".to_owned() } else { first.precision.clone() },
                architecture: architecture.cloned(),
                graph: Facts::new(),
                file: None,
                parts: BTreeMap::new(),
                estimate_mb: highest(|row| row.bytes).map(|bytes| estimate(bytes, 0.0)),
                untested: None,
                is_faithful: None,
            };
            Some((highest(|row| row.peak_mb).or(offer.estimate_mb).map_or(u64::MAX, |size| size as u64), offer))
        };
        let mut offers = Vec::from_iter(by_variant.into_values().filter_map(offer));
        offers.sort_by_key(|(size, offer)| (offer.engine.is_gpu, *size, offer.bits()));
        let task = rows.iter().find_map(|row| Task::named(row.task.as_ref()?));
        Self { name, task, offers: offers.into_iter().map(|(_, offer)| offer).collect(), ..Self::default() }
    }

    /// What rules may ask of a variant. An input's kind is among them only if the model takes no other.
    pub(crate) fn facts(&self, offer: &Offer) -> Facts {
        let facts = [
            (fact::MODEL, Some(self.name.as_str())),
            (fact::TASK, self.task.map(|task| task.name)),
            (fact::INPUT, self.task.and_then(|task| task.input)),
            (fact::ARCHITECTURE, offer.architecture.as_deref()),
            (fact::RUNTIME, Some(offer.engine.runtime)),
            (fact::BACKEND, Some(offer.engine.name)),
            (fact::PROCESSOR, Some(offer.engine.processor())),
            (fact::PRECISION, Some(offer.precision.as_str())),
        ];
        let known = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        known.chain(offer.graph.clone()).collect()
    }
}

impl Offer {
    fn released(variant: &VariantRecord, traits: &Traits, files: &BTreeMap<String, FileRecord>) -> Vec<Self> {
        let part = |(name, path): (&str, String)| Some((name.to_owned(), listed(files.get_key_value(&path)?)));
        let parts = BTreeMap::from_iter(variant.parts().filter_map(part));
        let bytes = variant.bytes as f64 + parts.values().map(|file| file.bytes as f64).sum::<f64>();
        let results = variant.smoke.iter().chain(variant.runs.iter().flat_map(|run| &run.smoke));
        let offer = |engine| Self {
            engine,
            precision: variant.precision.to_string(),
            architecture: traits.architecture.clone(),
            graph: traits.graph.clone(),
            file: Some(File { path: variant.file.clone(), sha256: variant.sha256, bytes: variant.bytes }),
            parts: parts.clone(),
            estimate_mb: Some(estimate(bytes, traits.working_bytes as f64)),
            untested: untested(variant, engine),
            is_faithful: results.clone().filter_map(|smoke| smoke.quality?.score().is_faithful).min(),
        };
        Engine::of(variant.backend).filter(|engine| !traits.barred.contains(&engine.processor())).map(offer).collect()
    }

    pub fn id(&self) -> String {
        format!("{} {}", self.engine, self.precision)
    }

    pub fn choice(&self, when: When, why: String) -> Choice {
        Choice { when, variant: self.id(), why }
    }

    pub fn variant(&self) -> Variant {
        let mut parts = self.parts.clone();
        Variant {
            id: self.id(),
            backend: self.engine.to_string(),
            precision: self.precision.clone(),
            processor: self.engine.processor().to_owned(),
            file: self.file.clone(),
            projector: parts.remove(PROJECTOR),
            parts,
        }
    }

    /// Whether a device that nobody has measured may get it.
    pub fn is_fallback(&self) -> bool {
        !self.engine.is_gpu && self.untested.is_none()
    }

    /// Lower for the better one, going by its file alone: the smallest of the faithful, and else the widest weights.
    pub fn merit_by_file(&self) -> (u8, u64, i32) {
        match (self.is_faithful, &self.file) {
            (Some(true), Some(file)) => (0, file.bytes, 0),
            (Some(false), _) => (2, 0, -self.bits()),
            _ => (1, 0, 0),
        }
    }

    /// Lower for the one that is less likely to go wrong: the CPU before a GPU, and then the wider weights.
    pub fn risk(&self) -> (bool, i32) {
        (self.engine.is_gpu, -self.bits())
    }

    /// The width of a weight, as names such as `fp16`, `8da4w` and `q4_0` give it.
    fn bits(&self) -> i32 {
        let weights = self.precision.rsplit("da").next().unwrap_or_default();
        weights.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse::<u8>().ok()).map_or(0, i32::from)
    }
}

fn listed((path, file): (&String, &FileRecord)) -> File {
    File { path: path.clone(), sha256: file.sha256, bytes: file.bytes }
}

/// A file for either processor is tested on the CPU, and compared with that on a GPU only where the release had one.
fn untested(variant: &VariantRecord, engine: Engine) -> Option<String> {
    if variant.standing() != Standing::Passed {
        Some(variant.untested.clone().unwrap_or_else(|| "it did not pass its smoke test".to_owned()))
    } else if engine.is_gpu
        && !variant.backend.needs_gpu()
        && !variant.smoke.iter().any(|smoke| smoke.has_passed(&VULKAN_PARITY))
    {
        Some("its output through Vulkan was not compared with the CPU's".to_owned())
    } else {
        None
    }
}

fn estimate(file_bytes: f64, working_bytes: f64) -> f64 {
    APP_MB + (REPACKING * file_bytes + working_bytes) / 1e6
}
