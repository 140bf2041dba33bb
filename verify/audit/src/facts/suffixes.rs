//! The names that end a binary's strings. Linkers store a name as the tail of a longer one.

use std::collections::{BTreeSet, HashSet};

use modelcut_manifests::audit::Verdict;
use modelcut_manifests::ledger::Probe;

use crate::binary::Image;

const MAX_NAME_BYTES: usize = 256;

pub struct Suffixes {
    reversed: BTreeSet<Vec<u8>>,
    is_name_byte: fn(u8) -> bool,
}

impl Suffixes {
    pub fn gather(image: &Image, is_name_byte: fn(u8) -> bool) -> Self {
        let tails: HashSet<&[u8]> = image.strings().filter_map(|text| last_name(text, is_name_byte)).collect();
        Self { reversed: tails.into_iter().map(|tail| tail.iter().rev().copied().collect()).collect(), is_name_byte }
    }

    /// Unknown where the name is only the tail of a longer one, or is not of a kind that was gathered.
    pub fn find(&self, name: &str) -> Verdict {
        match self.first_ending_in(name) {
            Some(tail) if tail.len() == name.len() => Verdict::Present,
            None if (Probe::MIN_STRING_BYTES..MAX_NAME_BYTES).contains(&name.len())
                && name.bytes().all(self.is_name_byte) =>
            {
                Verdict::Missing
            }
            _ => Verdict::Unknown,
        }
    }

    pub fn any_ends_in(&self, name: &str) -> bool {
        self.first_ending_in(name).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = String> {
        self.reversed.iter().map(|tail| tail.iter().rev().map(|&byte| char::from(byte)).collect())
    }

    /// Backwards. It is the name itself, if that is there.
    fn first_ending_in(&self, name: &str) -> Option<&Vec<u8>> {
        let reversed: Vec<u8> = name.bytes().rev().collect();
        self.reversed.range(reversed.clone()..).next().filter(|tail| tail.starts_with(&reversed))
    }
}

/// The name that ends `text`, unless it is too short for any.
fn last_name(text: &[u8], is_name_byte: fn(u8) -> bool) -> Option<&[u8]> {
    let length = text.iter().rev().take(MAX_NAME_BYTES).take_while(|&&byte| is_name_byte(byte)).count();
    text.get(text.len().saturating_sub(length)..).filter(|name| name.len() >= Probe::MIN_STRING_BYTES)
}
