//! Normalizers that the app gets wrong, as steps of the same meaning that it gets right.
//!
//! Its `NFD` keeps only the first part of a letter: of a Korean syllable, the consonant. Its `NFC` joins letters of Hindi
//! and Hebrew that must stay apart, and leaves Korean and the vowels of Bengali and Tamil in parts. It takes `NFKC` and
//! `NFKD` for those two, and India's vowel signs for accents.

use serde_json::{Value, json};
use tokenizers::Normalizer;
use tokenizers::normalizers::{NFC, NFD, NFKC, NFKD};

use crate::charsmap;
use crate::files::normalized;

/// `has_tables` says whether the app has the step `Precompiled`.
pub fn mend(mut step: Value, has_tables: bool) -> Vec<Value> {
    let mended = |name: &str| mend(json!({ "type": name }), has_tables);
    let lowers = step["lowercase"] == true;
    match step["type"].as_str().unwrap_or_default() {
        "BertNormalizer" if has_tables && step["strip_accents"].as_bool().unwrap_or(lowers) => {
            (step["strip_accents"], step["lowercase"]) = (false.into(), false.into());
            let lowering = if lowers { mended("Lowercase") } else { Vec::new() };
            [vec![step], mended("NFD"), vec![replace(r"\p{Mn}", "")], lowering].concat()
        }
        name if name == "Lowercase" || lowers => vec![replace("İ", "I\u{307}"), step],
        "StripAccents" => vec![replace(r"\p{M}", "")],
        "Nmt" => vec![
            replace(r"[\x01-\x08\x0b\x0e-\x1f\x7f\x{8f}\x{9f}]", ""),
            replace(r"[\t\n\f\r\x{1680}\x{200b}-\x{200f}\x{2028}\x{2029}\x{2581}\x{feff}\x{fffd}]", " "),
        ],
        "NFC" if !has_tables => {
            let of_india = composition().filter(|(key, _)| key.starts_with(|it| matches!(it, '\u{900}'..='\u{dff}')));
            [step].into_iter().chain(of_india.map(|(key, text)| replace(&key, &text))).collect()
        }
        _ if !has_tables => vec![step],
        "NFC" => vec![step, charsmap::normalizer(composition())],
        "NFKC" => [vec![step, charsmap::normalizer(changed_by(NFKC))], mended("NFC")].concat(),
        "NFD" => vec![charsmap::normalizer(changed_by(NFD)), step],
        "NFKD" => vec![charsmap::normalizer(changed_by(NFKD)), step],
        _ => vec![step],
    }
}

pub fn replace(regex: &str, content: &str) -> Value {
    json!({ "type": "Replace", "pattern": { "Regex": regex }, "content": content })
}

/// The characters of living scripts, of mathematics, and emoji.
pub fn characters() -> impl Iterator<Item = String> {
    ('\u{1}'..='\u{d7ff}').chain('\u{f900}'..='\u{ffff}').chain('\u{1d000}'..='\u{1faff}').map(String::from)
}

fn changed_by(normalizer: impl Normalizer) -> impl Iterator<Item = (String, String)> {
    characters().map(move |it| (it.clone(), normalized(&normalizer, &it))).filter(|(before, after)| before != after)
}

/// What the app's `NFC` may leave behind, and a right one never does.
fn composition() -> impl Iterator<Item = (String, String)> {
    let spellings = changed_by(NFD).flat_map(|(whole, parts)| {
        // Hebrew's vowels belong before the dot that the app has joined to the letter.
        let vowels = ('\u{5b0}'..='\u{5bb}').filter(|_| parts.starts_with(|it| matches!(it, 'א'..='ת')));
        let with_vowels = Vec::from_iter(vowels.map(|vowel| format!("{whole}{vowel}")));
        [whole, parts].into_iter().chain(with_vowels)
    });
    spellings.map(|it| (it.clone(), normalized(&NFC, &it))).filter(|(before, after)| before != after)
}
