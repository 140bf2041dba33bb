//! SentencePiece's `precompiled_charsmap`, a table of replacements: the size of a double-array trie, that trie, and the
//! texts that it leads to. A node's children lie at its base, xor their byte, and the place of its text at its base.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

const BLOCK: usize = 256;
/// Marks the place of a text, and so also a unit that no byte leads to.
const TEXT: u32 = 1 << 31;
const HAS_TEXT: u32 = 1 << 8;
const FREE: u32 = u32::MAX;

/// The normalizer of such a table. The app replaces the longest key at each place; `tokenizers` finds only letters.
pub fn normalizer(table: impl Iterator<Item = (String, String)>) -> Value {
    let mut trie = Trie { units: vec![0], bases: HashSet::from([0]), texts: Vec::new() };
    trie.place(0, 0, &Vec::from_iter(BTreeMap::from_iter(table)));
    let units = [4 * trie.units.len() as u32].into_iter().chain(trie.units).flat_map(u32::to_le_bytes);
    json!({ "type": "Precompiled", "precompiled_charsmap": STANDARD.encode(Vec::from_iter(units.chain(trie.texts))) })
}

/// `None` for a table on which `tokenizers` would panic, as it loads or at some text.
pub fn check(encoded: &Value) -> Option<()> {
    let bytes = STANDARD.decode(encoded.as_str()?).ok()?;
    let (size, rest) = bytes.split_first_chunk()?;
    let (units, texts) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    let (units @ [_, ..], []) = units.as_chunks() else { return None };
    let (unit, texts) = (|place: usize| u32::from_le_bytes(units[place]), str::from_utf8(texts).ok()?);
    let is_sound = |place: usize| {
        let base = place ^ (((unit(place) >> 10) as usize) << ((unit(place) & 1 << 9) >> 6));
        base | (BLOCK - 1) < units.len()
            && (unit(place) & HAS_TEXT == 0 || texts.is_char_boundary((unit(base) & !TEXT) as usize))
    };
    (0..units.len()).filter(|&place| place == 0 || unit(place) & TEXT == 0).all(is_sound).then_some(())
}

struct Trie {
    units: Vec<u32>,
    bases: HashSet<usize>,
    texts: Vec<u8>,
}

impl Trie {
    /// Places all below `node`: `entries`, which are sorted and share their first `depth` bytes.
    fn place(&mut self, node: usize, depth: usize, entries: &[(String, String)]) {
        let label = |(key, _): &(String, String)| key.as_bytes().get(depth).map_or(0, |&byte| usize::from(byte));
        let children = Vec::from_iter(entries.chunk_by(|a, b| label(a) == label(b)).map(|it| (label(&it[0]), it)));
        let is_free = |place: usize| place >= self.units.len() || self.units[place] == FREE;
        let mut base = self.units.len().saturating_sub(BLOCK);
        while !children.iter().all(|(label, _)| is_free(base ^ label)) || !self.bases.insert(base) {
            base += 1;
        }
        self.units.resize(self.units.len().max((base + 1).next_multiple_of(BLOCK)), FREE);
        self.units[node] |= ((node ^ base) << 10) as u32;
        children.iter().for_each(|&(label, _)| self.units[base ^ label] = label as u32);
        for (label, entries) in children {
            if label == 0 {
                (self.units[node], self.units[base]) = (self.units[node] | HAS_TEXT, TEXT | self.texts.len() as u32);
                self.texts.extend(entries[0].1.bytes().chain([0]));
            } else {
                self.place(base ^ label, depth + 1, entries);
            }
        }
    }
}
