//! Four corners in an image, and the upright picture of what lies between them.

use modelcut_manifests::export::ImageSize;

use super::Image;

/// Its column and row, in pixels.
pub type Point = [f32; 2];

/// Clockwise from the top left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quad(pub [Point; 4]);

impl Quad {
    pub fn upright([left, top, right, bottom]: [f32; 4]) -> Self {
        Self([[left, top], [right, top], [right, bottom], [left, bottom]])
    }

    /// From corners in any order, which they keep if one of them would take two places.
    pub fn ordered(corners: [Point; 4]) -> Self {
        let furthest = |[across, down]: Point| {
            let reach = |corner: &usize| corners[*corner][0] * across + corners[*corner][1] * down;
            (0..4).rev().max_by(|a, b| reach(a).total_cmp(&reach(b))).unwrap_or_default()
        };
        let places = [[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]].map(furthest);
        Self(if (0..4).all(|corner| places.contains(&corner)) { places.map(|it| corners[it]) } else { corners })
    }

    /// The longer of each pair of sides: its width and its height.
    pub fn sides(self) -> [f32; 2] {
        let (Self([a, b, c, d]), length) = (self, |p: Point, q: Point| (p[0] - q[0]).hypot(p[1] - q[1]));
        [length(a, b).max(length(d, c)), length(a, d).max(length(b, c))]
    }

    /// Left, top, right and bottom.
    pub fn bounds(self) -> [f32; 4] {
        let widened = |[left, top, right, bottom]: [f32; 4], &[x, y]: &Point| {
            [left.min(x), top.min(y), right.max(x), bottom.max(y)]
        };
        self.0.iter().fold([f32::MAX, f32::MAX, f32::MIN, f32::MIN], widened)
    }

    /// The part between two shares of its width.
    pub fn part(self, start: f32, end: f32) -> Self {
        let Self([a, b, c, d]) = self;
        Self([between(a, b, start), between(a, b, end), between(d, c, end), between(d, c, start)])
    }

    /// As OpenCV's `warpPerspective`, bicubic and with the image's edges repeated.
    pub fn rectified(self, image: &Image, size: ImageSize) -> Image {
        let [[x0, y0], [x1, y1], [x2, y2], [x3, y3]] = self.0.map(|corner| corner.map(f64::from));
        // The projection of the unit square onto the corners.
        let (skew_x, skew_y) = (x0 - x1 + x2 - x3, y0 - y1 + y2 - y3);
        let area = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2);
        let g = (skew_x * (y3 - y2) - (x3 - x2) * skew_y) / area;
        let h = ((x1 - x2) * skew_y - skew_x * (y1 - y2)) / area;
        let whole = image.size();
        Image::draw(size, |column, row| {
            let (u, v) = (column as f64 / size.width as f64, row as f64 / size.height as f64);
            let place = |p0: f64, p1: f64, p3: f64| {
                ((p1 - p0 + g * p1) * u + (p3 - p0 + h * p3) * v + p0) / (g * u + h * v + 1.0)
            };
            let (across, mut sum) = (cubic(place(x0, x1, x3), whole.width), [0.0; 3]);
            for (y, down) in cubic(place(y0, y1, y3), whole.height) {
                for (x, weight) in across {
                    let [red, green, blue] = image.pixel(x, y);
                    sum[0] += f64::from(red) * weight * down;
                    sum[1] += f64::from(green) * weight * down;
                    sum[2] += f64::from(blue) * weight * down;
                }
            }
            sum.map(|value| value.round() as u8)
        })
    }
}

fn between(from: Point, to: Point, share: f32) -> Point {
    [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * share)
}

/// The four pixels around a place on one side, with their weights. OpenCV tells 32 places apart within a pixel.
fn cubic(place: f64, side: usize) -> [(usize, f64); 4] {
    const A: f64 = -0.75;
    let place = (place * 32.0).round() / 32.0;
    [-1.0, 0.0, 1.0, 2.0].map(|offset| {
        let pixel = place.floor() + offset;
        let weight = match (pixel - place).abs() {
            t if t <= 1.0 => ((A + 2.0) * t - (A + 3.0)) * t * t + 1.0,
            t => A * (((t - 5.0) * t + 8.0) * t - 4.0),
        };
        ((pixel as usize).min(side.saturating_sub(1)), weight)
    })
}
