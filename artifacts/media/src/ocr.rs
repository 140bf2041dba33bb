//! What react-native-executorch 0.10 gives a text detector and a recognizer, and how it gets from one to the other.

use modelcut_manifests::export::{DimRange, ImageSize, OcrSizes, PixelScaling, Resize};

use super::regions::{Region, regions};
use super::{Filter, Image, Quad, in_original};

const TEXT_PROBABILITY: f32 = 0.3;
const MIN_SCORE: f32 = 0.6;
/// The detector marks each line shrunk by its area over its perimeter, times this.
const UNCLIP_RATIO: f32 = 1.5;
const MIN_SIDE: f32 = 3.0;
const MAX_CANDIDATES: usize = 1000;
/// A line that is wider than the recognizer by no more than this is squeezed, and not split.
const MAX_SQUEEZE: f32 = 1.15;
const PADDING: [u8; 3] = [128; 3];

/// The detector's input.
pub fn page(image: &Image, sizes: &OcrSizes) -> Image {
    let [height, width] = [image.size().height as f32, image.size().width as f32];
    let scale = (sizes.page_height.max as f32 / height).min(sizes.page_width.max as f32 / width).min(1.0);
    let size =
        ImageSize { height: snap(height * scale, sizes.page_height), width: snap(width * scale, sizes.page_width) };
    image.resized(size, Resize::Letterbox, Filter::Area)
}

pub fn page_values(page: &Image) -> Vec<f32> {
    page.scaled(&PixelScaling::IMAGENET)
}

/// The lines of the `original` image, from the probabilities that the detector gave for its `page`.
pub fn find_lines(map: &[f32], page: ImageSize, original: ImageSize) -> Vec<Quad> {
    let within = |[x, y]: [f32; 2], size: ImageSize, margin: f32| {
        [x.clamp(0.0, size.width as f32 - margin), y.clamp(0.0, size.height as f32 - margin)]
    };
    let is_legible = |sides: [f32; 2]| sides.iter().all(|&side| side >= MIN_SIDE);
    let line = |region: &Region| {
        let mut rectangle = region.rectangle().filter(|it| is_legible(it.sides))?;
        let [a, b] = rectangle.sides;
        rectangle.sides = [a, b].map(|side| side + UNCLIP_RATIO * a * b / (a + b));
        let placed = |it| within(in_original(within(it, page, 1.0), page, original, Resize::Letterbox), original, 0.0);
        let quad = Quad::ordered(rectangle.corners().map(placed));
        (is_legible(quad.sides()) && region.mean(map, page.width) >= MIN_SCORE).then_some(quad)
    };
    let bitmap = Vec::from_iter(map.iter().map(|&probability| probability > TEXT_PROBABILITY));
    regions(&bitmap, page).iter().rev().take(MAX_CANDIDATES).filter_map(line).collect()
}

/// The recognizer's inputs for one line, from left to right.
pub fn line_pieces(image: &Image, line: Quad, sizes: &OcrSizes) -> Vec<Image> {
    let (height, widest) = (sizes.line_height, sizes.line_width.max as f32);
    let natural = |quad: Quad| (height as f32 * quad.sides()[0] / quad.sides()[1]).round().max(1.0);
    let pieces = if natural(line) > widest * MAX_SQUEEZE { (natural(line) / widest).ceil() } else { 1.0 };
    let piece = |index: usize| {
        let quad = line.part(index as f32 / pieces, (index as f32 + 1.0) / pieces);
        let width = natural(quad).min(widest) as usize;
        let content = quad.rectified(image, ImageSize { height, width });
        let canvas = ImageSize { height, width: snap(natural(quad), sizes.line_width) };
        Image::draw(canvas, |x, y| if x < width { content.pixel(x, y) } else { PADDING })
    };
    (0..pieces as usize).map(piece).collect()
}

pub fn line_values(piece: &Image) -> Vec<f32> {
    piece.scaled(&PixelScaling::SIGNED)
}

/// The least size in the range that holds this one, or else its largest.
fn snap(size: f32, DimRange { min, max, step }: DimRange) -> usize {
    (size.round() as usize).saturating_sub(min).next_multiple_of(step).saturating_add(min).min(max)
}
