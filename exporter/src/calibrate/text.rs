//! The text to calibrate on: the user's, our own, or what a decoder writes by itself.

use modelcut_artifacts::progress::Progress;
use modelcut_manifests::Digest;
use modelcut_manifests::export::{CalibrationText, Interface};
use tokenizers::{Encoding, Tokenizer, TruncationDirection};

use super::feed::Feed;
use super::sample;
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::graph::Model;

/// One passage a line, on many subjects and in several languages. No test or benchmark uses it.
const BUILT_IN: &str = include_str!("passages.txt");

const ENCODER_TOKENS: usize = 16_384;
const DECODER_TOKENS: usize = SAMPLED_TEXTS * SAMPLED_LENGTH;
/// Each step of sampling reads the whole model, so many short texts cost less than a few long ones.
const SAMPLED_TEXTS: usize = 48;
const SAMPLED_LENGTH: usize = 170;
/// Half of a transcriber's text is its own transcripts. The other half keeps its other languages in view.
const TRANSCRIBED_TOKENS: usize = 2048;
/// With less, fitting to the text does more harm than good.
const FEWEST_TOKENS: usize = 512;
const LONGEST_TEXT: usize = 256;

pub enum Text {
    Given(Vec<Vec<u32>>, CalibrationText),
    /// The model is to write it, with this token before each text if its tokenizer puts one there.
    Sampled {
        prefix: Option<u32>,
    },
}

impl Text {
    /// Tokenizes any text now, so that a bad one is refused before the long work starts.
    pub fn choose(checkpoint: &Checkpoint, model: &Model, own: Option<&str>) -> Result<Self> {
        let tokenizer_path = checkpoint.folder.join("tokenizer.json");
        let failed = |error| Error::new(&tokenizer_path, format!("cannot tokenize: {error}"), "check the tokenizer");
        let is_decoder = !matches!(model.interface, Interface::TextEmbedding { .. });
        let transcribes = matches!(model.interface, Interface::SpeechToText { .. });
        if is_decoder && !transcribes && own.is_none() {
            let empty = checkpoint.tokenizer.as_ref().map(|tokenizer| tokenizer.encode("", true)).transpose();
            let prefix = empty.map_err(failed)?.and_then(|empty| empty.get_ids().first().copied());
            return Ok(Self::Sampled { prefix });
        }
        let Some(tokenizer) = &checkpoint.tokenizer else {
            let hint = "save the tokenizer with the model, or set the calibration to none";
            return Err(Error::new(&tokenizer_path, "it is missing, and calibration needs it", hint));
        };

        let lines: Vec<&str> =
            own.unwrap_or(BUILT_IN).split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
        let record = match own {
            Some(_) => CalibrationText::User { sha256: Digest::of(lines.join("\n")) },
            None => CalibrationText::BuiltIn,
        };
        let budget = match (transcribes, is_decoder) {
            (true, _) => TRANSCRIBED_TOKENS,
            (_, true) => DECODER_TOKENS,
            _ => ENCODER_TOKENS,
        };
        let cutter = Cutter { tokenizer, longest: longest_text(model) };
        let running = cutter.windows(&spread(passages(&lines), budget)).map_err(failed)?;
        let count = running.iter().map(Vec::len).sum::<usize>();
        if count < FEWEST_TOKENS && own.is_some() {
            let cause = format!("the calibration text has only {count} tokens");
            let hint = format!("give at least {FEWEST_TOKENS} tokens, better {budget}, or leave the text out");
            return Err(Error::new(&checkpoint.folder, cause, hint));
        }
        if is_decoder {
            return Ok(Self::Given(within(running, budget), record));
        }
        // An embedder meets documents, sentences and bare phrases, and treats them differently.
        let lines = spread(lines.iter().flat_map(|line| passages(&[line])).collect(), budget);
        let mut texts = within(running, budget / 4);
        texts.extend(within(cutter.windows(&lines).map_err(failed)?, budget / 2));
        texts.extend(within(cutter.windows(&phrases(&lines)).map_err(failed)?, budget / 4));
        Ok(Self::Given(texts, record))
    }

