//! Which weights a prebuilt file's label speaks for. No exporter of ours has left a record, so the file alone must tell.

use std::collections::{BTreeMap, HashSet};

use modelcut_formats::gguf::{Header, Tensor};
use modelcut_formats::pte::read::{Usage, Weight};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{WeightRole, WeightShare, judge_label};

use crate::checks::finding::Verdict;
use crate::file::Contents;
use crate::file::label::{is_table, precision_of};

/// A CPU kernel with one of these in its name reads a layer's matrix, or prepares it for one that does.
const LAYER_KERNELS: [&str; 8] = ["linear", "mm.", "conv", "lstm", "permute", "transpose", "t_copy", "dequantize"];

/// How many weights have each role and each precision. `None` is a type that no label names.
#[derive(Default)]
pub struct Census(BTreeMap<(WeightRole, Option<Precision>), u64>);

impl Census {
    pub fn of(contents: &Contents) -> Self {
        match contents {
            Contents::Program(summary) => Self::of_program(&summary.weights),
            Contents::Gguf(header) => Self::of_gguf(header),
        }
    }

    fn of_program(weights: &[Weight]) -> Self {
        let count = |weight: &Weight| weight.dims.iter().copied().fold(1, u64::saturating_mul);
        let words = weights.iter().filter(|weight| is_table(weight)).max_by_key(|weight| count(weight));
        let (mut census, mut seen) = (Self::default(), HashSet::new());
        for weight in weights {
            let role = match (&weight.usage, &weight.dims[..]) {
                // Vectors, and the one-row filters with which norms take a mean.
                (_, [] | [_] | [0 | 1, ..] | [_, 1]) => continue,
                // An output projection goes with the word table, tied or not.
                _ if words.is_some_and(|words| words.dims == weight.dims) => WeightRole::Vocabulary,
                _ if is_table(weight) => WeightRole::Auxiliary,
                // What a delegate holds in more than two dimensions is a convolution's filter.
                (Usage::Filter, _) | (Usage::Xnnpack | Usage::Vulkan, [_, _, _, ..]) => WeightRole::Layer,
                (Usage::Kernel(name), _) if LAYER_KERNELS.iter().any(|part| name.contains(part)) => WeightRole::Layer,
                _ => continue,
            };
            if seen.insert((&weight.extent, &weight.key)) {
                census.add(role, precision_of(&weight.dtype), count(weight));
            }
        }
        census
    }

    fn of_gguf(header: &Header) -> Self {
        let mut census = Self::default();
        let [layers, tables] = [Tensor::is_layer, Tensor::is_vocabulary].map(|is| header.elements_by_type(is));
        for (role, counts) in [(WeightRole::Layer, layers), (WeightRole::Vocabulary, tables)] {
            counts.into_iter().for_each(|(dtype, count)| census.add(role, dtype.precision(), count));
        }
        census
    }

    fn add(&mut self, role: WeightRole, precision: Option<Precision>, count: u64) {
        let sum = self.0.entry((role, precision)).or_default();
        *sum = sum.saturating_add(count);
    }

    pub fn shares(&self) -> Vec<WeightShare> {
        let total: f64 = self.0.values().map(|&count| count as f64).sum();
        let share = |(&(role, precision), &count): (&(WeightRole, Option<Precision>), &u64)| {
            Some(WeightShare { role, precision: precision?, count, share: count as f64 / total })
        };
        self.0.iter().filter_map(share).collect()
    }

    /// Other exporters leave the word table wide unless they are asked, so that is reported and not refused.
    pub fn judge(&self, label: Precision, is_mixed: bool) -> Verdict {
        let of = |wanted| self.0.iter().filter(move |((role, _), _)| *role == wanted);
        let name = |precision: &Option<Precision>| precision.map_or("a type with no label", Precision::name);
        let labelled = self.0.get(&(WeightRole::Layer, Some(label))).copied().map_or(0, u128::from);
        let total = of(WeightRole::Layer).map(|(_, &count)| u128::from(count)).sum();
        if total == 0 && label == Precision::Fp32 {
            return Ok("the file holds no layer weights".to_owned());
        }
        let others = of(WeightRole::Layer).filter(|((_, precision), _)| *precision != Some(label));
        let others = others.map(|((_, precision), count)| format!(", {count} are {}", name(precision)));
        let tables = of(WeightRole::Vocabulary).map(|((_, it), _)| format!(", and a word table is {}", name(it)));
        let others = String::from_iter(others);
        match judge_label(label, labelled, total, is_mixed) {
            Ok(share) => Ok(share + &others + &String::from_iter(tables)),
            Err(share) if judge_label(label, labelled, total, true).is_ok() => {
                Err(format!("{share}{others}; if that is meant, give the reason in the variant's `mixed`"))
            }
            Err(share) => Err(share + &others),
        }
    }
}
