//! How close an artifact must come to its reference, and what running it may cost.

use std::num::{NonZeroU32, NonZeroUsize};

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Advice;
use crate::Precision;

/// Quality floors. Which of them apply depends on the task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Floors {
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub min_cosine: Option<f64>,
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub mean_cosine: Option<f64>,
    /// The most that the mean KL divergence from the reference may be, in nats.
    #[serde(deserialize_with = "positive", skip_serializing_if = "Option::is_none")]
    pub max_kl: Option<f64>,
    /// The least share of positions at which the artifact picks the reference's clear favourite.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub min_top1: Option<f64>,
    /// The least mean nDCG of a reranker's orders, by the reference's scores.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub min_ndcg: Option<f64>,
    /// The least F1 of a token classifier's entities against the reference's.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub min_entity_f1: Option<f64>,
    /// The most words of a transcript that may differ from the reference's, as a share of those.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub max_wer: Option<f64>,
    /// The most characters read from images that may differ from the reference's, as a share of those.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub max_cer: Option<f64>,
    /// The least mean intersection over union with the reference's boxes or masks.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub min_iou: Option<f64>,
    /// The least F1 score of the objects that the app reports, against the reference's.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub min_box_f1: Option<f64>,
    /// The most that a value may be off, as a share of its output's largest. Of whole numbers, the share that may differ.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub max_error: Option<f64>,
    /// The least F1 score of the frames that are taken for speech, against the reference's.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub min_f1: Option<f64>,
    /// How far the starts and ends of speech may lie from the reference's, on average.
    #[serde(deserialize_with = "positive", skip_serializing_if = "Option::is_none")]
    pub max_shift_ms: Option<f64>,
    /// The most that the mel spectrogram of an utterance may differ from the reference's, on average.
    #[serde(deserialize_with = "positive", skip_serializing_if = "Option::is_none")]
    pub max_mel_db: Option<f64>,
    /// The most that utterances may be longer or shorter, as a share of the reference's.
    #[serde(deserialize_with = "fraction", skip_serializing_if = "Option::is_none")]
    pub max_duration_error: Option<f64>,
}

/// A measure of how close a file is to its reference, which [`Floors`] can bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    Cosine,
    EntityF1,
    Kl,
    Ndcg,
    Top1,
    WordErrors,
    CharacterErrors,
    Overlap,
    BoxF1,
    Error,
    F1,
    Shift,
    Mel,
    Duration,
}

