//! The one count of weights: of an export's plan, of a record, and of what a file holds.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::variant::Precision;

/// How many weights have each role and each precision. `None` is a type that no label names.
#[derive(Default)]
pub struct Census(BTreeMap<(WeightRole, Option<Precision>), u64>);

impl Census {
    pub fn add(&mut self, role: WeightRole, precision: Option<Precision>, count: u64) {
        let sum = self.0.entry((role, precision)).or_default();
        *sum = sum.saturating_add(count);
    }

    /// From the widest precision to the narrowest.
    pub fn of(&self, role: WeightRole) -> impl Iterator<Item = (Option<Precision>, u128)> {
        self.0.iter().filter(move |(key, _)| key.0 == role).map(|(key, &count)| (key.1, count.into()))
    }

    pub fn count(&self, role: WeightRole, precision: Precision) -> u128 {
        self.0.get(&(role, Some(precision))).map_or(0, |&count| count.into())
    }

    pub fn total(&self, role: WeightRole) -> u128 {
        self.of(role).map(|(_, count)| count).sum()
    }

    /// With all the forms of a precision counted as one.
    pub fn by_family(&self) -> Self {
        self.0.iter().map(|(&(role, precision), &count)| (role, precision.map(Precision::family), count)).collect()
    }

    /// With the types that a mix can hold counted as its `label`. Only a file shows whether they are in proportion.
    pub fn by_mix(&self, label: Precision) -> Self {
        let is_held = |it: Precision| label.is_mix() && (Precision::Q8_0..=label.main_type()).contains(&it);
        let counted = |it| if is_held(it) { label } else { it };
        self.0.iter().map(|(&(role, precision), &count)| (role, precision.map(counted), count)).collect()
    }

    pub fn shares(&self) -> Vec<WeightShare> {
        let total: f64 = self.0.values().map(|&count| count as f64).sum();
        let labelled = self.0.iter().filter_map(|(&(role, precision), &count)| Some((role, precision?, count)));
        labelled
            .map(|(role, precision, count)| WeightShare { role, precision, count, share: count as f64 / total })
            .collect()
    }

    /// The rule for a label: all the layers' weights have its precision or, where exceptions were declared, most do.
    pub fn judge(&self, label: Precision, has_exceptions: bool) -> Result<String, String> {
        let (labelled, total) = (self.count(WeightRole::Layer, label), self.total(WeightRole::Layer));
        let share = format!("{labelled} of {total} layer weights are {label}");
        if labelled * 2 > total && (labelled == total || has_exceptions) {
            Ok(share)
        } else {
            Err(format!("only {share}"))
        }
    }
}

impl FromIterator<(WeightRole, Option<Precision>, u64)> for Census {
    fn from_iter<I: IntoIterator<Item = (WeightRole, Option<Precision>, u64)>>(counts: I) -> Self {
        let mut census = Self::default();
        counts.into_iter().for_each(|(role, precision, count)| census.add(role, precision, count));
        census
    }
}

/// How many of a file's matrix weights have one role and one precision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WeightShare {
    pub role: WeightRole,
    pub precision: Precision,
    pub count: u64,
    /// `count` as a fraction of all the matrix weights in the file.
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WeightRole {
    /// The checkpoint's linear layers: what a variant's precision names.
    Layer,
    /// Tables with a row for each token: the word table, a decoder's output projection, and a classifier's.
    Vocabulary,
    /// Position tables, the convolutions that first read an image or sound, and matrices that the exporter adds, such as a rotation.
    Auxiliary,
}
