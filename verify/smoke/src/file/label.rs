//! Whether the weights in a file bear out its precision label, and the shares that its record states.

use std::collections::{BTreeMap, HashSet};

use modelcut_formats::pte::read::{Usage, Weight};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportRecord, WeightRole};

use crate::checks::finding::Verdict;

/// How many weights there are at each precision.
pub type Tally = BTreeMap<Precision, u128>;

pub fn check(weights: &[Weight], label: Precision, record: &ExportRecord) -> Verdict {
    let (filters, filters_used) = tally(weights.iter().filter(|weight| weight.usage == Usage::Filter))?;
    let (matrices, matrices_used) =
        tally(weights.iter().filter(|weight| weight.usage == Usage::Filter || is_table(weight)))?;
    let [layers, vocabulary, auxiliary] =
        [WeightRole::Layer, WeightRole::Vocabulary, WeightRole::Auxiliary].map(|role| recorded(record, role));

    for precision in Precision::ALL {
        let at = |tally: &Tally| tally.get(precision).copied().unwrap_or(0);
        let (essential, found) = (at(&layers) + at(&vocabulary), at(&matrices));
        let invented = at(&layers) > at(&filters_used) || essential > at(&matrices_used);
        if invented || at(&filters) > essential + at(&auxiliary) {
            return Err(misfit(*precision, found, essential + at(&auxiliary)));
        }
    }
    let total = |tally: &Tally| tally.values().sum::<u128>();
    if total(&filters) > 2 * total(&layers) + total(&vocabulary) {
        return Err("the record calls most of the file's linear weights auxiliary".to_owned());
    }

    let (share, overridden) = (record.judge_label(label)?, !record.layers.is_empty());
    // Tables are looked up by row, which takes 8 bits at the least.
    let table_precision = label.min(Precision::Int8);
    if !overridden && vocabulary.keys().any(|&precision| precision < table_precision) {
        return Err(format!("the vocabulary is stored wider than {table_precision}"));
    }
    Ok(share)
}

pub fn recorded(record: &ExportRecord, role: WeightRole) -> Tally {
    let (mut tally, shares) = (Tally::new(), record.weights.iter().filter(|share| share.role == role));
    shares.for_each(|share| *tally.entry(share.precision).or_default() += u128::from(share.count));
    tally
}

pub fn misfit(precision: Precision, found: u128, recorded: u128) -> String {
    format!("the file holds {found} weights in {precision}, which does not fit the {recorded} in its record")
}

pub fn precision_of(dtype: &str) -> Option<Precision> {
    match dtype {
        "fp32" => Some(Precision::Fp32),
        "fp16" => Some(Precision::Fp16),
        "int8" | "qint8" | "qcint8" => Some(Precision::Int8),
        "int4" | "qbint4" | "qcint4" => Some(Precision::Int4),
        _ => None,
    }
}

pub fn is_table(weight: &Weight) -> bool {
    matches!(&weight.usage, Usage::Kernel(kernel) if kernel.contains("embedding"))
}

/// Counts the weights as they are stored, where equal matrices are one, and as they are used. A record lies between.
/// The one-row filters with which norms take a mean are left out.
fn tally<'a>(weights: impl Iterator<Item = &'a Weight>) -> Result<(Tally, Tally), String> {
    let (mut stored, mut used, mut seen) = (Tally::default(), Tally::default(), HashSet::new());
    for weight in weights {
        let [rows @ (2..), columns] = weight.dims[..] else { continue };
        let unnamed = || format!("the file holds a matrix in {}, which no label names", weight.dtype);
        let precision = precision_of(&weight.dtype).ok_or_else(unnamed)?;
        if seen.insert(&weight.extent) {
            *stored.entry(precision).or_default() += u128::from(rows.saturating_mul(columns));
        }
        *used.entry(precision).or_default() += u128::from(rows.saturating_mul(columns).saturating_mul(weight.uses));
    }
    Ok((stored, used))
}
