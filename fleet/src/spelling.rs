//! Finds the names in results that may be slips of the hand. A slip makes a model or a device of its own, and takes a
//! time or a failure away from the one that was meant.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::fleet::{Engine, fold};

use crate::results::{Measurement, Outcome};

/// Among shorter names, one letter is most of the difference that there can be.
const SHORTEST_NAME: usize = 4;
/// A name is compared with so many commoner ones that have its digits. No file that a person types has more, or longer.
const MOST_NAMES: usize = 500;
const LONGEST_NAME: usize = 100;

type Name = fn(&Measurement) -> &str;

pub fn of_models(rows: &[Measurement]) -> Vec<String> {
    misspelt("model", rows, |row| &row.model, |row| &row.device)
}

pub fn of_devices(rows: &[Measurement]) -> Vec<String> {
    misspelt("device", rows, |row| &row.device, |row| &row.model)
}

/// The rows of one name.
struct Group<'a> {
    first: &'a Measurement,
    rows: usize,
    /// What was timed under it.
    trials: BTreeSet<(String, Engine, String, Option<u64>)>,
}

/// True siblings, such as `yolo26n` and `yolo26s`, go through the same trials. A slip fills a gap in the other's.
fn misspelt(kind: &str, rows: &[Measurement], name: Name, other: Name) -> Vec<String> {
    let mut groups = BTreeMap::new();
    for row in rows {
        let group = groups.entry(fold(name(row))).or_insert(Group { first: row, rows: 0, trials: BTreeSet::new() });
        group.rows += 1;
        if matches!(row.outcome, Outcome::Timed(_)) {
            group.trials.insert((fold(other(row)), row.engine, fold(&row.precision), row.length));
        }
    }
    groups.retain(|name, _| (SHORTEST_NAME..=LONGEST_NAME).contains(&name.len()));
    let mut groups = Vec::from_iter(groups);
    // The commoner spelling is taken for the right one.
    groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.rows));
    // Other digits mean another size or generation.
    let mut by_digits: BTreeMap<String, Vec<&(String, Group)>> = BTreeMap::new();
    let mut doubts = Vec::new();
    for named @ (written, rare) in &groups {
        let commoner = by_digits.entry(written.chars().filter(char::is_ascii_digit).collect()).or_default();
        let is_meant =
            |(meant, usual): &&&(String, Group)| is_slip(written, meant) && rare.trials.is_disjoint(&usual.trials);
        if let Some((_, usual)) = commoner.iter().take(MOST_NAMES).find(is_meant) {
            let (origin, written, meant) = (&rare.first.origin, name(rare.first), name(usual.first));
            doubts.push(format!("{origin}: `{written}` is taken as a {kind} of its own; did you mean `{meant}`?"));
        }
        commoner.push(named);
    }
    doubts
}

/// One letter more, fewer, changed or moved by a place.
fn is_slip(a: &str, b: &str) -> bool {
    let start = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let end = a.bytes().rev().zip(b.bytes().rev()).take_while(|(a, b)| a == b).count();
    // Two letters take at most 8 bytes, and this spares nearly every pair the full measure.
    let reach = if a.is_ascii() && b.is_ascii() { 2 } else { 8 };
    start + end + reach >= a.len().max(b.len()) && strsim::osa_distance(a, b) == 1
}
