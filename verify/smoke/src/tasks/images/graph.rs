//! The user's own graph in ONNX Runtime, fed as it was trained and not as the app feeds the file.

use modelcut_formats::image_graph::ImageSettings;
use modelcut_manifests::export::PixelScaling;
use modelcut_manifests::smoke::Array;
use modelcut_reference::OnnxGraph;

use crate::prelude::*;

/// How much of red, green and blue is in grey.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

pub struct ImageGraph<'a> {
    pub graph: OnnxGraph,
    pub path: &'a Path,
    source: &'a Onnx<'a>,
}

impl<'a> ImageGraph<'a> {
    pub fn open(source: &'a Onnx, path: &'a Path) -> Result<Self, Error> {
        Ok(Self { graph: source.open(path)?, path, source })
    }

    pub fn only(source: &'a Onnx) -> Result<Self, Error> {
        Self::open(source, source.files.only_graph()?)
    }

    pub fn settings<T>(&self, read: impl FnOnce(&ImageSettings) -> T) -> T {
        let (files, given) = (self.source.files, &self.source.options.settings);
        read(&ImageSettings { graph: self.path, files, given, metadata: &|key| self.graph.metadata(key) })
    }

    pub fn has_channels_last(&self) -> bool {
        let shape = self.graph.inputs.first().map(|input| &input.shape[..]);
        matches!(shape, Some([.., first, _, Some(1 | 3)]) if !matches!(first, Some(1 | 3)))
    }

    /// Every output. The first is finite.
    pub fn run(&mut self, image: &Image, pixels: &PixelScaling) -> Result<Vec<Array>, Error> {
        let input = self.graph.inputs.first().ok_or_else(|| self.refusal("it has no input", "check the file"))?.clone();
        let (ImageSize { height, width }, is_last) = (image.size(), self.has_channels_last());
        let is_grey = input.shape.iter().nth_back(if is_last { 0 } else { 2 }) == Some(&Some(1));
        let (channels, mut values) = if is_grey { (1, grey(image, pixels)) } else { (3, image.scaled(pixels)) };
        let mut shape = vec![channels, height, width];
        if is_last {
            values = transposed(&values, channels);
            shape.rotate_left(1);
        }
        shape.splice(..0, (input.shape.len() != 3).then_some(1));
        let outputs = self.graph.run(&[(&input.name, &Array::new(shape, values))])?;
        require_finite(&outputs.first().map_or(vec![f32::NAN], Array::floats), self.path, "a built-in image")?;
        Ok(outputs)
    }

    /// The first output.
    pub fn values(&mut self, image: &Image, pixels: &PixelScaling) -> Result<Vec<f32>, Error> {
        Ok(self.run(image, pixels)?[0].floats())
    }

    pub fn refusal(&self, cause: &str, hint: &str) -> Error {
        Error::new(self.path.display(), cause, hint)
    }
}

fn grey(image: &Image, pixels: &PixelScaling) -> Vec<f32> {
    let brightness = |colour: &[f32]| colour.iter().zip(LUMA).map(|(value, share)| value * share).sum::<f32>();
    let scaled = |colour| (brightness(colour) * pixels.scale - pixels.mean[0]) / pixels.std[0];
    transposed(&image.planes(), 3).chunks(3).map(scaled).collect()
}

/// The columns of a matrix that has so many rows, one after another.
pub fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    let columns = values.len() / rows;
    (0..values.len()).map(|index| values[index % rows * columns + index / rows]).collect()
}

/// Whether each row is what a softmax gives. The reference goes by values, where the exporter goes by operators.
pub fn are_probabilities(values: &[f32], classes: usize) -> bool {
    let is_whole = |row: &[f32]| classes == 1 || (row.iter().sum::<f32>() - 1.0).abs() < 0.01;
    values.iter().copied().all(is_probability) && values.chunks(classes).all(is_whole)
}

/// ONNX Runtime's sigmoid can be a little beyond its ends.
pub fn is_probability(value: f32) -> bool {
    (-1e-4..1.0001).contains(&value)
}

/// Finite for a probability that was rounded to 0.
pub fn logarithm(probability: f32) -> f32 {
    probability.max(1e-30).ln()
}
