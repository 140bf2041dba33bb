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
        let job = || media::image(&stored).ok().map(|image| vector_job(move |session| forward(session, &image)));
        let proof = vector_proof(stored.name.clone(), job()?, expected);
        Some(vec![Workload::new(None, "take one image".to_owned(), job()?, proof)])
    }
}

/// An embedder has no `classes`.
pub fn prepare(
    checkpoint: &Path,
    size: ImageSize,
    classes: usize,
    progress: &dyn Progress,
) -> Result<ImageCases, Error> {
    let (model, framing) = (reference::ImageModel::load(checkpoint)?, Framing::read(checkpoint, size)?);
    let photographs = PHOTOGRAPHS.iter().map(|&(name, bytes)| Ok((name, Image::decode(name, bytes)?)));
    let images = photographs.chain([Ok((RED_CIRCLE, red_circle()))]).collect::<Result<Vec<_>, Error>>()?;
    let bar = progress.start("Computing the reference", Some(images.len() as u64), Unit::Steps);

    let mut cases = Vec::new();
    for (name, image) in images {
        let image = framing.apply(&image);
        let expected = model.run(&image)?;
        require_finite(&expected, checkpoint, name)?;
        cases.push(ImageCase { image: store_image(name, &image)?, expected: Some(expected) });
        bar.advance(1);
    }
    for (name, value) in [("a black image", 0), ("a white image", 255)] {
        cases.push(ImageCase { image: store_image(name, &Image::draw(size, |_, _| [value; 3]))?, expected: None });
    }
    Ok(ImageCases { framing: framing.to_string(), labels: settings::labels(checkpoint, classes)?, cases })
}
