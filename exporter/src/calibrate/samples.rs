//! What a general graph is calibrated on: the user's pictures or tensors, or a text, as its methods take them.

use modelcut_formats::tensors;
use modelcut_manifests::export::{DimRange, ImageSize, MediaFile, OcrSizes, PixelScaling, Resize};
use modelcut_media::{Filter, Image, in_original, ocr};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rayon::prelude::*;

use super::synthetic_images;
use crate::error::{Error, OUR_FAULT, Result, refusal};
use crate::ir::eval::{Batch, Run, Sample};
use crate::ir::{Array, Dim, Graph, Model, Op, Port, TensorType};

/// No more files are read.
pub const MOST_FILES: usize = 32;
/// Each is searched whole for its lines, which takes a second or two.
const MOST_PAGES: usize = 8;
/// A detector sees only what is near, so parts of pages of this side serve for the many runs that choose its layers.
const PART: usize = 320;
const WHOLE_PAGES: usize = 3;
const MOST_LINES: usize = 48;

/// For each method. The first are the ones to judge by.
pub fn read(model: &Model, files: &[MediaFile]) -> Result<Vec<Vec<Sample>>> {
    let ports = Vec::from_iter(model.methods.iter().flat_map(Graph::arguments).map(|it| it.0));
    match (&model.methods[..], &ports[..]) {
        ([graph], &[Port::Image { size, white }]) => {
            let resize = if model.interface.contract().letterboxes { Resize::Letterbox } else { Resize::Stretch };
            let read = |file: &MediaFile| Ok(Image::read(&file.path)?.resized(size, resize, Filter::Linear));
            let images =
                files.par_iter().map(read).collect::<Vec<Result<_>>>().into_iter().collect::<Result<Vec<_>>>()?;
            Ok(vec![pictures(model, graph, &images, scaled(white))?])
        }
        ([detector, recognizer], [Port::Page, Port::TextLine]) => pages_and_lines(model, [detector, recognizer], files),
        (graphs, _) => of_tensors(graphs, files),
    }
}

/// Pictures of our own, if the model takes one. They serve four bits, which ask only which directions are loud.
pub fn synthetic(model: &Model, count: usize) -> Result<Option<Vec<Sample>>> {
    let Some((graph, Port::Image { size, white }, _)) = model.tower() else { return Ok(None) };
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let images = (0..count).map(|n| synthetic_images::draw(size, (n % 6 + 1) as f32 / 6.0, &mut random));
    pictures(model, graph, &Vec::from_iter(images), scaled(white)).map(Some)
}

/// `None` unless the graph takes tokens, and nothing but what goes with them. A text that is too short is padded.
pub fn of_text(graph: &Graph, tokens: &[u32]) -> Option<Sample> {
    let argument = |(port, ty): (Port, &TensorType)| {
        let [batch, length] = &ty.shape[..] else { return None };
        let (DimRange { min, max, step }, batch) = (range(length), range(batch).min);
        let length = (min + tokens.len().saturating_sub(min).next_multiple_of(step)).min(max);
        let element = |at: usize| match port {
            Port::Tokens => Some(tokens.get(at % length).map_or(0.0, |&token| token as f32)),
            Port::Mask => Some(f32::from(at % length < tokens.len())),
            Port::TokenTypes => Some(0.0),
            _ => None,
        };
        Some(Array::new(&[batch, length], (0..batch * length).map(element).collect::<Option<Vec<_>>>()?))
    };
    Sample::new(graph, graph.arguments().map(argument).collect::<Option<_>>()?)
        .ok()
        .filter(|it| !it.arguments.is_empty())
}

/// A file goes to each method that takes its tensors.
fn of_tensors(graphs: &[Graph], files: &[MediaFile]) -> Result<Vec<Vec<Sample>>> {
    let hint =
        "save one call's inputs under their names, as `numpy.savez` does; pictures need a `--task` that takes them";
    let mut samples = Vec::from_iter(graphs.iter().map(|_| Vec::new()));
    for MediaFile { path, .. } in files {
        let named = tensors::read(path).map_err(|error| Error::of(error.cause, hint))?;
        if named.iter().any(|(_, array)| array.values.iter().any(|value| value.is_nan())) {
            return Err(refusal(path, "it holds a NaN", "leave it out"));
        }
        let sample = |graph: &Graph| {
            let names = graph.nodes.iter().filter(|node| matches!(node.op, Op::Input(..))).map(|node| &*node.name);
            let arrays = tensors::in_order(named.clone(), &Vec::from_iter(names))?;
            let narrowed = arrays.iter().map(|it| Array::new(&it.shape, it.values.iter().map(|&value| value as f32)));
            Sample::new(graph, narrowed.collect())
        };
        let outcomes = Vec::from_iter(graphs.iter().map(sample));
        if let (Some(Err(cause)), true) = (outcomes.first(), outcomes.iter().all(|it| it.is_err())) {
            return Err(refusal(path, cause, hint));
        }
        samples.iter_mut().zip(outcomes).for_each(|(samples, outcome)| samples.extend(outcome));
    }
    Ok(samples)
}

