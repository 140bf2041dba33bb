//! Reads a page as react-native-executorch 0.10 does, with a file or with the graphs that it was made of.

use modelcut_manifests::export::OcrSizes;
use modelcut_media::{Quad, ocr};

use super::order::in_reading_order;
use crate::prelude::*;
use crate::tasks::images::drawing;

/// That of the app's own PP-OCRv6.
const MIN_CONFIDENCE: f32 = 0.5;

pub trait Networks {
    type Error;

    /// For each pixel, the probability that it lies in a line.
    fn detect(&mut self, page: &Image) -> Result<Vec<f32>, Self::Error>;

    /// For every eighth column, the probability of the blank and then of each character.
    fn recognize(&mut self, line: &Image) -> Result<Vec<f32>, Self::Error>;
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Reading {
    /// In reading order: each column from the top down.
    pub lines: Vec<Line>,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    text: String,
    confidence: f32,
    /// In the image's pixels, clockwise from the top left.
    corners: [[f32; 2]; 4],
}

pub struct Reader<'a> {
    pub sizes: OcrSizes,
    pub charset: &'a [String],
}

impl Reader<'_> {
    pub fn read<N: Networks>(&self, networks: &mut N, image: &Image) -> Result<Reading, N::Error> {
        let (page, mut lines) = (ocr::page(image, &self.sizes), Vec::new());
        for quad in ocr::find_lines(&networks.detect(&page)?, page.size(), image.size()) {
            // JavaScript counts a text in UTF-16 units.
            let (mut text, mut sum, length) = (String::new(), 0.0, |text: &str| text.encode_utf16().count() as f32);
            for piece in ocr::line_pieces(image, quad, &self.sizes) {
                let (part, confidence) = self.decode(&networks.recognize(&piece)?);
                sum += confidence * length(&part);
                text += &part;
            }
            let line = Line { confidence: sum / length(&text).max(1.0), text, corners: quad.0 };
            lines.extend((line.confidence >= MIN_CONFIDENCE).then_some((quad.bounds(), line)));
        }
        Ok(Reading { lines: in_reading_order(lines) })
    }

    /// Greedy CTC: the likeliest class of each step, without blanks and repeats. Repeats count toward the confidence.
    fn decode(&self, probabilities: &[f32]) -> (String, f32) {
        let (mut text, mut last, mut sum, mut count) = (String::new(), 0, 0.0, 0.0);
        for step in probabilities.chunks(self.charset.len() + 1) {
            let class = best_token(step) as usize;
            if class > 0 {
                (sum, count) = (sum + step[class], count + 1.0);
                text += if class == last { "" } else { &self.charset[class - 1] };
            }
            last = class;
        }
        (text, sum / f32::max(count, 1.0))
    }
}

impl Reading {
    pub fn text(&self) -> String {
        Vec::from_iter(self.lines.iter().map(|line| &*line.text)).join("\n")
    }

    pub fn picture(&self, image: &Image) -> Image {
        drawing::outlined(image, &Vec::from_iter(self.lines.iter().map(|line| (Quad(line.corners), 1))))
    }
}

/// The file's two methods. The app allocates each result beforehand, so no other shape will do.
pub struct Methods<'a> {
    session: &'a mut Session,
    classes: usize,
    pub elapsed: Duration,
}

impl<'a> Methods<'a> {
    pub fn new(session: &'a mut Session, characters: usize) -> Self {
        Self { session, classes: characters + 1, elapsed: Duration::ZERO }
    }

    fn call(&mut self, method: &str, size: ImageSize, data: Vec<f32>, expected: &[usize]) -> Result<Vec<f32>, Failure> {
        let input = Tensor::F32 { shape: vec![1, 3, size.height, size.width], data };
        let (shape, output) = self.session.call(method, &[input])?.into_floats(expected.len())?;
        let Output { values, elapsed } = output.finite(&format!("the result of `{method}` at {size}"))?;
        self.elapsed += elapsed;
        let cause = format!("`{method}` gives {shape:?} at {size}, and the app expects {expected:?}");
        if shape == expected { Ok(values) } else { Err(Failure::Contract(cause)) }
    }
}

impl Networks for Methods<'_> {
    type Error = Failure;

    fn detect(&mut self, page: &Image) -> Result<Vec<f32>, Failure> {
        let size = page.size();
        self.call("detect", size, ocr::page_values(page), &[1, 1, size.height, size.width])
    }

    fn recognize(&mut self, line: &Image) -> Result<Vec<f32>, Failure> {
        let size = line.size();
        self.call("recognize", size, ocr::line_values(line), &[1, size.width / OcrSizes::STRIDE, self.classes])
    }
}

impl Reader<'_> {
    /// With the time that the file's calls took.
    pub fn read_with(&self, session: &mut Session, image: &Image) -> Result<Output<Reading>, Failure> {
        let mut methods = Methods::new(session, self.charset.len());
        Ok(Output { values: self.read(&mut methods, image)?, elapsed: methods.elapsed })
    }
}
