//! Calls the methods that take an image, which must have the model's size.

use crate::prelude::*;

/// Of a classifier or an embedder: `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,N]`.
pub fn forward(session: &mut Session, image: &Image) -> Result<Output<Vec<f32>>, Failure> {
    session.call("forward", &[pixels(image, 255.0)])?.into_row()?.finite("the output")
}

pub fn pixels(image: &Image, divisor: f32) -> Tensor {
    let (size, data) = (image.size(), image.planes().into_iter().map(|value| value / divisor).collect());
    Tensor::F32 { shape: vec![1, 3, size.height, size.width], data }
}

/// The output for each of a person's images, with its name.
pub fn run_images<T>(request: &Request, each: impl Fn(String, Output<Vec<f32>>) -> T) -> Result<Vec<T>, RunError> {
    let (mut session, files) = request.open()?;
    files.images.into_iter().map(|(name, image)| Ok(each(name, forward(&mut session, &image)?))).collect()
}
