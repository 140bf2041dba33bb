//! Which weights a prebuilt file's label speaks for. No exporter of ours has left a record, so the file alone must tell.

use std::collections::HashSet;

use modelcut_formats::pte::read::{Usage, Weight};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{Census, WeightRole};

use crate::file::label::{is_table, precision_of};
use crate::prelude::*;

/// A CPU kernel with one of these in its name reads a layer's matrix, or prepares it for one that does.
const LAYER_KERNELS: [&str; 8] = ["linear", "mm.", "conv", "lstm", "permute", "transpose", "t_copy", "dequantize"];

pub fn census(contents: &Contents) -> Census {
    let weights = match contents {
        Contents::Program(summary) => &summary.weights,
        Contents::Gguf(header) => return gguf::census(header),
        Contents::Litert(file) => return litert::census_of_any_form(file),
    };
    let count = |weight: &Weight| weight.dims.iter().copied().fold(1, u64::saturating_mul);
    let words = weights.iter().filter(|weight| is_table(weight)).max_by_key(|weight| count(weight));
    let (mut census, mut seen) = (Census::default(), HashSet::new());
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
            census.add(role, precision_of(weight).or(weight.group.map(|_| Precision::Int4)), count(weight));
        }
    }
    census
}

/// Other exporters leave the word table wide unless they are asked, so that is reported and not refused.
pub fn judge(census: &Census, label: Precision, is_mixed: bool) -> Verdict {
    if census.total(WeightRole::Layer) == 0 && label == Precision::Fp32 {
        return Ok("the file holds no layer weights".to_owned());
    }
    // Other exporters call any form `8da4w`.
    let family = census.by_family();
    let census = if label == Precision::Int4 { &family } else { census };
    let name = |precision: Option<Precision>| precision.map_or("a type with no label", Precision::name);
    let others = census.of(WeightRole::Layer).filter(|(precision, _)| *precision != Some(label));
    let others = others.map(|(precision, count)| format!(", {count} are {}", name(precision)));
    let tables = census.of(WeightRole::Vocabulary).map(|(it, _)| format!(", and a word table is {}", name(it)));
    let others = String::from_iter(others);
    match census.judge(label, is_mixed) {
        Ok(share) => Ok(share + &others + &String::from_iter(tables)),
        Err(share) if census.judge(label, true).is_ok() => {
            Err(format!("{share}{others}; if that is meant, give the reason in the variant's `mixed`"))
        }
        Err(share) => Err(share + &others),
    }
}
