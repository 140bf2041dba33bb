//! Pictures of what a model found: numbered outlines, and masks.

use modelcut_media::Quad;

use crate::prelude::*;

/// Each digit's five rows of three dots, as five octal digits.
const DIGITS: [u16; 10] = [0o75557, 0o26227, 0o71747, 0o71717, 0o55711, 0o74717, 0o74757, 0o71111, 0o75757, 0o75717];

/// Those of neighbouring classes lie far apart on the colour wheel.
pub fn colour(class: usize) -> [u8; 3] {
    let hue = (class as f32 * 137.5 % 360.0) / 60.0;
    [5.0, 3.0, 1.0].map(|offset: f32| {
        let sector = (offset + hue) % 6.0;
        (235.0 * (1.0 - sector.min(4.0 - sector).clamp(0.0, 1.0))) as u8
    })
}

/// Each shape in the colour of its class, and numbered from 1 at its top left.
pub fn outlined(image: &Image, shapes: &[(Quad, usize)]) -> Image {
    let ImageSize { height, width } = image.size();
    let (pen, mut canvas) = ((height.max(width) / 400 + 1) as f32, image.clone());
    let within = |[x, y]: [f32; 2]| [x.min(width as f32 - pen).max(0.0), y.min(height as f32 - pen).max(0.0)];
    for (index, &(Quad(corners), class)) in shapes.iter().enumerate().rev() {
        let (corners, colour) = (corners.map(within), colour(class));
        for (from, to) in corners.iter().zip(corners.iter().cycle().skip(1)) {
            let steps = (to[0] - from[0]).hypot(to[1] - from[1]).ceil().max(1.0);
            for share in (0..=steps as usize).map(|step| step as f32 / steps) {
                canvas.fill([0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * share), [pen; 2], colour);
            }
        }
        let (number, [x, y]) = ((index + 1).to_string(), corners[0]);
        let (dot, columns) = (pen + 1.0, 4.0 * number.len() as f32 + 1.0);
        let left = (x - columns * dot).max(0.0);
        canvas.fill([left, y], [columns * dot, 7.0 * dot], colour);
        for (place, digit) in number.bytes().enumerate() {
            for bit in (0..15).filter(|bit| DIGITS[usize::from(digit - b'0')] >> (14 - bit) & 1 == 1) {
                let [column, row] = [4 * place + bit % 3, bit / 3].map(|it| (it + 1) as f32 * dot);
                canvas.fill([left + column, y + row], [dot; 2], [0; 3]);
            }
        }
    }
    canvas
}

/// `classes` has one for each pixel of a mask of this `size`. As in the app, class 0 is left clear.
pub fn masked(image: &Image, classes: &[usize], size: ImageSize) -> Image {
    let ImageSize { height, width } = image.size();
    Image::draw(image.size(), |x, y| {
        let (pixel, class) =
            (image.pixel(x, y), classes[y * size.height / height * size.width + x * size.width / width]);
        let paint = if class == 0 { pixel } else { colour(class) };
        [0, 1, 2].map(|channel| pixel[channel].midpoint(paint[channel]))
    })
}
