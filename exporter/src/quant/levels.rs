//! The 256 values that an activation in 8 bits can take.

use crate::math::{self, Matrix};

/// A tensor that is always 0 still needs a scale.
const SMALLEST_SCALE: f32 = 1e-12;

/// A byte stands for `(byte - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Levels {
    pub scale: f32,
    pub zero_point: i8,
}

impl Levels {
    /// Zero is always among them, since padding is.
    pub fn spanning([low, high]: [f32; 2]) -> Self {
        let scale = ((high.max(0.0) - low.min(0.0)) / 255.0).max(SMALLEST_SCALE);
        Self { scale, zero_point: (-128.0 - low.min(0.0) / scale).round() as i8 }
    }

    /// The least and the greatest, in steps from zero.
    pub fn steps(self) -> [f32; 2] {
        [i8::MIN, i8::MAX].map(|byte| f32::from(byte) - f32::from(self.zero_point))
    }

    pub fn round(self, x: &mut Matrix) {
        let ([low, high], inverse) = (self.steps(), self.scale.recip());
        x.update_values(|x| math::round((x * inverse).max(low).min(high)) * self.scale);
    }
}
