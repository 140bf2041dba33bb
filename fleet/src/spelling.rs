//! Finds misspelt names in results and rules. A slip makes a name of its own, and so takes a time, a failure or a rule
//! away from the one that was meant.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use modelcut_io::Error;
use modelcut_manifests::Precision;
use modelcut_manifests::fleet::{Engine, Facts, fact, fold};
use strsim::osa_distance;

use crate::results::{Outcome, Results, fold_precision};
use crate::rules::Rules;

/// The facts that can have any value. The first three are also columns of results.
const KINDS: [&str; 6] = [fact::MODEL, fact::DEVICE, fact::PRECISION, fact::ARCHITECTURE, fact::PLATFORM, fact::GPU];
/// A name is compared with so many commoner ones. No file that a person types has more, or longer.
const MOST_NAMES: usize = 500;
const LONGEST_NAME: usize = 100;

#[derive(Default)]
struct Name<'a> {
    kind: &'a str,
    text: &'a str,
    folded: String,
    /// Its numbers and lone letters, which tell siblings apart: `Pixel 7a` from `Pixel 7`, and `yolo26s` from `yolo26n`.
    marks: String,
    words: String,
    /// A release or a list of devices has it, or a program wrote it.
    is_sure: bool,
    is_released: bool,
    /// Where its first row is, and its first failure.
    origin: Option<&'a str>,
    failure: Option<&'a str>,
    /// What was timed under it. True siblings go through the same runs, and a slip fills a gap in the other's.
    runs: BTreeSet<([&'a str; 3], Engine, Option<u64>)>,
}

/// Returns the doubts that concern only times. A failure or a rule that may miss its mark is an error, since the
/// variant could still be chosen. `released` has the facts of each variant of a release, if there is one.
pub fn check_names(results: &Results, rules: &Rules, released: &[Facts]) -> Result<Vec<String>, Error> {
    let rows = &results.measurements;
    let keys = Vec::from_iter(rows.iter().map(|it| [fold(&it.model), fold(&it.device), fold_precision(&it.precision)]));
    let mut doubts = Vec::new();
    for (column, kind) in KINDS.into_iter().enumerate() {
        let listed: Vec<&str> = match kind {
            fact::DEVICE => rules.devices.iter().flat_map(|device| &device.names).map(String::as_str).collect(),
            fact::GPU => rules.gpu_families.iter().flat_map(|family| &family.marks).map(String::as_str).collect(),
            fact::PLATFORM => vec!["android", "ios"],
            _ => released.iter().filter_map(|facts| Some(facts.get(kind)?.as_str())).collect(),
        };
        let is_released = released.iter().any(|facts| facts.contains_key(kind));
        let listed = listed.into_iter().map(|text| Name { is_sure: true, is_released, ..Name::new(kind, text) });
        let mut names = BTreeMap::from_iter(listed.map(|name| (name.folded.clone(), name)));
        for (row, key) in rows.iter().zip(&keys).filter(|_| column < 3) {
            let text = [&row.model, &row.device, &row.precision][column];
            let name = names.entry(key[column].clone()).or_insert_with(|| Name::new(kind, text));
            name.is_sure |= !row.is_typed;
            name.origin.get_or_insert(&row.origin);
            let others = std::array::from_fn(|place| if place == column { "" } else { &*key[place] });
            match row.outcome {
                Outcome::Timed(_) => _ = name.runs.insert((others, row.engine, row.length)),
                Outcome::Failed(_) => _ = name.failure.get_or_insert(&row.origin),
                Outcome::Void(_) => {}
            }
        }
        let mut names = Vec::from_iter(names.into_values());
        // The commoner spelling is taken for the right one.
        names.sort_by_key(|name| Reverse((name.is_sure, name.runs.len())));
        let mut commoner: BTreeMap<&str, Vec<&Name>> = BTreeMap::new();
        for name in &names {
            let rivals = commoner.entry(if is_released { "" } else { &name.marks }).or_default();
            if let Some(meant) = rivals.iter().take(MOST_NAMES).find(|other| !name.is_sure && name.is_slip_for(other)) {
                if let Some(origin) = name.failure.or(meant.failure.filter(|_| !meant.is_sure)) {
                    return Err(name.refusal(origin, "this failure", meant));
                }
                let (origin, written, meant) = (name.origin.unwrap_or_default(), name.text, meant.text);
                doubts.push(format!("{origin}: `{written}` is taken as a {kind} of its own; did you mean `{meant}`?"));
            }
            rivals.extend((name.is_released == is_released).then_some(name));
        }

        for (origin, test) in rules.rules.iter().filter_map(|it| it.origin.as_ref().zip(it.when.0.get(kind))) {
            for text in test.is.iter().chain(&test.contains) {
                let (name, is_part) = (Name::new(kind, text), test.contains.contains(text));
                let is_found = |it: &Name| it.folded == name.folded || is_part && it.folded.contains(&name.folded);
                let is_meant = |it: &&Name| name.is_slip_for(it) && test.passes(it.text) == Some(false);
                if let Some(meant) =
                    names.iter().find(is_meant).filter(|_| !name.is_sure && !names.iter().any(is_found))
                {
                    return Err(name.refusal(origin, "this rule", meant));
                }
            }
        }
    }
    Ok(doubts)
}

impl<'a> Name<'a> {
    fn new(kind: &'a str, text: &'a str) -> Self {
        // Of a GPU, only the maker's word is known.
        let text = text.split(|c: char| kind == fact::GPU && !c.is_alphabetic()).next().unwrap_or(text);
        if kind == fact::PRECISION {
            let (folded, is_sure) = (fold_precision(text), Precision::meant_by(text).is_some());
            return Self { kind, text, words: folded.clone(), folded, is_sure, ..Self::default() };
        }
        let letters = Vec::from_iter(text.chars());
        let parts = letters.chunk_by(|a, b| a.is_alphabetic() && b.is_alphabetic());
        let (words, marks): (Vec<_>, Vec<_>) =
            parts.partition(|part| part.len() > 1 && !part.iter().all(|c| "IVXivx".contains(*c)));
        let [words, marks] = [words, marks].map(|parts| fold(&String::from_iter(parts.concat())));
        Self { kind, text, folded: fold(text), words, marks, ..Self::default() }
    }

    fn is_slip_for(&self, other: &Self) -> bool {
        let (a, b, own, its) = (&self.words, &other.words, &self.folded, &other.folded);
        if !self.runs.is_disjoint(&other.runs) {
            return self.failure.is_some() && self.is_within(1, other);
        }
        // A long name may have two slips, but an added `XL` is none.
        let edits = if a.len() >= 10 && !a.starts_with(b) && !b.starts_with(a) { 2 } else { 1 };
        let by_sight = |name: &str| name.replace(['l', 'i'], "1").replace('o', "0");
        let is_akin = match self.kind {
            // One of the two has the maker's name.
            fact::DEVICE if other.origin.is_some() => {
                self.marks == other.marks && (own.ends_with(its) || its.ends_with(own))
            }
            fact::MODEL if other.is_released => {
                let only_failed = self.failure.is_some() && self.runs.is_empty();
                own.len() > 3 && its.contains(own)
                    || by_sight(own) == by_sight(its)
                    || only_failed && osa_distance(own, its) == 1
            }
            _ => false,
        };
        is_akin || self.is_within(edits, other)
    }

    /// In a short word, one letter is most of the difference that there can be.
    fn is_within(&self, edits: usize, other: &Self) -> bool {
        let length = self.words.chars().count().max(other.words.chars().count());
        self.marks == other.marks
            && (4..=LONGEST_NAME).contains(&length)
            && osa_distance(&self.words, &other.words) <= edits
    }

    fn refusal(&self, origin: &str, what: &str, meant: &Self) -> Error {
        let Self { kind, text, .. } = *self;
        let cause = format!("`{text}` looks like a slip for `{}`, so {what} would miss that {kind}", meant.text);
        let otherwise =
            if kind == fact::DEVICE { "list it under [[devices]] in a file of rules" } else { "leave it out" };
        Error::new(origin, cause, format!("correct the name or, if it is another {kind}, {otherwise}"))
    }
}
