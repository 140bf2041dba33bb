//! Pools and resizing from plainer operations, for the forms that a target has no kernel for. Channels come first.

use super::{Built, Expr};
use crate::ir::{Binary, Coordinates, DType, Dim, Pool, Resize, Unary, Window};

impl<'a> Expr<'a> {
    /// Combines the places of a window along each of the last axes, which are padded already.
    pub fn slide(self, windows: &[Window], combine: Binary) -> Self {
        self.builder.attempt(|| {
            let first = self.rank()?.checked_sub(windows.len()).ok_or("there are more windows than axes")?;
            (first..).zip(windows).try_fold(self, |x, (axis, window)| {
                let count = Window { padding: [0; 2], ..*window }.count(&x.length(axis)?);
                let place = |at: usize| x.strided(axis, (at * window.dilation).into(), count.clone(), window.stride);
                (1..window.size).try_fold(place(0), |all, at| all.value().map(|_| all.binary(combine, place(at))))
            })
        })
    }

    pub fn pool_by_slices(self, Pool { is_mean, windows, .. }: Pool) -> Self {
        let margins = windows.map(|window| window.padding.map(Dim::from));
        if is_mean {
            self.mean_by_slices(&windows, &margins)
        } else {
            self.pad(&margins, f32::MIN).slide(&windows, Binary::Max)
        }
    }

    /// The margins take no part in it.
    pub fn mean_by_slices(self, windows: &[Window], margins: &[[Dim; 2]]) -> Self {
        let sum = |x: Self| x.pad(margins, 0.0).slide(windows, Binary::Add);
        self.builder.attempt(|| Ok(sum(self) / sum(self.like(1.0).expand(self.shape()?.get(2..).unwrap_or_default()))))
    }

    pub fn resize_by_lookups(self, resize: Resize) -> Self {
        let along = |x: Self, at: usize| -> Built<Self> {
            let (axis, length) = (2 + at, x.length(2 + at)?);
            Ok(match resize {
                Resize::Repeat(times) => {
                    x.select(axis, self.builder.range(&(length * &times[at].into())) / times[at] as f32)
                }
                Resize::Bilinear(size, coordinates) => {
                    let count = Dim::from(size[at]);
                    x.interpolate(axis, (x.like(&count) / &length).places(coordinates, &length, &count))
                }
            })
        };
        self.builder.attempt(|| along(along(self, 0)?, 1))
    }

    /// Where each of `count` resized pixels lies among the `length` original ones, at this scale.
    pub fn places(self, coordinates: Coordinates, length: &Dim, count: &Dim) -> Self {
        let (scale, places) = (self, self.builder.range(count).cast(DType::F32));
        match coordinates {
            Coordinates::HalfPixel => (places + 0.5) / scale - 0.5,
            Coordinates::Asymmetric => places / scale,
            Coordinates::AlignCorners => places * (scale.like(length) - 1.0) / (scale.like(count) - 1.0).max(1.0),
        }
    }

    /// What lies at whole `places` along an axis. Beyond an end lies that end.
    pub fn sample(self, axis: usize, places: Self) -> Self {
        self.builder.attempt(|| {
            let last = self.length(axis)? - 1.into();
            Ok(self.select(axis, places.cast(DType::I64).max(0.0).min(&last)))
        })
    }

    /// The same between whole places, along a straight line.
    pub fn interpolate(self, axis: usize, places: Self) -> Self {
        let before = places.unary(Unary::Floor);
        let (near, far) = (self.sample(axis, before), self.sample(axis, before + 1.0));
        near + (far - near) * (places - before).along(axis, self.rank().unwrap_or(0))
    }
}
