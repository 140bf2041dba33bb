//! An input as a bundle stores it: the rule that makes it, which takes a few bytes however large the tensor is.

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_formats::tensors::Element;
use modelcut_manifests::export::TensorDtype;

use crate::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub shape: Vec<usize>,
    pub fill: Fill,
}

/// Stored bundles depend on what each of these gives, to the bit.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fill {
    /// These values, over and over.
    Cycle(Vec<i64>),
    /// Whole numbers from `low` to `high`.
    Random {
        low: i64,
        high: i64,
        seed: u64,
    },
    /// Like a photograph, with shapes, edges and grain, from `low` to `high`.
    Picture {
        low: f64,
        high: f64,
        seed: u64,
    },
    Given(Packed),
}

impl Recipe {
    pub fn array(&self, dtype: TensorDtype) -> Result<Array, Halt> {
        let (shape, count) = (self.shape.clone(), self.shape.iter().product());
        let values: Vec<f64> = match self.fill {
            Fill::Cycle(ref values) => values.iter().cycle().take(count).map(|&value| value as f64).collect(),
            Fill::Random { low, high, seed } => {
                let (low, span) = (low as f64, high as f64 - low as f64 + 1.0);
                (0..count).map(|at| (low + span * noise(seed, [at, 0, 0])).floor()).collect()
            }
            Fill::Picture { low, high, seed } => {
                let stored =
                    |value: f64| if dtype == TensorDtype::F32 { f64::from(value as f32) } else { value.round() };
                picture(&shape, seed).map(|shade| stored(low + (high - low) * shade)).collect()
            }
            Fill::Given(ref packed) => packed.values(dtype)?,
        };
        if values.len() == count { Ok(Array { shape, values }) } else { Err(Halt::no_cases()) }
    }
}

/// The bytes of some values, in base64.
#[derive(Clone, Serialize, Deserialize)]
pub struct Packed(String);

impl Packed {
    pub fn of(values: &[f64], dtype: TensorDtype) -> Result<Self, Halt> {
        let bytes = element(dtype)?.bytes(values).map_err(|value| Halt(format!("{value} is no {dtype}")))?;
        Ok(Self(BASE64_STANDARD.encode(bytes)))
    }

    pub fn values(&self, dtype: TensorDtype) -> Result<Vec<f64>, Halt> {
        Ok((element(dtype)?.decode)(&BASE64_STANDARD.decode(&self.0).map_err(|_| Halt::no_cases())?))
    }
}

pub fn element(dtype: TensorDtype) -> Result<&'static Element, Halt> {
    Element::find(|element| element.name == dtype.name()).ok_or_else(|| Halt(format!("no tensor can be {dtype}")))
}

/// A number from 0 to below 1 for each seed and place, by SplitMix64's mixing. A library's generator could change.
pub fn noise(seed: u64, place: [usize; 3]) -> f64 {
    let mix = |state: u64, part: &usize| {
        let state = (state ^ *part as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        state ^ state >> 31
    };
    (place.iter().fold(mix(seed, &0), mix) >> 11) as f64 / (1u64 << 53) as f64
}

/// Shades from 0 to 1 over the last two axes, or the two before a last one that is as short as a pixel's colours.
fn picture(shape: &[usize], seed: u64) -> impl Iterator<Item = f64> {
    let (height, width, colours) = match *shape {
        [.., height, width, colours] if colours <= 4 && height.min(width) > 4 => (height, width, colours),
        [.., height, width] => (height, width, 1),
        _ => (1, shape.iter().product(), 1),
    };
    (0..shape.iter().product()).map(move |at: usize| {
        let (x, y) = (at / colours % width, at / colours / width % height);
        let plane = at / (colours * width * height) * colours + at % colours;
        // Where the value lies on a grid of so many cells a side: its cell, and how far into that.
        let on_grid = |cells: usize| {
            [(x, width), (y, height)].map(|(at, size)| (at * cells / size, (at * cells % size) as f64 / size as f64))
        };
        let smooth = |cells: usize, layer: usize| {
            let [(column, right), (row, down)] = on_grid(cells);
            let corner = |dx, dy| noise(seed, [column + dx, row + dy, layer]);
            let across = |dy| corner(0, dy) * (1.0 - right) + corner(1, dy) * right;
            across(0) * (1.0 - down) + across(1) * down
        };
        let [(column, _), (row, _)] = on_grid(7);
        let shade = 0.25 * smooth(3, 0)
            + 0.2 * noise(seed, [column, row, 1])
            + 0.2 * smooth(23, 2)
            + 0.25 * smooth(5, 4 + plane)
            + 0.1 * noise(seed, [at, 0, 3]);
        // A sum stays near the middle, so it is stretched. What overshoots is folded back, as clipping would make ties.
        1.0 - (1.0 - (2.0 * shade - 0.5).abs()).abs()
    })
}