    pub(super) fn texts(
        self,
        model: &Model,
        feed: &Feed,
        progress: &dyn Progress,
    ) -> Result<(Vec<Vec<u32>>, CalibrationText)> {
        let sample = |prefix, tokens: usize, length: usize| {
            let length = longest_text(model).min(length);
            sample::write_texts(model, feed, prefix, [tokens / length, length], progress)
        };
        match self {
            Self::Given(mut texts, record) => {
                if matches!(model.interface, Interface::SpeechToText { .. }) {
                    // First, so that each meets the clip that it was written for.
                    texts.splice(..0, sample(None, TRANSCRIBED_TOKENS, SAMPLED_LENGTH / 2)?);
                }
                Ok((texts, record))
            }
            Self::Sampled { prefix } => {
                Ok((sample(prefix, DECODER_TOKENS, SAMPLED_LENGTH)?, CalibrationText::Sampled { seed: sample::SEED }))
            }
        }
    }
}

fn longest_text(model: &Model) -> usize {
    model.interface.max_tokens().map_or(LONGEST_TEXT, |limit| limit.min(LONGEST_TEXT))
}

struct Cutter<'a> {
    tokenizer: &'a Tokenizer,
    longest: usize,
}

impl Cutter<'_> {
    /// Each text as one or more inputs that fit the model, special tokens included.
    fn windows(&self, texts: &[impl AsRef<str>]) -> tokenizers::Result<Vec<Vec<u32>>> {
        let room = self.longest.saturating_sub(self.tokenizer.encode("", true)?.len()).max(1);
        let mut windows = Vec::new();
        for text in texts {
            let mut first: Encoding = self.tokenizer.encode_fast(text.as_ref(), false)?;
            first.truncate(room, 0, TruncationDirection::Right);
            let rest = first.take_overflowing();
            for piece in [first].into_iter().chain(rest).filter(|piece| !piece.is_empty()) {
                let whole = self.tokenizer.post_process(piece, None, true)?;
                windows.push(whole.get_ids().iter().copied().take(self.longest).collect());
            }
        }
        Ok(windows)
    }
}

/// The lines run together, in pieces of a page or so.
fn passages(lines: &[&str]) -> Vec<String> {
    let mut passages = vec![String::new()];
    for word in lines.join("\n").split_inclusive([' ', '\n', '。']) {
        match passages.last_mut() {
            Some(last) if last.len() < 2000 => last.push_str(word),
            _ => passages.push(word.to_owned()),
        }
    }
    passages
}

/// Runs of one to eight words.
fn phrases(lines: &[String]) -> Vec<String> {
    let words: Vec<&str> = lines.iter().flat_map(|line| line.split_whitespace()).collect();
    words.chunks(8).zip((1..=8).cycle()).map(|(words, length)| words[..length.min(words.len())].join(" ")).collect()
}

/// Evenly spaced texts, ample for `tokens` tokens, so that a long file is not tokenized whole.
fn spread<T: AsRef<str>>(texts: Vec<T>, tokens: usize) -> Vec<T> {
    thin(texts, |text| text.as_ref().len(), tokens * 16)
}

fn within(texts: Vec<Vec<u32>>, tokens: usize) -> Vec<Vec<u32>> {
    thin(texts, Vec::len, tokens)
}

/// Keeps items from all over the list, until their sizes add up to about `budget`.
pub(super) fn thin<T>(mut items: Vec<T>, size: impl Fn(&T) -> usize, budget: usize) -> Vec<T> {
    let total: usize = items.iter().map(&size).sum();
    let (mut seen, mut kept) = (0, 0);
    items.retain(|item| {
        let keep = kept * total <= seen * budget;
        seen += size(item);
        kept += if keep { size(item) } else { 0 };
        keep
    });
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_spans_the_list_and_leaves_a_short_one_alone() {
        assert_eq!(thin((0..100).collect(), |_| 10, 50), [0, 20, 40, 60, 80]);
        assert_eq!(thin(vec![1, 2, 3], |_| 10, 50), [1, 2, 3]);
    }
}
