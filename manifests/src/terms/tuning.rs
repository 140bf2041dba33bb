//! What `precision = "auto"` asks for, and the choice that answers it.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::variant::Precision;
use crate::Advice;
use crate::reading::vocabulary::vocabulary;
use crate::smoke::Floors;

vocabulary! {
    /// What a tuned file is to be best at.
    Aim, "aim" {
        Speed = "speed" | "fast" | "fastest" | "time",
        Size = "size" | "small" | "smallest",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Goal {
    #[serde(rename = "for")]
    pub aim: Aim,
    /// In millions of bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_mb: Option<f64>,
    /// The share of each floor's room that is left unused, since other texts give other figures.
    pub margin: f64,
    /// Those that the user states.
    pub floors: Floors,
}

impl Goal {
    pub const MARGIN: f64 = 0.15;

    pub fn check(&self) -> Result<(), Advice> {
        let floors = self.all_floors();
        let rooms = [floors.min_cosine, floors.mean_cosine, floors.min_top1].map(|floor| floor.map(|it| 1.0 - it));
        if self.max_mb.is_some_and(|size| !(size.is_finite() && size > 0.0)) {
            Err(("the largest size is no positive number", "give it in MB, as in 12.5"))
        } else if !(0.0..1.0).contains(&self.margin) {
            Err(("the margin is no fraction below 1", "give a share, as in 0.25"))
        } else if !rooms.into_iter().flatten().all(|room| room > 0.0 && room <= 1.0) {
            Err(("a floor of cosine or of top-1 must be a fraction below 1", "for an exact file, choose fp32"))
        } else if !floors.max_kl.is_some_and(|kl| kl.is_finite() && kl > 0.0) {
            Err(("the ceiling of KL is no positive number", "give it in nats, as in 0.1"))
        } else {
            Ok(())
        }
    }

    /// With those of calibrated 4-bit weights where none is stated. These give way as far as all the stated ones do,
    /// or else a lower floor would gain nothing.
    pub fn all_floors(&self) -> Floors {
        let (own, usual) = (self.floors, Floors::standard(Precision::Int4, true));
        let rooms = |it: Floors| {
            let [least, mean, top] = [it.min_cosine, it.mean_cosine, it.min_top1].map(|floor| floor.map(|it| 1.0 - it));
            // The first choice changes as often as the scores are off, and the others grow with the square of that.
            [least, mean, it.max_kl, top.map(|it| it * it)]
        };
        let ratios = rooms(own).into_iter().zip(rooms(usual)).filter_map(|(own, usual)| Some(own? / usual?));
        let Some(leeway) = ratios.reduce(f64::min).filter(|&leeway| leeway > 1.0) else { return own.or(usual) };
        let lowered =
            |floor: Option<f64>, by: f64| floor.map(|it| ((1.0 - (1.0 - it) * by).max(0.0) * 1e4).round() / 1e4);
        own.or(Floors {
            min_cosine: lowered(usual.min_cosine, leeway),
            mean_cosine: lowered(usual.mean_cosine, leeway),
            min_top1: lowered(usual.min_top1, leeway.sqrt()),
            max_kl: usual.max_kl.map(|kl| (kl * leeway * 1e4).round() / 1e4),
            ..usual
        })
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tuned for {}", self.aim)?;
        self.max_mb.map_or(Ok(()), |size| write!(f, " within {size} MB"))
    }
}

/// A choice of each matrix's precision, and what it was chosen among.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tuning {
    pub goal: Goal,
    pub measure: Measure,
    /// What the times are of, if kernels were timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timed: Option<Timed>,
    /// Its size and its loss are measured. Those of the other candidates are predicted.
    pub chosen: Candidate,
    /// Also measured, where the model has such a floor: that one may be what decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_cosine: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top1: Option<f64>,
    /// With every matrix in one precision.
    pub uniform: BTreeMap<Precision, Candidate>,
    /// The best for other floors, from the lowest to the highest.
    pub mixes: Vec<Candidate>,
    /// By the names of the matrices.
    pub forms: BTreeMap<String, Precision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Timed {
    pub cpu: String,
    /// The tokens that are read at once, and those that are then written one by one.
    pub input_tokens: usize,
    pub reply_tokens: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub bytes: u64,
    /// Of the linear layers alone, on one thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub milliseconds: Option<f64>,
    /// The mean KL divergence, or what the mean cosine lacks of 1.
    pub loss: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    Cosine,
    Kl,
}

impl Measure {
    pub fn title(self) -> &'static str {
        match self {
            Self::Cosine => "mean cosine",
            Self::Kl => "mean KL",
        }
    }

    /// A candidate's loss, as people state it.
    pub fn figure(self, loss: f64) -> String {
        match self {
            Self::Cosine => format!("{:.4}", 1.0 - loss),
            Self::Kl => format!("{loss:.4}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(floors: Floors) -> [f64; 4] {
        let all = Goal { aim: Aim::Size, max_mb: None, margin: 0.0, floors }.all_floors();
        [all.mean_cosine, all.min_cosine, all.max_kl, all.min_top1].map(Option::unwrap)
    }

    #[test]
    fn floors_that_are_not_stated_give_way_only_as_far_as_every_stated_one_does() {
        let none = Floors::default();
        assert_eq!(all(none), [0.98, 0.94, 0.15, 0.8]);
        assert_eq!(all(Floors { mean_cosine: Some(0.995), ..none }), [0.995, 0.94, 0.15, 0.8]);
        assert_eq!(all(Floors { mean_cosine: Some(0.96), ..none })[..2], [0.96, 0.88]);
        assert_eq!(all(Floors { max_kl: Some(0.6), ..none })[2..], [0.6, 0.6]);
        assert_eq!(all(Floors { max_kl: Some(0.6), min_top1: Some(0.9), ..none }), [0.98, 0.94, 0.6, 0.9]);
    }
}
