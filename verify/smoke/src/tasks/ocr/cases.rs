//! An OCR file's inputs: two pages to read, and a probe of each method at its smallest, a usual and its largest size.
//!
//! A good model reads clean text whatever is done to its colours, so only the probes show a small fault.

use modelcut_manifests::export::{DimRange, OcrSizes, PixelScaling, Resize};
use modelcut_media::{Filter, Quad};

use super::reading::{Networks, Reader, Reading};
use crate::media::{NOTICE, SIGN};
use crate::prelude::*;
use crate::tasks::images::graph::{ImageGraph, are_probabilities, logarithm};

/// A detector's map is stored as the means of so many blocks.
const BLOCKS: ImageSize = ImageSize { height: 32, width: 32 };
/// How many of a line's steps are stored, at the most.
const STEPS: usize = 24;
/// Where the first line of the sign is.
const HEADING: [f32; 4] = [12.0, 8.0, 332.0, 56.0];

#[derive(Serialize, Deserialize)]
pub struct OcrCases {
    pub charset: Vec<String>,
    /// The sign comes first.
    pub pages: Vec<Page>,
    pub maps: Vec<(ImageSize, Vec<f32>)>,
    pub lines: Vec<(ImageSize, Vec<Prediction>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub image: Media,
    pub expected: Reading,
}

struct Graphs<'a> {
    graphs: [ImageGraph<'a>; 2],
    pixels: [PixelScaling; 2],
}

impl Networks for Graphs<'_> {
    type Error = Error;

    fn detect(&mut self, page: &Image) -> Result<Vec<f32>, Error> {
        let map = self.graphs[0].values(page, &self.pixels[0])?;
        let refusal = self.graphs[0].refusal("it gives no probabilities", "export the detector with its final sigmoid");
        if are_probabilities(&map, 1) { Ok(map) } else { Err(refusal) }
    }

    fn recognize(&mut self, line: &Image) -> Result<Vec<f32>, Error> {
        let mut values = self.graphs[1].values(line, &self.pixels[1])?;
        let classes = values.len() / (line.size().width / OcrSizes::STRIDE);
        if !are_probabilities(&values, classes) {
            values = values.chunks(classes).flat_map(softmax).collect();
        }
        Ok(values)
    }
}

pub fn prepare(source: &Onnx, sizes: OcrSizes, characters: usize, progress: &dyn Progress) -> Result<OcrCases, Error> {
    let [detector, recognizer] = source.files.roles(OcrSizes::ROLES)?.map(|path| ImageGraph::open(source, path));
    let (detector, recognizer) = (detector?, recognizer?);
    let (pixels, charset) =
        (detector.settings(|it| it.ocr_pixels())?, recognizer.settings(|it| it.charset(characters))?);
    let (mut graphs, reader) = (Graphs { graphs: [detector, recognizer], pixels }, Reader { sizes, charset: &charset });
    let _bar = progress.start("Computing the reference", None, Unit::Steps);

    let (sign, mut pages) = (Image::decode(SIGN.0, SIGN.1)?, Vec::new());
    for (name, image) in [(SIGN.0, &sign), (NOTICE.0, &Image::decode(NOTICE.0, NOTICE.1)?)] {
        pages.push(Page { image: media::store_image(name, image)?, expected: reader.read(&mut graphs, image)? });
    }
    let (mut maps, mut lines) = (Vec::new(), Vec::new());
    for (height, width) in probes(sizes.page_height, 240).into_iter().zip(probes(sizes.page_width, 400)) {
        let size = ImageSize { height, width };
        maps.push((size, map(&mut graphs, &sign, size)?));
    }
    for width in probes(sizes.line_width, 320) {
        let size = ImageSize { height: sizes.line_height, width };
        lines.push((size, steps(&mut graphs, &sign, size)?.iter().map(|logits| summarize(logits)).collect()));
    }
    Ok(OcrCases { charset, pages, maps, lines })
}

fn probes(DimRange { min, max, step }: DimRange, usual: usize) -> [usize; 3] {
    [min, usual.clamp(min, max) - (usual.clamp(min, max) - min) % step, max]
}

/// What the detector makes of the sign at this size, in blocks.
pub fn map<N: Networks>(networks: &mut N, sign: &Image, size: ImageSize) -> Result<Vec<f32>, N::Error> {
    Ok(Filter::Area.apply(&networks.detect(&sign.resized(size, Resize::Stretch, Filter::Area))?, size, BLOCKS))
}

/// The log-probabilities at some steps of the sign's heading, which is repeated to this size.
pub fn steps<N: Networks>(networks: &mut N, sign: &Image, size: ImageSize) -> Result<Vec<Vec<f32>>, N::Error> {
    let [length, height] = Quad::upright(HEADING).sides();
    let width = (size.height as f32 * length / height) as usize;
    let heading = Quad::upright(HEADING).rectified(sign, ImageSize { width, ..size });
    let values = networks.recognize(&Image::draw(size, |x, y| heading.pixel(x % width, y)))?;
    let count = size.width / OcrSizes::STRIDE;
    let kept = values.chunks(values.len() / count).step_by(count.div_ceil(STEPS));
    Ok(kept.map(|step| step.iter().copied().map(logarithm).collect()).collect())
}
