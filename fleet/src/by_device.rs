//! A table's rows by the device that they name, so that each of thousands of devices reads only its own.

use std::collections::HashMap;

use modelcut_manifests::fleet::{Test, When, fact, fold};

pub struct ByDevice<'a, T> {
    rows: &'a [T],
    named: HashMap<String, Vec<usize>>,
    general: Vec<usize>,
}

impl<'a, T> ByDevice<'a, T> {
    pub fn new(rows: &'a [T], when: fn(&T) -> &When) -> Self {
        let (mut named, mut general) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (place, row) in rows.iter().enumerate() {
            match when(row).0.get(fact::DEVICE).filter(|test| !test.is.is_empty()) {
                Some(test) => test.is.iter().for_each(|name| named.entry(fold(name)).or_default().push(place)),
                None => general.push(place),
            }
        }
        Self { rows, named, general }
    }

    /// In their order, and without those that are known to be of other devices.
    pub fn of(&self, device: &str) -> Vec<&'a T> {
        if Test::default().passes(device).is_none() {
            return self.rows.iter().collect();
        }
        let mut places = [&self.general[..], self.named.get(&fold(device)).map_or(&[][..], Vec::as_slice)].concat();
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(|place| &self.rows[place]).collect()
    }
}
