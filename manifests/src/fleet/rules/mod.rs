//! Device rules: known faults as reviewed data, and what a device's name says about it.

mod written;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::table::Effect;
use super::{When, fold};
use crate::document::{Document, Problem};
use crate::ledger::{Fix, Ledger};

const BUILT_IN: [(&str, &str); 7] = [
    ("devices.toml", include_str!("../../../rules/devices.toml")),
    ("powervr.toml", include_str!("../../../rules/powervr.toml")),
    ("mediapipe.toml", include_str!("../../../rules/mediapipe.toml")),
    ("small-subgroups.toml", include_str!("../../../rules/small-subgroups.toml")),
    ("mali.toml", include_str!("../../../rules/mali.toml")),
    ("adreno.toml", include_str!("../../../rules/adreno.toml")),
    ("memory.toml", include_str!("../../../rules/memory.toml")),
];

// Limits that come from the evidence. No rule may take their names.
pub const UNTESTED: &str = "untested";
pub const FAILED_RUN: &str = "failed-run";

/// The built-in rules with the user's. Of the devices and families, the user's come first, and so win.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub rules: Vec<Rule>,
    pub devices: Vec<KnownDevice>,
    pub gpu_families: Vec<GpuFamily>,
    /// The place among `devices` of the first with each folded name.
    places: BTreeMap<String, usize>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: String,
    pub why: String,
    pub source: String,
    pub when: When,
    pub lifted_by: Option<Fix>,
    pub effect: Effect,
    /// With this, the rule denies only the variants that take more.
    pub memory: Option<Allowance>,
    pub is_built_in: bool,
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
    pub fn load(own: &[Document], ledger: &Ledger) -> Result<Self, Problem> {
        let built_in = BUILT_IN.map(|(name, text)| Document::new(name, text));
        let documents = built_in.iter().map(|document| (document, true)).chain(own.iter().map(|own| (own, false)));
        let mut all = Self::default();
        let mut files = Vec::new();
        for (document, is_built_in) in documents {
            let file = written::File::parse(document)?;
            all.devices.splice(..0, file.devices());
            all.gpu_families.splice(..0, file.gpu_families());
            files.push((document, file, is_built_in));
        }
        for (place, device) in all.devices.iter().enumerate().rev() {
            all.places.extend(device.names.iter().map(|name| (fold(name), place)));
        }
        let mut ids = BTreeSet::from([UNTESTED, FAILED_RUN].map(String::from));
        for (document, file, is_built_in) in files {
            for entry in file.rules {
                let reader = written::Reader { document, ledger, so_far: &all, is_built_in };
                let (rule, replaced) = reader.rule(entry, &mut ids)?;
                if let Some(replaced) = replaced {
                    all.rules.retain(|rule| rule.id != replaced);
                }
                all.rules.push(rule);
            }
        }
        Ok(all)
    }

    pub fn device(&self, name: &str) -> Option<&KnownDevice> {
        self.devices.get(*self.places.get(&fold(name))?)
    }

    pub fn family_of(&self, gpu: &str) -> Option<&str> {
        let gpu = fold(gpu);
        let family = self.gpu_families.iter().find(|family| family.marks.iter().any(|mark| gpu.contains(&fold(mark))));
        family.map(|family| family.name.as_str())
    }
}

impl Allowance {
    /// The least memory that a device must have for a variant that peaks at `peak_mb`.
    pub fn device_mb(self, peak_mb: f64) -> u64 {
        (f64::from(self.reserved_mb) + peak_mb / self.share).ceil() as u64
    }
}
