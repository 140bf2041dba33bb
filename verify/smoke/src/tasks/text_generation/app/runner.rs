//! The calls that the app's runners make on a decoder. They heed its metadata, and nothing else about it.
//!
//! Version 0.9 has runners of its own, and 0.10 those of ExecuTorch.

use crate::prelude::*;
use crate::tasks::image_embedding::calls::pixels;
use crate::tasks::text_generation::decoder::{Decoder, last_logits};

/// A part of a prompt, encoded.
pub enum Part {
    Tokens(Vec<u32>),
    Image,
}

pub struct Runner<'a> {
    app: App,
    pub decoder: &'a mut Decoder,
    is_multimodal: bool,
    /// One embedding for each token of the image.
    image: Embeddings,
    /// When the input came that has had no token yet.
    asked: Option<Instant>,
}

#[derive(Clone, Default)]
struct Embeddings {
    width: usize,
    values: Vec<f32>,
}

impl<'a> Runner<'a> {
    pub fn new(app: App, decoder: &'a mut Decoder) -> Result<Self, Failure> {
        if app == App::V0_9 && decoder.stop_tokens().is_empty() {
            return Err(Failure::Contract("the app loads no file without `get_eos_ids`".to_owned()));
        }
        let is_multimodal = decoder.session.has_method("text_decoder");
        Ok(Self { app, decoder, is_multimodal, image: Embeddings::default(), asked: None })
    }

    pub fn look(&mut self, image: &Image) -> Result<(), Failure> {
        self.image = self.rows("vision_encoder", pixels(image, 1.0))?;
        Ok(())
    }

    pub fn image_tokens(&self) -> usize {
        self.image.values.len() / self.image.width.max(1)
    }

    /// How many tokens the app lets a reply have that begins at `position`.
    pub fn room(&self, position: usize) -> usize {
        let context = self.decoder.context();
        // It takes a file whose calls are shorter than its context to keep a sliding window, which never fills.
        let slides = self.app == App::V0_10 && !self.is_multimodal && self.decoder.longest_call < context;
        if slides { context } else { context.saturating_sub(position) }
    }

    /// Reads `parts` from `position` on, and returns the logits that follow them.
    pub fn prefill(&mut self, parts: &[Part], mut position: usize) -> Result<Output<Vec<f32>>, Failure> {
        let inputs: Vec<Tensor> = match (self.is_multimodal, self.app) {
            (false, _) => {
                let chunks = parts.iter().flat_map(|part| part.tokens().chunks(self.decoder.longest_call));
                chunks.map(|chunk| Tensor::row(chunk.iter().copied())).collect()
            }
            (true, App::V0_9) => self.embed_at_once(parts)?.chunks(self.decoder.longest_call).collect(),
            // Each part goes in one call, however long it is.
            (true, App::V0_10) => {
                let embed = |part: &Part| match part {
                    Part::Tokens(tokens) => self.rows("token_embedding", Tensor::row(tokens.iter().copied())),
                    Part::Image => Ok(self.image.clone()),
                };
                let rows: Vec<Embeddings> = parts.iter().map(embed).collect::<Result<_, _>>()?;
                rows.iter().flat_map(|rows| rows.chunks(usize::MAX)).collect()
            }
        };
        let (asked, method) = (self.asked(), if self.is_multimodal { "text_decoder" } else { "forward" });
        self.asked = None;
        last_logits(inputs.into_iter().map(|input| {
            let (Tensor::I64 { shape, .. } | Tensor::F32 { shape, .. } | Tensor::Other { shape, .. }) = &input;
            let count = if self.is_multimodal { shape[1] } else { 1 };
            let positions = Tensor::I64 { shape: vec![count], data: (position as i64..).take(count).collect() };
            position += shape[1];
            self.decoder.session.call_for(asked, method, &[input, positions])?.into_row()
        }))
    }

    /// 0.9 embeds a whole prompt in one call, with token 0 where the image then goes.
    fn embed_at_once(&mut self, parts: &[Part]) -> Result<Embeddings, Failure> {
        let (mut tokens, mut places) = (Vec::new(), Vec::new());
        for part in parts {
            if let Part::Image = part {
                places.push(tokens.len());
                tokens.resize(tokens.len() + self.image_tokens(), 0);
            }
            tokens.extend(part.tokens());
        }
        let mut rows = self.rows("token_embedding", Tensor::row(tokens))?;
        for place in places {
            let slots = rows.values.iter_mut().skip(place * rows.width);
            slots.zip(&self.image.values).for_each(|(slot, value)| *slot = *value);
        }
        Ok(rows)
    }

    fn rows(&mut self, method: &str, input: Tensor) -> Result<Embeddings, Failure> {
        let asked = self.asked();
        let (shape, output) = self.decoder.session.call_for(asked, method, &[input])?.into_floats(3)?;
        Ok(Embeddings { width: shape[2].max(1), values: output.values })
    }

    fn asked(&mut self) -> Instant {
        *self.asked.get_or_insert_with(Instant::now)
    }
}

impl Part {
    fn tokens(&self) -> &[u32] {
        match self {
            Self::Tokens(tokens) => tokens,
            Self::Image => &[],
        }
    }
}

impl Embeddings {
    fn chunks(&self, length: usize) -> impl Iterator<Item = Tensor> {
        let tensor = move |data: &[f32]| Tensor::F32 {
            shape: vec![1, data.len() / self.width, self.width],
            data: data.to_vec(),
        };
        self.values.chunks(length.saturating_mul(self.width).max(1)).map(tensor)
    }
}