/// Those that a task is judged by, and what to tell someone who bounds others.
#[derive(Clone, Copy)]
pub struct Metrics(pub &'static [Metric], pub Advice);

impl Metrics {
    /// Here, since a manifest knows this task without a checkpoint.
    pub const OF_PREBUILT: Self =
        Self(&[Metric::Cosine], ("a brought file is judged by cosines", "use `min_cosine` and `mean_cosine`"));
}

impl Floors {
    /// The built-in floors, which follow the narrowest precision that any layer was given.
    pub fn standard(narrowest: Precision, is_calibrated: bool) -> Self {
        let narrowest = narrowest.family();
        let (min_cosine, mean_cosine, max_kl, min_top1, max_wer) = match narrowest {
            Precision::Fp32 => (0.99999, None, 1e-4, 0.99, 0.0),
            Precision::Fp16 => (0.9999, None, 1e-3, 0.99, 0.0),
            Precision::Int8 | Precision::Q8_0 | Precision::Q6K => (0.99, None, 0.12, 0.9, 0.05),
            Precision::Q5KM | Precision::Q5_1 | Precision::Q5K | Precision::Q5_0 => (0.94, Some(0.98), 0.15, 0.8, 0.1),
            Precision::Int4 | Precision::Q4KM | Precision::Q4K | Precision::Iq4Nl | Precision::Q4_0
                if is_calibrated =>
            {
                (0.94, Some(0.98), 0.15, 0.8, 0.1)
            }
            _ => (0.8, Some(0.96), 0.6, 0.6, 0.2),
        };
        let [min_ndcg, min_entity_f1] = match narrowest {
            Precision::Fp32 | Precision::Fp16 => [0.999, 0.98],
            Precision::Int8 | Precision::Q8_0 | Precision::Q6K => [0.99, 0.9],
            _ => [0.95, 0.8],
        }
        .map(Some);
        let [min_cosine, max_kl, min_top1, max_wer] = [min_cosine, max_kl, min_top1, max_wer].map(Some);
        let max_error = Some(match narrowest {
            Precision::Fp32 => 1e-3,
            Precision::Fp16 => 0.02,
            Precision::Int8 | Precision::Q8_0 | Precision::Q6K => 0.25,
            _ => 0.5,
        });
        let [max_cer, min_iou, min_box_f1] = match narrowest {
            Precision::Fp32 => [0.0, 0.99, 0.99],
            Precision::Fp16 => [0.005, 0.98, 0.99],
            Precision::Int8 | Precision::Q8_0 | Precision::Q6K => [0.01, 0.85, 0.9],
            _ => [0.03, 0.75, 0.75],
        }
        .map(Some);
        let [min_f1, max_shift_ms, max_mel_db, max_duration_error] = match narrowest {
            Precision::Fp32 => [0.999, 5.0, 0.1, 0.002],
            Precision::Fp16 => [0.995, 10.0, 1.0, 0.01],
            Precision::Int8 | Precision::Q8_0 | Precision::Q6K => [0.97, 40.0, 3.0, 0.03],
            _ => [0.93, 80.0, 5.0, 0.06],
        }
        .map(Some);
        Self {
            min_cosine,
            mean_cosine,
            max_kl,
            min_top1,
            min_ndcg,
            min_entity_f1,
            max_wer,
            max_cer,
            min_iou,
            min_box_f1,
            min_f1,
            max_shift_ms,
            max_mel_db,
            max_duration_error,
            max_error,
        }
    }

    /// Refuses a floor that cannot apply, which would look like a gate and be none.
    pub fn check(self, metrics: Metrics) -> Result<(), Advice> {
        if self.only(metrics) == self { Ok(()) } else { Err(metrics.1) }
    }

    pub fn only(self, Metrics(metrics, _): Metrics) -> Self {
        let kept = |floor: Option<f64>, metric| floor.filter(|_| metrics.contains(&metric));
        Self {
            min_cosine: kept(self.min_cosine, Metric::Cosine),
            mean_cosine: kept(self.mean_cosine, Metric::Cosine),
            min_ndcg: kept(self.min_ndcg, Metric::Ndcg),
            min_entity_f1: kept(self.min_entity_f1, Metric::EntityF1),
            max_kl: kept(self.max_kl, Metric::Kl),
            min_top1: kept(self.min_top1, Metric::Top1),
            max_wer: kept(self.max_wer, Metric::WordErrors),
            max_cer: kept(self.max_cer, Metric::CharacterErrors),
            min_iou: kept(self.min_iou, Metric::Overlap),
            min_box_f1: kept(self.min_box_f1, Metric::BoxF1),
            max_error: kept(self.max_error, Metric::Error),
            min_f1: kept(self.min_f1, Metric::F1),
            max_shift_ms: kept(self.max_shift_ms, Metric::Shift),
            max_mel_db: kept(self.max_mel_db, Metric::Mel),
            max_duration_error: kept(self.max_duration_error, Metric::Duration),
        }
    }

    /// These floors, with those left unset taken from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            min_cosine: self.min_cosine.or(fallback.min_cosine),
            mean_cosine: self.mean_cosine.or(fallback.mean_cosine),
            min_ndcg: self.min_ndcg.or(fallback.min_ndcg),
            min_entity_f1: self.min_entity_f1.or(fallback.min_entity_f1),
            max_kl: self.max_kl.or(fallback.max_kl),
            min_top1: self.min_top1.or(fallback.min_top1),
            max_wer: self.max_wer.or(fallback.max_wer),
            max_cer: self.max_cer.or(fallback.max_cer),
            min_iou: self.min_iou.or(fallback.min_iou),
            min_box_f1: self.min_box_f1.or(fallback.min_box_f1),
            max_error: self.max_error.or(fallback.max_error),
            min_f1: self.min_f1.or(fallback.min_f1),
            max_shift_ms: self.max_shift_ms.or(fallback.max_shift_ms),
            max_mel_db: self.max_mel_db.or(fallback.max_mel_db),
            max_duration_error: self.max_duration_error.or(fallback.max_duration_error),
        }
    }
}

fn fraction<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(input)? {
        value if (0.0..=1.0).contains(&value) => Ok(Some(value)),
        value => Err(D::Error::custom(format!("{value} is not a fraction between 0 and 1"))),
    }
}

fn positive<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(input)? {
        value if value > 0.0 && value.is_finite() => Ok(Some(value)),
        value => Err(D::Error::custom(format!("{value} is not a number above 0"))),
    }
}

/// Bounds on the process that runs an artifact. One that is unset follows the file's size, or the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// For the whole test of one artifact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline_seconds: Option<NonZeroU32>,
    /// For loading, and for each call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_seconds: Option<NonZeroU32>,
    /// From an input to its first output, however many calls a prompt takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_seconds: Option<NonZeroU32>,
    /// How often the largest input is run again, to catch output that varies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<NonZeroUsize>,
    /// Resident memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<NonZeroUsize>,
    /// Whether a GGUF or LiteRT-LM file is also run through Vulkan, on a software driver if need be.
    /// If unset, it does so where there is a GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compare_vulkan: Option<bool>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_would_switch_a_gate_off_are_refused() {
        for text in ["min_cosine = 99", "mean_cosine = nan", "min_top1 = -1.0", "max_kl = inf", "max_kl = 0"] {
            assert!(toml::from_str::<Floors>(text).is_err(), "{text}");
        }
        assert!(toml::from_str::<Limits>("deadline_seconds = 0").is_err());
        assert_eq!(toml::from_str::<Floors>("min_top1 = 1").unwrap().min_top1, Some(1.0));
    }
}
