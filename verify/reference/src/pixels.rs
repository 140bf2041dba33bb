//! The arithmetic of an image's preprocessor, which an artifact has in its graph.

use std::path::Path;

use candle_core::{Device, Tensor};
use modelcut_io::Error;
use modelcut_media::Image;
use modelcut_text::read_json;
use serde::Deserialize;
use serde_json::Value;

use super::config::{Result, unsupported};

/// A mean and a deviation for red, green and blue.
pub type Statistics = [[f64; 3]; 2];

const UNCHANGED: Statistics = [[0.0; 3], [1.0; 3]];
pub const CENTRED: Statistics = [[0.5; 3]; 2];
pub const OPENAI_CLIP: Statistics = [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]];

#[derive(Default, Deserialize)]
struct Config {
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<Channels>,
    image_std: Option<Channels>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Channels {
    Alike(f64),
    Each([f64; 3]),
}

pub struct Pixels {
    scale: f64,
    statistics: Statistics,
}

impl Pixels {
    /// `usual` is what the family's preprocessor takes unless it is told; `None` if it does not normalize.
    pub fn load(folder: &Path, usual: Option<Statistics>) -> Result<Self, Error> {
        let (processor, file) = (folder.join("processor_config.json"), folder.join("preprocessor_config.json"));
        let nested =
            if processor.exists() { read_json::<Value>(&processor)?["image_processor"].take() } else { Value::Null };
        let config: Config = match nested {
            Value::Null if file.exists() => read_json(&file)?,
            Value::Null => Config::default(),
            nested => Config::deserialize(nested).map_err(|error| unsupported(&processor, format!("this: {error}")))?,
        };
        let each = |written, usual| match written {
            Some(Channels::Alike(value)) => [value; 3],
            Some(Channels::Each(values)) => values,
            None => usual,
        };
        let scale = if config.do_rescale == Some(false) { 1.0 } else { config.rescale_factor.unwrap_or(1.0 / 255.0) };
        let [means, deviations] = usual.unwrap_or(UNCHANGED);
        let statistics = match config.do_normalize.unwrap_or(usual.is_some()) {
            true => [each(config.image_mean, means), each(config.image_std, deviations)],
            false => UNCHANGED,
        };
        Ok(Self { scale, statistics })
    }

    /// `[1, 3, height, width]`.
    pub fn of(&self, image: &Image) -> Result<Tensor> {
        let (size, [means, deviations]) = (image.size(), self.statistics);
        let raw = Tensor::from_vec(image.planes(), (1, 3, size.height, size.width), &Device::Cpu)?;
        let channel = |index| ((raw.narrow(1, index, 1)? * self.scale)? - means[index])? / deviations[index];
        Tensor::cat(&[channel(0)?, channel(1)?, channel(2)?], 1)
    }
}
