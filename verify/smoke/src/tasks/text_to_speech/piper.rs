//! Piper's voices: a sentence's phonemes in, and all of its sound out, in one call.

use icu_normalizer::DecomposingNormalizerBorrowed;
use modelcut_formats::piper::{Config, PhonemeType};

use super::espeak;
use super::speaker::{Line, Manner, Speaker};
use crate::prelude::*;
use crate::tasks::network::{Network, floats};

/// The voice's `.onnx.json`, as a bundle names it.
pub const CONFIG: &str = "piper.json";

/// The start, a pause and the end. Each phoneme is followed by a pause too.
const FRAMING: usize = 3;
/// A voice starts on its first sample, where listeners miss a short word.
const PAUSE_MS: usize = 200;
const SENTENCE: &str = "ɐ fˈoʊn kæn ɹˈiːd ðɪs ɐlˈaʊd, wɪðˌaʊt ɐ nˈɛtwɜːk.";
const QUESTION: &str = "wʊd juː dʒˈʌdʒ ðə jˈuːʒuːəl mˈɛʒɚɹ ʌv sˈʌtʃ ɐ hjˈuːdʒ, tʃˈɑːpi vˈɔɪɪdʒ?";
/// For voices that read letters, or whose phonemes are not IPA.
const LETTERS: &str = "a phone can read this aloud without a network";

pub struct Piper {
    pub config: Config,
    pub max_ids: usize,
}

impl Piper {
    /// What stands in `[[ ]]` is phonemes already, as in Piper's own program.
    fn phonemes(&self, text: &str) -> Result<String, Error> {
        let mut pieces = Vec::new();
        for (index, piece) in text.split("[[").enumerate() {
            let (given, plain) = piece.split_once("]]").filter(|_| index > 0).unwrap_or(("", piece));
            let made = match self.config.phoneme_type {
                _ if plain.trim().is_empty() => String::new(),
                PhonemeType::Espeak => espeak::phonemes(plain, &self.config.espeak.voice)?,
                PhonemeType::Text => plain.to_owned(),
                PhonemeType::Other => {
                    let cause = "this voice's phonemes are not espeak-ng's, and modelcut cannot make them";
                    return Err(Error::of(cause, "write them in [[ ]]"));
                }
            };
            pieces.extend([given, &made].into_iter().flat_map(str::split_whitespace).map(str::to_owned));
        }
        Ok(DecomposingNormalizerBorrowed::new_nfd().normalize(&pieces.join(" ")).into_owned())
    }

    /// Each phoneme's, and the pause after it. Those that the voice lacks are `skipped`, as Piper skips them.
    fn ids(&self, mut phonemes: &str, skipped: &mut String) -> Vec<u32> {
        let (Config { phoneme_id_map: map, vowel_clusters, .. }, mut ids) = (&self.config, Vec::new());
        while let Some(next) = phonemes.chars().next() {
            let clusters = vowel_clusters.iter().flatten().map(|it| it.concat()).filter(|it| phonemes.starts_with(it));
            let phoneme = clusters.chain([next.to_string()]).max_by_key(String::len).unwrap_or_default();
            match map.get(&phoneme) {
                Some(own) => ids.extend(own.iter().chain(&map["_"])),
                None => skipped.push_str(&phoneme),
            }
            phonemes = &phonemes[phoneme.len()..];
        }
        ids
    }
}

