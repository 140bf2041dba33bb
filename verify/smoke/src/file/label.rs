//! Whether the weights in a file bear out its precision label, and the shares that its record states.

use std::collections::HashSet;

use modelcut_formats::pte::read::{Group, Usage, Weight};
use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole::{self, Auxiliary, Layer, Vocabulary};
use modelcut_manifests::export::{Census, ExportRecord};

use crate::checks::finding::Verdict;

pub fn check(weights: &[Weight], label: Precision, record: &ExportRecord) -> Verdict {
    // Where a file does not show its groups, all the forms of four bits count as one.
    let hides_group = |it: &Weight| it.group.is_none() && is_matrix(it) && precision_of(it) == Some(Precision::Int4);
    let (shows_groups, (stored, used)) = (!weights.iter().any(hides_group), census(weights)?);
    let [stored, used, recorded] =
        [stored, used, record.census()].map(|census| if shows_groups { census } else { census.by_family() });
    for &precision in Precision::ALL {
        let at = |census: &Census, roles: &[WeightRole]| {
            roles.iter().map(|&role| census.count(role, precision)).sum::<u128>()
        };
        let (matrices, all) = (&[Layer, Vocabulary], at(&recorded, &[Layer, Vocabulary, Auxiliary]));
        let invented = at(&recorded, &[Layer]) > at(&used, &[Layer]) || at(&recorded, matrices) > at(&used, matrices);
        if invented || at(&stored, &[Layer]) > all {
            return Err(misfit(precision, at(&stored, matrices), all));
        }
    }
    // A Fourier basis can outweigh a graph's layers. At the label's own precision it hides nothing.
    let as_labelled = recorded.count(Auxiliary, label.family()).min(stored.count(Layer, label.family()));
    if stored.total(Layer) - as_labelled > 2 * recorded.total(Layer) + recorded.total(Vocabulary) {
        return Err("the record calls most of the file's linear weights auxiliary".to_owned());
    }
    check_record(record, label, Precision::Int8)
}

/// Unless layers were overridden, word tables are no wider than the label, or than `eight_bits` under a narrower one.
pub fn check_record(record: &ExportRecord, label: Precision, eight_bits: Precision) -> Verdict {
    let (share, widest) = (record.judge_label(label)?, label.min(eight_bits));
    let is_plain = record.layers.is_empty() && label != Precision::Auto;
    if is_plain && record.census().of(Vocabulary).any(|(precision, _)| precision < Some(widest)) {
        return Err(format!("the vocabulary is stored wider than {widest}"));
    }
    Ok(match record.in_float.len() {
        0 => share,
        count => format!("{share}; the export left {count} of the layers in fp32"),
    })
}

pub fn misfit(precision: Precision, found: u128, recorded: u128) -> String {
    format!("the file holds {found} weights in {precision}, which does not fit the {recorded} in its record")
}

pub fn precision_of(weight: &Weight) -> Option<Precision> {
    match (weight.dtype.as_str(), weight.group) {
        ("fp32", _) => Some(Precision::Fp32),
        ("fp16", _) => Some(Precision::Fp16),
        ("int8" | "qint8" | "qcint8", _) => Some(Precision::Int8),
        ("uint8" | "int4" | "qbint4" | "qcint4", None) | (_, Some(Group::Columns(32))) => Some(Precision::Int4),
        (_, Some(Group::Columns(64))) => Some(Precision::Int4G64),
        (_, Some(Group::Columns(128))) => Some(Precision::Int4G128),
        (_, Some(Group::Columns(256))) => Some(Precision::Int4G256),
        (_, Some(Group::Row)) => Some(Precision::Int4Row),
        _ => None,
    }
}

fn is_matrix(weight: &Weight) -> bool {
    weight.usage == Usage::Filter || is_table(weight)
}

pub fn is_table(weight: &Weight) -> bool {
    matches!(&weight.usage, Usage::Kernel(kernel) if kernel.contains("embedding"))
}

/// Counts the weights as they are stored, where equal matrices are one, and as they are used. A record lies between.
/// A file shows only what is multiplied by, which counts as a layer here, and what is only looked up.
/// The one-row filters with which norms take a mean, which are in fp32, are left out.
fn census(weights: &[Weight]) -> Result<(Census, Census), String> {
    let (mut stored, mut used, mut seen) = (Census::default(), Census::default(), HashSet::new());
    let filters = weights.iter().filter(|weight| weight.usage == Usage::Filter).map(|weight| (Layer, weight));
    for (role, weight) in filters.chain(weights.iter().filter(|weight| is_table(weight)).map(|it| (Vocabulary, it))) {
        let (rows, columns) = match weight.dims[..] {
            // A 4-bit table's scales, and its levels, which are two to a byte.
            _ if role == Vocabulary && weight.dtype == "bf16" => continue,
            [rows, bytes] if role == Vocabulary && weight.dtype == "uint8" => (rows, bytes.saturating_mul(2)),
            [rows, columns] if rows > 1 || weight.dtype != "fp32" => (rows, columns),
            [rows, height, width, channels] => (rows, height.saturating_mul(width).saturating_mul(channels)),
            _ => continue,
        };
        let form = || weight.group.map_or_else(|| weight.dtype.clone(), |group| group.to_string());
        let unnamed = || format!("the file holds a matrix in {}, which no label names", form());
        let precision = Some(precision_of(weight).ok_or_else(unnamed)?);
        if seen.insert(&weight.extent) {
            stored.add(role, precision, rows.saturating_mul(columns));
        }
        used.add(role, precision, rows.saturating_mul(columns).saturating_mul(weight.uses));
    }
    Ok((stored, used))
}
