//! BERT's stripping of accents, in steps that an app's tokenizer gets right.
//!
//! Its own `BertNormalizer` also strips the vowel signs of India's scripts, and keeps only the first part of a letter
//! that it takes apart: of a Korean syllable, the consonant. So such letters are taken apart for it, by a table.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokenizers::normalizers::BertNormalizer;
use tokenizers::{NormalizedString, Normalizer};

/// Rewrites each `BertNormalizer` that strips accents, to the same effect.
pub(super) fn spell_out(normalizer: &mut Value) {
    if let Some(steps) = normalizer.get_mut("normalizers").and_then(Value::as_array_mut) {
        return steps.iter_mut().for_each(spell_out);
    }
    let lowers = normalizer["lowercase"] == true;
    if normalizer["type"] != "BertNormalizer" || !normalizer["strip_accents"].as_bool().unwrap_or(lowers) {
        return;
    }
    (normalizer["strip_accents"], normalizer["lowercase"]) = (false.into(), false.into());
    let mut steps = vec![
        normalizer.take(),
        json!({ "type": "Precompiled", "precompiled_charsmap": STANDARD.encode(table(letters_in_parts())) }),
        json!({ "type": "NFD" }),
        json!({ "type": "Replace", "pattern": { "Regex": r"\p{Mn}" }, "content": "" }),
    ];
    steps.extend(lowers.then(|| json!({ "type": "Lowercase" })));
    *normalizer = json!({ "type": "Sequence", "normalizers": steps });
}

/// Each letter of which several parts are left when its accents are stripped. All have three bytes.
fn letters_in_parts() -> impl Iterator<Item = (String, String)> {
    let stripping = BertNormalizer::new(false, false, Some(true), false);
    ('\u{800}'..='\u{d7a3}').map(String::from).filter_map(move |letter| {
        let mut parts = NormalizedString::from(letter.as_str());
        stripping.normalize(&mut parts).ok()?;
        (parts.get().chars().count() > 1).then(|| (letter, parts.get().to_owned()))
    })
}

/// SentencePiece's `precompiled_charsmap`: the size of a double-array trie, that trie, and the texts that it leads to.
///
/// A node's children lie at its base, xor their byte. Here each base is that of a block of its own.
fn table(entries: impl Iterator<Item = (String, String)>) -> Vec<u8> {
    const BLOCK: usize = 256;
    /// Marks the place of a text, and so also a unit that no byte leads to.
    const VALUE: u32 = 1 << 31;
    const HAS_VALUE: u32 = 1 << 8;
    let node = |place: usize, base: usize| ((place ^ base) << 10 | (place % BLOCK)) as u32;

    let (mut units, mut texts, mut bases) = (vec![VALUE; BLOCK], Vec::new(), HashMap::new());
    units[0] = node(0, 0);
    for (letter, text) in entries {
        let mut place = usize::from(letter.as_bytes()[0]);
        for byte in letter.bytes().skip(1) {
            let base = *bases.entry(place).or_insert(units.len());
            units.resize(units.len().max(base + BLOCK), VALUE);
            units[place] = node(place, base);
            place = base + usize::from(byte);
        }
        // The later bytes of a letter are from 0x80 to 0xbf, so there is room below them.
        let base = place - 0x40;
        (units[place], units[base]) = (node(place, base) | HAS_VALUE, VALUE | texts.len() as u32);
        texts.extend(text.bytes().chain([0]));
    }
    [4 * units.len() as u32].into_iter().chain(units).flat_map(u32::to_le_bytes).chain(texts).collect()
}
