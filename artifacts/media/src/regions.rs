//! The connected regions of a bitmap, as OpenCV's contours enclose them, and the least rectangle around each.

#![expect(clippy::arithmetic_side_effects, reason = "places within an image, whose sides are bounded")]

use modelcut_manifests::export::ImageSize;

use super::quad::Point;

type Pixel = [i64; 2];

/// The first four share a side.
const NEIGHBOURS: [Pixel; 8] = [[1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]];

pub struct Region(Vec<Pixel>);

/// At any angle.
pub struct Rectangle {
    centre: Point,
    /// Along the first side, and of length 1.
    direction: Point,
    pub sides: [f32; 2],
}

/// Each region of set pixels, and each hole in one with its rim, from the top down.
pub fn regions(bitmap: &[bool], ImageSize { height, width }: ImageSize) -> Vec<Region> {
    let mut grid = Grid::around([0, 0], [width as i64 - 1, height as i64 - 1]);
    let pixels = || (0..height as i64).flat_map(|y| (0..width as i64).map(move |x| [x, y]));
    pixels().zip(bitmap).for_each(|(pixel, &is_set)| grid.put(pixel, is_set));
    grid.take([-1, -1]);
    let region = |pixel| {
        let (is_set, pixels) = (grid.get(pixel)?, grid.take(pixel));
        let rim = pixels.iter().filter(|_| !is_set).flat_map(|&pixel| around(pixel, 4));
        Some(Region(rim.chain(pixels.iter().copied()).collect()))
    };
    pixels().filter_map(region).collect()
}

impl Region {
    /// The mean of a plane of this `width` over the region and all that it encloses.
    pub fn mean(&self, plane: &[f32], width: usize) -> f32 {
        let corner = |pick: fn(i64, i64) -> i64| {
            self.0.iter().fold(self.0[0], |corner, pixel| [pick(corner[0], pixel[0]), pick(corner[1], pixel[1])])
        };
        let (first, last) = (corner(i64::min), corner(i64::max));
        let mut grid = Grid::around(first, last);
        self.0.iter().for_each(|&pixel| grid.put(pixel, true));
        grid.take(grid.origin);
        let pixels = (first[1]..=last[1]).flat_map(|y| (first[0]..=last[0]).map(move |x| [x, y]));
        let inside = pixels.filter(|&pixel| grid.get(pixel).is_some());
        let values = Vec::from_iter(inside.map(|[x, y]| f64::from(plane[y as usize * width + x as usize])));
        (values.iter().sum::<f64>() / values.len() as f64) as f32
    }

    /// It has a side on the convex hull. `None` for a single pixel.
    pub fn rectangle(&self) -> Option<Rectangle> {
        let hull = Vec::from_iter(self.hull().into_iter().map(|pixel| pixel.map(|place| place as f32)));
        let along = |(from, to): (&Point, &Point)| {
            let length = (to[0] - from[0]).hypot(to[1] - from[1]);
            let [x, y] = [0, 1].map(|axis| (to[axis] - from[axis]) / length);
            let [(u, first), (v, second)] = [[x, y], [-y, x]].map(|axis| {
                let reach = hull.iter().map(|point| point[0] * axis[0] + point[1] * axis[1]);
                let (least, most) = (reach.clone().fold(f32::MAX, f32::min), reach.fold(f32::MIN, f32::max));
                (least.midpoint(most), most - least)
            });
            Rectangle { centre: [u * x - v * y, u * y + v * x], direction: [x, y], sides: [first, second] }
        };
        let area = |rectangle: &Rectangle| rectangle.sides[0] * rectangle.sides[1];
        hull.iter().zip(hull.iter().cycle().skip(1)).map(along).min_by(|a, b| area(a).total_cmp(&area(b)))
    }

    /// Andrew's monotone chain.
    fn hull(&self) -> Vec<Pixel> {
        let mut pixels = self.0.clone();
        pixels.sort_unstable();
        let half = |pixels: &mut dyn Iterator<Item = &Pixel>| {
            let mut chain: Vec<Pixel> = Vec::new();
            for &c in pixels {
                while let [.., a, b] = chain[..]
                    && (b[0] - a[0]) * (c[1] - a[1]) <= (b[1] - a[1]) * (c[0] - a[0])
                {
                    chain.pop();
                }
                chain.push(c);
            }
            chain.pop();
            chain
        };
        [half(&mut pixels.iter()), half(&mut pixels.iter().rev())].concat()
    }
}

impl Rectangle {
    pub fn corners(&self) -> [Point; 4] {
        let Self { centre, direction: [x, y], sides } = *self;
        [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[u, v]| {
            let (u, v) = (u * sides[0], v * sides[1]);
            [centre[0] + u * x - v * y, centre[1] + u * y + v * x]
        })
    }
}

/// A bitmap with an unset border of one pixel. `None` is a pixel that has been taken.
struct Grid {
    origin: Pixel,
    width: i64,
    cells: Vec<Option<bool>>,
}

impl Grid {
    fn around(first: Pixel, last: Pixel) -> Self {
        let [width, height] = [0, 1].map(|axis| last[axis] - first[axis] + 3);
        Self { origin: first.map(|place| place - 1), width, cells: vec![Some(false); (width * height) as usize] }
    }

    fn cell(&mut self, [x, y]: Pixel) -> Option<&mut Option<bool>> {
        let (x, y) = (x - self.origin[0], y - self.origin[1]);
        if x < 0 || y < 0 || x >= self.width { None } else { self.cells.get_mut((y * self.width + x) as usize) }
    }

    fn get(&mut self, pixel: Pixel) -> Option<bool> {
        *self.cell(pixel)?
    }

    fn put(&mut self, pixel: Pixel, is_set: bool) {
        self.cell(pixel).into_iter().for_each(|cell| *cell = Some(is_set));
    }

    /// The pixels like `start` that are joined to it. Set ones join at their corners too.
    fn take(&mut self, start: Pixel) -> Vec<Pixel> {
        let (kind, mut waiting, mut taken) = (self.get(start) == Some(true), vec![start], Vec::new());
        while let Some(pixel) = waiting.pop() {
            if self.cell(pixel).is_some_and(|cell| cell.take_if(|is_set| *is_set == kind).is_some()) {
                waiting.extend(around(pixel, if kind { 8 } else { 4 }));
                taken.push(pixel);
            }
        }
        taken
    }
}

fn around([x, y]: Pixel, neighbours: usize) -> impl Iterator<Item = Pixel> {
    NEIGHBOURS[..neighbours].iter().map(move |step| [x + step[0], y + step[1]])
}
