//! The app's image operations. The expected values are those of its OpenCV, 4.11.0, called as it calls that.

use modelcut_manifests::export::Resize::{Letterbox, Stretch};
use modelcut_manifests::export::{DimRange, ImageSize, OcrSizes};
use modelcut_media::Filter::{Area, Linear};
use modelcut_media::{Image, Quad, in_original, ocr};

fn size(width: usize, height: usize) -> ImageSize {
    ImageSize { height, width }
}

fn pattern() -> Image {
    Image::draw(size(14, 10), |x, y| [(x * x * 5 + y * 37) as u8; 3])
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[impl Copy + Into<f32>], tolerance: f32) {
    let is_near = found.iter().zip(expected).all(|(found, &expected)| (found - expected.into()).abs() <= tolerance);
    assert!(is_near && found.len() >= expected.len(), "{found:?}");
}

#[test]
fn resizing_and_warping_are_within_one_level_of_opencv() {
    let resized = |width, height, filter| pattern().resized(size(width, height), Stretch, filter).planes();
    assert_near(&resized(4, 3, Linear), &[52u8, 157, 128, 190, 175, 56, 188, 122, 42, 147, 119, 213], 1.0);
    assert_near(&resized(4, 3, Area), &[58u8, 154, 126, 132, 173, 107, 135, 127, 68, 127, 132, 132], 1.0);
    assert_near(&resized(17, 12, Linear)[5 * 17 + 4..], &[199u8, 204, 48, 57, 108, 164], 1.0);
    assert_near(&resized(17, 12, Area)[5 * 17 + 4..], &[198u8, 228, 32, 56, 105, 158], 1.0);
    let warped = Quad([[1.0, 2.0], [12.0, 0.0], [14.0, 7.0], [2.0, 10.0]]).rectified(&pattern(), size(4, 3));
    assert_near(&warped.planes(), &[79u8, 131, 71, 164, 173, 179, 146, 87, 0, 95, 104, 69], 1.0);
}

#[test]
fn a_letterbox_is_centred_on_black_and_its_points_map_back() {
    let boxed = Image::draw(size(20, 10), |_, _| [9; 3]).resized(size(10, 11), Letterbox, Linear);
    assert_eq!(Vec::from_iter((0..11).map(|y| boxed.pixel(0, y)[0])), [0, 0, 0, 9, 9, 9, 9, 9, 0, 0, 0]);
    assert_eq!(in_original([10.0, 3.0], boxed.size(), size(20, 10), Letterbox), [20.0, 0.0]);
}

#[test]
fn tilted_lines_are_found_and_hollow_faint_or_thin_ones_are_not() {
    let probability = |(x, y): (i32, i32)| match (x, y) {
        (8..70, _) if (4 * y - x - 40).abs() <= 14 => 0.9,
        (6..38, 42..58) => 0.0,
        (4..40, 40..60) => 0.9,
        (60.., 50..62) => 0.7,
        (60.., 40..46) => 0.5,
        (80..90, 2..5) => 1.0,
        _ => 0.0,
    };
    let map = Vec::from_iter((0..64).flat_map(|y| (0..96).map(move |x| (x, y))).map(probability));
    let lines = ocr::find_lines(&map, size(96, 64), size(96, 64));
    let expected =
        [53.72, 43.72, 95.0, 43.72, 95.0, 63.0, 53.72, 63.0, 4.77, 2.94, 76.06, 20.77, 72.18, 36.29, 0.88, 18.47];
    assert_eq!(lines.len(), 2);
    assert_near(&Vec::from_iter(lines.iter().flat_map(|line| line.0.concat())), &expected, 0.01);
}

#[test]
fn a_line_is_padded_to_a_step_then_squeezed_and_then_split() {
    let range = DimRange { min: 16, max: 40, step: 8 };
    let sizes = OcrSizes { page_height: range, page_width: range, line_height: 4, line_width: range };
    let pieces = |length: f32| ocr::line_pieces(&pattern(), Quad::upright([0.0, 0.0, length, 1.0]), &sizes);
    let widths = |length| Vec::from_iter(pieces(length).iter().map(|piece| piece.size().width));
    assert_eq!([1.0, 4.5, 11.0, 12.0].map(widths), [vec![16], vec![24], vec![40], vec![24, 24]]);
    assert_eq!(pieces(4.5)[0].pixel(18, 0), [128; 3]);
}
