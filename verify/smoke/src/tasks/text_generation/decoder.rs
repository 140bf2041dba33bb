//! Calls a decoder, `forward(i64[1,n] tokens, i64[1] position) -> f32[1,V]`.
//!
//! One that also sees images has `token_embedding`, `vision_encoder` and `text_decoder` in place of `forward`.

use std::borrow::BorrowMut;
use std::mem::take;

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
    pub is_multimodal: bool,
    /// One embedding for each token of the image in view, and the token that stands for those.
    pub image: Embeddings,
    placeholder: Option<u32>,
    /// When the input came that has had no token yet, and the time that the calls on its tokens have taken.
    asked: Option<Instant>,
    elapsed: Duration,
}

#[derive(Clone, Default)]
pub struct Embeddings {
    pub width: usize,
    pub values: Vec<f32>,
}

impl Embeddings {
    pub fn tokens(&self) -> usize {
        self.values.len() / self.width.max(1)
    }

    pub fn chunks(&self, length: usize) -> impl Iterator<Item = Tensor> {
        let tensor = |row: &[f32]| Tensor::F32 { shape: vec![1, row.len() / self.width, self.width], data: row.into() };
        self.values.chunks(length.saturating_mul(self.width).max(1)).map(tensor)
    }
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
        let (is_multimodal, (image, placeholder, asked, elapsed)) =
            (session.has_method("text_decoder"), Default::default());
        Ok(Self {
            session: owner,
            longest_call,
            prefill_chunk,
            context,
            stop_tokens,
            is_multimodal,
            image,
            placeholder,
            asked,
            elapsed,
        })
    }

    /// Like [`LanguageModel::logits`], with the time that all the chunks took.
    pub fn feed(&mut self, tokens: &[u32], position: usize) -> Result<Output<Vec<f32>>, Failure> {
        require_room(tokens, position, self.context)?;
        let length = self.image.tokens();
        let start = self.placeholder.and_then(|placeholder| find_image(tokens, placeholder, length));
        // As upstream's runner does, it reads the text before an image, the image and the text after it apart.
        let (before, after) = start.map_or((&[][..], tokens), |start| (&tokens[..start], &tokens[start + length..]));
        let mut inputs = self.inputs(before)?;
        inputs.extend(start.and_then(|_| self.image.chunks(usize::MAX).next()));
        inputs.extend(self.inputs(after)?);
        self.read(inputs, position, false)
    }

    /// Encodes an image of the model's size. From now on it takes the place of a run of `placeholder` tokens.
    pub fn look(&mut self, image: &Image, placeholder: u32) -> Result<(), Failure> {
        let Embeddings { width, values } = self.embed("vision_encoder", pixels(image, 1.0))?;
        let values = Output { values, elapsed: take(&mut self.elapsed) }.finite("the vision encoder's output")?.values;
        (self.image, self.placeholder) = (Embeddings { width, values }, Some(placeholder));
        Ok(())
    }

    /// What each call takes of `tokens`: those themselves, or their embeddings.
    pub fn inputs(&mut self, tokens: &[u32]) -> Result<Vec<Tensor>, Failure> {
        let mut inputs = Vec::new();
        for row in tokens.chunks(self.longest_call).map(|chunk| Tensor::row(chunk.iter().copied())) {
            match self.is_multimodal {
                true => inputs.extend(self.embed("token_embedding", row)?.chunks(usize::MAX)),
                false => inputs.push(row),
            }
        }
        Ok(inputs)
    }

    pub fn embed(&mut self, method: &str, input: Tensor) -> Result<Embeddings, Failure> {
        let (shape, output) = self.call(method, &[input])?.into_floats(3)?;
        Ok(Embeddings { width: shape[2].max(1), values: output.values })
    }

    /// The logits after `inputs`. A call is told where it begins, or with `each` where each of its tokens stands.
    pub fn read(&mut self, inputs: Vec<Tensor>, mut position: usize, each: bool) -> Result<Output<Vec<f32>>, Failure> {
        let (method, mut values) = (if self.is_multimodal { "text_decoder" } else { "forward" }, Vec::new());
        for input in inputs {
            let (Tensor::I64 { shape, .. } | Tensor::F32 { shape, .. } | Tensor::Other { shape, .. }) = &input;
            let count = if each { shape[1] } else { 1 };
            let positions = Tensor::I64 { shape: vec![count], data: (position as i64..).take(count).collect() };
            position += shape[1];
            values = self.call(method, &[input, positions])?.into_row()?.values;
        }
        self.asked = None;
        Output { values, elapsed: take(&mut self.elapsed) }.finite("the logits")
    }

    fn call(&mut self, method: &str, inputs: &[Tensor]) -> Result<Output, Failure> {
        let asked = *self.asked.get_or_insert_with(Instant::now);
        self.session.borrow_mut().call_for(asked, method, inputs).inspect(|output| self.elapsed += output.elapsed)
    }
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