/// As the app reads a page: the recognizer gets the lines that the detector finds.
fn pages_and_lines(
    model: &Model,
    [detector, recognizer]: [&Graph; 2],
    files: &[MediaFile],
) -> Result<Vec<Vec<Sample>>> {
    let side =
        |graph: &Graph, axis: usize| graph.arguments().fold(DimRange::fixed(1), |_, it| range(&it.1.shape[axis]));
    let [page_height, page_width] = [2, 3].map(|axis| side(detector, axis));
    let sizes =
        OcrSizes { page_height, page_width, line_height: side(recognizer, 2).max, line_width: side(recognizer, 3) };
    let (mut pages, mut parts, mut lines) = (Vec::new(), Vec::new(), Vec::new());
    for file in files.iter().take(MOST_PAGES) {
        let image = Image::read(&file.path)?;
        let page = ocr::page(&image, &sizes);
        let batch = Batch::of(pictures(model, detector, std::slice::from_ref(&page), ocr::page_values)?);
        let map = Run::new(detector, &batch, None).complete(detector, &model.weights)?;
        let found = ocr::find_lines(map.values(), page.size(), image.size());
        for (turn, &line) in found.iter().step_by(found.len().div_ceil(MOST_LINES / 2).max(1)).enumerate() {
            lines.extend(ocr::line_pieces(&image, line, &sizes).into_iter().map(|piece| (turn, piece)));
        }
        for (turn, line) in found.iter().step_by(found.len().div_ceil(2).max(1)).enumerate() {
            let [left, top, right, bottom] = line.bounds();
            // Where the line lies on the page, as a share of the way between the page's corners.
            let corners = [[0.0; 2], [page.size().width as f32, page.size().height as f32]];
            let [from, to] = corners.map(|corner| in_original(corner, page.size(), image.size(), Resize::Letterbox));
            let share = |axis: usize, centre: f32| (centre - from[axis]) / (to[axis] - from[axis]);
            parts.push((turn, part(&page, [share(0, (left + right) / 2.0), share(1, (top + bottom) / 2.0)], &sizes)));
        }
        pages.push(page);
    }
    if lines.is_empty() {
        let hint = "give `calibration_media` pictures of text, like those that the app will read";
        return Err(model.source.error("the detector finds no text in the calibration pictures", hint));
    }
    // The pages take turns, so that the first few samples are of several.
    let [parts, mut lines] = [parts, lines].map(|mut images| {
        images.sort_by_key(|it| it.0);
        Vec::from_iter(images.into_iter().map(|it| it.1))
    });
    lines.truncate(MOST_LINES);
    let pages = Vec::from_iter(parts.into_iter().chain(pages.into_iter().take(WHOLE_PAGES)));
    Ok(vec![
        pictures(model, detector, &pages, ocr::page_values)?,
        pictures(model, recognizer, &lines, ocr::line_values)?,
    ])
}

/// Around the point that lies at such `shares` of its width and height.
fn part(page: &Image, shares: [f32; 2], sizes: &OcrSizes) -> Image {
    let cut = |whole: usize, DimRange { min, step, .. }: DimRange, share: f32| {
        let length = (min + PART.saturating_sub(min).next_multiple_of(step)).min(whole);
        (((whole as f32 * share) as usize).saturating_sub(length / 2).min(whole - length), length)
    };
    let (left, width) = cut(page.size().width, sizes.page_width, shares[0]);
    let (top, height) = cut(page.size().height, sizes.page_height, shares[1]);
    Image::draw(ImageSize { height, width }, |x, y| page.pixel(left + x, top + y))
}

fn pictures(
    model: &Model,
    graph: &Graph,
    images: &[Image],
    values: impl Fn(&Image) -> Vec<f32>,
) -> Result<Vec<Sample>> {
    let sample = |image: &Image| {
        let ImageSize { height, width } = image.size();
        let sample = Sample::new(graph, vec![Array::new(&[1, 3, height, width], values(image))]);
        sample.map_err(|cause| model.source.error(cause, OUR_FAULT))
    };
    images.iter().map(sample).collect()
}

fn scaled(white: u8) -> impl Fn(&Image) -> Vec<f32> {
    move |image| image.scaled(&PixelScaling { scale: f32::from(white) / 255.0, ..PixelScaling::UNIT })
}

fn range(dim: &Dim) -> DimRange {
    DimRange { min: dim.range().0 as usize, max: dim.bound(), step: dim.step() }
}
