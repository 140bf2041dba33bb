//! Chooses an image model's inputs: photographs, a drawing, and the two ends of the range.

use modelcut_formats::settings;
use modelcut_media::Framing;

use super::calls::forward;
use crate::media::{PHOTOGRAPHS, RED_CIRCLE, red_circle, store_image};
use crate::prelude::*;

#[derive(Serialize, Deserialize)]
pub struct ImageCases {
    /// How the checkpoint's preprocessor brings an image to the model's size, in words.
    pub framing: String,
    /// A classifier's, by class.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// Whether the reference gives probabilities, which fix logits only up to a constant. See [`relative`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_relative: bool,
    pub cases: Vec<ImageCase>,
}

#[derive(Serialize, Deserialize)]
pub struct ImageCase {
    pub image: Media,
    /// Absent for an image with nothing in it, whose output need only be finite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Vec<f32>>,
}

impl ImageCases {
    /// The input has one size, so there is one thing to time.
    pub fn workloads(self) -> Option<Vec<Workload>> {
        let (stored, expected) = self.cases.into_iter().find_map(|case| Some((case.image, case.expected?)))?;
        let is_relative = self.is_relative;
        let job =
            || media::image(&stored).ok().map(|it| vector_job(move |session| comparable(session, &it, is_relative)));
        let proof = vector_proof(stored.name.clone(), job()?, expected);
        Some(vec![Workload::new(None, "take one image".to_owned(), job()?, proof)])
    }
}

/// The file's output in the form that is stored.
pub fn comparable(session: &mut Session, image: &Image, is_relative: bool) -> Result<Output<Vec<f32>>, Failure> {
    let Output { values, elapsed } = forward(session, image)?;
    Ok(Output { values: if is_relative { relative(&softmax(&values)) } else { values }, elapsed })
}

/// The logits with a mean of 0 that give these probabilities. Below what fp16 can hold, all count alike.
pub fn relative(probabilities: &[f32]) -> Vec<f32> {
    let logs = Vec::from_iter(probabilities.iter().map(|probability| probability.max(1e-7).ln()));
    let mean = mean(&widen(&logs)) as f32;
    logs.into_iter().map(|log| log - mean).collect()
}

/// An embedder has no `classes`.
pub fn prepare(
    checkpoint: &Path,
    size: ImageSize,
    classes: usize,
    progress: &dyn Progress,
) -> Result<ImageCases, Error> {
    let model = reference::ImageModel::load(checkpoint)?;
    let run =
        |name: &str, image: &Image| model.run(image).and_then(|it| require_finite(&it, checkpoint, name).map(|()| it));
    Ok(ImageCases { labels: settings::labels(checkpoint, classes)?, ..compute(checkpoint, size, progress, run)? })
}

/// `folder` has the preprocessor's settings, and `reference` is given each image with its name.
pub fn compute(
    folder: &Path,
    size: ImageSize,
    progress: &dyn Progress,
    mut reference: impl FnMut(&str, &Image) -> Result<Vec<f32>, Error>,
) -> Result<ImageCases, Error> {
    let framing = Framing::read(folder, size)?;
    let photographs = PHOTOGRAPHS.iter().map(|&(name, bytes)| Ok((name, Image::decode(name, bytes)?)));
    let images = photographs.chain([Ok((RED_CIRCLE, red_circle()))]).collect::<Result<Vec<_>, Error>>()?;
    let bar = progress.start("Computing the reference", Some(images.len() as u64), Unit::Steps);

    let mut cases = Vec::new();
    for (name, image) in images {
        let image = framing.apply(&image);
        let expected = reference(name, &image)?;
        cases.push(ImageCase { image: store_image(name, &image)?, expected: Some(expected) });
        bar.advance(1);
    }
    for (name, value) in [("a black image", 0), ("a white image", 255)] {
        cases.push(ImageCase { image: store_image(name, &Image::draw(size, |_, _| [value; 3]))?, expected: None });
    }
    Ok(ImageCases { framing: framing.to_string(), labels: Vec::new(), is_relative: false, cases })
}
