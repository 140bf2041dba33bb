//! Whether the weights in a file bear out its precision label, and the shares that its record states.

use std::collections::{BTreeMap, HashSet};

use modelcut_formats::pte::read::{Usage, Weight};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportRecord, WeightRole};

use super::steps::Finding;

/// How many weights there are at each precision.
#[derive(Default)]
struct Tally(BTreeMap<Precision, u128>);

impl Tally {
    fn add(&mut self, precision: Precision, count: u64) {
        *self.0.entry(precision).or_default() += u128::from(count);
    }

    fn at(&self, precision: Precision) -> u128 {
        self.0.get(&precision).copied().unwrap_or(0)
    }

    fn total(&self) -> u128 {
        self.0.values().sum()
    }
}

pub fn check(weights: &[Weight], label: Precision, record: &ExportRecord) -> Finding {
    judge(weights, label, record).map_or_else(Finding::fail, Finding::pass)
}

fn judge(weights: &[Weight], label: Precision, record: &ExportRecord) -> Result<String, String> {
    let (filters, filters_used) = tally(weights.iter().filter(|weight| weight.usage == Usage::Filter))?;
    let (matrices, matrices_used) =
        tally(weights.iter().filter(|weight| weight.usage == Usage::Filter || is_table(weight)))?;
    let [layers, vocabulary, auxiliary] =
        [WeightRole::Layer, WeightRole::Vocabulary, WeightRole::Auxiliary].map(|role| {
            let mut tally = Tally::default();
            record
                .weights
                .iter()
                .filter(|share| share.role == role)
                .for_each(|share| tally.add(share.precision, share.count));
            tally
        });

    for &precision in Precision::ALL {
        let essential = layers.at(precision) + vocabulary.at(precision);
        let recorded = essential + auxiliary.at(precision);
        let invented = layers.at(precision) > filters_used.at(precision) || essential > matrices_used.at(precision);
        if invented || filters.at(precision) > recorded {
            let found = matrices.at(precision);
            return Err(format!(
                "the file holds {found} weights in {precision}, which does not fit the {recorded} in its record"
            ));
        }
    }
    if filters.total() > 2 * layers.total() + vocabulary.total() {
        return Err("the record calls most of the file's linear weights auxiliary".to_owned());
    }

    let (share, overridden) = (record.judge_label(label)?, !record.layers.is_empty());
    // Tables are looked up by row, which takes 8 bits at the least.
    let table_precision = label.min(Precision::Int8);
    if !overridden && vocabulary.0.keys().any(|&precision| precision < table_precision) {
        return Err(format!("the vocabulary is stored wider than {table_precision}"));
    }
    Ok(share)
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
            stored.add(precision, rows.saturating_mul(columns));
        }
        used.add(precision, rows.saturating_mul(columns).saturating_mul(weight.uses));
    }
    Ok((stored, used))
}
