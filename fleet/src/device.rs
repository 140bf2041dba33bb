//! The devices that were measured, and what an app may take as known from a device's name.

use std::collections::BTreeMap;

use modelcut_manifests::fleet::table::Inference;
use modelcut_manifests::fleet::{Facts, Test, When, fact, fold};

use crate::results::{Measurement, stated};
use crate::rules::{KnownDevice, Rules};

pub struct Device {
    /// As the results first call it.
    pub name: String,
    /// Every name of this hardware.
    names: Vec<String>,
    pub facts: Facts,
}

impl Device {
    /// Gathers rows by device, in the order of the names. Also returns each row's index among the devices.
    pub fn gather(rows: &[Measurement], rules: &Rules) -> (Vec<Self>, Vec<usize>) {
        let mut by_name: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        rows.iter().enumerate().for_each(|(index, row)| by_name.entry(fold(&row.device)).or_default().push(index));
        let mut by_hardware: BTreeMap<String, (Option<&KnownDevice>, Vec<usize>)> = BTreeMap::new();
        for (name, members) in by_name {
            // A phone that is sold with two chips has one name, so a GPU that the results state overrules the list.
            let family = members.iter().find_map(|&index| rules.family_of(rows[index].facts.get(fact::GPU)?));
            let agrees = |known: &&KnownDevice| {
                family.zip(known.gpu.as_deref()).is_none_or(|(family, gpu)| rules.family_of(gpu) == Some(family))
            };
            let known = rules.device(&name).filter(agrees);
            let key = known.and_then(|known| known.names.first()).map_or(name, |name| fold(name));
            by_hardware.entry(key).or_insert((known, Vec::new())).1.extend(members);
        }

        let (mut devices, mut places) = (Vec::new(), vec![0; rows.len()]);
        for (known, mut members) in by_hardware.into_values() {
            members.sort_unstable();
            members.iter().for_each(|&index| places[index] = devices.len());
            devices.push(Self::new(&Vec::from_iter(members.iter().map(|&index| &rows[index])), known, rules));
        }
        (devices, places)
    }

    fn new(rows: &[&Measurement], known: Option<&KnownDevice>, rules: &Rules) -> Self {
        let name = rows.first().map(|row| row.device.clone()).unwrap_or_default();
        let mut facts = known.map(listed_facts).unwrap_or_default();
        // The first row to state a fact wins.
        rows.iter().rev().for_each(|row| facts.extend(row.facts.clone()));
        let family = facts.get(fact::GPU).and_then(|gpu| rules.family_of(gpu));
        facts.extend(family.map(|family| (fact::GPU_FAMILY.to_owned(), family.to_owned())));
        facts.insert(fact::DEVICE.to_owned(), name.clone());
        Self { names: known.map_or_else(|| vec![name.clone()], |known| known.names.clone()), name, facts }
    }

    pub fn family(&self) -> Option<&String> {
        self.facts.get(fact::GPU_FAMILY)
    }

    pub fn by_name(&self) -> When {
        When::of(fact::DEVICE, Test::is(&self.names))
    }

    /// This very hardware: under another GPU, its name is another device's.
    pub fn exactly(&self) -> When {
        let family = self.family().map(|family| (fact::GPU_FAMILY, Test::is([family])));
        let number = self.facts.get(fact::GPU).and_then(|gpu| model_number(gpu));
        let model = number.map(|number| (fact::GPU, Test { contains: vec![number.to_owned()], ..Test::default() }));
        family.into_iter().chain(model).fold(self.by_name(), |when, (fact, test)| when.and(fact, test))
    }

    /// Why a row under this device's name is not of this hardware.
    pub fn other_gpu(&self, row: &Measurement) -> Option<String> {
        let (its, usual) = (row.facts.get(fact::GPU)?, self.facts.get(fact::GPU)?);
        let [a, b] = [its, usual].map(|gpu| fold(model_number(gpu).unwrap_or(gpu)));
        (a != b).then(|| format!("its GPU is {its}, where this device has {usual}; give it a device name of its own"))
    }
}

/// What every spelling of a GPU's name has: `G68` of `Mali-G68 MC4`, and `750` of `Adreno (TM) 750`.
fn model_number(gpu: &str) -> Option<&str> {
    gpu.split(|c: char| !c.is_ascii_alphanumeric()).find(|word| word.contains(|c: char| c.is_ascii_digit()))
}

fn listed_facts(known: &KnownDevice) -> Facts {
    stated([(fact::GPU, known.gpu.clone()), (fact::MEMORY, known.memory_mb.map(|size| size.to_string()))])
}

/// Of a measured device only the GPU carries over: another unit may have less memory, or another driver.
pub fn inferences(measured: &[Device], rules: &Rules) -> Vec<Inference> {
    let one = |name: &str, value: &str| Facts::from([(name.to_owned(), value.to_owned())]);
    let is_news = |device: &&Device| {
        rules.device(&device.name).and_then(|known| known.gpu.as_ref()) != device.facts.get(fact::GPU)
    };
    let measured = measured
        .iter()
        .filter(is_news)
        .filter_map(|device| Some((device.by_name(), one(fact::GPU, device.facts.get(fact::GPU)?))));
    let listed =
        rules.devices.iter().map(|known| (When::of(fact::DEVICE, Test::is(&known.names)), listed_facts(known)));
    let families = rules.gpu_families.iter().map(|family| {
        let marked = Test { contains: family.marks.clone(), ..Test::default() };
        (When::of(fact::GPU, marked), one(fact::GPU_FAMILY, &family.name))
    });
    measured.chain(listed).chain(families).map(|(when, then)| Inference { when, then }).collect()
}
