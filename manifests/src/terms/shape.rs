//! The types and shapes of a method's tensors, with dimensions that vary within bounds.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::reading::vocabulary::vocabulary;

/// A `.pte` holds each size in 32 bits.
const LARGEST: usize = i32::MAX as usize;

vocabulary! {
    /// The types that an app can pass to a method, and get from it.
    TensorDtype, "type" {
        F32 = "fp32",
        I64 = "int64",
        I32 = "int32",
        U8 = "uint8",
        Bool = "bool",
    }
}

/// The sizes `min`, `min + step` and so on, up to and including `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DimRange {
    pub min: usize,
    pub max: usize,
    pub step: usize,
}

impl DimRange {
    pub fn fixed(size: usize) -> Self {
        Self { min: size, max: size, step: 1 }
    }

    pub fn contains(self, size: usize) -> bool {
        (self.min..=self.max).contains(&size) && (size - self.min).is_multiple_of(self.step)
    }

    /// Reads a whole shape, as in `1x3x48x16..320`.
    pub fn shape(text: &str) -> Result<Vec<Self>, Invalid> {
        text.trim().trim_matches(['[', ']']).split(['x', 'X', '×', ',']).map(str::parse).collect()
    }
}

impl FromStr for DimRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
        let (min, max) = bounds.split_once("..=").or(bounds.split_once("..")).unwrap_or((bounds, bounds));
        let size = |word: &str| word.trim().parse().ok().filter(|size| (1..=LARGEST).contains(size));
        let [Some(min), Some(max), Some(step)] = [min, max, step].map(size) else {
            let hint = format!("write N, MIN..MAX or MIN..MAX:STEP, each from 1 to {LARGEST}");
            return Err((format!("`{text}` is not a size or a range of sizes"), hint).into());
        };
        if max < min {
            return Err((format!("`{text}` ends before it begins"), format!("write {max}..{min}")).into());
        }
        match (max - min) % step {
            0 => Ok(if min == max { Self::fixed(min) } else { Self { min, max, step } }),
            rest => {
                let hint = format!("end it at {} or {}", max - rest, max - rest + step);
                Err((format!("steps of {step} from {min} do not reach {max}"), hint).into())
            }
        }
    }
}

impl fmt::Display for DimRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { min, max, .. } if min == max => write!(f, "{min}"),
            Self { min, max, step: 1 } => write!(f, "{min}..{max}"),
            Self { min, max, step } => write!(f, "{min}..{max}:{step}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Dimension {
    Fixed(usize),
    /// Dimensions of one name are equal. An output's name may be an expression, of which `range` has only the bounds.
    Dynamic {
        name: String,
        #[serde(flatten)]
        range: DimRange,
    },
}

impl Dimension {
    pub fn range(&self) -> DimRange {
        match *self {
            Self::Fixed(size) => DimRange::fixed(size),
            Self::Dynamic { range, .. } => range,
        }
    }
}

/// One input or output of a method.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: TensorDtype,
    pub shape: Vec<Dimension>,
}

impl TensorSpec {
    pub fn list(specs: &[Self]) -> String {
        Vec::from_iter(specs.iter().map(Self::to_string)).join(", ")
    }

    pub fn largest(&self) -> Vec<usize> {
        self.shape.iter().map(|dimension| dimension.range().max).collect()
    }
}

/// As in `x fp32[1, 3, 32..640:32]`.
impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = Vec::from_iter(self.shape.iter().map(|dimension| dimension.range().to_string()));
        write!(f, "{} {}[{}]", modelcut_io::one_line(&self.name), self.dtype, shape.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_reads_back_as_it_is_written_and_holds_only_its_steps() {
        let shape = DimRange::shape("1x3X16..320, 32..=96:32").unwrap();
        assert_eq!(Vec::from_iter(shape.iter().map(DimRange::to_string)), ["1", "3", "16..320", "32..96:32"]);
        assert_eq!(Vec::from_iter((0..200).filter(|&size| shape[3].contains(size))), [32, 64, 96]);
        for text in ["", "0", "-1", "1..", "..4", "9..3", "1..4:0", "32..100:32", "1..99999999999", "n"] {
            assert!(text.parse::<DimRange>().is_err(), "{text}");
        }
    }
}
