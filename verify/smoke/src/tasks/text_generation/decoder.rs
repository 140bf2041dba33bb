//! Calls a decoder, `forward(i64[1,n] tokens, i64[1] position) -> f32[1,V]`.
//!
//! One that also sees images has `token_embedding`, `vision_encoder` and `text_decoder` in place of `forward`.

use std::borrow::BorrowMut;

use modelcut_reference::find_image;

use crate::prelude::*;
use crate::tasks::image_embedding::calls::pixels;

/// A decoder program. It is driven by its own metadata alone, as an app's runner would drive it.
pub struct Decoder<S = Session> {
    pub session: S,
    /// The most tokens that a call takes, and how many of them the file reads at once.
    pub longest_call: usize,
    pub prefill_chunk: usize,
    context: usize,
    stop_tokens: Vec<u32>,
    image: Option<EncodedImage>,
}

/// An image as the decoder reads it.
struct EncodedImage {
    placeholder: u32,
    length: usize,
    embeddings: Tensor,
    /// When it was shown, until it has had its first token.
    asked: Option<Instant>,
}

impl<S: BorrowMut<Session>> Decoder<S> {
    pub fn new(mut owner: S) -> Result<Self, Failure> {
        let session = owner.borrow_mut();
        let chunk = if session.has_method("get_prefill_chunk") { "get_prefill_chunk" } else { "get_max_seq_len" };
        let mut length = |method| match session.integers(method)?[..] {
            [length] if length > 0 => Ok(length),
            _ => Err(Failure::Contract(format!("`{method}` does not return one positive length"))),
        };
        let (longest_call, context) = (length("get_max_seq_len")?, length("get_max_context_len")?);
        let prefill_chunk = length(chunk)?;
        let stop_tokens = if session.has_method("get_eos_ids") { session.integers("get_eos_ids")? } else { Vec::new() };
        Ok(Self { session: owner, longest_call, prefill_chunk, context, stop_tokens, image: None })
    }

    /// Like [`LanguageModel::logits`], with the time that all the chunks took.
    pub fn feed(&mut self, tokens: &[u32], position: usize) -> Result<Output<Vec<f32>>, Failure> {
        require_room(tokens, position, self.context)?;
        let asked = self.image.as_mut().and_then(|image| image.asked.take()).unwrap_or_else(Instant::now);
        let image = self.image.as_ref().and_then(|image| {
            let start = find_image(tokens, image.placeholder, image.length)?;
            Some((start..start + image.length, image.embeddings.clone()))
        });
        // As upstream's runner does, it reads the text before an image, the image and the text after it apart.
        let (place, embeddings) = image.map_or((0..0, None), |(place, embeddings)| (place, Some(embeddings)));
        let chunk = self.longest_call;
        let text = |start: usize, end: usize| {
            let chunks = tokens[start..end].chunks(chunk).zip((start..).step_by(chunk));
            chunks.map(|(tokens, start)| (Tensor::row(tokens.iter().copied()), start))
        };
        let parts = text(0, place.start).chain(embeddings.zip(Some(place.start))).chain(text(place.end, tokens.len()));
        last_logits(parts.map(|(part, start)| self.read(asked, part, position + start)))
    }

    /// Encodes an image of the model's size. From now on it takes the place of a run of `placeholder` tokens.
    pub fn look(&mut self, image: &Image, placeholder: u32) -> Result<(), Failure> {
        let asked = Some(Instant::now());
        let (shape, output) =
            self.session.borrow_mut().call("vision_encoder", &[pixels(image, 1.0)])?.into_floats(3)?;
        let (length, data) = (shape[1], output.finite("the vision encoder's output")?.values);
        self.image = Some(EncodedImage { placeholder, length, embeddings: Tensor::F32 { shape, data }, asked });
        Ok(())
    }

    /// `part` is tokens, or embeddings.
    fn read(&mut self, asked: Instant, mut part: Tensor, position: usize) -> Result<Output<Vec<f32>>, Failure> {
        let session = self.session.borrow_mut();
        if !session.has_method("text_decoder") {
            return session.call_for(asked, "forward", &[part, Tensor::position(position)])?.into_row();
        }
        let mut elapsed = Duration::ZERO;
        if matches!(part, Tensor::I64 { .. }) {
            let (shape, embedded) = session.call_for(asked, "token_embedding", &[part])?.into_floats(3)?;
            (part, elapsed) = (Tensor::F32 { shape, data: embedded.values }, embedded.elapsed);
        }
        let output = session.call_for(asked, "text_decoder", &[part, Tensor::position(position)])?.into_row()?;
        Ok(Output { elapsed: elapsed + output.elapsed, ..output })
    }
}

/// What the last of several calls gave, with the time that all of them took.
pub fn last_logits(
    mut calls: impl Iterator<Item = Result<Output<Vec<f32>>, Failure>>,
) -> Result<Output<Vec<f32>>, Failure> {
    let add =
        |sum: Output<_>, call: Result<Output<_>, _>| call.map(|it| Output { elapsed: sum.elapsed + it.elapsed, ..it });
    calls.try_fold(Output { values: Vec::new(), elapsed: Duration::ZERO }, add)?.finite("the logits")
}

pub fn require_room(tokens: &[u32], position: usize, context: usize) -> Result<(), Failure> {
    match position + tokens.len() {
        end if end <= context && !tokens.is_empty() => Ok(()),
        end => Err(Failure::Contract(format!("the input has {end} tokens, and the context holds 1 to {context}"))),
    }
}

impl<S: BorrowMut<Session>> LanguageModel for Decoder<S> {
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
