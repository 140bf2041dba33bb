//! The text to calibrate on: the user's, our own, or what a decoder writes by itself.

use modelcut_io::progress::Progress;
use modelcut_manifests::Digest;
use modelcut_manifests::export::CalibrationText;
use modelcut_text::Tokenizer;
use tokenizers::{Encoding, TruncationDirection};

use super::conversation;
use super::feed::Feed;
use super::memory::Extent;
use super::sample::{self, Prompt};
use super::shared::Shared;
use crate::error::Result;
use crate::ir::eval::FEW_ROWS;
use crate::ir::{Model, Port};
use crate::store::Product;

/// One passage a line, on many subjects and in several languages. No test or benchmark uses it.
const BUILT_IN: &str = include_str!("passages.txt");

const ENCODER_TOKENS: usize = 16_384;
const DECODER_TOKENS: usize = 9216;
/// Narrow layers have less to estimate: up to this width, a decoder gets so many.
const NARROW: (usize, usize) = (768, 4608);
/// Each step of sampling reads the whole model, so many short texts cost less than a few long ones.
const SAMPLED_LENGTH: usize = 128;
const CONVERSED_LENGTH: usize = 170;
/// A shorter context gets no more texts: a step of sampling would then take too many rows for the weights that it holds.
const SHORTEST_SAMPLE: usize = DECODER_TOKENS.div_ceil(FEW_ROWS);
/// What a model that sees spends on talking about images: of its tokens, or beside the user's text.
const CONVERSED_TOKENS: usize = 36 * CONVERSED_LENGTH;
/// Half of a transcriber's text is its own transcripts. The other half keeps its other languages in view.
const TRANSCRIBED_TOKENS: usize = 2048;
/// With less, fitting to the text does more harm than good.
pub const FEWEST_TOKENS: usize = 512;
const LONGEST_TEXT: usize = 256;

/// The tokens of each text, and where they came from.
type Texts = (Vec<Vec<u32>>, CalibrationText);

pub struct Text {
    /// What the model is to write. It comes first, so that each text meets the image or clip that it was written for.
    prompts: Vec<Prompt>,

    given: Vec<Vec<u32>>,
    record: CalibrationText,
}

impl Text {
    /// Tokenizes any text now, so that a bad one is refused before the long work starts.
    /// Tells `feed` where the images go.
    pub fn choose(model: &Model, own: Option<&str>, feed: &mut Feed) -> Result<Self> {
        let count = |tokens: usize| tokens / sampled_length(model).max(SHORTEST_SAMPLE);
        let mut prompts = Vec::new();
        let budget = match model.tower() {
            None if model.generator().is_none() => ENCODER_TOKENS,
            None if own.is_none() && model.generator().is_some_and(|it| it.width <= NARROW.0) => NARROW.1,
            None => DECODER_TOKENS,
            Some(_) if model.takes_sound() => {
                prompts = sample::openings(model, None, count(TRANSCRIBED_TOKENS));
                TRANSCRIBED_TOKENS
            }
            Some((tower, ..)) => {
                (prompts, feed.image) = conversation::prompts(model, tower, count(CONVERSED_TOKENS))?;
                feed.with_image = prompts.len();
                DECODER_TOKENS - if own.is_some() { 0 } else { CONVERSED_TOKENS }
            }
        };
        let (given, record) = if model.generator().is_some() && own.is_none() {
            let empty = model.source.tokenizer.as_ref().and_then(|tokenizer| tokenizer.encode("").ok());
            let prefix = empty.and_then(|empty| empty.first().copied());
            // Our own passages take no time to write, and are better prose than a small model's.
            let read_tokens = if model.source.tokenizer.is_some() { budget / 3 } else { 0 };
            prompts.extend(sample::openings(model, prefix, count(budget - read_tokens)));
            let passages = if read_tokens > 0 { read(model, None, read_tokens)?.0 } else { Vec::new() };
            (passages, CalibrationText::Sampled { seed: sample::SEED })
        } else {
            read(model, own, budget)?
        };
        Ok(Self { prompts, given, record })
    }

    /// Has the model write its part. `seen` is the digest of what its tower gave.
    pub fn texts(
        self,
        model: &Model,
        feed: &Feed,
        (shared, seen): (Shared, Option<Digest>),
        progress: &dyn Progress,
    ) -> Result<Texts> {
        let prompts = Vec::from_iter(self.prompts.iter().map(|it| (&it.opening, &it.follow_ups)));
        let (is_all_given, inputs) = (prompts.is_empty(), Digest::of(format!("{prompts:?} {seen:?}")));
        let write = || sample::write_texts(model, feed, self.prompts, sampled_length(model), progress);
        let mut texts = if is_all_given { Vec::new() } else { shared.exact(Product::Text, model, inputs, write)? };
        texts.extend(self.given);
        Ok((texts, self.record))
    }

