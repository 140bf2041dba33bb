//! Has LiteRT-LM read given tokens, and then goes back through them and asks what it expects after each.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use modelcut_runtime::litert::Engine;

use super::spelling::{after_start, boundary, piece, pieces};
use crate::checks::probes::{self, Estimate, Probe};
use crate::prelude::*;

pub type Predictions = BTreeMap<usize, Prediction>;

pub struct Scorer<'a> {
    pub engine: Engine<'a>,
    pub tokenizer: &'a Tokenizer,
    /// The text of each token that was tried, if it has one by itself.
    words: HashMap<u32, Option<String>>,
    /// Of single steps of decoding.
    pub times: Vec<Duration>,
}

/// What a file made of some positions.
#[derive(Default)]
pub struct Reading {
    pub divergence: Estimate,
    pub picks: Picks,
    /// After each length: the tokens that were asked about, and their scores.
    scores: BTreeMap<usize, (Vec<Probe>, Vec<f32>)>,
}

impl Reading {
    /// Whether no text gave any of the tokens, which says nothing of the file.
    pub fn is_empty(&self) -> bool {
        self.scores.is_empty()
    }

    pub fn all_scores(&self) -> Vec<f32> {
        self.scores.values().flat_map(|(_, scores)| scores).copied().collect()
    }

    /// The divergence from another reading of the same tokens, if the two share any position.
    pub fn gap_from(&self, other: &Self, predictions: &Predictions) -> Option<f64> {
        let mut gap = Estimate::default();
        for (length, (probes, scores)) in &self.scores {
            let Some((_, theirs)) = other.scores.get(length) else { continue };
            let probes =
                Vec::from_iter(probes.iter().zip(theirs).map(|(&probe, &expected)| Probe { expected, ..probe }));
            gap.add(predictions.get(length)?, &probes, scores);
        }
        (gap.positions > 0).then(|| gap.kl())
    }
}

impl<'a> Scorer<'a> {
    pub fn new(session: &'a mut Session, tokenizer: &'a Tokenizer) -> Result<Self, Failure> {
        Ok(Self { engine: Engine::new(session)?, tokenizer, words: HashMap::new(), times: Vec::new() })
    }

    /// Prefills up to the first of the `lengths`, decodes up to the last, and compares what follows each.
    pub fn compare(
        &mut self,
        tokens: &[u32],
        lengths: RangeInclusive<usize>,
        predictions: &Predictions,
    ) -> Result<Reading, Halt> {
        self.compare_after(0, tokens, lengths, predictions)
    }

    /// The same with two prefills, of which the first ends near `earlier`, as a chat's turns do.
    pub fn compare_after(
        &mut self,
        earlier: usize,
        tokens: &[u32],
        lengths: RangeInclusive<usize>,
        predictions: &Predictions,
    ) -> Result<Reading, Halt> {
        // The runtime writes nothing after the context's last token.
        let last = (*lengths.end()).min(self.engine.context - 1);
        let (tokens, mut reading) = (tokens.get(..last).ok_or_else(Halt::no_cases)?, Reading::default());
        let (read, _) = self.read(earlier, tokens, last.min(*lengths.start()))?;
        for (&length, expected) in predictions.range(lengths).rev().filter(|(length, _)| **length <= read) {
            self.probe(&tokens[..length], expected, &mut reading)?;
        }
        Ok(reading)
    }

    /// Prefills about `prompt` tokens and decodes the rest, as far as any text gives them, which it returns.
    pub fn read(&mut self, earlier: usize, tokens: &[u32], prompt: usize) -> Result<(usize, Output<Vec<f32>>), Halt> {
        let earlier = boundary(self.tokenizer, tokens, earlier.min(prompt.saturating_sub(1)));
        let can_begin = |&at: &usize| boundary(self.tokenizer, tokens, at) == at;
        let later = || (earlier + 1..tokens.len()).find(can_begin).unwrap_or(tokens.len());
        let cut = Some(boundary(self.tokenizer, tokens, prompt)).filter(|&cut| cut > earlier).unwrap_or_else(later);
        let (mut length, mut total) = (0, Output::<Vec<f32>>::default());
        for end in [earlier, cut].into_iter().filter(|&end| end > 0) {
            let Some(elapsed) = self.prefill(&tokens[..end], length)? else { return Ok((length, total)) };
            total.elapsed += elapsed;
            length = end;
        }
        while let Some((text, count)) = piece(self.tokenizer, &tokens[length..]) {
            if length > cut && !self.return_to(&tokens[..length])? {
                break;
            }
            let Output { values, elapsed } = self.score(length, &[text], count)?;
            total.values.extend(values);
            total.elapsed += elapsed;
            length += count;
        }
        Ok((length, total))
    }

    fn probe(&mut self, tokens: &[u32], expected: &Prediction, reading: &mut Reading) -> Result<(), Halt> {
        let length = tokens.len();
        let probes = probes::choose(expected, length, |token| self.word(token).is_some());
        if probes.is_empty() || !self.return_to(tokens)? {
            return Ok(());
        }
        let texts = Vec::from_iter(probes.iter().filter_map(|probe| self.word(probe.token).cloned()));
        let Output { values: scores, elapsed } = self.score(length, &texts, probes.len())?;
        self.times.push(elapsed / probes.len() as u32);
        reading.divergence.add(expected, &probes, &scores);
        if let Some(favourite) = clear_favourite(expected)
            && let Some(word) = self.word(favourite).cloned()
        {
            let is_certain = probes[0].token == favourite && scores[0].exp() > 0.5;
            let word = if self.engine.stop_tokens.contains(&favourite) { "" } else { &word };
            // A tokenizer may drop the space before a text's first word.
            let bare = |text: &str| text.strip_prefix(' ').unwrap_or(text).to_owned();
            reading.picks.0.push(is_certain || bare(&self.engine.predict(length)?) == bare(word));
        }
        reading.scores.insert(length, (probes, scores));
        Ok(())
    }

    /// Scoring goes on from the last token that was prefilled, so that is given again. False if no text gives it.
    fn return_to(&mut self, tokens: &[u32]) -> Result<bool, Halt> {
        Ok(self.prefill(tokens, boundary(self.tokenizer, tokens, tokens.len() - 1))?.is_some())
    }

    /// The tokens `from` a position on, if any texts give them.
    fn prefill(&mut self, tokens: &[u32], from: usize) -> Result<Option<Duration>, Halt> {
        let tokens = if from == 0 { after_start(tokens, self.engine.start_token)? } else { &tokens[from..] };
        let Some(mut texts) = pieces(self.tokenizer, tokens) else { return Ok(None) };
        texts.resize(texts.len().max(1), String::new());
        Ok(Some(self.engine.read(from, &texts)?.elapsed))
    }

    fn score(&mut self, position: usize, texts: &[String], count: usize) -> Result<Output<Vec<f32>>, Halt> {
        let scores = self.engine.score(position, texts)?;
        match scores.values.len() {
            found if found == count => Ok(scores),
            found => Err(Halt(format!("the file's tokenizer makes {found} tokens of a text that has {count}"))),
        }
    }

    fn word(&mut self, token: u32) -> Option<&String> {
        self.words.entry(token).or_insert_with(|| piece(self.tokenizer, &[token]).map(|(text, _)| text)).as_ref()
    }
}
