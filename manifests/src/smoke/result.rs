//! What the smoke test of one artifact found.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Floors, GpuDevice, GpuResult, Limits, SideBySide};
use crate::check::{self, CheckName};
use crate::export::Interface;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SmokeResult {
    /// The implementation that the artifact was compared with.
    pub reference: String,
    /// The floors that were applied, built-in ones included.
    pub floors: Floors,
    /// The limits that the manifest set, and a GPU's deadline for the first token.
    pub limits: Limits,
    pub checks: Vec<Check>,
    /// Absent if the artifact did not get far enough to be measured.
    pub quality: Option<Quality>,
    pub cost: Option<Cost>,
    /// Only for an artifact that uses a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuResult>,
    /// The Vulkan device on which llama.cpp or LiteRT-LM ran the file too, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "llama_gpu")]
    pub chosen_gpu: Option<GpuDevice>,
    /// What the reference and the file made of an input. A release keeps those of one run of each variant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<SideBySide>,
    /// Whether all of this is from an earlier run of the very same test on the same machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
}

impl SmokeResult {
    /// Whether the artifact was measured, passed some check and failed none.
    pub fn passed(&self) -> bool {
        self.quality.is_some() && self.with(Outcome::Pass).next().is_some() && !self.failed()
    }

    /// Whether it also passed each check that no artifact of this task is spared.
    pub fn passed_as(&self, interface: &Interface) -> bool {
        let mut required = [check::INTERFACE, check::LABEL].into_iter().chain(interface.contract().required_checks);
        self.passed() && required.all(|name| self.has_passed(&name))
    }

    pub fn has_passed(&self, name: &CheckName) -> bool {
        self.with(Outcome::Pass).any(|check| check.name == *name)
    }

    /// The check that names the Vulkan device, if that was the CPU in disguise.
    pub fn software_gpu(&self) -> Option<&Check> {
        let check = self.with(Outcome::Pass).find(|it| [check::GPU, check::VULKAN].contains(&it.name))?;
        let device = self.gpu.as_ref().map_or(self.chosen_gpu.as_ref(), |gpu| gpu.device.as_ref());
        // Results that were stored without `chosen_gpu` have only the text, which is fixed for them for good.
        device.map_or_else(|| check.detail.contains(", software driver "), |device| device.software).then_some(check)
    }

    pub fn failed(&self) -> bool {
        self.with(Outcome::Fail).next().is_some()
    }

    pub fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(move |check| check.outcome == outcome)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    #[schemars(with = "String")]
    pub name: CheckName,
    pub outcome: Outcome,
    /// What was measured, what went wrong, or why the check was not run.
    pub detail: String,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.detail)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail,
    NotRun,
}

/// How close an artifact came to its reference.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Quality {
    Cosine {
        mean: f64,
        min: f64,
    },
    /// The mean over the queries.
    Ranking {
        ndcg: f64,
    },
    /// `agreement` is the share of tokens that get the reference's label.
    Entities {
        f1: f64,
        agreement: f64,
    },
    Divergence {
        kl: f64,
        top1: Option<f64>,
    },
    /// The worst of plain tensors. `error` is as `max_error` bounds it.
    Parity {
        error: f64,
        cosine: f64,
    },
    /// Of text that was read from images.
    Characters {
        error_rate: f64,
    },
    /// The mean intersection over union of boxes or masks.
    Overlap {
        iou: f64,
    },
    /// Of a detector of speech, as `min_f1` and `max_shift_ms` bound them.
    Frames {
        f1: f64,
        shift_ms: f64,
    },
    /// Of a synthesizer, as `max_mel_db` and `max_duration_error` bound them.
    Sound {
        mel_db: f64,
        duration_error: f64,
    },
    /// Of a prebuilt file whose cases expect only words or whole numbers.
    Answers {
        right: usize,
        asked: usize,
    },
}

/// The figure by which files of one task are compared, whichever task that is.
pub struct Score {
    pub name: &'static str,
    /// 0 for none, and more for worse.
    pub error: f64,
    /// That of the worst input, where it is kept.
    pub worst_error: Option<f64>,
    /// Whether the figure with this `name` is 1 less the error, and not the error itself.
    pub is_similarity: bool,
    /// An error that would matter, for which a plot leaves room. `None` for a figure that is too coarse to plot.
    pub plot_room: Option<f64>,
    /// Whether the outputs are as good as the original's. Those of most 8-bit files are, and of few with 4 bits.
    pub is_faithful: Option<bool>,
}