    pub fn extent(&self, model: &Model) -> Extent {
        let sampled = self.prompts.len() * sampled_length(model);
        let tokens = sampled + self.given.iter().map(Vec::len).sum::<usize>();
        Extent { inputs: self.prompts.len() + self.given.len(), tokens, sampled }
    }
}

fn sampled_length(model: &Model) -> usize {
    longest_text(model).min(match model.tower() {
        None => SAMPLED_LENGTH,
        Some(_) if model.takes_sound() => CONVERSED_LENGTH / 2,
        Some(_) => CONVERSED_LENGTH,
    })
}

/// About `budget` tokens of the user's text, or of our own.
pub fn read(model: &Model, own: Option<&str>, budget: usize) -> Result<Texts> {
    let refusal = |cause, hint| model.source.error_in("tokenizer.json", cause, hint);
    let failed = |error| refusal(format!("cannot tokenize: {error}"), "check the tokenizer");
    let Some(tokenizer) = &model.source.tokenizer else {
        let hint = "save the tokenizer with the model, or set the calibration to none";
        return Err(refusal("it is missing, and calibration needs it".to_owned(), hint));
    };

    let lines: Vec<&str> =
        own.unwrap_or(BUILT_IN).split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
    let record = match own {
        Some(_) => CalibrationText::User { sha256: Digest::of(lines.join("\n")) },
        None => CalibrationText::BuiltIn,
    };
    let cut = |texts: &[String]| windows(tokenizer, longest_text(model), texts).map_err(failed);
    let running = cut(&spread(passages(&lines), budget))?;
    let count = running.iter().map(Vec::len).sum::<usize>();
    if count < FEWEST_TOKENS && own.is_some() {
        let cause = format!("the calibration text has only {count} tokens");
        let hint = format!("give at least {FEWEST_TOKENS} tokens, better {budget}, or leave the text out");
        return Err(model.source.error(cause, hint));
    }
    if model.generator().is_some() || model.takes_sound() {
        return Ok((within(running, budget), record));
    }
    // An encoder meets documents, sentences and bare phrases, and treats them differently.
    let lines = spread(lines.iter().flat_map(|line| passages(&[line])).collect(), budget);
    let mut texts = within(running, budget / 4);
    texts.extend(within(cut(&lines)?, budget / 2));
    texts.extend(within(cut(&phrases(&lines))?, budget / 4));
    Ok((texts, record))
}

fn longest_text(model: &Model) -> usize {
    let mut arguments = model.methods.iter().flat_map(|graph| graph.arguments());
    let of_graph = || arguments.find(|it| it.0 == Port::Tokens).map(|it| it.1.width());
    model.interface.max_tokens().or_else(of_graph).map_or(LONGEST_TEXT, |limit| limit.min(LONGEST_TEXT))
}

/// Each text as one or more inputs that fit the model, special tokens included.
fn windows(tokenizer: &Tokenizer, longest: usize, texts: &[String]) -> tokenizers::Result<Vec<Vec<u32>>> {
    let room = longest.saturating_sub(tokenizer.encode("")?.len()).max(1);
    let mut windows = Vec::new();
    for text in texts {
        let mut first: Encoding = tokenizer.library().encode_fast(text.as_str(), false)?;
        first.truncate(room, 0, TruncationDirection::Right);
        let rest = first.take_overflowing();
        for piece in [first].into_iter().chain(rest).filter(|piece| !piece.is_empty()) {
            let whole = tokenizer.library().post_process(piece, None, true)?;
            windows.push(tokenizer.opening_of_template.iter().chain(whole.get_ids()).copied().take(longest).collect());
        }
    }
    Ok(windows)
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
fn spread(texts: Vec<String>, tokens: usize) -> Vec<String> {
    subsample(texts, String::len, tokens * 16)
}

fn within(texts: Vec<Vec<u32>>, tokens: usize) -> Vec<Vec<u32>> {
    subsample(texts, Vec::len, tokens)
}

/// Keeps items from all over the list, until their sizes add up to about `budget`.
pub(super) fn subsample<T>(mut items: Vec<T>, size: impl Fn(&T) -> usize, budget: usize) -> Vec<T> {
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
        assert_eq!(subsample((0..100).collect(), |_| 10, 50), [0, 20, 40, 60, 80]);
        assert_eq!(subsample(vec![1, 2, 3], |_| 10, 50), [1, 2, 3]);
    }
}
