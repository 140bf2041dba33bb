//! A device rule, and what a device's name says about it.

use std::collections::BTreeMap;

use modelcut_manifests::fleet::table::Effect;
use modelcut_manifests::fleet::{Test, When, fact, fold};
use modelcut_manifests::ledger::Fix;
use serde::Deserialize;

/// The built-in rules with the user's. Of the devices and families, the user's come first, and so win.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub rules: Vec<Rule>,
    pub devices: Vec<KnownDevice>,
    pub gpu_families: Vec<GpuFamily>,
    /// The place among `devices` of the first with each folded name.
    pub(super) places: BTreeMap<String, usize>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: String,
    pub why: String,
    pub source: String,
    pub when: When,
    pub lifted_by: Option<Fix>,
    pub effect: Effect,
    /// A runtime that is known to work where this applies.
    pub instead: Option<String>,
    /// With this, the rule denies only the variants that take more.
    pub memory: Option<Allowance>,
    /// As `rules.toml:12`; `None` for a built-in one.
    pub origin: Option<String>,
}

/// A variant may take `share` of the memory that is left after `reserved_mb`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    pub reserved_mb: u32,
    pub share: f64,
    /// What fits a device of this size is allowed on one whose memory is unknown.
    pub smallest_device_mb: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownDevice {
    /// All for the very same hardware, since a time measured under one name serves them all.
    pub names: Vec<String>,
    pub gpu: Option<String>,
    pub memory_mb: Option<u32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuFamily {
    pub name: String,
    /// Words that the names of its GPUs hold.
    pub marks: Vec<String>,
}

impl Rules {
    pub fn device(&self, name: &str) -> Option<&KnownDevice> {
        self.devices.get(*self.places.get(&fold(name))?)
    }

    pub fn family_of(&self, gpu: &str) -> Option<&str> {
        let gpu = fold(gpu);
        let family = self.gpu_families.iter().find(|family| family.marks.iter().any(|mark| gpu.contains(&fold(mark))));
        family.map(|family| family.name.as_str())
    }
}

impl Rule {
    /// A Mali's driver adds the number of its cores to its name, so the rule for `Mali-G57` needs one for `Mali-G57 MC2`.
    pub(super) fn for_longer_gpu_names(&self) -> Option<Self> {
        let is_mali = |name: &&String| ["mali", "immortalis"].iter().any(|word| fold(name).starts_with(word));
        let mali = self.when.0.get(fact::GPU)?.is.iter().filter(is_mali);
        let test = Test { contains: mali.map(|name| format!("{name} M")).collect(), known: true, ..Test::default() };
        (!test.contains.is_empty()).then(|| Self { when: self.when.clone().and(fact::GPU, test), ..self.clone() })
    }
}

impl Allowance {
    /// The least memory that a device must have for a variant that peaks at `peak_mb`.
    pub fn device_mb(self, peak_mb: f64) -> u64 {
        (f64::from(self.reserved_mb) + peak_mb / self.share).ceil() as u64
    }
}
