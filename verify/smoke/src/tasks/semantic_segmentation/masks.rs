//! A segmenter's logits, from the file or from the reference, and the mask that the app makes of them.

use modelcut_manifests::smoke::Array;
use modelcut_media::Filter;

use crate::prelude::*;
use crate::tasks::image_embedding::calls::pixels;
use crate::tasks::images::graph::{ImageGraph, are_probabilities, logarithm, transposed};

/// The probabilities of so many pixels along each side are stored.
const SAMPLES: usize = 8;

/// One plane for each class. A single one is the logit of the foreground.
pub struct Logits {
    pub planes: Vec<f32>,
    size: ImageSize,
}

/// Each pixel's class, row by row, as classes and how long each runs.
#[derive(Serialize, Deserialize)]
pub struct Mask(Vec<(usize, usize)>);

impl Logits {
    /// `image` has the model's size.
    pub fn of_file(session: &mut Session, image: &Image) -> Result<Output<Self>, Failure> {
        let output = session.call("forward", &[pixels(image, 255.0)])?.into_floats(4)?.1.finite("the output")?;
        Ok(Output { values: Self { planes: output.values, size: image.size() }, elapsed: output.elapsed })
    }

    /// From the graph's first output, whatever its size and layout, and be it logits or probabilities.
    pub fn of_graph(graph: &ImageGraph, output: &Array, size: ImageSize) -> Self {
        let (classes, height, width, planes) = match output.shape[..] {
            [_, height, width, classes] if graph.has_channels_last() => {
                (classes, height, width, transposed(&output.floats(), height * width))
            }
            [.., classes, height, width] => (classes, height, width, output.floats()),
            _ => (1, 1, output.values.len(), output.floats()),
        };
        let logit = |&it: &f32| {
            if classes == 1 { logarithm(it) - (1.0 - it).max(f32::EPSILON / 2.0).ln() } else { logarithm(it) }
        };
        let planes: Vec<f32> = match are_probabilities(&transposed(&planes, classes), classes) {
            true => planes.iter().map(logit).collect(),
            false => planes,
        };
        let resized = |plane| Filter::Linear.apply(plane, ImageSize { height, width }, size);
        Self { planes: planes.chunks(height * width).flat_map(resized).collect(), size }
    }

    pub fn mask(&self) -> Mask {
        let area = self.size.height * self.size.width;
        let (mut best, mut classes) =
            (vec![if self.planes.len() == area { 0.0 } else { f32::MIN }; area], vec![0; area]);
        for (plane, class) in self.planes.chunks(area).zip(usize::from(self.planes.len() == area)..) {
            for (pixel, &logit) in plane.iter().enumerate() {
                if logit > best[pixel] {
                    (best[pixel], classes[pixel]) = (logit, class);
                }
            }
        }
        Mask(classes.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect())
    }

    /// The logits of every class, at pixels all over the image.
    pub fn samples(&self) -> impl Iterator<Item = Vec<f32>> {
        let (ImageSize { height, width }, place) = (self.size, |step, side| (2 * step + 1) * side / (2 * SAMPLES));
        let background = (self.planes.len() == height * width).then_some(0.0);
        (0..SAMPLES * SAMPLES).map(move |it| {
            let pixel = place(it / SAMPLES, height) * width + place(it % SAMPLES, width);
            background.into_iter().chain(self.planes[pixel..].iter().step_by(height * width).copied()).collect()
        })
    }
}

impl Mask {
    pub fn pixels(&self) -> Vec<usize> {
        self.0.iter().flat_map(|&(class, length)| std::iter::repeat_n(class, length)).collect()
    }

    /// Each class that it holds, with its share of the pixels, the largest first.
    pub fn shares(&self) -> Vec<(usize, f64)> {
        let (mut counts, total) = (BTreeMap::<_, f64>::new(), self.0.iter().map(|run| run.1).sum::<usize>());
        self.0.iter().for_each(|&(class, length)| *counts.entry(class).or_default() += length as f64);
        let mut shares = Vec::from_iter(counts.into_iter().map(|(class, count)| (class, count / total as f64)));
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }
}
