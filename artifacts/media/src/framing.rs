//! Brings an image to a model's size, as the model's own preprocessor does.

use std::fmt;
use std::num::NonZeroU32;
use std::path::Path;

use image::DynamicImage;
use image::imageops::FilterType;
use modelcut_formats::settings;
use modelcut_io::Error;
use modelcut_manifests::export::ImageSize;
use serde::Deserialize;

use super::Image;

/// What lies beyond this many times the shorter side is cropped in any case, so it is not scaled first.
const MAX_ASPECT: u32 = 8;
const MAX_SIDE: usize = 4096;

/// Scales an image, and keeps the centre of the result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Framing {
    scaling: Scaling,
    filter: FilterType,
    size: ImageSize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scaling {
    Stretch(ImageSize),
    ShortestEdge(usize),
}

#[derive(Deserialize)]
struct Config {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    size: Option<WrittenSize>,
    do_center_crop: Option<bool>,
    /// Pillow's number for a filter.
    resample: Option<u8>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`size` is neither a number nor a table of sides")]
enum WrittenSize {
    /// A square's side, or for CLIP the shortest edge.
    Side(usize),
    Exact(ImageSize),
    /// Idefics3 states only a longest edge, which bounds its tiles. An image that it does not split, it stretches.
    Edges {
        shortest_edge: Option<usize>,
    },
}

impl Framing {
    /// `folder` is a checkpoint, or a model's folder in a bundle. `size` is what the model takes.
    pub fn read(folder: &Path, size: ImageSize) -> Result<Self, Error> {
        let refuse = |cause: String| {
            let file = folder.join(settings::PREPROCESSOR);
            Error::new(file.display(), cause, "restore the file from where the checkpoint came")
        };
        let config = Config::deserialize(settings::preprocessor(folder)?).map_err(|error| refuse(error.to_string()))?;
        let class = config.image_processor_type.or(config.feature_extractor_type).unwrap_or_default();
        let is_clip = class.starts_with("CLIP");

        let scaling = match (config.size, config.do_center_crop.unwrap_or(is_clip)) {
            // Its "edges" are areas.
            _ if class.starts_with("Qwen") => Scaling::Stretch(size),
            (Some(WrittenSize::Edges { shortest_edge: Some(edge) }), _) => Scaling::ShortestEdge(edge),
            (Some(WrittenSize::Side(edge)), true) if is_clip => Scaling::ShortestEdge(edge),
            (Some(WrittenSize::Side(side)), true) => Scaling::Stretch(ImageSize { height: side, width: side }),
            (Some(WrittenSize::Exact(size)), true) => Scaling::Stretch(size),
            (None, true) => Scaling::ShortestEdge(size.height.max(size.width)),
            _ => Scaling::Stretch(size),
        };
        let sides = match scaling {
            Scaling::Stretch(ImageSize { height, width }) => [height, width, size.height, size.width],
            Scaling::ShortestEdge(edge) => [edge, edge, size.height, size.width],
        };
        if let Some(side) = sides.into_iter().find(|side| !(1..=MAX_SIDE).contains(side)) {
            return Err(refuse(format!("a side of {side} pixels is not between 1 and {MAX_SIDE}")));
        }
        let filter = match config.resample {
            Some(0) => FilterType::Nearest,
            Some(1) => FilterType::Lanczos3,
            Some(2) => FilterType::Triangle,
            Some(3) => FilterType::CatmullRom,
            Some(other) => return Err(refuse(format!("`resample` is {other}, and only 0 to 3 are implemented"))),
            None if is_clip || class.starts_with("Gemma4") || class.starts_with("Qwen") => FilterType::CatmullRom,
            None if class.starts_with("Idefics3") || class.starts_with("SmolVLM") => FilterType::Lanczos3,
            None => FilterType::Triangle,
        };
        Ok(Self { scaling, filter, size })
    }

    pub fn apply(&self, Image(image): &Image) -> Image {
        let (width, height) = (self.size.width as u32, self.size.height as u32);
        let scale = |image: &DynamicImage, to_width: u32, to_height: u32| {
            image.resize_exact(to_width.max(width), to_height.max(height), self.filter)
        };
        let scaled = match self.scaling {
            Scaling::Stretch(size) => scale(image, size.width as u32, size.height as u32),
            Scaling::ShortestEdge(edge) => {
                let shorter = NonZeroU32::new(image.width().min(image.height())).unwrap_or(NonZeroU32::MIN);
                let [wide, high] =
                    [image.width(), image.height()].map(|side| side.min(MAX_ASPECT.saturating_mul(shorter.get())));
                let scaled = |side: u32| side.saturating_mul(edge as u32) / shorter;
                scale(&centre(image, wide, high), scaled(wide), scaled(high))
            }
        };
        Image(centre(&scaled, width, height))
    }
}

impl fmt::Display for Framing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, filter) = (self.size, self.filter);
        let filter = match filter {
            FilterType::Nearest => "nearest",
            FilterType::Triangle => "bilinear",
            FilterType::CatmullRom => "bicubic",
            FilterType::Lanczos3 | FilterType::Gaussian => "Lanczos",
        };
        match self.scaling {
            Scaling::Stretch(scaled) if scaled == size => write!(f, "stretched to {size} ({filter})"),
            Scaling::Stretch(scaled) => write!(f, "stretched to {scaled} ({filter}) and cropped to {size}"),
            Scaling::ShortestEdge(edge) => {
                write!(f, "scaled to a shorter side of {edge} ({filter}) and cropped to {size}")
            }
        }
    }
}

fn centre(image: &DynamicImage, width: u32, height: u32) -> DynamicImage {
    image.crop_imm(image.width().saturating_sub(width) / 2, image.height().saturating_sub(height) / 2, width, height)
}