impl Speaker for Piper {
    fn read(&self, text: &str, language: Option<&str>, remarks: &mut Vec<String>) -> Result<Vec<Vec<u32>>, Error> {
        if language.is_some() {
            return Err(Error::of("a Piper voice speaks one language", "leave the language out"));
        }
        let (phonemes, mut skipped, mut parts) = (self.phonemes(text)?, String::new(), Vec::new());
        let (space, words) = (self.ids(" ", &mut String::new()), Vec::from_iter(phonemes.split(' ')));
        let room = self.max_ids.saturating_sub(FRAMING).max(1);
        for sentence in words.split_inclusive(|word| word.ends_with(['.', '?', '!'])) {
            // A sentence that is too long for one call is cut between words, and failing that within one.
            let first = parts.len();
            for word in sentence.iter().map(|word| self.ids(word, &mut skipped)).filter(|ids| !ids.is_empty()) {
                match parts[first..].last_mut().filter(|it: &&mut Vec<u32>| it.len() + space.len() + word.len() <= room)
                {
                    Some(part) => part.extend(space.iter().chain(&word)),
                    None => parts.extend(word.chunks(room.max(2) / 2 * 2).map(<[_]>::to_vec)),
                }
            }
        }
        remarks
            .extend((!skipped.is_empty()).then(|| format!("the voice lacks the phonemes {skipped:?}, and skips them")));
        let map = &self.config.phoneme_id_map;
        Ok(parts.iter().map(|part| [&map["^"], &map["_"], part, &map["$"]].map(Vec::as_slice).concat()).collect())
    }

    fn say(&self, network: &mut dyn Network, ids: &[u32], manner: Manner) -> Result<Output<Vec<f32>>, Failure> {
        let (usual, noise) = (&self.config.inference, f32::from(u8::from(!manner.is_steady)));
        let scales =
            [noise * usual.noise_scale, usual.length_scale / manner.speed.unwrap_or(1.0), noise * usual.noise_w];
        let mut inputs = vec![("input", Tensor::row(ids.iter().copied())), ("scales", floats(&[3], scales))];
        inputs.extend((self.config.speakers() > 1).then(|| ("sid", Tensor::position(manner.voice))));
        // The file counts the ids by itself, and pads the sound to one length. The graph does neither.
        let is_file = network.is_file();
        inputs.extend((!is_file).then(|| ("input_lengths", Tensor::position(ids.len()))));
        let Output { values, elapsed } = network.evaluate("", inputs)?;
        let sound = match &values[..] {
            [sound, count] if is_file => count.first().and_then(|&count| sound.get(..count as usize)),
            outputs => outputs.first().map(Vec::as_slice),
        };
        let lost = || Failure::Contract("the file counts more samples than it gives".to_owned());
        let pause = if manner.is_steady { 0 } else { self.config.audio.sample_rate * PAUSE_MS / 1000 };
        Ok(Output { values: [&vec![0.0; pause][..], sound.ok_or_else(lost)?].concat(), elapsed })
    }

    fn script(&self) -> Vec<Line> {
        let known = |text: &str| {
            String::from_iter(text.chars().filter(|it| self.config.phoneme_id_map.contains_key(&it.to_string())))
        };
        let [sentence, question] = match self.config.phoneme_type {
            PhonemeType::Espeak => [SENTENCE, QUESTION].map(known),
            _ => [LETTERS, &LETTERS[LETTERS.len() / 2..]].map(known),
        };
        let endless = format!("{question} {sentence} ").replace(['.', '?'], "");
        let longest = String::from_iter(endless.chars().cycle().take(self.max_ids.saturating_sub(FRAMING) / 2));
        let (shortest, last) = (String::from_iter(sentence.chars().take(1)), self.config.speakers() - 1);
        let texts = [("the longest input", longest, 0), ("a sentence", sentence, 0), ("a question", question, last)];
        let texts = texts.into_iter().chain([("one phoneme", shortest, 0)]);
        texts.map(|(name, phonemes, voice)| Line::new(name, format!("[[{phonemes}]]"), voice)).collect()
    }

    fn voices(&self) -> Vec<String> {
        let named = BTreeMap::from_iter(self.config.speaker_id_map.iter().map(|(name, id)| (*id, name.clone())));
        (0..self.config.speakers()).map(|id| named.get(&id).cloned().unwrap_or_else(|| id.to_string())).collect()
    }
}
