//! When two times count as equal.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The largest ratio of two times that is still a tie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Band(f64);

impl Band {
    pub fn ratio(self) -> f64 {
        self.0
    }

    pub fn ties(self, a: f64, b: f64) -> bool {
        // The margin keeps 14 against 10 a tie, however the division rounds.
        a.max(b) / a.min(b) <= self.0 + 1e-12
    }
}

impl Default for Band {
    /// Two runs of one build on one phone differ by about this much.
    fn default() -> Self {
        Self(1.4)
    }
}

impl TryFrom<f64> for Band {
    type Error = String;

    fn try_from(ratio: f64) -> Result<Self, String> {
        match ratio.is_finite() && ratio >= 1.0 {
            true => Ok(Self(ratio)),
            false => Err(format!("{ratio} is not a band; write a ratio such as 1.4, or 1 for no ties")),
        }
    }
}

impl FromStr for Band {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ratio = text.trim().trim_end_matches(['x', 'X']).parse::<f64>();
        ratio.map_err(|_| format!("`{text}` is not a ratio such as 1.4"))?.try_into()
    }
}

impl fmt::Display for Band {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x", self.0)
    }
}
