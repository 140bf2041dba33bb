//! Resizes as react-native-executorch does, with OpenCV's filters, and maps a point back to the original.

#![expect(clippy::arithmetic_side_effects, reason = "places within an image, whose sides are bounded")]

use modelcut_manifests::export::{ImageSize, Resize};

use super::Image;

#[derive(Clone, Copy)]
pub enum Filter {
    /// Between the two nearest pixels, however far the image shrinks.
    Linear,
    /// The mean of what a pixel covers.
    Area,
}

impl Filter {
    /// One plane of values, row by row.
    pub fn apply(self, plane: &[f32], from: ImageSize, to: ImageSize) -> Vec<f32> {
        let (across, down) = (self.taps(from.width, to.width), self.taps(from.height, to.height));
        let mut resized = Vec::with_capacity(to.height * to.width);
        for rows in &down {
            let mut mixed = vec![0.0; from.width];
            for &(row, weight) in rows {
                mixed.iter_mut().zip(&plane[row * from.width..]).for_each(|(sum, value)| *sum += value * weight);
            }
            resized.extend(across.iter().map(|taps| taps.iter().map(|&(x, weight)| mixed[x] * weight).sum::<f32>()));
        }
        resized
    }

    /// For each new pixel along one side, the old ones that it is made of, with their weights.
    fn taps(self, from: usize, to: usize) -> Vec<Vec<(usize, f32)>> {
        let ratio = from as f64 / to as f64;
        let taps = |place: f64| match self {
            Self::Linear => {
                let centre = ((place + 0.5) * ratio - 0.5).max(0.0);
                let (left, share) = (centre as usize, centre.fract() as f32);
                vec![(left, 1.0 - share), ((left + 1).min(from - 1), share)]
            }
            Self::Area => {
                let (start, end) = (place * ratio, (place + 1.0) * ratio);
                let share = |old: f64| (end.min(old + 1.0) - start.max(old)) / ratio;
                Vec::from_iter((start as usize..from.min(end.ceil() as usize)).map(|it| (it, share(it as f64) as f32)))
            }
        };
        (0..to).map(|place| taps(place as f64)).collect()
    }
}

impl Image {
    /// A letterbox is centred on black.
    pub fn resized(&self, size: ImageSize, resize: Resize, filter: Filter) -> Self {
        let from = self.size();
        let [across, down] = scales(from, size, resize);
        let scaled = |side: usize, scale: f64| ((side as f64 * scale).round() as usize).max(1);
        let inner = ImageSize { height: scaled(from.height, down), width: scaled(from.width, across) };
        let planes = self.planes();
        let planes = Vec::from_iter(planes.chunks(from.height * from.width).map(|it| filter.apply(it, from, inner)));
        let (left, top) = ((size.width - inner.width) / 2, (size.height - inner.height) / 2);
        Self::draw(size, |x, y| match (x.wrapping_sub(left), y.wrapping_sub(top)) {
            (x, y) if x < inner.width && y < inner.height => {
                [0, 1, 2].map(|channel| planes[channel][y * inner.width + x].round() as u8)
            }
            _ => [0; 3],
        })
    }
}

/// Where a point of a `resized` image lies in the `original`.
pub fn in_original([x, y]: [f32; 2], resized: ImageSize, original: ImageSize, resize: Resize) -> [f32; 2] {
    let [across, down] = scales(original, resized, resize);
    let back = |place: f32, scale: f64, resized: usize, original: usize| {
        ((f64::from(place) - (resized as f64 - original as f64 * scale) / 2.0) / scale) as f32
    };
    [back(x, across, resized.width, original.width), back(y, down, resized.height, original.height)]
}

fn scales(from: ImageSize, to: ImageSize, resize: Resize) -> [f64; 2] {
    let (across, down) = (to.width as f64 / from.width as f64, to.height as f64 / from.height as f64);
    match resize {
        Resize::Stretch => [across, down],
        Resize::Letterbox => [across.min(down); 2],
    }
}
