//! Chooses an image model's inputs: photographs, a drawing, and the two ends of the range.

use std::path::Path;

use modelcut_formats::settings;
use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::export::ImageSize;
use modelcut_manifests::smoke::{ImageCase, ImageCases};
use modelcut_media::{Framing, Image};
use modelcut_reference as reference;

use crate::media::{PHOTOGRAPHS, RED_CIRCLE, red_circle, store_image};
use crate::prediction::require_finite;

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
    let task = progress.start("Computing the reference", Some(images.len() as u64), Unit::Steps);

    let mut cases = Vec::new();
    for (name, image) in images {
        let image = framing.apply(&image);
        let expected = model.run(&image)?;
        require_finite(&expected, checkpoint, name)?;
        cases.push(ImageCase { image: store_image(name, &image)?, expected: Some(expected) });
        task.advance(1);
    }
    for (name, value) in [("a black image", 0), ("a white image", 255)] {
        cases.push(ImageCase { image: store_image(name, &Image::draw(size, |_, _| [value; 3]))?, expected: None });
    }
    Ok(ImageCases { framing: framing.to_string(), labels: settings::labels(checkpoint, classes)?, cases })
}
