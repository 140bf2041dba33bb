//! Calls the methods that take an image.

use modelcut_media::Image;

use crate::{Failure, LanguageModel, Output, Session, Tensor};

/// A classifier or an image embedder: `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,N]`.
pub struct ImageModel {
    pub session: Session,
}

impl ImageModel {
    pub fn new(session: Session) -> Self {
        Self { session }
    }

    /// `image` must have the model's size.
    pub fn run(&mut self, image: &Image) -> Result<Output<Vec<f32>>, Failure> {
        self.session.call("forward", &[pixels(image, 255.0)])?.into_row()?.finite("the output")
    }
}

/// A language model that can be shown an image.
pub trait Viewer: LanguageModel {
    /// Encodes an image of the model's size. From now on it takes the place of a run of `placeholder` tokens.
    fn look(&mut self, image: &Image, placeholder: u32) -> Result<(), Self::Error>;
}

/// Where `tokens` first hold `length` placeholders in a row.
pub fn find_image(tokens: &[u32], placeholder: u32, length: usize) -> Option<usize> {
    tokens.windows(length.max(1)).position(|run| run.iter().all(|&token| token == placeholder))
}

pub(crate) fn pixels(image: &Image, divisor: f32) -> Tensor {
    let size = image.size();
    let data = image.planes().into_iter().map(|value| value / divisor).collect();
    Tensor::F32 { shape: vec![1, 3, size.height, size.width], data }
}
