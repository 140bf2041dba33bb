//! Calls a decoder, `forward(i64[1,n] tokens, i64[1] position) -> f32[1,V]`, and decodes from it.
//!
//! One that also sees images has `token_embedding`, `vision_encoder` and `text_decoder` in place of `forward`.

use std::time::{Duration, Instant};

use modelcut_media::Image;

use super::vision::{find_image, pixels};
use crate::{Failure, Output, Session, Tensor, Viewer};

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
    /// The most tokens that a call takes, and how many of them the file reads at once.
    pub longest_call: usize,
    pub prefill_chunk: usize,
    context: usize,
    stop_tokens: Vec<u32>,
    sight: Option<Sight>,
}

/// An image as the decoder reads it.
struct Sight {
    placeholder: u32,
    length: usize,
    embeddings: Tensor,
    /// When it was shown, until it has had its first token.
    asked: Option<Instant>,
}

impl Decoder {
    pub fn new(mut session: Session) -> Result<Self, Failure> {
        let chunk = if session.has_method("get_prefill_chunk") { "get_prefill_chunk" } else { "get_max_seq_len" };
        let mut length = |method| match session.integers(method)?[..] {
            [length] if length > 0 => Ok(length),
            _ => Err(Failure::Contract(format!("`{method}` does not return one positive length"))),
        };
        let (longest_call, context) = (length("get_max_seq_len")?, length("get_max_context_len")?);
        let prefill_chunk = length(chunk)?;
        let stop_tokens = if session.has_method("get_eos_ids") { session.integers("get_eos_ids")? } else { Vec::new() };
        Ok(Self { session, longest_call, prefill_chunk, context, stop_tokens, sight: None })
    }

    /// Like [`LanguageModel::logits`], with the time that all the chunks took.
    pub fn feed(&mut self, tokens: &[u32], position: usize) -> Result<Output<Vec<f32>>, Failure> {
        require_room(tokens, position, self.context)?;
        let asked = self.sight.as_mut().and_then(|sight| sight.asked.take()).unwrap_or_else(Instant::now);
        let image = self.sight.as_ref().and_then(|sight| {
            let start = find_image(tokens, sight.placeholder, sight.length)?;
            Some((start..start + sight.length, sight.embeddings.clone()))
        });
        // As upstream's runner does, it reads the text before an image, the image and the text after it apart.
        let (place, embeddings) = image.map_or((0..0, None), |(place, embeddings)| (place, Some(embeddings)));
        let chunk = self.longest_call;
        let text = |start: usize, end: usize| {
            let chunks = tokens[start..end].chunks(chunk).zip((start..).step_by(chunk));
            chunks.map(|(tokens, start)| (Tensor::row(tokens.iter().copied()), start))
        };
        let parts = text(0, place.start).chain(embeddings.zip(Some(place.start))).chain(text(place.end, tokens.len()));

        let mut total = Output { values: Vec::new(), elapsed: Duration::ZERO };
        for (part, start) in parts {
            let output = self.read(asked, part, position + start)?;
            total = Output { values: output.values, elapsed: total.elapsed + output.elapsed };
        }
        total.finite("the logits")
    }

    /// The embeddings of an image of the model's size, and their shape.
    fn encode_image(&mut self, image: &Image) -> Result<(Vec<usize>, Output<Vec<f32>>), Failure> {
        let (shape, output) = self.session.call("vision_encoder", &[pixels(image, 1.0)])?.into_floats(3)?;
        Ok((shape, output.finite("the vision encoder's output")?))
    }

    /// `part` is tokens, or embeddings.
    fn read(&mut self, asked: Instant, mut part: Tensor, position: usize) -> Result<Output<Vec<f32>>, Failure> {
        if !self.session.has_method("text_decoder") {
            return self.session.call_for(asked, "forward", &[part, Tensor::position(position)])?.into_row();
        }
        let mut elapsed = Duration::ZERO;
        if matches!(part, Tensor::I64 { .. }) {
            let (shape, embedded) = self.session.call_for(asked, "token_embedding", &[part])?.into_floats(3)?;
            (part, elapsed) = (Tensor::F32 { shape, data: embedded.values }, embedded.elapsed);
        }
        let output = self.session.call_for(asked, "text_decoder", &[part, Tensor::position(position)])?.into_row()?;
        Ok(Output { elapsed: elapsed + output.elapsed, ..output })
    }
}

pub(crate) fn require_room(tokens: &[u32], position: usize, context: usize) -> Result<(), Failure> {
    match position + tokens.len() {
        end if end <= context && !tokens.is_empty() => Ok(()),
        end => Err(Failure::Contract(format!("the input has {end} tokens, and the context holds 1 to {context}"))),
    }
}

impl Viewer for Decoder {
    fn look(&mut self, image: &Image, placeholder: u32) -> Result<(), Failure> {
        let asked = Some(Instant::now());
        let (shape, output) = self.encode_image(image)?;
        let length = shape.get(1).copied().unwrap_or_default();
        self.sight = Some(Sight { placeholder, length, embeddings: Tensor::F32 { shape, data: output.values }, asked });
        Ok(())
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