impl Quality {
    pub fn score(self) -> Score {
        let (name, error, plot_room, is_faithful) = match self {
            Self::Cosine { mean, .. } => ("mean cosine", 1.0 - mean, Some(0.04), Some(mean >= 0.995)),
            Self::Ranking { ndcg } => ("nDCG", 1.0 - ndcg, Some(0.05), Some(ndcg >= 0.995)),
            Self::Entities { f1, .. } => ("entity F1", 1.0 - f1, Some(0.2), Some(f1 >= 0.95)),
            Self::Divergence { kl, .. } => ("KL divergence", kl, Some(0.2), Some(kl <= 0.03)),
            Self::Parity { error, cosine } => ("largest error", error, Some(0.1), Some(cosine >= 0.995)),
            Self::Characters { error_rate: it } => ("character error rate", it, Some(0.03), Some(it <= 0.01)),
            Self::Overlap { iou } => ("mean IoU", 1.0 - iou, Some(0.2), Some(iou >= 0.9)),
            Self::Frames { f1, .. } => ("speech frames missed (1 - F1)", 1.0 - f1, Some(0.04), Some(f1 >= 0.99)),
            Self::Sound { mel_db, .. } => ("mel distance in dB", mel_db, Some(3.0), Some(mel_db <= 1.0)),
            Self::Answers { right, asked } => ("wrong answers", 1.0 - right as f64 / asked.max(1) as f64, None, None),
        };
        let worst_error = if let Self::Cosine { min, .. } = self { Some(1.0 - min) } else { None };
        Score {
            name,
            error,
            worst_error,
            is_similarity: matches!(
                self,
                Self::Cosine { .. } | Self::Overlap { .. } | Self::Ranking { .. } | Self::Entities { .. }
            ),
            plot_room,
            is_faithful,
        }
    }

    pub fn worse(self, other: Self) -> Self {
        if other.score().error > self.score().error { other } else { self }
    }

    /// Its first figure alone.
    pub fn headline(self) -> String {
        match self {
            Self::Cosine { mean, .. } => format!("cosine {mean:.6}"),
            Self::Ranking { ndcg } => format!("nDCG {ndcg:.4}"),
            Self::Entities { f1, .. } => format!("entity F1 {f1:.3}"),
            Self::Divergence { kl, .. } => format!("KL {kl:.4}"),
            Self::Parity { error, .. } => format!("error {error:.1e}"),
            Self::Characters { error_rate } => format!("CER {:.2}%", error_rate * 100.0),
            Self::Overlap { iou } => format!("IoU {iou:.4}"),
            Self::Frames { f1, .. } => format!("F1 {f1:.4}"),
            Self::Sound { mel_db, .. } => format!("mel {mel_db:.3} dB"),
            Self::Answers { right, asked } => format!("{right} of {asked} answers"),
        }
    }
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match *self {
            Self::Cosine { min, .. } => format!("{}, min {min:.6}", self.headline()),
            Self::Entities { agreement, .. } => format!("{}, {:.1}% of tokens", self.headline(), agreement * 100.0),
            Self::Divergence { top1: Some(top1), .. } => format!("{}, top-1 {:.0}%", self.headline(), top1 * 100.0),
            Self::Parity { cosine, .. } => format!("{}, cosine {cosine:.6}", self.headline()),
            Self::Frames { shift_ms, .. } => format!("{}, shift {shift_ms:.1} ms", self.headline()),
            Self::Sound { duration_error: it, .. } => format!("{}, duration {:.2}%", self.headline(), it * 100.0),
            _ => self.headline(),
        })
    }
}

/// What running an artifact took on the machine that tested it. It is never a gate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub load_ms: f64,
    /// The median time of one call with `tokens` tokens: an embedder's input, a decoder's single step, or 0 for an image.
    pub latency_ms: f64,
    pub tokens: usize,
    pub threads: usize,
    pub peak_memory_bytes: u64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.tokens {
            0 => format!("{:.1} ms/call", self.latency_ms),
            1 => format!("{:.1} ms/token", self.latency_ms),
            tokens => format!("{:.1} ms/{tokens} tokens", self.latency_ms),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_software_gpu_is_known_by_its_record_and_in_older_results_by_its_text() {
        let result = |detail: &str, software: Option<bool>| {
            let device = |software| GpuDevice { software, ..GpuDevice::default() };
            let checks = vec![Check { name: check::VULKAN, outcome: Outcome::Pass, detail: detail.to_owned() }];
            SmokeResult { checks, chosen_gpu: software.map(device), ..SmokeResult::default() }.software_gpu().is_some()
        };
        let stored = "llvmpipe (LLVM 15.0.6, 256 bits), software driver llvmpipe Mesa 22.3.6, subgroup size 8";
        assert!(result(stored, None) && !result("Mali-G76, driver Mali r26, subgroup size 8", None));
        assert!(result("reworded", Some(true)) && !result(stored, Some(false)));
    }
}
