//! Calls a decoder, `forward(i64[1,n] tokens, i64[1] position) -> f32[1,V]`, and decodes from it.

use std::time::{Duration, Instant};

use crate::{Failure, Output, Session, Tensor};

/// Anything that predicts the next token and remembers what it has read.
pub trait LanguageModel {
    type Error;

    /// The most tokens that it can hold.
    fn context(&self) -> usize;

    fn stop_tokens(&self) -> &[u32];

    /// Reads `tokens` from `position` on, in place of whatever was there, and returns the logits that follow them.
    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Self::Error>;

    /// Decodes greedily after `prompt`, and shows each token but a stop token to `watch`.
    fn generate(
        &mut self,
        prompt: &[u32],
        limit: usize,
        mut watch: impl FnMut(u32),
    ) -> Result<Generation, Self::Error> {
        let mut logits = self.logits(prompt, 0)?;
        let mut tokens = Vec::new();
        let ending = loop {
            let (token, position) = (best_token(&logits), prompt.len() + tokens.len());
            if self.stop_tokens().contains(&token) {
                break Ending::Stop(token);
            }
            watch(token);
            tokens.push(token);
            if tokens.len() >= limit {
                break Ending::Limit;
            }
            if position >= self.context() {
                break Ending::ContextFull;
            }
            logits = self.logits(&[token], position)?;
        };
        Ok(Generation { tokens, ending })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    pub tokens: Vec<u32>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stop(u32),
    Limit,
    ContextFull,
}

/// The token with the highest logit; the first of them, if several tie.
pub fn best_token(logits: &[f32]) -> u32 {
    (0..).zip(logits).min_by(|a, b| b.1.total_cmp(a.1)).map_or(0, |(token, _)| token)
}

/// A decoder program. It is driven by its own metadata alone, as an app's runner would drive it.
pub struct Decoder {
    pub session: Session,
    pub prefill_chunk: usize,
    context: usize,
    stop_tokens: Vec<u32>,
}

impl Decoder {
    pub fn new(mut session: Session) -> Result<Self, Failure> {
        let mut length = |method| match session.integers(method)?[..] {
            [length] if length > 0 => Ok(length),
            _ => Err(Failure::Contract(format!("`{method}` does not return one positive length"))),
        };
        let (prefill_chunk, context) = (length("get_max_seq_len")?, length("get_max_context_len")?);
        let stop_tokens = if session.has_method("get_eos_ids") { session.integers("get_eos_ids")? } else { Vec::new() };
        Ok(Self { session, prefill_chunk, context, stop_tokens })
    }

    /// Like [`LanguageModel::logits`], with the time that all the chunks took.
    pub fn feed(&mut self, tokens: &[u32], position: usize) -> Result<Output<Vec<f32>>, Failure> {
        let end = position + tokens.len();
        if tokens.is_empty() || end > self.context {
            return Err(Failure::Contract(format!(
                "the input has {end} tokens, and the context holds 1 to {}",
                self.context
            )));
        }
        let asked = Instant::now();
        let mut total = Output { values: Vec::new(), elapsed: Duration::ZERO };
        for (chunk, start) in tokens.chunks(self.prefill_chunk).zip((position..).step_by(self.prefill_chunk)) {
            let inputs = [Tensor::row(chunk.iter().copied()), Tensor::I64 { shape: vec![1], data: vec![start as i64] }];
            let output = self.session.call_for(asked, "forward", &inputs)?.into_row()?;
            total = Output { values: output.values, elapsed: total.elapsed + output.elapsed };
        }
        if !total.values.iter().all(|logit| logit.is_finite()) {
            return Err(Failure::Contract("the logits hold a NaN or an infinity".to_owned()));
        }
        Ok(total)
    }
}

impl LanguageModel for Decoder {
    type Error = Failure;

    fn context(&self) -> usize {
        self.context
    }

    fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Failure> {
        Ok(self.feed(tokens, position)?.values)
    }
}
